import dataclasses

import pytest

from kmae import TrainOptions, evaluation, run_experiment
from kmae.models.task import Task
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


@pytest.fixture
def no_reports(monkeypatch):
    """Drawing one takes longer than these runs do."""
    monkeypatch.setattr(evaluation, "write_run_report", lambda *_: None)


@pytest.fixture
def run(options, tmp_path, no_reports):
    return lambda building=None, **changes: run_experiment(
        dataclasses.replace(options, **{"output": str(tmp_path / "run")} | changes), building
    )


@pytest.fixture
def around_fit(monkeypatch):
    """Has a function called with the model and its data, before each `fit`."""
    fit = Task.fit

    def install(function):
        monkeypatch.setattr(Task, "fit", lambda model, x, **rest: (function(model, x), fit(model, x, **rest))[1])

    return install


@pytest.fixture(scope="package")
def triplet_run(options, tmp_path_factory, smaller_micro):
    return run_experiment(dataclasses.replace(options, pretrain_epochs=2, output=str(tmp_path_factory.mktemp("run"))))
