"""What released versions stored must keep opening. The fixtures are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kmae
from kmae import evaluation
from kmae.runs.reader import Run
from kmae.runs.training_sample import TrainingSample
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


@pytest.mark.parametrize(("record", "opener"), [("run/run.json", Run), ("dataset/summary.json", kmae.load_dataset)])
def test_a_newer_format_is_refused(record, opener, tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / "copy") / record
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(kmae.InputError, match=r"format version 99.*Upgrade kmae"):
        opener(path.parent)
