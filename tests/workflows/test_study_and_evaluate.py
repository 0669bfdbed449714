import dataclasses
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import kmae
from kmae import evaluation
from tfrecords_builder import BuildOptions


@pytest.mark.slow
def test_a_study_pretrains_once_and_on_a_second_start_only_finishes(options, tmp_path, around_fit):
    fits = []
    around_fit(lambda model, feed: fits.append("pretrain" if isinstance(model, kmae.MaskedAutoencoder) else "finetune"))
    options = dataclasses.replace(options, output=str(tmp_path), pretrain_epochs=1, epochs=1)
    grid = kmae.Grid(("bce", "mae_bce", "triplet"), (0.1,), (1,))
    kmae.run_study(grid, options)
    assert fits == ["finetune", "pretrain", "finetune", "finetune"]
    results = pd.read_csv(tmp_path / "results.csv").set_index("experiment")
    cell = json.loads((tmp_path / "triplet-0.1-seed1/metrics.json").read_text())
    assert list(results.index) == list(grid.experiments)
    assert results.loc["triplet", "auc"] == pytest.approx(cell["test"]["auc"]["value"], abs=1e-4)

    fits.clear()
    (tmp_path / "triplet-0.1-seed1/run.json").unlink()
    kmae.run_study(grid, options)
    assert fits == ["finetune"]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv").set_index("experiment"), results)
    with pytest.raises(kmae.InputError, match="--epochs: was 1, is 5"):
        kmae.run_study(grid, dataclasses.replace(options, epochs=5))


@pytest.mark.slow
def test_folds_test_each_image_once_with_a_model_that_never_saw_it(options, tmp_path):
    options = dataclasses.replace(options, output=str(tmp_path), pretrain_epochs=1)
    kmae.run_study(kmae.Grid(("mae",), seeds=(0,), folds=2), options)
    cells = [evaluation.read_results(tmp_path / f"fold-{fold}/mae-1-seed0") for fold in (1, 2)]
    paths = [path for cell in cells for path in cell.test.images["path"]]
    assert len(paths) == len(set(paths)) == 150
    assert not any(cell.info.notes for cell in cells)
    right = np.concatenate([cell.test.labels == cell.test.decisions for cell in cells])
    assert pd.read_csv(tmp_path / "results.csv")["accuracy"].tolist() == pytest.approx([right.mean()], abs=1e-4)


@pytest.mark.lengthy
def test_evaluating_the_runs_own_folder_leaves_its_test_split(triplet_run, phantom_folder, tmp_path):
    # Other letter case, and the other class as the positive one, must not change which label is which.
    for name in ("normal", "opacity"):
        shutil.copytree(phantom_folder / name, tmp_path / "images" / name.upper())
    building = BuildOptions(positive_class="NORMAL")
    metrics = kmae.evaluate_run(triplet_run.path, tmp_path / "images", str(tmp_path / "scores"), building)
    own = json.loads((triplet_run.path / "metrics.json").read_text())
    assert metrics["positive_class"] == "opacity"
    assert {k: v["value"] for k, v in metrics["test"].items()} == pytest.approx(
        {k: v["value"] for k, v in own["test"].items()}
    )
    trained = sum(evaluation.read_results(triplet_run.path).info.labels_used["train"].values())
    assert f"Left {trained} of 150 test images out" in (tmp_path / "scores/report.html").read_text()


@pytest.mark.lengthy
def test_evaluating_a_built_dataset_refuses_the_builders_flags(triplet_run, phantom_dataset, tmp_path):
    with pytest.raises(kmae.InputError, match="--positive_class=normal would do nothing"):
        kmae.evaluate_run(triplet_run.path, phantom_dataset.path, str(tmp_path), BuildOptions(positive_class="normal"))


@pytest.mark.lengthy
def test_evaluating_names_classes_that_do_not_match(triplet_run, phantom_folder, tmp_path):
    shutil.copytree(phantom_folder / "opacity", tmp_path / "images/covid")
    shutil.copytree(phantom_folder / "normal", tmp_path / "images/normal")
    with pytest.raises(kmae.InputError, match=r"\['normal', 'covid'\], do not match"):
        kmae.evaluate_run(triplet_run.path, tmp_path / "images", str(tmp_path / "scores"))
    assert not (tmp_path / "scores").exists()
