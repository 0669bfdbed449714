import csv
import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components

from tests.builder.samples import findings, manifest, picture, write, write_classes
from tfrecords_builder import BuildOptions, count_labels, find_images
from tfrecords_builder.images import fingerprints


def test_the_search_finds_what_comparing_all_pairs_finds():
    rng = np.random.default_rng(0)
    bits = rng.random((500, fingerprints.BITS)) < 0.3  # as alike as different chest X-rays are
    noisy = [bits[:100] ^ (rng.random(bits[:100].shape) < share) for share in (0, 0.05, 0.13, 0.25)]
    prints = np.packbits(np.concatenate([bits, *noisy]), axis=1).view("<u8")
    near = np.array([fingerprints.differing_bits(one, prints) <= fingerprints.MAX_DIFFERING_BITS for one in prints])
    expected, found = connected_components(near)[1], fingerprints.find_copies(prints)
    assert len(set(expected)) == 600
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)


def test_pictures_from_one_template_are_not_copies_of_each_other():
    stripes = 120 + 50 * np.sin(np.arange(64) * 0.6)
    pictures = (stripes + np.random.default_rng(0).normal(0, 8, (100, 64, 64))).astype(np.uint8)
    copies = fingerprints.find_copies(np.array([fingerprints.fingerprint(one) for one in [*pictures, pictures[0] + 9]]))
    assert (len(set(copies)), copies[-1]) == (100, copies[0])


def altered(image, rng):
    """Resized to between 96 and 512 px with any filter, then saved as PNG or as JPEG of quality 40 to 95."""
    size = rng.integers(96, 513, 2) if rng.random() < 0.75 else image.size
    file = io.BytesIO()
    resized = image.resize(tuple(size), Image.Resampling(rng.integers(6)))
    resized.save(file, "JPEG" if rng.random() < 0.75 else "PNG", quality=int(rng.integers(40, 96)), compress_level=0)
    return Image.open(file)


@pytest.mark.parametrize("step", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_copies_of_real_x_rays_are_found_and_others_not_merged(real_data, step):
    def fingerprint(image):
        return fingerprints.fingerprint(fingerprints.thumbnail(np.asarray(image)[..., None]))

    rng, prints = np.random.default_rng(0), {}
    for path in [*find_images(real_data / "covid"), *find_images(real_data / "pneumonia")][::step]:
        image = Image.open(path).convert("L")
        prints[hash(image.tobytes())] = fingerprint(image), fingerprint(altered(image, rng))
    originals, copies = fingerprints.find_copies(np.concatenate(list(prints.values()))).reshape(-1, 2).T
    found, merged = (originals == copies).sum(), (np.bincount(originals)[originals] > 1).sum()
    print(f"Of {len(prints)} distinct images, {found} copies were found and {merged} merged.")
    assert found >= 0.99 * len(prints)
    assert merged < 0.001 * len(prints)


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
        lines.append(f"{number},{number % 2},{number},{odd_one if clue == 'source' else ''}")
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
