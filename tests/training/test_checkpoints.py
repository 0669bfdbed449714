"""The callback under `model.fit`. An uninterrupted `fit` is the reference."""

import json
import os
import resource
import shutil
import signal
from pathlib import Path

import kmae  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pytest

from tests.support import dark_and_bright, tiny_vit


@pytest.fixture(scope="module")
def data(phantom_dataset):
    return kmae.load_dataset(phantom_dataset.path, image_size=8)


@pytest.fixture(autouse=True)
def ctrl_c():
    """A shell starts background jobs, such as CI's, with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class Cut(Exception):
    pass


def at_step(epoch, step, action):
    """A callback that acts before that step."""
    now = {}
    return keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda number, logs: now.update(epoch=number),
        on_train_batch_begin=lambda number, logs: action() if (now["epoch"], number) == (epoch, step) else None,
    )


def cut():
    raise Cut


def fit_embedder(data, folder, *callbacks, seed=0):
    keras.utils.set_random_seed(seed)
    model = kmae.Embedder(tiny_vit(size=8, depth=1), token_drop=0.25)
    model.compile(kmae.AdamW(0.01))
    probe = kmae.LogisticProbe(data.train(shuffle=False), data.validation())
    checkpoints = kmae.Checkpoints(folder, minutes=0)
    history = model.fit(data.train(16, balanced=True), epochs=3, callbacks=[checkpoints, probe, *callbacks], verbose=0)
    return model.get_weights() + probe.best_classifier().get_weights(), history.history, probe.best_epoch


def fit_plain(folder, *callbacks, epochs=2, rate=0.01, minutes=0.0, data=None):
    """A model that is not kmae's."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((8, 8, 1) if data is not None else (16, 16, 1)), *layers])
    model.compile(keras.optimizers.Adam(rate), "mse", metrics=["mae"])
    inputs = dict(zip("xy", dark_and_bright(), strict=True), batch_size=16) if data is None else {"x": data}
    checkpoints = kmae.Checkpoints(folder, minutes, data)
    try:
        model.fit(**inputs, epochs=epochs, shuffle=False, callbacks=[*callbacks, checkpoints], verbose=0)
    except Cut:
        with pytest.raises(KeyboardInterrupt):  # Ctrl-C works again, though Keras has not told the callback
            signal.raise_signal(signal.SIGINT)
        raise
    return model.get_weights()


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.lengthy
def test_a_fit_that_is_cut_off_continues_to_the_same_weights_history_and_best_epoch(data, tmp_path):
    weights, history, best = fit_embedder(data, tmp_path / "whole")
    with pytest.raises(Cut):
        fit_embedder(data, tmp_path / "cut", at_step(2, 3, cut))
    assert names(tmp_path / "cut") == ["checkpoint-0002-000001.npz", "checkpoint-0002-000002.npz"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    for _ in ("continues", "is finished"):
        # Under another seed, whatever the checkpoint lacked would differ.
        again = fit_embedder(data, tmp_path / "cut", seed=1)
        assert_same(again[0], weights)
        assert again[2] == best
        assert again[1] == {name: pytest.approx(values, abs=1e-6) for name, values in history.items()}


@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_first(number, error, tmp_path):
    with pytest.raises(error):
        fit_plain(tmp_path / "cut", at_step(0, 3, lambda: os.kill(os.getpid(), number)), minutes=60)
    assert names(tmp_path / "cut") == ["checkpoint-0000-000003.npz"]
    assert_same(fit_plain(tmp_path / "cut"), fit_plain(tmp_path / "whole"))


@pytest.mark.parametrize("damage", ["cut short", "overwritten"])
def test_a_damaged_checkpoint_falls_back_and_other_files_stay(damage, tmp_path, capsys):
    with pytest.raises(Cut):
        fit_plain(tmp_path, at_step(1, 3, cut))
    newest = tmp_path / "checkpoint-0001-000002.npz"
    weight = np.load(newest)["array_0"].tobytes()
    content = newest.read_bytes()
    newest.write_bytes(content[:-30] if damage == "cut short" else content.replace(weight, weight[::-1]))
    (tmp_path / "checkpoint-mine.npz").write_text("mine")
    weights = fit_plain(tmp_path)
    assert "000002.npz is damaged" in (said := capsys.readouterr()).err
    assert "at epoch 2, step 2" in said.out
    assert names(tmp_path) == ["checkpoint-0001-000003.npz", "checkpoint-0002-000000.npz", "checkpoint-mine.npz"]
    assert_same(weights, fit_plain(tmp_path / "whole"))


def test_a_full_disk_leaves_the_last_checkpoint_usable(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = at_step(1, 2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1])))
    try:
        with pytest.raises(kmae.InputError, match=r"no room for .*checkpoint-0001-000002"):
            fit_plain(tmp_path, fill)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path) == ["checkpoint-0001-000000.npz", "checkpoint-0001-000001.npz"]
    assert_same(fit_plain(tmp_path), fit_plain(tmp_path / "whole"))


def test_changed_settings_and_data_are_refused_with_the_difference(data, tmp_path):
    fit_plain(tmp_path, data=data.train(16), rate=0.5)
    before = names(tmp_path)
    for changes, message in [
        ({"rate": 0.25}, "learning_rate: was 0.5, is 0.25"),
        ({"epochs": 3}, "epochs: was 2, is 3"),
        ({"data": data.with_label_fraction(0.95).train(16)}, r"data: was (\d+) images .* is (?!\1)\d+ images"),
    ]:
        with pytest.raises(kmae.InputError, match=message):
            fit_plain(tmp_path, **{"data": data.train(16), "rate": 0.5} | changes)
    assert names(tmp_path) == before


def test_changed_labels_in_arrays_are_refused(tmp_path):
    images, labels = dark_and_bright(8)
    model = kmae.Classifier(tiny_vit(depth=1), 2, augmentation=None)
    model.compile()
    for _ in ("trains", "is finished"):
        model.fit(images, labels, callbacks=[kmae.Checkpoints(tmp_path)], verbose=0)
    with pytest.raises(kmae.InputError, match="data: was arrays with digest"):
        model.fit(images, 1 - labels, callbacks=[kmae.Checkpoints(tmp_path)], verbose=0)


def test_a_stored_checkpoint_of_format_1_continues(tmp_path, capsys):
    stored = Path(__file__).parents[1] / "fixtures/format-1"
    shutil.copytree(stored / "checkpoints", tmp_path / "fit")
    _, history, _ = fit_embedder(kmae.load_dataset(stored / "dataset", image_size=8), tmp_path / "fit")
    assert "at epoch 2, step 2" in capsys.readouterr().out
    record = json.loads(np.load(next((stored / "checkpoints").iterdir()))["record"].tobytes())
    assert (len(history["loss"]), history["loss"][:1]) == (3, record["history"]["history"]["loss"])


def test_a_newer_format_is_refused_and_kept(tmp_path):
    np.savez(tmp_path / "checkpoint-1-0.npz", record=np.frombuffer(b'{"format_version": 99}', np.uint8))
    with pytest.raises(kmae.InputError, match=r"format version 99.*Upgrade kmae"):
        fit_plain(tmp_path)
    assert names(tmp_path) == ["checkpoint-1-0.npz"]
