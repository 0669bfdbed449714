import importlib.util
import json
import os
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn import metrics as sklearn_metrics

import kmae
from kmae import evaluation
from kmae.data.batches import batches_behind
from kmae.runs.plan import Plan
from kmae.training.settings import Calibration, Finetuning, Pretraining
from kmae.workflows import experiments
from kmae.workflows.experiments import EXPERIMENTS
from kmae.workflows.planning import make_draft
from tests.support import ON_TENSORFLOW
from tfrecords_builder import BuildOptions, build


def test_the_saved_model_gives_the_written_predictions_and_scores(triplet_run, phantom_folder):
    table = pd.read_csv(triplet_run.path / "predictions.csv")
    assert list(table) == ["path", "prediction", "probability_normal", "probability_opacity"]
    images = np.stack([triplet_run.preprocessing.load(phantom_folder / path) for path in table["path"]])
    probabilities = keras.saving.load_model(triplet_run.path / "model.keras").predict(images, verbose=0)
    np.testing.assert_allclose(probabilities, table.iloc[:, 2:], atol=1e-4)

    metrics = json.loads((triplet_run.path / "metrics.json").read_text())
    truth, called = table["path"].str.startswith("opacity"), table["prediction"] == "opacity"
    assert metrics["positive_class"] == "opacity"
    assert metrics["test"]["recall"]["value"] == pytest.approx(sklearn_metrics.recall_score(truth, called))
    assert metrics["test"]["auc"]["value"] == pytest.approx(sklearn_metrics.roc_auc_score(truth, probabilities[:, 1]))

    history = pd.read_csv(triplet_run.path / "history.csv")
    assert history[["stage", "epoch"]].to_numpy().tolist() == [[s, e] for s in ("pretrain", "finetune") for e in (1, 2)]
    assert history["val_loss"][:2].notna().all()
    assert (history["images_per_second"] > 0).all()
    assert metrics["validation"]["balanced_accuracy"]["value"] == pytest.approx(history["val_balanced_accuracy"].max())
    assert "<html" in (triplet_run.path / "report.html").read_text()
    assert b"val_balanced_accuracy" in next((triplet_run.path / "tensorboard/finetune").iterdir()).read_bytes()


@pytest.mark.lengthy
def test_the_same_seed_repeats_a_run_and_no_held_out_image_is_fitted(triplet_run, run, phantom_dataset, around_fit):
    fitted = []
    around_fit(lambda model, feed: fitted.extend(batches_behind(feed).rows))
    again = run(pretrain_epochs=2)
    assert set(phantom_dataset.index["split"][fitted]) == {"train"}
    assert (again.path / "predictions.csv").read_text() == (triplet_run.path / "predictions.csv").read_text()


@pytest.mark.lengthy
def test_a_pretrained_run_replaces_pretraining_and_its_images_leave_the_scores(
    triplet_run, run, phantom_folder, tmp_path
):
    resplit = build(BuildOptions(phantom_folder, tmp_path / "resplit", image_size=32, seed=1))
    later = run(
        experiment="mae_bce", pretrained=str(triplet_run.path), data=str(resplit.path), epochs=1, learning_rate=0
    )
    results = evaluation.read_results(later.path)
    manifest = pd.read_csv(phantom_folder.with_name("dataset") / "manifest.csv")
    assert not set(results.test.images["path"]) & set(manifest["path"][manifest["split"] == "train"])
    assert any("pretrained run trained on" in note for note in results.info.notes)
    for ours, theirs in zip(
        later.classifier().backbone.get_weights(), triplet_run.starting_point().backbone.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.lengthy
def test_unlabelled_images_can_be_pretrained_on_and_further(triplet_run, run, phantom_folder):
    more = run(
        experiment="mae",
        data=str(phantom_folder / "unlabelled"),
        pretrained=str(triplet_run.path),
        pretrain_epochs=1,
        pretrain_learning_rate=0,
    )
    assert pd.read_csv(more.path / "history.csv")["stage"].tolist() == ["pretrain"]
    np.testing.assert_array_equal(*(r.starting_point().decoder.to_pixels.get_weights()[0] for r in (more, triplet_run)))
    with pytest.raises(kmae.InputError, match="only pretrained"):
        more.classifier()


@pytest.mark.slow
def test_the_fundus_method_runs_under_its_paper_recipe(run):
    finished = run(experiment="contrastive", recipe="paper", pretrain_epochs=1, epochs=1)
    first = pd.read_csv(finished.path / "history.csv").iloc[0]
    assert first["loss"] == pytest.approx(first["reconstruction_loss"] + first["contrastive_loss"], rel=1e-4)
    assert evaluation.read_results(finished.path).info.settings["pretrain weight_decay"] == "0.99"


@pytest.mark.lengthy
def test_multilabel_tables_train_and_are_scored_without_their_uncertain_labels(run, phantom_folder, tmp_path):
    paths = sorted(path.relative_to(phantom_folder).as_posix() for path in phantom_folder.glob("[no]*/*.png"))
    opacity = [-1 if number % 7 == 0 else int(path[0] == "o") for number, path in enumerate(paths)]
    pd.DataFrame({"file": paths, "opacity": opacity, "odd": np.arange(150) % 2}).to_csv(tmp_path / "t.csv", index=False)
    building = BuildOptions(labels=tmp_path / "t.csv", label_column=("opacity", "odd"))
    with pytest.raises(kmae.InputError, match="several findings"):
        run(building, data=str(phantom_folder))
    finished = run(building, experiment="bce", data=str(phantom_folder))
    test = evaluation.read_results(finished.path).test
    assert (test.labels == -1).any()
    predicted = kmae.Predictor(finished).predict([phantom_folder / path for path in test.images["path"]])
    np.testing.assert_allclose(predicted.filter(like="probability_"), test.probabilities, atol=1e-4)
    aucs = [
        sklearn_metrics.roc_auc_score(y[y >= 0], p[y >= 0])
        for y, p in zip(test.labels.T, test.probabilities.T, strict=True)
    ]
    assert json.loads((finished.path / "metrics.json").read_text())["test"]["auc"]["value"] == pytest.approx(
        np.mean(aucs)
    )


@pytest.mark.skipif(not (ON_TENSORFLOW and importlib.util.find_spec("tensorflow_addons")), reason="needs Addons")
@pytest.mark.lengthy
def test_addons_own_function_trains_to_the_same_losses(triplet_run, run):
    theirs = pd.read_csv(run(pretrain_epochs=2, triplet_loss="addons").path / "history.csv")["loss"]
    np.testing.assert_allclose(theirs, pd.read_csv(triplet_run.path / "history.csv")["loss"], atol=1e-3)


def test_a_finished_run_is_left_as_it_is(triplet_run, run):
    before = {path: path.stat().st_mtime_ns for path in triplet_run.path.rglob("*")}
    assert run(output=str(triplet_run.path), pretrain_epochs=2).metrics == triplet_run.metrics
    with pytest.raises(kmae.InputError, match="--pretrain_epochs: was 2, is not set"):
        run(output=str(triplet_run.path))
    with pytest.raises(kmae.InputError, match="never overwrites"):
        run(output=str(triplet_run.path / "details"))
    assert {path: path.stat().st_mtime_ns for path in triplet_run.path.rglob("*")} == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"experiment": "siamese"}, "siamese is unknown. Choose from mae, bce"),
        ({"data": "nowhere"}, "nowhere"),
        ({"image_size": 30}, "8 px do not divide an image of 30 px"),
        ({"patch_size": 5}, "5 px do not divide"),
        ({"label_fraction": 10}, "0.1 is 10%"),
        ({"batch_size": 0}, "--batch_size=0"),
        ({"accumulate": 2}, "would shrink the batch"),
        ({"experiment": "bce", "accumulate": 3}, "must divide the batch size, 16"),
        ({"experiment": "imagenet"}, "vit_micro has no ImageNet weights"),
        ({"experiment": "bce", "pretrain_epochs": 3}, "does not pretrain"),
        ({"pretrained": "nowhere"}, "nowhere is no folder and no published weights"),
        ({"pretrained": "vit_small", "backbone": None}, "vit_small is a size.*--backbone=vit_small"),
        ({"experiment": "bce", "learning_rate": 1e30}, "loss became nan in finetune epoch 1"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(run, tmp_path, changes, message):
    with pytest.raises(kmae.InputError, match=message):
        run(**changes)
    assert not list(tmp_path.iterdir())


def test_a_backbone_that_does_not_fit_is_refused(triplet_run, run, phantom_folder):
    for changes, message in [({"backbone": "vit_small"}, "whose backbone is vit_micro"), ({"image_size": 64}, "is 32")]:
        with pytest.raises(kmae.InputError, match=message):
            run(pretrained=str(triplet_run.path), **changes)
    with pytest.raises(kmae.InputError, match="takes grey images"):
        run(BuildOptions(channels=3), data=str(phantom_folder), pretrained=str(triplet_run.path))


@pytest.mark.lengthy
def test_a_damaged_record_is_named_from_inside_the_pipeline(run, phantom_dataset, tmp_path):
    shard = next(shutil.copytree(phantom_dataset.path, tmp_path / "damaged").glob("*-train.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-60] + bytes(60))
    with pytest.raises(kmae.InputError, match=f"{shard.name} is damaged"):
        run(experiment="mae", data=str(shard.parent))


def test_the_default_backbone_is_vit_small_and_small_images_are_not_enlarged():
    plan = make_draft(kmae.TrainOptions(data="xrays"))
    assert (plan.backbone, [plan.image_size(stored) for stored in (512, 320, 224, 100, 28)]) == (
        "vit_small",
        [320, 320, 224, 100, 320],
    )


def test_changed_images_or_labels_are_refused(run, phantom_folder, tmp_path, around_fit):
    def interrupt(*_):
        raise KeyboardInterrupt

    images = shutil.copytree(phantom_folder, tmp_path / "images")
    around_fit(interrupt)
    for _ in ("begins", "continues"):
        with pytest.raises(KeyboardInterrupt):
            run(data=str(images))
    moved = next(images.glob("normal/*"))
    moved.rename(images / "opacity" / f"was-{moved.name}")
    with pytest.raises(kmae.InputError, match=r"digest of --data: was 180 files, digest \w+, is 180 files"):
        run(data=str(images))


def test_the_stored_plan_says_what_was_done_and_drives_a_continued_run(triplet_run, run, around_fit, tmp_path):
    plan = Plan.load(triplet_run.path)
    assert [type(stage) for stage in plan.stages] == [Pretraining, Finetuning, Calibration]
    assert (plan.image_shape, plan.stages[1].schedule.batch_size) == ((32, 32, 1), 16)
    (folder := tmp_path / "run").mkdir()
    shutil.copy(triplet_run.path / "run.flags", folder)
    replace(plan, stages=plan.stages[1:]).save(folder)
    around_fit(lambda model, feed: pytest.fail("pretrains") if isinstance(model, kmae.MaskedAutoencoder) else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run(pretrain_epochs=2)
    (folder / "plan.json").write_text((folder / "plan.json").read_text().replace('"seed": 0', '"seed": "0"'))
    with pytest.raises(kmae.InputError, match=r"plan\.json cannot be read.*seed"):
        run(pretrain_epochs=2)


@pytest.mark.slow
def test_the_manuals_new_experiment_runs(run, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    monkeypatch.setitem(EXPERIMENTS, "contrastive_triplet", None)  # so that it goes again
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], vars(experiments).copy())
    finished = run(experiment="contrastive_triplet", pretrain_epochs=1, epochs=1)
    assert isinstance(finished.starting_point(), kmae.ContrastivePairs)
    assert isinstance(finished.classifier().backbone, kmae.Embedder)


@pytest.mark.lengthy
def test_a_history_that_a_spreadsheet_holds_open_stops_nothing(run, monkeypatch):
    def locked(source, target):
        if Path(target).name == "history.csv":
            raise PermissionError(13, "The file is being used by another process")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", locked)
    assert len(pd.read_csv(run(experiment="bce").path / "history-latest.csv")) == 2


def test_a_failed_run_removes_only_what_it_wrote(run, tmp_path, around_fit):
    def fail(*_):
        (tmp_path / "run/notes.txt").write_text("mine")
        raise kmae.InputError("failed")

    around_fit(fail)
    with pytest.raises(kmae.InputError, match="failed"):
        run()
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["notes.txt"]


@pytest.mark.lengthy
def test_running_out_of_memory_names_the_flags_and_keeps_the_pretraining(run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kmae.BestEpoch, "on_epoch_end", lambda *_: keras.ops.zeros((2**24, 2**24)) + 1)
        with pytest.raises(
            kmae.InputError, match=r"out of memory.*--accumulate=2.*--batch_size=8.*--pretrained="
        ) as info:
            run(experiment="mae_bce", pretrain_epochs=1)
    kept = str(info.value).rpartition("--pretrained=")[2].removesuffix(".")
    finished = run(experiment="mae_bce", pretrained=kept, accumulate=2, epochs=1, output=str(tmp_path / "again"))
    assert pd.read_csv(finished.path / "history.csv")["stage"].tolist() == ["pretrain", "finetune"]
