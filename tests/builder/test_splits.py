import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builder.samples import findings, manifest, picture, write, write_classes, write_dicom
from tfrecords_builder import BuildOptions, InputError
from tfrecords_builder.rows import SPLITS, Row
from tfrecords_builder.splitting.grouping import group_rows, guess_patients
from tfrecords_builder.splitting.splits import split_rows


def one_hot(labels):
    return np.array(labels)[:, None] == np.arange(max(labels) + 1)


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(-1, 2), st.sampled_from(["", "", "", *SPLITS])), max_size=150),
    st.integers(0, 99),
)
def test_no_group_crosses_splits_and_given_ones_are_kept(rows, seed):
    rows += [(100 + number, number % 3, "train") for number in range(9)]
    groups, labels, wanted = map(np.array, zip(*rows, strict=True))
    result = split_rows(wanted.tolist(), groups, one_hot(labels), BuildOptions(seed=seed))
    splits, kept = np.array(SPLITS)[result.splits], ~result.leaks
    assert all(len(set(splits[kept & (groups == group)])) == 1 for group in set(groups))
    assert (splits[wanted == "test"] == "test").all()
    assert not result.leaks[(wanted == "test") | (wanted == "")].any()
    assert (splits[wanted == "validation"] == "validation").all()
    assert {0, 1, 2} <= set(labels[kept & (splits == "train")])
    assert {0, 1, 2} <= set(labels[kept & (splits == "validation")])


@given(st.lists(st.integers(3, 700), min_size=2, max_size=5), st.integers(1, 4), st.integers(0, 99))
def test_made_splits_are_stratified(patients, each, seed):
    labels = np.repeat(np.arange(len(patients)), np.array(patients) * each)
    options = BuildOptions(seed=seed, validation_fraction=0.15, test_fraction=0.25)
    splits = split_rows([""] * len(labels), np.arange(len(labels)) // each, one_hot(labels), options).splits
    for split, fraction in enumerate((0.6, 0.15, 0.25)):
        counts = np.bincount(labels[splits == split], minlength=len(patients))
        assert counts.min() > 0
        np.testing.assert_allclose(counts, fraction * np.bincount(labels), atol=each)


@pytest.mark.parametrize(("validation", "expected"), [(16, 500), (200, 200)])
def test_only_a_small_validation_split_is_enlarged(validation, expected):
    wanted = ["validation"] * validation + ["train"] * (5000 - validation) + ["test"] * 10
    rows = np.arange(len(wanted))
    splits = split_rows(wanted, rows, one_hot(rows % 2), BuildOptions()).splits
    assert np.bincount(splits).tolist() == [5000 - expected, expected, 10]


@pytest.mark.parametrize(
    ("pattern", "size"),
    [
        ("{p:08}_{i:03}.png", 3),
        ("{p}_{side}.jpeg", 3),
        ("person{p}_virus_{n}.jpeg", 3),
        ("IM-{p:04}-0001{tail}.jpeg", 3),
        ("{name}_{side}.png", 3),
        ("{label}_{n}.png", 1),
        ("grade{parity}_{n}.png", 1),
        ("image ({n}).png", 1),
    ],
)
def test_names_group_patients_but_not_classes(pattern, size):
    rows = []
    for n in range(72):
        p, i = divmod(n, 3)
        parts = {"side": ["left", "right", "both"][i], "tail": ["", "-0001", "-0002"][i], "name": "abc" + chr(97 + p)}
        label = ["normal", "sick"][p % 2]
        rows.append(Row(pattern.format(n=n, p=p, i=i, label=label, parity=p % 2, **parts), label=label))
    groups = group_rows(rows, np.arange(72), guess_patients(rows))
    assert groups.tolist() == (np.arange(72) // size).tolist()


def test_equal_ids_from_different_sources_are_different_patients():
    pairs = [("5", "a"), ("5", "A"), ("5", "b"), ("6", "a"), ("6", "")]
    rows = [Row("", patient=patient, source=source) for patient, source in pairs]
    assert group_rows(rows, np.arange(5), []).tolist() == [0, 0, 1, 2, 2]


def test_unlabelled_images_of_a_held_out_patient_are_held_out(images, built):
    for patient in range(20):
        write(images, f"{['normal', 'sick'][patient % 2]}/a{patient}a.png", f"unlabelled/a{patient}b.png")
    index = built(patient_pattern=r"a(\d+)").index
    assert index.patient.nunique() == 20
    assert index.groupby("patient").split.nunique().max() == 1
    assert set(index.split) == set(SPLITS)


@pytest.fixture
def leaky(images):
    write_classes(images, prefix="train/")
    write(images, "test/normal/a.png", "test/sick/10_left.png", "train/sick/10_right.png")
    picture("test/normal/a.png", (90, 80)).save(images / "train/normal/copy.jpg")


def test_the_training_side_of_a_leak_is_left_out_and_listed(leaky, built):
    dataset = built()
    left_out = {path for path, row in manifest(dataset).items() if row["left_out"].startswith("split_leak")}
    assert left_out == {"train/sick/10_right.png", "train/normal/copy.jpg"}
    assert left_out.isdisjoint(dataset.index.path)
    assert "2 images leak" in findings(dataset.summary)["split_leak"]


def test_leaks_can_be_kept_or_split_anew(leaky, built):
    kept, anew = built(keep_leaks=True), built(resplit=True)
    assert len(kept) == len(anew) == 24
    assert "split_leak" in findings(kept.summary)
    assert anew.index.groupby("group").split.nunique().max() == 1


def test_dicom_ids_group_the_splits_and_are_never_written(images, built, tmp_path):
    for number in range(24):
        path = images / ["normal", "sick"][number % 2] / f"{number}.dcm"
        identity = {"PatientID": f"SECRET{number % 12}", "PatientName": "SECRET^Ann", "InstitutionName": "SECRET"}
        write_dicom(path, np.asarray(picture(str(number))), bits=8, **identity)
    dataset, other_key = built(), built(key_file=str(tmp_path / "key"))
    assert collections.Counter(dataset.index.patient.value_counts()) == {2: 12}
    assert dataset.index.groupby("patient").split.nunique().max() == 1
    assert not any(b"secret" in path.read_bytes().lower() for path in dataset.path.iterdir())
    assert built().index.equals(dataset.index)
    assert set(other_key.index.patient).isdisjoint(dataset.index.patient)
    assert other_key.index.split.equals(dataset.index.split)
    with pytest.raises(InputError, match="inside the dataset"):
        built(output=str(tmp_path / "out"), key_file=str(tmp_path / "out" / "key"))
