"""Commands in processes of their own, killed and started again. KMAE_KILLS=20 is the thorough version."""

import os
import random
import signal
import socket
import time

import numpy as np
import pandas as pd
import pytest

from kmae.runs.reader import Run
from tests.support import ON_TENSORFLOW, finish, start

pytestmark = pytest.mark.slow

EPOCHS, STEPS = 6, {"pretrain": 8, "finetune": 6}


@pytest.fixture(scope="module")
def train(phantom_dataset):
    flags = [f"--data={phantom_dataset.path}", "--backbone=vit_micro", "--batch_size=16", "--checkpoint_minutes=0"]
    flags += [f"--pretrain_epochs={EPOCHS}", f"--epochs={EPOCHS}"]
    return lambda *more, cwd=None: start("tests.tiny_command", "train", *flags, *more, cwd=cwd)


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    finish(train(f"--output={(folder := tmp_path_factory.mktemp('whole'))}", "--checkpoint_minutes=60"))
    return folder


def wait_for(process, root, stage, place, partial=False):
    """Returns once the stage has a checkpoint at or past (epoch, step), or with `partial` is writing one."""
    name = ".partial-" * partial + f"checkpoint-{place[0]:04}-{place[1]:06}.npz"
    while not any(path.name >= name for path in root.glob(f"**/checkpoints/{stage}/{name[:10]}*")):
        assert process.poll() is None, process.stdout.read()
        if partial and stage == "pretrain" and any(root.glob("**/checkpoints/finetune")):
            return
        time.sleep(0.001)


def assert_same_run(folder, whole, tolerance):
    for name in ("predictions.csv", "history.csv"):
        ours, theirs = (
            pd.read_csv(f / name).drop(columns="images_per_second", errors="ignore") for f in (folder, whole)
        )
        pd.testing.assert_frame_equal(ours, theirs, atol=tolerance, rtol=0)
    for ours, theirs in zip(*(Run(f).starting_point().get_weights() for f in (folder, whole)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
    assert {path.name for path in folder.iterdir()} - {"notes.txt"} == {path.name for path in whole.iterdir()}


def test_a_run_that_is_killed_again_and_again_ends_as_an_uninterrupted_one(train, whole, tmp_path):
    rng, kills = random.Random(0), int(os.environ.get("KMAE_KILLS", 4))
    for stage, steps in STEPS.items():
        for number, step in enumerate(sorted(rng.sample(range(1, (EPOCHS - 1) * steps), kills // 2))):
            process = train(cwd=tmp_path)  # without --output, the command finds its unfinished run
            wait_for(process, tmp_path, stage, divmod(step, steps), partial=number % 2 == 1)
            time.sleep(0 if number % 2 else rng.uniform(0, 0.02))
            process.kill()
            finish(process, -signal.SIGKILL)
    (folder,) = (tmp_path / "runs").iterdir()
    (folder / "notes.txt").write_text("mine")
    assert "Continuing" in finish(train(cwd=tmp_path))
    assert_same_run(folder, whole, 1e-5)
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_second_process_is_refused_and_sigterm_saves(train, tmp_path):
    first = train(f"--output={tmp_path}", "--checkpoint_minutes=60", "--pretrain_epochs=100000")
    try:
        wait_for(first, tmp_path, "pretrain", (1, 0))
        first.send_signal(signal.SIGSTOP)
        second = finish(train(f"--output={tmp_path}", "--pretrain_epochs=100000"), 1)
        assert f"in use by process {first.pid}" in second
        first.send_signal(signal.SIGCONT)
        first.terminate()
        assert "Saved in" in finish(first, 128 + signal.SIGTERM)
    finally:
        first.kill()
    assert not list(tmp_path.rglob(".in-use-*"))


@pytest.mark.skipif(ON_TENSORFLOW, reason="needs the JAX backend")
def test_two_hosts_train_as_one_and_continue_after_one_is_killed(train, whole, tmp_path):
    def hosts():
        with socket.create_server(("127.0.0.1", 0)) as free:
            shared = ["--hosts=2", f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--output={tmp_path}"]
        return [train(*shared, f"--host_index={index}") for index in range(2)]

    first, second = hosts()
    try:
        wait_for(first, tmp_path, "finetune", (2, 2))
        second.kill()
        time.sleep(1)  # JAX would end the first too, but only after missing the second for minutes
    finally:
        first.kill(), second.kill()
    assert not (tmp_path / "run.json").exists()
    said = [finish(process) for process in hosts()]
    assert "Continuing" in said[0] and "finetune 6/6" not in said[1]
    assert_same_run(tmp_path, whole, 1e-4)
