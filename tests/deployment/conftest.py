import pytest

import kmae  # isort: skip  # starts Keras quietly


@pytest.fixture(scope="package")
def data(phantom_dataset):
    """Stored at 32 px and seen at 16, so that prediction has both resizings to repeat."""
    return kmae.load_dataset(phantom_dataset.path, image_size=16)


@pytest.fixture(scope="package")
def run(saved_run):
    return saved_run


@pytest.fixture(scope="package")
def predictor(run):
    return kmae.Predictor(run)
