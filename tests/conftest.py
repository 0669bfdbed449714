import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KMAE_TEST_DATA"):
        pytest.skip("KMAE_TEST_DATA does not name the folder of real images")
    return Path(os.environ["KMAE_TEST_DATA"]).resolve()
