import dataclasses

import pytest

from kmae import TrainOptions, run_experiment
from kmae.models import presets
from kmae.training import recipes


@pytest.fixture(scope="package", autouse=True)
def smaller_micro():
    """Whole runs in seconds: one narrow block, and no floor in steps."""
    micro = recipes.MICRO
    stages = {name: dataclasses.replace(getattr(micro, name), min_steps=0) for name in ("pretrain", "finetune")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets.SIZES, "vit_micro", presets.Size(16, 1, 1, 32, (8,)))
        patch.setattr(recipes, "MICRO", dataclasses.replace(micro, **stages))
        yield


@pytest.fixture(scope="package")
def options(phantom_dataset):
    return TrainOptions(
        data=str(phantom_dataset.path), backbone="vit_micro", epochs=2, batch_size=16, precision="float32"
    )


@pytest.fixture(scope="package")
def triplet_run(options, tmp_path_factory, smaller_micro):
    return run_experiment(dataclasses.replace(options, pretrain_epochs=2, output=str(tmp_path_factory.mktemp("run"))))
