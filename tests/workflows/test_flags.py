"""Each flag does its work from the images to the report, or is refused."""

import shutil

import numpy as np
import openpyxl
import pandas as pd
import pydicom
import pytest
from PIL import Image
from sklearn.metrics import cohen_kappa_score, recall_score

import kmae
from kmae import evaluation
from kmae.data.phantoms import draw_phantom
from tests.published import timm_folder
from tests.support import same_weights
from tfrecords_builder import BuildOptions, Dataset


def test_published_weights_with_a_chosen_sensitivity(run, tmp_path):
    weights = timm_folder(tmp_path / "rad-dino")
    finished = run(
        pretrained=weights,
        backbone=None,
        image_size=32,
        epochs=1,
        learning_rate=0,
        sensitivity=0.75,
    )
    assert same_weights(finished.classifier().vit, kmae.ViT.from_preset(weights, (32, 32, 1)))
    results = evaluation.read_results(finished.path)
    labels = results.validation.labels
    assert 0.75 <= recall_score(labels, results.validation.decisions) < 0.75 + 1 / labels.sum()
    assert "ChestX-ray14" in results.info.notes[0]
    assert "chosen sensitivity" in results.info.decision_rule


def test_few_labels_reach_every_grade_and_the_stored_run_repeats_them(run, tmp_path):
    rng, grades = np.random.default_rng(0), np.resize([0, 0, 0, 0, 1, 2, 2, 3], 240)
    (images := tmp_path / "images").mkdir()
    for number, grade in enumerate(grades):
        brightness = 0.4 + 0.12 * (grade + rng.normal(0, 0.7))
        Image.fromarray((draw_phantom(rng, False, 32) * brightness).astype("uint8")).save(images / f"{number}.png")
    table = pd.DataFrame({"file": [f"{number}.png" for number in range(240)], "grade": grades})
    table[:96].to_csv(images / "labels.csv", index=False)
    finished = run(experiment="mae", data=str(images), pretrain_epochs=0)
    predicted = kmae.Predictor(finished).predict(images).set_index("path")["prediction"].astype(int)
    assert set(predicted[table["file"][96:]]) == {0, 1, 2, 3}
    assert cohen_kappa_score(grades[96:], predicted[table["file"][96:]], weights="quadratic") > 0.5
    own = pd.read_csv(finished.path / "predictions.csv", index_col="path")["prediction"]
    assert predicted[own.index].tolist() == own.tolist()


def write_dicom(path, patient, rng, opacity=False):
    header = pydicom.Dataset()
    header.SOPClassUID, header.PatientID = pydicom.uid.SecondaryCaptureImageStorage, patient
    header.set_pixel_data(draw_phantom(rng, opacity, 48), "MONOCHROME2", 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    header.save_as(path, enforce_file_format=True)


@pytest.mark.lengthy
def test_a_pooled_folder_is_pretrained_on_without_the_patients_that_the_key_shows_to_be_held_out(run, tmp_path):
    rng, names = np.random.default_rng(0), ("normal", "opacity")
    for number in range(40):
        write_dicom(tmp_path / "own" / names[number % 2] / f"{number}.dcm", f"P{number}", rng, number % 2)
        write_dicom(tmp_path / "pool" / f"{number}.dcm", f"P{number}", rng)
    building = BuildOptions(key_file=str(tmp_path / "key"))
    finished = run(
        building,
        experiment="mae",
        data=str(tmp_path / "own"),
        pretrain_data=(str(tmp_path / "pool"),),
        pretrain_epochs=1,
    )
    own, pool = Dataset(finished.path / "dataset"), Dataset(finished.path / "pool-1-pool")
    held_out = pool.index["path"].isin(own.index["path"][own.index["split"] != "train"].str.partition("/")[2])
    trained = pool.overlaps(finished.seen().trained)
    assert held_out.sum() > 10 and not trained[held_out].any()
    pretrained = evaluation.read_results(finished.path).info.pretraining_images
    assert pretrained == (own.index["split"] == "train").sum() + (~held_out & (pool.index["split"] == "train")).sum()


@pytest.mark.parametrize(
    "flag", [{"labels": "a.csv"}, {"resplit": True}, {"patient_pattern": "x"}, {"positive_class": "normal"}], ids=str
)
def test_the_builders_flags_are_refused_with_a_built_dataset(run, flag, tmp_path):
    with pytest.raises(kmae.InputError, match=f"built dataset, on which --{next(iter(flag))}=.* would do nothing"):
        run(BuildOptions(**flag))
    assert not list(tmp_path.iterdir())


def test_an_edited_workbook_or_an_image_of_the_same_size_is_other_data(run, tmp_path):
    rng, workbook = np.random.default_rng(0), openpyxl.Workbook()
    (images := tmp_path / "images").mkdir()
    workbook.active.append(["file", "label"])
    for number in range(30):
        Image.fromarray(draw_phantom(rng, number % 2, 32)).save(images / f"{number}.bmp")
        workbook.active.append([f"{number}.bmp", ("normal", "opacity")[number % 2]])
    workbook.save(images / "labels.xlsm")
    flags = {"experiment": "mae", "data": str(images), "pretrain_epochs": 0}
    finished, kept = run(**flags), shutil.copytree(images, tmp_path / "kept", copy_function=shutil.copyfile)
    workbook.active["B2"] = "opacity"
    for edit in (
        lambda: workbook.save(images / "labels.xlsm"),
        lambda: shutil.copy(images / "1.bmp", images / "0.bmp"),
    ):
        edit()
        with pytest.raises(kmae.InputError, match="digest of --data: was 31 files"):
            run(**flags)
        shutil.copytree(kept, images, dirs_exist_ok=True)
    assert run(**flags).metrics == finished.metrics
