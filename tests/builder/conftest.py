import itertools

import pytest

from tfrecords_builder import BuildOptions, build


@pytest.fixture(autouse=True)
def private_configuration(tmp_path_factory, monkeypatch):
    """Keeps the pseudonym key out of the home folder."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "configuration"))


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "input").mkdir()
    return folder


@pytest.fixture
def built(tmp_path, images):
    """Builds from `images` into a new folder at each call."""
    numbers = itertools.count()

    def run(preprocessing=None, **options):
        defaults = {"input": str(images), "output": str(tmp_path / f"dataset{next(numbers)}"), "image_size": 32}
        return build(BuildOptions(**defaults | options), preprocessing)

    return run
