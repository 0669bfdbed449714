import csv

import pytest
from PIL import Image

from tests.builder.samples import findings, manifest, picture, write, write_classes
from tfrecords_builder import BuildOptions, count_labels


def test_copies_share_a_split_and_conflicts_are_reported(images, built):
    paths = write_classes(images)
    for number, path in enumerate(paths[:10]):
        picture(path, (100, 120)).save(images / ("normal" if number else "sick") / f"copy{number}.jpg", quality=60)
    dataset = built()
    rows, found = manifest(dataset), findings(dataset.summary)
    pairs = [(row, rows[row["copy_of"]]) for row in rows.values() if row["copy_of"]]
    assert len(pairs) == 10
    assert all(copy["split"] == original["split"] for copy, original in pairs)
    assert "20 images are copies" in found["duplicate"]
    assert "(2 images)" in found["conflicting_labels"]
    assert "duplicate" not in findings(built(near_copies=False).summary)


def test_blank_images_and_imbalance_are_reported(images, built):
    write_classes(images, 3)
    write(images, *(f"normal/more{number}.png" for number in range(9)))
    for level in (0, 255):
        Image.new("L", (64, 64), level).save(images / "normal" / f"blank{level}.png")
    found = findings(built().summary)
    assert set(found) == {"blank_image", "class_balance", "missing_patient_ids"}
    assert found["blank_image"].endswith(": 2.")


@pytest.mark.parametrize("confounded", [True, False])
@pytest.mark.parametrize("clue", ["source", "original size", "file format", "border"])
def test_a_confound_is_flagged_and_a_balanced_mix_is_not(images, built, clue, confounded):
    lines = ["file,label,patient,source"]
    for number in range(60):
        odd_one = number % 2 if confounded else number // 2 % 2
        image = picture(str(number), (80, 64) if odd_one and clue == "original size" else (64, 64))
        if odd_one and clue == "border":
            image.paste(0, (0, 0, 6, 64))
        image.save(images / f"{number}", "BMP" if odd_one and clue == "file format" else "PNG")
        lines.append(f"{number},{number % 2},{number % 58},{odd_one if clue == 'source' else ''}")
    (images / "labels.csv").write_text("\n".join(lines))
    found = findings(built().summary)
    assert found["source_confound"].startswith(f"The {clue} alone") if confounded else found == {}


def test_real_confounds_are_flagged(real_data):
    for options in (
        BuildOptions(input=real_data / "covid"),
        BuildOptions(labels=real_data / "labels/covidx/test_COVIDx9B.txt"),
    ):
        assert "100%" in findings(count_labels(options))["source_confound"]


@pytest.mark.slow
def test_real_images_betray_their_source_without_a_source_column(real_data, built, tmp_path):
    with (real_data / "covid" / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    mixed = {patient: number % 2 for number, patient in enumerate(sorted({row["patient"] for row in rows}))}
    for label, flagged in ((lambda row: row["label"], True), (lambda row: mixed[row["patient"]], False)):
        lines = [f"{row['file']},{label(row)},{row['patient']}" for row in rows]
        (tmp_path / "labels.csv").write_text("\n".join(["file,label,patient", *lines]))
        dataset = built(input=real_data / "covid", labels=tmp_path / "labels.csv")
        assert ("source_confound" in findings(dataset.summary)) == flagged


def test_users_text_stays_text(images, built):
    write_classes(images, 3, ("normal", '<b>&"x'))
    write(images, "=1+1.png")
    dataset = built()
    page = (dataset.path / "audit.html").read_text()
    assert "&lt;b&gt;&amp;&#34;x" in page
    assert '<b>&"x' not in page
    assert page.count("<img") == page.count('src="data:image/jpeg') == 6
    assert "'=1+1.png" in manifest(dataset)
    assert "=1+1.png" in set(dataset.index.path)
