"""What a run has seen stays out of its scores, and what is private stays out of its report."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageOps

import kmae
from kmae import evaluation
from kmae.data.phantoms import draw_phantom
from tests.builder.samples import write_dicom, write_table
from tfrecords_builder import BuildOptions, build


def write_visit(folder, seed):
    """Each of the same 40 patients has two new images."""
    rng = np.random.default_rng(seed)
    for number in range(80):
        path = folder / ["normal", "opacity"][number % 2] / f"{number}.dcm"
        write_dicom(path, draw_phantom(rng, number % 2, 32), bits=8, PatientID=f"P{number % 40}")
    return folder


@pytest.mark.lengthy
def test_pseudonyms_of_another_key_are_refused_until_the_user_decides(run, tmp_path):
    own, other = (BuildOptions(key_file=str(tmp_path / name)) for name in ("key", "new key"))
    finished, later = (
        run(own, data=str(write_visit(tmp_path / "first", 0)), experiment="bce"),
        write_visit(tmp_path / "later", 1),
    )

    def scored(name, building, **choice):
        kmae.evaluate_run(finished.path, later, str(tmp_path / name), building, **choice)
        return len(evaluation.read_results(tmp_path / name).test)

    with pytest.raises(kmae.InputError, match=r"another key.*--key_file.*--nomatch_patients"):
        scored("refused", other)
    assert not (tmp_path / "refused").exists()
    assert scored("same key", own) == len(evaluation.read_results(finished.path).test) < 40
    assert scored("decided", other, match_patients=False) == 80
    pool = build(dataclasses.replace(other, input=later, output=tmp_path / "pool", image_size=32))
    with pytest.raises(kmae.InputError, match="another key"):
        kmae.load_dataset(finished.path / "dataset").with_pool([pool])


@pytest.mark.lengthy
def test_mirrored_and_turned_copies_stay_out_of_scores_and_pools(
    triplet_run, phantom_folder, phantom_dataset, tmp_path
):
    for number, path in enumerate(phantom_dataset.index["path"]):
        (tmp_path / "copies" / path).parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(phantom_folder / path)
        (ImageOps.mirror(image) if number % 2 else image.rotate(90)).save(tmp_path / "copies" / path)
    kmae.evaluate_run(triplet_run.path, tmp_path / "copies", str(tmp_path / "scores"))
    scored, own = (
        evaluation.read_results(path).test.images["path"] for path in (tmp_path / "scores", triplet_run.path)
    )
    assert set(scored) == set(own)

    pool = build(BuildOptions(tmp_path / "copies", tmp_path / "pool", image_size=32, only_split="train"))
    pooled = kmae.load_dataset(phantom_dataset.path).with_pool([pool]).splits[len(phantom_dataset) :]
    assert set(pool.index["path"][pooled == "train"]) == set(phantom_dataset.index.query("split == 'train'")["path"])


@pytest.mark.lengthy
def test_only_harmless_and_named_columns_reach_the_report(options, phantom_folder, tmp_path):
    paths = sorted(
        path.relative_to(phantom_folder) for name in ("normal", "opacity") for path in (phantom_folder / name).iterdir()
    )
    lines = [
        [path, path.parent, ["Ashton", "Bradley"][n % 2], ["Alpha", "Omega"][n % 2], ["Female", "Male"][n % 2]]
        for n, path in enumerate(paths)
    ]
    write_table(tmp_path / "labels.csv", [["file", "label", "Pt", "scanner", "sex"], *lines])
    building = BuildOptions(labels=tmp_path / "labels.csv", subgroups=("Scanner",), test_fraction=0.3)
    changes = {"data": str(phantom_folder), "output": str(tmp_path / "run"), "experiment": "bce"}
    finished = kmae.run_experiment(dataclasses.replace(options, **changes), building)
    page = (finished.path / "report.html").read_text()
    assert ("Ashton" in page, "Omega" in page, "Female" in page) == (False, True, True)
    assert evaluation.read_results(finished.path).test.public_columns == ("scanner",)
