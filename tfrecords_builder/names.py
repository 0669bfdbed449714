"""What the words that people use for splits, classes and missing values mean."""

import functools
import re
import unicodedata

from tfrecords_builder.rows import TEST, TRAIN, VALIDATION

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainset", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "valset", "dev", "tuning"], VALIDATION),
    **dict.fromkeys(["test", "testing", "testset", "holdout"], TEST),
}
_NEGATIVE = re.compile(
    r"0|normals?|negatives?|neg|healthy|benign|controls?|false|absent|none|no|(no|non|not|without) .+|.+ negative"
    r"|no(dr|finding|tumou?r)|non(covid|cancer).*|uninfected"
)
_UNLABELLED = re.compile(r"un ?labell?ed( images| data)?|no ?labels?|unknown|ungradable")
_MISSING = re.compile(r"|n a|na|nan|null|unknown")
_PATIENT = re.compile(r"(patient|person|subject|sub|case|study|series|pat|pt|p|id) ?\d+")
_NO_PATIENT = re.compile(r"none|anon|anonymous|anonymi[sz]ed")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def simplified(name: str) -> str:
    """The name without letter case, punctuation or extra spaces."""
    return " ".join(words(name))


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """The split that a name such as `val`, `trainLabels.csv` or `b. Testing Set` speaks of, or nothing."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    splits = {_SPLIT_WORDS[part.lower()] for part in parts if part.lower() in _SPLIT_WORDS}
    if splits == {TRAIN, VALIDATION}:
        return TRAIN
    return splits.pop() if len(splits) == 1 else ""


@functools.lru_cache(maxsize=4096)
def is_patient(name: str) -> bool:
    """Whether the name is plainly that of a patient or of one examination."""
    return bool(_PATIENT.fullmatch(simplified(name)))


def is_negative(name: str) -> bool:
    return name == "-" or bool(_NEGATIVE.fullmatch(simplified(name)))


@functools.lru_cache(maxsize=4096)
def is_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(simplified(name)))


@functools.lru_cache(maxsize=4096)
def is_missing(value: str) -> bool:
    return "+" not in value and bool(_MISSING.fullmatch(simplified(value)))


def is_no_patient(value: str) -> bool:
    return is_missing(value) or bool(_NO_PATIENT.fullmatch(simplified(value)))


@functools.lru_cache(maxsize=4096)
def plain_number(value: str) -> str:
    """A whole number as spreadsheets spell it (1.0, 1,00, 1.00E+00) in its plain form; anything else as it is."""
    text = unicodedata.normalize("NFKC", value).replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d{1,9}(\.\d*|,00?)?([eE][-+]\d\d?)?", text):
        number = float(text.replace(",", "."))
        return str(int(number)) if number.is_integer() else str(number)
    return value
