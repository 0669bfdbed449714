import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import kmae  # before any test imports Keras: it picks a backend that is installed
from tfrecords_builder import BuildOptions, build

gc.freeze()  # or every collection would walk through all of TensorFlow
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KMAE_TEST_DATA"):
        pytest.skip("KMAE_TEST_DATA does not name the folder of real images")
    return Path(os.environ["KMAE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def phantom_folder(tmp_path_factory):
    return kmae.write_phantoms(tmp_path_factory.mktemp("source") / "phantoms", labelled=150, unlabelled=30)


@pytest.fixture(scope="session")
def phantom_dataset(phantom_folder):
    return build(BuildOptions(phantom_folder, phantom_folder.with_name("dataset"), image_size=32))


@pytest.fixture(scope="session")
def saved_run(phantom_dataset, tmp_path_factory):
    """The thesis's model, whose class token and exact GELU are the hardest to export, under a calibrated probe."""
    import keras

    data = kmae.load_dataset(phantom_dataset.path, image_size=16)
    keras.utils.set_random_seed(0)
    vit = kmae.ViT(data.image_shape, 4, 16, depth=2, heads=2, class_token=True, exact_gelu=True, precision="float32")
    probe = kmae.LogisticProbe(data.train(shuffle=False), data.validation(), strengths=(1e4,))
    probe.set_model(kmae.Embedder(vit))
    probe.on_epoch_end(0)
    classifier = probe.best_classifier()
    kmae.calibrate(classifier, data.validation(), [0.6, 0.4])
    return kmae.save_run(classifier, data, tmp_path_factory.mktemp("deployed") / "run")
