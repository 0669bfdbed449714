import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

import kmae
from kmae import evaluation
from kmae.models.backbones import sizes
from kmae.runs.plan import Plan
from kmae.workflows.depths import EveryDepth
from tests.support import numpy, pixels, same_weights, tiny_vit
from tfrecords_builder import BuildOptions, build

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def run(saved_run):
    return saved_run


@pytest.mark.parametrize("class_token", [False, True])
def test_one_pass_gives_what_each_cut_model_gives(class_token):
    vit, images = tiny_vit(depth=3, class_token=class_token), pixels()
    rng = np.random.default_rng(0)
    vit.set_weights([weight + rng.normal(0, 0.1, weight.shape) for weight in vit.get_weights()])
    every = numpy(EveryDepth(vit)(images))
    np.testing.assert_allclose(every[:, -1], numpy(vit(images)), atol=1e-4)
    for depth in (1, 2):
        np.testing.assert_allclose(every[:, depth - 1], numpy(vit.truncated(depth)(images)), atol=1e-4)


def test_a_pruned_model_is_a_run_that_scores_what_its_probe_did(run, phantom_dataset, phantom_folder, tmp_path):
    options = {"data": str(phantom_dataset.path), "tolerance": 0.9, "probes": ("svm", "knn")}
    pruning = kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path / "pruned"), **options))
    table = pd.read_csv(pruning.folder / "depths.csv")
    assert list(table) == ["depth", "multiply_accumulates", "logistic", "svm", "knn"]
    assert pruning.run.classifier().backbone.depth == 1
    assert table["multiply_accumulates"][0] == pruning.run.classifier().backbone.multiply_accumulates()
    assert pruning.run.metrics["validation"]["balanced_accuracy"]["value"] == pytest.approx(table["logistic"][0])
    own = pd.read_csv(pruning.folder / "predictions.csv")
    again = kmae.Predictor(pruning.run).predict([phantom_folder / path for path in own["path"]])
    np.testing.assert_allclose(again["probability_opacity"], own["probability_opacity"], atol=1e-4)


def test_no_model_is_written_where_no_cut_is_good_enough(run, phantom_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(type(run), "metrics", {"validation": {"balanced_accuracy": {"value": 1.0}}})
    pruning = kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path), str(phantom_dataset.path)))
    assert pruning.run is None
    assert {path.name for path in tmp_path.iterdir()} == {"depths.csv", "depths.png"}


@pytest.mark.slow
def test_further_tuning_changes_the_kept_blocks(run, phantom_dataset, tmp_path):
    options = kmae.PruneOptions(str(run.path), str(tmp_path), str(phantom_dataset.path), depth=1, epochs=1)
    tuned, whole = (each.classifier().backbone.backbone for each in (kmae.prune_run(options).run, run))
    assert tuned.depth == 1
    assert 0 < np.abs(numpy(tuned.blocks[0].qkv.kernel) - numpy(whole.blocks[0].qkv.kernel)).max() < 0.1


@pytest.mark.slow
def test_pruning_repeats_a_study_cell_with_its_flags_and_fold_and_continues_when_killed(
    options, tmp_path, monkeypatch, around_fit
):
    monkeypatch.setitem(sizes.SIZES, "vit_micro", dataclasses.replace(sizes.SIZES["vit_micro"], depth=2))
    flags = {"recipe": "paper", "paper": "fundus", "augmentation": "none", "learning_rate": 0.02, "batch_size": 24}
    options = dataclasses.replace(options, output=str(tmp_path / "study"), epochs=1, match_patients=False, **flags)
    cell = kmae.run_study(kmae.Grid(("bce",), (0.5,), (1,), folds=2), options) / "fold-2/bce-0.5-seed1"
    pruning, fits = kmae.PruneOptions(str(cell), str(tmp_path / "pruned"), depth=1, epochs=2), []

    def killed(model, feed):
        shutil.copytree(tmp_path / "pruned", tmp_path / "killed", ignore=shutil.ignore_patterns(".in-use-*"))
        raise KeyboardInterrupt

    around_fit(killed)
    with pytest.raises(KeyboardInterrupt):
        kmae.prune_run(pruning)
    around_fit(lambda model, feed: fits.append((model, next(iter(feed))[0])))
    pruned = kmae.prune_run(dataclasses.replace(pruning, output=str(tmp_path / "killed"))).run
    ((model, images),) = fits
    assert (model.augmentation, len(images), model.optimizer.kernel_decay) == (None, 24, 0.99)
    assert float(numpy(model.optimizer.learning_rate)) == pytest.approx(0.02)
    ours, theirs = evaluation.read_results(pruned.path), evaluation.read_results(cell)
    assert ours.test.images["path"].tolist() == theirs.test.images["path"].tolist()
    assert (ours.info.labels_used, ours.info.fold) == (theirs.info.labels_used, 1)
    assert not Plan.load(pruned.path).match_patients

    # The same cell as format 1 stored it: without a plan.
    (cell / "plan.json").unlink()
    (cell / "run.json").write_text(
        (cell / "run.json").read_text().replace('"format_version": 2', '"format_version": 1')
    )
    again = kmae.prune_run(dataclasses.replace(pruning, output=str(tmp_path / "again"))).run
    assert same_weights(again.classifier(), pruned.classifier())


def test_a_dataset_with_other_splits_is_refused(run, phantom_folder, tmp_path):
    other = build(BuildOptions(phantom_folder, tmp_path / "other", image_size=32, seed=1))
    with pytest.raises(kmae.InputError, match="other images, labels or splits"):
        kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path / "pruned"), str(other.path)))


@pytest.mark.parametrize(
    "options, why",
    [
        ({"depth": 2}, "under the 2 blocks"),
        ({"tolerance": 1}, "One point"),
        ({"probes": ("tree",)}, "knn"),
        ({"data": "nowhere"}, "nowhere is not a dataset"),
    ],
)
def test_bad_requests_say_why(run, options, why, tmp_path):
    with pytest.raises(kmae.InputError, match=why):
        kmae.prune_run(kmae.PruneOptions(str(run.path), str(tmp_path / "pruned"), **options))
    assert not list(tmp_path.iterdir())
