"""Whatever looks like a patient keeps its images together, and nothing else does."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.builder.samples import digest, findings, picture, write, write_dicom, write_table
from tfrecords_builder import BuildOptions
from tfrecords_builder.rows import Row
from tfrecords_builder.splitting.grouping import group_rows

SURNAMES = [
    "".join(parts)
    for parts in itertools.product(("Ash", "Brad", "Cam", "Dun", "Fair"), ("ton", "ley", "by", "ford", "wood"))
]
IDS = {
    "number": lambda p: str(p + 1),
    "long number": lambda p: str(4000000 + 7919 * p),
    "code": lambda p: f"K{p:03}",
    "digest": digest,
    "surname": SURNAMES.__getitem__,
}


def groups_of(rows, **options):
    return group_rows(rows, np.arange(len(rows)), [()] * len(rows), BuildOptions(**options)).groups


def assert_same_partition(groups, expected):
    expected = np.array(expected)
    np.testing.assert_array_equal(groups[:, None] == groups, expected[:, None] == expected)


def row(path, label, **fields):
    return Row(path, label=label, folders=tuple(path.split("/")[:-1]), **fields)


@given(
    kind=st.sampled_from(list(IDS)),
    header=st.sampled_from(["Pt", "NHS number", "Fall", "lesion_id", "x17"]),
    each=st.sampled_from([2, 5, 40]),
    seed=st.integers(0, 9),
)
def test_a_column_of_ids_groups_whatever_it_is_called(kind, header, each, seed):
    rng = np.random.default_rng(seed)
    patients = rng.permutation(24 * each) % 24
    others = {"age": (20, 60), "width": (1000, 1020), "ward": (0, 4)}
    rows = [
        row(
            f"{digest(n)}.png",
            "ab"[p % 2],
            extras={name: str(rng.integers(*span)) for name, span in others.items()} | {header: IDS[kind](p)},
        )
        for n, p in enumerate(patients.tolist())
    ]
    assert_same_partition(groups_of(rows), patients)


@given(
    kind=st.sampled_from(list(IDS)),
    layout=st.sampled_from(
        ["{id}_{k}", "{id}/{k:03}", "{id}/{u}", "{k}_{id}", "{u}_{id}_x", "scan{n} {id}", "{id}_s{k}_img{n}"]
    ),
    each=st.sampled_from([3, 30]),
)
def test_a_folder_or_part_of_a_name_groups_however_many_slices_it_has(kind, layout, each):
    pairs = list(itertools.product(range(24), range(each)))
    names = [layout.format(id=IDS[kind](p), k=k, n=n, u=digest(p, k)) for n, (p, k) in enumerate(pairs)]
    rows = [row(f"{name}.png", "ab"[p % 2]) for name, (p, _) in zip(names, pairs, strict=True)]
    assert_same_partition(groups_of(rows), [p for p, _ in pairs])


@pytest.mark.parametrize(
    ("pattern", "size"),
    [
        ("{p}_{side}.jpeg", 3),
        ("{p}{letter}.png", 3),
        ("7001{p:03}{view}.png", 3),
        ("person{p}_virus_{n}.jpeg", 3),
        ("IM-{p:04}-0001{tail}.jpeg", 3),
        ("{label}_{n}.png", 1),
        ("{label} ({within}).png", 1),
        ("{within}.png", 1),
        ("grade{parity}_{n}.png", 1),
        ("phantom{n:05}.png", 1),
        ("{digest}.png", 1),
    ],
)
def test_names_group_patients_but_not_classes_or_counters(pattern, size):
    rows = []
    for n in range(144):
        p, i = divmod(n, 3)
        choices = {
            "side": ["left", "right", "both"],
            "tail": ["", "-0001", "-0002"],
            "letter": "LRX",
            "view": ["cc", "ml", "ap"],
        }
        parts = {name: values[i] for name, values in choices.items()} | {"within": p // 2 * 3 + i, "digest": digest(n)}
        label = ["normal", "sick"][p % 2]
        rows.append(row(pattern.format(n=n, p=p, label=label, parity=p % 2, **parts), label))
    assert_same_partition(groups_of(rows), np.arange(144) // size)


def test_views_within_classes_are_no_patients_but_a_few_named_folders_are():
    pairs = list(itertools.product(("cyst", "stone", "tumour"), ("AP", "PA", "LAT")))
    assert (
        len(set(groups_of([row(f"{c}_{view}_{digest(c, view, n)}.png", c) for c, view in pairs for n in range(30)])))
        == 270
    )
    rows = [row(f"{SURNAMES[n // 30]}/{digest(n)}.png", "ab"[n // 90]) for n in range(180)]
    assert_same_partition(groups_of(rows), np.arange(180) // 30)


def test_equal_ids_share_a_split_under_any_source_and_with_any_zeros():
    pairs = [("5", "a"), ("005", "b"), ("P06", "a"), ("p6", ""), ("60", "a")]
    rows = [Row(f"{digest(pair)}.png", patient=pair[0], source=pair[1]) for pair in pairs]
    assert_same_partition(groups_of(rows), [0, 0, 1, 1, 2])


@pytest.mark.parametrize(("kind", "left_out"), [("code", 12), ("number", 0)])
def test_only_an_evident_id_overrules_the_given_splits(images, built, kind, left_out):
    lines = [[f"{digest(n)}.png", n % 2, "test" if n >= 60 else "train", IDS[kind](n % 60)] for n in range(72)]
    write(images, *(line[0] for line in lines), size=(16, 16))
    write_table(images / "labels.csv", [["file", "label", "split", "Fall"], *lines])
    summary = built().summary
    assert summary["left_out"].get("split_leak", 0) == left_out
    assert left_out or any("both sides" in note and "--patient_column" in note for note in summary["notes"])


@pytest.mark.parametrize(
    ("patient", "kind", "words"),
    [(lambda n: "000000", "placeholder_patient_id", "share one"), (lambda n: f"U{n}", "missing_patient_ids", "No two")],
)
def test_an_id_that_all_or_none_share_is_no_patient_id(images, built, patient, kind, words):
    for n in range(24):
        path = images / ["normal", "sick"][n // 2 % 2] / f"{7000 + n // 2}_{n % 2}.dcm"
        write_dicom(path, np.asarray(picture(str(n), (16, 16))), bits=8, PatientID=patient(n))
    dataset = built()
    assert words in findings(dataset.summary)[kind]
    assert dataset.index.groupby("group").size().tolist() == [2] * 12
