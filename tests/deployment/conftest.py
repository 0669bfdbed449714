import numpy as np
import pytest

import kmae  # isort: skip  # starts Keras quietly

import keras


@pytest.fixture(scope="package")
def data(phantom_dataset):
    """Stored at 32 px and seen at 16, so that prediction has both resizings to repeat."""
    return kmae.load_dataset(phantom_dataset.path, image_size=16)


@pytest.fixture(scope="package")
def run(data, tmp_path_factory):
    """The thesis's model, whose class token and exact GELU are the hardest to export, under a calibrated probe."""
    keras.utils.set_random_seed(0)
    vit = kmae.ViT(data.image_shape, 4, 16, depth=2, heads=2, class_token=True, exact_gelu=True, precision="float32")
    probe = kmae.LogisticProbe(data.train(shuffle=False), data.validation(), strengths=(1e4,))
    probe.set_model(kmae.Embedder(vit))
    probe.on_epoch_end(0)
    classifier = probe.best_classifier()
    kmae.calibrate(classifier, data.validation(), np.array([0.6, 0.4]))
    return kmae.save_run(classifier, data, tmp_path_factory.mktemp("deployed") / "run")


@pytest.fixture(scope="package")
def predictor(run):
    return kmae.Predictor(run)
