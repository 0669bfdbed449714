import collections
import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.builder.samples import digest, findings, manifest, picture, write, write_classes, write_dicom
from tfrecords_builder import BuildOptions, Identities, InputError, OtherKey, build
from tfrecords_builder.rows import SPLITS
from tfrecords_builder.splitting.splits import split_rows


def one_hot(labels):
    return np.array(labels)[:, None] == np.arange(max(labels) + 1)


def split(given, groups, labels, **options):
    anchors = [f"patient {number}" for number in range(max(groups) + 1)]
    return split_rows(list(given), np.array(groups), anchors, one_hot(labels), BuildOptions(**options))


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(-1, 2), st.sampled_from(["", "", "", *SPLITS])), max_size=150),
    st.integers(0, 99),
)
def test_no_group_crosses_splits_and_given_ones_are_kept(rows, seed):
    rows += [(100 + number, number % 3, "train") for number in range(9)]
    groups, labels, wanted = map(np.array, zip(*rows, strict=True))
    result = split(wanted.tolist(), groups, labels, seed=seed)
    splits, kept = np.array(SPLITS)[result.splits], ~result.leaks
    assert all(len(set(splits[kept & (groups == group)])) == 1 for group in set(groups))
    assert (splits[wanted == "test"] == "test").all()
    assert not result.leaks[(wanted == "test") | (wanted == "")].any()
    assert (splits[wanted == "validation"] == "validation").all()
    assert {0, 1, 2} <= set(labels[kept & (splits == "train")])
    assert len(set(labels[kept & (splits == "validation")]) - {-1}) >= 2


@given(st.lists(st.integers(100, 700), min_size=2, max_size=5), st.integers(0, 99))
def test_each_class_gets_its_shares_but_for_chance(patients, seed):
    labels = np.repeat(np.arange(len(patients)), patients)
    shares = {"validation_fraction": 0.15, "test_fraction": 0.25}
    splits = split([""] * len(labels), np.arange(len(labels)), labels, seed=seed, **shares).splits
    for number, share in enumerate((0.6, 0.15, 0.25)):
        low, high = scipy.stats.binom.interval(1 - 1e-5, patients, share)
        counts = np.bincount(labels[splits == number])
        assert ((low <= counts) & (counts <= high)).all()


@pytest.mark.parametrize(("validation", "expected"), [(16, 760), (200, 200)])
def test_only_a_small_validation_split_is_enlarged(validation, expected):
    wanted = ["validation"] * validation + ["train"] * (5000 - validation) + ["test"] * 10
    rows = np.arange(len(wanted))
    counts = np.bincount(split(wanted, rows, rows % 2).splits)
    assert counts[1:].tolist() == [pytest.approx(expected, rel=0.1 * (validation < 100)), 10]


@settings(max_examples=10)
@given(
    layout=st.sampled_from(
        ["{label}/{p:04}_{k}.png", "{label}/{p}{side}.png", "{label}/case{p}/{k}.png", "{label}/{digest}.png"]
    ),
    seed=st.integers(0, 99),
)
def test_more_labels_and_images_move_nobody_who_is_held_out(tmp_path_factory, layout, seed):
    def splits(patients, labelled, each):
        folder, patient_of = tmp_path_factory.mktemp("growing"), {}
        for p, k in itertools.product(range(patients), range(1 if "digest" in layout else each)):
            label = ["normal", "sick"][p % 2] if p < labelled else "unlabelled"
            path = layout.format(label=label, p=p, k=k, side="LR"[k], digest=digest(p))
            patient_of[path] = p
            write(folder / "input", path, size=(16, 16))
        index = build(BuildOptions(folder / "input", folder / "dataset", image_size=8, seed=seed)).index
        return dict(zip(index.path.map(patient_of), index.split, strict=True))

    before, after = splits(90, 80, 1), splits(130, 120, 2)
    held_out = {patient: name for patient, name in before.items() if name != "train"}
    assert len(held_out) > 10
    assert held_out.items() <= after.items()


def test_an_earlier_datasets_splits_can_be_kept_whatever_has_changed(images, built):
    paths = write_classes(images, 15)
    first = built(seed=1)
    for path in paths:
        (images / path).rename(images / path.replace("x", "renamed"))
    write(images, *(f"sick/new{number}.png" for number in range(30)))
    before = {path.replace("x", "renamed"): row["split"] for path, row in manifest(first).items()}
    after, without = (
        {path: row["split"] for path, row in manifest(built(**flags)).items()}
        for flags in ({"keep_splits": str(first.path)}, {})
    )
    assert before.items() <= after.items()
    assert not before.items() <= without.items()
    assert {split for path, split in after.items() if "new" in path} == set(SPLITS)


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


def test_pseudonyms_of_another_key_are_not_taken_for_new_patients(images, built, tmp_path):
    def visit(name, key):
        for number in range(12):
            pixels = np.asarray(picture(f"{name}{number}"))
            write_dicom(images / name / f"{number}.dcm", pixels, bits=8, PatientID=f"P{number // 2}")
        return built(input=str(images / name), only_split="test", key_file=str(tmp_path / key))

    seen = visit("first", "key").identities(np.arange(12))
    assert visit("second", "key").overlaps(seen).all()
    foreign = visit("second", "other key")
    with pytest.raises(OtherKey, match="--key_file"):
        foreign.overlaps(seen)
    assert not foreign.overlaps(seen.without_patients()).any()
    # Format 1 recorded no key, so a picture that it knows under another pseudonym has to give it away.
    with pytest.raises(OtherKey):
        visit("first", "other key").overlaps(Identities(seen.fingerprints, seen.patients))
    assert visit("first", "key").overlaps(Identities(seen.fingerprints, seen.patients)).all()
