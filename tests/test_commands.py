"""The commands as users type them, in processes of their own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


def run(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


def validation_score(folder):
    return json.loads((folder / "metrics.json").read_text())["validation"]["balanced_accuracy"]["value"]


def test_bad_input_is_one_line_and_a_failure(tmp_path):
    (tmp_path / "empty").mkdir()
    done = run("kmae.train", f"--data={tmp_path / 'empty'}", f"--output={tmp_path / 'run'}")
    assert done.returncode == 1
    assert re.fullmatch(r"Error: [^\n]*empty[^\n]*\n", done.stderr)
    assert not (tmp_path / "run").exists()


def test_help_opens_with_an_example_and_gives_a_flag_one_line():
    lines = run("tfrecords_builder", "--help").stdout.splitlines()
    assert lines[0].startswith("python -m tfrecords_builder --input=")
    assert all(line.startswith("  --") for line in lines[7:]) and "--image_size=320" in "".join(lines)


def test_a_list_flag_given_twice_is_refused():
    done = run("tfrecords_builder", "--labels=a.csv", "--labels=b.csv", "--dry_run")
    assert (done.returncode, "--labels is given twice" in done.stderr) == (1, True)


def test_errors_during_start_up_reach_the_screen_and_notices_do_not(capfd):
    from kmae.runtime.startup import without_noise

    with without_noise():
        os.write(2, b"I0000 00:00:1.1 1 port.cc:153] a notice\nE0000 00:00:1.1 1 loader.cc:9] no libcudnn\n")
    assert capfd.readouterr().err == "E0000 00:00:1.1 1 loader.cc:9] no libcudnn\n"


@pytest.mark.slow
def test_the_first_run_learns_outside_the_checkout_from_a_wheel_built_from_a_git_url(tmp_path):
    assert run("pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{ROOT.as_uri()}").returncode == 0
    assert run("pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")).returncode == 0
    done = run("kmae.train", "--experiment=triplet", cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr
    assert "synthetic" in done.stdout
    assert not re.search(r"^[IWE]\d{4} |Warning|WARNING", done.stderr, re.MULTILINE)
    (folder,) = (tmp_path / "runs").iterdir()
    assert validation_score(folder) > 0.9
    assert list((folder / "dataset").glob("*-train.tfrecord-*"))


@pytest.mark.slow
def test_the_flag_file_repeats_a_run_from_elsewhere(phantom_folder, tmp_path):
    flags = ["--experiment=bce", "--backbone=vit_micro", "--image_size=16", "--epochs=1", "--positive_class=normal"]
    first = run("kmae.train", *flags, "--data=phantoms", f"--output={tmp_path / 'a'}", cwd=phantom_folder.parent)
    second = run("kmae.train", "--flagfile=a/run.flags", "--output=b", cwd=tmp_path)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    for name in ("metrics.json", "predictions.csv"):
        assert (tmp_path / "a" / name).read_text() == (tmp_path / "b" / name).read_text()


@pytest.mark.slow
def test_real_x_rays_go_from_their_folder_to_a_good_classifier(real_data, tmp_path):
    flags = ["--experiment=triplet", "--backbone=vit_micro", "--pretrain_epochs=5", "--epochs=5"]
    done = run("kmae.train", *flags, f"--data={real_data / 'pneumonia'}", f"--output={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert validation_score(tmp_path) > 0.85
    assert pd.read_csv(tmp_path / "predictions.csv")["path"].str.startswith("test/").sum() == 357
