import kmae  # isort: skip  # starts Keras quietly

import keras
import pytest

from kmae import evaluation
from tests.support import tiny_vit

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture(scope="module")
def resplit(phantom_folder):
    return kmae.load_dataset(phantom_folder, 16, seed=1)


def scored(run, split):
    return set(evaluation.read_results(run.path).splits[split].images["path"])


def paths(data, split):
    return set(data.dataset.index["path"][data.labelled_rows(split)])


@pytest.mark.lengthy
def test_a_loaded_classifier_is_never_scored_on_what_it_has_seen(saved_run, phantom_dataset, resplit, tmp_path):
    own, loaded = kmae.load_dataset(phantom_dataset.path, 16), keras.saving.load_model(saved_run.path / "model.keras")
    assert scored(kmae.save_run(loaded, own, tmp_path / "same"), "test") == paths(own, "test")
    with pytest.raises(kmae.InputError, match=r"loaded from a file.*trained_on="):
        kmae.save_run(loaded, resplit, tmp_path / "refused")
    for number, (classifier, told) in enumerate(
        [(loaded, saved_run.path), (loaded, own), (saved_run.classifier(), None)]
    ):
        run = kmae.save_run(classifier, resplit, tmp_path / str(number), trained_on=told)
        assert scored(run, "test") == paths(resplit, "test") & paths(own, "test")
        assert scored(run, "validation") == paths(resplit, "validation") - paths(own, "train")
    assert not (tmp_path / "refused").exists()


@pytest.mark.lengthy
def test_a_model_remembers_the_pretraining_of_its_backbone(phantom_dataset, resplit, tmp_path):
    own, vit = kmae.load_dataset(phantom_dataset.path, 16), tiny_vit(depth=1)
    (mae := kmae.MaskedAutoencoder(vit, decoder_depth=1)).compile()
    history = mae.fit(own.pretraining(), verbose=0)
    run = kmae.save_run(kmae.Classifier(vit, own.classes), resplit, tmp_path, pretraining=history)
    assert scored(run, "test") and not scored(run, "test") & paths(own, "train")
    assert evaluation.read_results(run.path).history["loss"].tolist() == history.history["loss"]
