import dataclasses

import pytest

from kmae import TrainOptions, run_experiment
from tests.support import shrink_micro


@pytest.fixture(scope="package", autouse=True)
def smaller_micro():
    with pytest.MonkeyPatch.context() as patch:
        shrink_micro(patch)
        yield


@pytest.fixture(scope="package")
def options(phantom_dataset):
    return TrainOptions(
        data=str(phantom_dataset.path), backbone="vit_micro", epochs=2, batch_size=16, precision="float32"
    )


@pytest.fixture(scope="package")
def triplet_run(options, tmp_path_factory, smaller_micro):
    return run_experiment(dataclasses.replace(options, pretrain_epochs=2, output=str(tmp_path_factory.mktemp("run"))))
