import dataclasses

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
        ("NHS number", [str(9_990_000_000 + number % 4) for number in range(40)]),
        ("Pt", ["Ashton", "Bradley"] * 20),
        ("sex", ["Ashton", "Bradley"] * 20),
        ("age", [str(1_000_000 + number % 4) for number in range(40)]),
        ("PatientID", ["P1", "P2"] * 20),
        ("subject", ["P1", "P2"] * 20),
        ("study_date", ["2020-03-01", "2020-03-02"] * 20),
    ],
)
def test_identifying_columns_are_withheld(name, values):
    split = with_column(name, values)
    assert list(subgroups(split)) == ["source"]
    assert withheld_columns(split) == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Patient Gender", ["F", "M"]),
        ("ViewPosition", ["AP", "PA"]),
        ("age_approx", ["35.0", "60.0"]),
        ("Age", ["058Y", "061Y"]),
    ],
)
def test_sex_age_and_view_are_shown_without_a_stray_value(name, values):
    split = with_column(name, values * 20 + ["Ashton"] * 5)
    assert set(subgroups(split)[name].categories) == {*values, "(missing)"}


@pytest.mark.parametrize("name", ["scanner", "covid"])
def test_values_of_fewer_than_five_patients_are_pooled(name):
    split = with_column(name, ["a"] * 20 + ["b"] * 5 + ["rare"] * 4 + [""] * 3 + [None] * 3)
    assert name not in subgroups(split)
    split = dataclasses.replace(split, public_columns=(name,))
    assert list(subgroups(split)[name].categories) == ["(missing)", "a", "b", "(other)"]


def test_numbers_are_cut_into_bands_with_round_edges():
    ages = 20.25 + np.arange(60)
    split = with_column("age", list(map(str, ages)))
    bands = subgroups(split)["age"]
    assert len(bands.categories) == 4
    youngest = bands.categories[0]
    np.testing.assert_array_equal(bands == youngest, ages[split.groups] < int(youngest.removeprefix("under ")))
