"""What released versions stored must keep opening. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import kmae
from kmae import evaluation
from kmae.runs.reader import Run
from kmae.runs.training_sample import TrainingSample
from tests.support import same_weights, shrink_micro, tiny_vit
from tfrecords_builder import verify

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"


def test_the_stored_model_gives_its_stored_predictions_on_the_stored_dataset():
    data, run = kmae.load_dataset(FORMAT_1 / "dataset"), Run(FORMAT_1 / "run")
    stored, classifier = pd.read_csv(run.path / "predictions.csv"), run.classifier()
    probabilities = classifier.predict(data.test(), verbose=0)
    np.testing.assert_allclose(probabilities, stored.filter(like="probability_"), atol=1e-4)
    assert [classifier.classes[index] for index in classifier.decide(probabilities)] == stored["prediction"].tolist()


def test_the_rest_of_the_stored_run_and_dataset_opens():
    dataset, run = verify(FORMAT_1 / "dataset"), Run(FORMAT_1 / "run")
    training = (dataset.index["split"] == "train").to_numpy()
    assert len(dataset) == 55
    np.testing.assert_array_equal(dataset.overlaps(run.seen().trained), training)
    assert run.starting_point().reconstruct(dataset.read([0]))[0].shape == (1, 16, 16, 1)
    assert evaluation.read_results(run.path).history["stage"].tolist() == ["pretrain", "finetune"]
    assert len(TrainingSample.load(run.path).features) == training.sum()


def test_a_stored_model_without_cut_points_keeps_deciding_by_the_median_grade():
    config = kmae.Classifier(tiny_vit(depth=1), 3, ordered=True, prevalence=[0.8, 0.1, 0.1]).get_config()
    del config["cut_points"]
    assert kmae.Classifier.from_config(config).decide(np.array([[0.8, 0.09, 0.11]])).tolist() == [1]


def test_a_stored_model_is_scored_only_once_its_run_is_named(tmp_path):
    model, data = keras.saving.load_model(FORMAT_1 / "run/model.keras"), kmae.load_dataset(FORMAT_1 / "dataset")
    with pytest.raises(kmae.InputError, match="trained_on="):
        kmae.save_run(model, data, tmp_path)


@pytest.mark.slow
def test_a_stored_run_is_pruned_and_started_from(tmp_path):
    stored, dataset = str(FORMAT_1 / "run"), str(FORMAT_1 / "dataset")
    pruned = kmae.prune_run(kmae.PruneOptions(stored, str(tmp_path / "pruned"), dataset, tolerance=0.9))
    assert pruned.depths["depth"].tolist() == [1]  # it has one block; test_prune.py cuts a deeper run without a plan
    options = kmae.TrainOptions("mae", dataset, str(tmp_path / "probed"), pretrained=stored)
    assert same_weights(kmae.run_experiment(options).classifier().vit, Run(stored).starting_point().backbone)


@pytest.mark.slow
def test_a_stored_unfinished_run_continues_and_notices_changed_data(tmp_path, monkeypatch, capsys):
    shrink_micro(monkeypatch)
    images = kmae.write_phantoms(tmp_path / "phantoms", labelled=50, unlabelled=5)
    run = shutil.copytree(FORMAT_1 / "unfinished-run", tmp_path / "run")
    shutil.copytree(FORMAT_1 / "dataset", run / "dataset")
    for number, path in enumerate(sorted(images.rglob("*.png"))):  # format 1 knew them by name and size
        path.write_bytes(bytes(number + 1))
    (run / "run.flags").write_text((run / "run.flags").read_text().replace("--data=phantoms", f"--data={images}"))
    flags = {"backbone": "vit_micro", "image_size": 16, "pretrain_epochs": 1, "epochs": 3, "precision": "float32"}
    options = kmae.TrainOptions("triplet", str(images), str(run), **flags)
    history = pd.read_csv(kmae.run_experiment(options).path / "history.csv")
    assert "finetune at epoch 2" in capsys.readouterr().out and len(history) == 4
    assert history["loss"][:2].tolist() == pd.read_csv(FORMAT_1 / "unfinished-run/history.csv")["loss"].tolist()
    path.write_bytes(b"another")
    with pytest.raises(kmae.InputError, match="content of --data: was 55 files"):
        kmae.run_experiment(options)


@pytest.mark.parametrize(("record", "opener"), [("run/run.json", Run), ("dataset/summary.json", kmae.load_dataset)])
def test_a_newer_format_is_refused(record, opener, tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / record
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(kmae.InputError, match=r"format version 99.*Upgrade kmae"):
        opener(path.parent)
