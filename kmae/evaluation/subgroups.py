"""The user's own columns as subgroups, where that can be shown without pointing at a patient."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from kmae.evaluation.results import Predictions

MIN_PATIENTS = 5
MAX_VALUES = 12
RARE, MISSING = "(other)", "(missing)"
BOOKKEEPING = ["path", "patient", "group"]
# Neither counts nor a list of telling names can rule out a column of ids or surnames. So a column is shown only if
# both its name and its values are those of a harmless one.
HARMLESS = {
    r"sex|gender": r"[mfouwdxh012]|(fe)?male|(wo)?man|other|diverse|non.?binary",
    r"age( ?(in )?(years|yrs|approx|group|band))?": r"[<>]?=? ?[01]?\d?\d([.,]\d+)?( ?- ?1?\d\d|\+| ?[ymwd]| years)?",
    r"view( ?position)?|projection|ap pa": r"(([lr]|left|right)[ _-]?)?"
    r"(ap|pa|l|ll|rl|lat|lateral|frontal|cc|mlo|ml|lm|xccl|oblique|axial|coronal|sagittal)([ _-](supine|erect))?",
}
UNKNOWN = r"unknown|n/?a|nan|null|none|"


def subgroups(predictions: Predictions) -> dict[str, pd.Categorical]:
    """For each column that divides the images and is safe to show, each image's subgroup."""
    found = {}
    for name, column in predictions.images.drop(columns=BOOKKEEPING).items():
        shown = column if name in ("source", *predictions.public_columns) else _harmless_values(str(name), column)
        if shown is not None:
            values = _common_values(_categories(shown, predictions.patients), predictions.groups)
            if len(values.categories) > 1 and np.mean(values == RARE) <= 0.5:
                found[str(name)] = values
    return found


def _harmless_values(name: str, column: pd.Series) -> pd.Series | None:
    """The column without any value that does not belong in it, if it is one of sex, age or view."""
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()
    text = column.astype("string").fillna("").str.strip()
    for header, values in HARMLESS.items():
        if re.fullmatch(f"(patient ?(s )?)?({header})", words):
            belongs = text.str.fullmatch(f"(?:{values})", case=False)
            is_of_its_kind = (belongs | text.str.fullmatch(f"(?:{UNKNOWN})", case=False)).mean() > 0.8
            return text.where(belongs, "") if is_of_its_kind else None
    return None


def withheld_columns(predictions: Predictions) -> list[str]:
    shown = [*BOOKKEEPING, *subgroups(predictions)]
    return [str(name) for name, column in predictions.images.items() if name not in shown and column.nunique() > 1]


def pool_rest(values: pd.Categorical, kept: pd.Index) -> pd.Categorical:
    """Turns all values but `kept` into one."""
    categories = [value for value in values.categories if value in kept and value != RARE]
    return values.set_categories([*categories, RARE]).fillna(RARE).remove_unused_categories()


def _categories(column: pd.Series, patients: int) -> pd.Categorical:
    text = column.astype("string").str.strip().replace("", pd.NA)
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    is_numeric = np.isfinite(numbers).sum() == text.count()
    is_serial_number = numbers.nunique() >= patients and (numbers.dropna() % 1 == 0).all()
    if not is_numeric or is_serial_number or numbers.nunique() <= MAX_VALUES:
        return pd.Categorical(text.fillna(MISSING))
    # Rounded, so that no edge is one patient's value.
    edges = sorted({float(f"{quartile:.2g}") for quartile in numbers.quantile([0.25, 0.5, 0.75])})
    names = [f"under {edges[0]:g}", *(f"{a:g} to under {b:g}" for a, b in pairwise(edges)), f"{edges[-1]:g} and over"]
    bands = pd.Categorical(pd.cut(numbers, [-np.inf, *edges, np.inf], right=False, labels=names))
    return bands.add_categories(MISSING).fillna(MISSING)


def _common_values(values: pd.Categorical, groups: np.ndarray) -> pd.Categorical:
    patients = pd.Series(groups).groupby(values, observed=True).nunique()
    return pool_rest(values, patients[patients >= MIN_PATIENTS].nlargest(MAX_VALUES).index)
