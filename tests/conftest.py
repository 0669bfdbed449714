import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import kmae  # before any test imports Keras: it picks a backend that is installed
from tfrecords_builder import BuildOptions, build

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
