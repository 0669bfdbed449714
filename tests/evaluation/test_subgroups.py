import numpy as np
import pytest

from kmae.evaluation.subgroups import subgroups, withheld_columns

from .synthetic import BINARY, simulate


def with_column(name, of_patient):
    split = simulate(BINARY, len(of_patient))
    split.images[name] = np.array(of_patient, dtype=object)[split.groups]
    return split


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("remark", [f"seen by Dr {number}" for number in range(40)]),
        ("record", [str(10_000 + number) for number in range(40)]),
        ("PatientID", ["P1", "P2"] * 20),
        ("subject", ["P1", "P2"] * 20),
        ("study_date", ["2020-03-01", "2020-03-02"] * 20),
    ],
)
def test_identifying_columns_are_withheld(name, values):
    split = with_column(name, values)
    assert list(subgroups(split)) == ["source"]
    assert withheld_columns(split) == [name]


@pytest.mark.parametrize("name", ["Patient Gender", "covid", "ViewPosition"])
def test_values_of_fewer_than_five_patients_are_pooled(name):
    split = with_column(name, ["a"] * 20 + ["b"] * 5 + ["rare"] * 4 + [""] * 3 + [None] * 3)
    assert list(subgroups(split)[name].categories) == ["(missing)", "a", "b", "(other)"]


def test_numbers_are_cut_into_bands_with_round_edges():
    ages = 20.25 + np.arange(60)
    split = with_column("age", list(map(str, ages)))
    bands = subgroups(split)["age"]
    assert len(bands.categories) == 4
    youngest = bands.categories[0]
    np.testing.assert_array_equal(bands == youngest, ages[split.groups] < int(youngest.removeprefix("under ")))
