"""What the words that people use for splits, classes and missing values mean."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable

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
_UNLABELLED = re.compile(
    r"(un ?|not (yet )?|to (be )?|needs? |awaiting |pending )"
    r"(label|read|review|grad|sort|classif|annotat|check|assess|assign|report|rat|do|determin|decid|confirm|defin)"
    r"(e|y|l?ed|ied|ne|l?ing|e?able|ion)?( yet| images| data)?"
    r"|to ?do|no ?labels?|unknown|unk|tb[dc]|pending|awaiting|missing|skip(ped)?|placeholder|later|in progress|x{3,}"
    r"|not (available|applicable|known|specified)|unspecified|unsure|not sure|unclear"
    r"|don ?t know|(please )?select( one)?"
)
_MISSING = re.compile(r"|n a|na|nan|null|unknown")
_ID_WORDS = "id ids uid no nr num number code key mrn accession patient subject case study lesion person participant pt"
# Hints from a column's name, for where its values leave a doubt.
LABEL_WORDS = "label labels class diagnosis diagnoses target grade finding findings choice pathology disease stage"
READER_WORDS = "reader annotator rater grader radiologist rad expert doctor observer"
EQUIPMENT_WORDS = (
    f"{READER_WORDS} site hospital centre center scanner device camera manufacturer machine modality width height "
    "rows columns size spacing time"
)
BOOKKEEPING_WORDS = (
    f"{EQUIPMENT_WORDS} sex gender age view position projection side eye laterality fold date year format url path "
    "notes note comment comments remarks race ethnicity quality gradable confidence license licence slice visit index "
    "unnamed x y w h xmin ymin xmax ymax bbox"
)
_SIDES = {"l": "left", "os": "left", "r": "right", "od": "right"}
_PATIENT = re.compile(r"(patient|person|subject|sub|case|study|series|pat|pt|p|id) ?\d+")
_NO_PATIENT = re.compile(r"none|anon|anonymous|anonymi[sz]ed|removed|redacted|de ?identified|no ?id|missing")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())


def tokens(name: str) -> list[str]:
    """Like `words`, but `leftEye2` has three."""
    return words(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)", " ", name))


def has_word(name: str, vocabulary: str) -> bool:
    return not set(vocabulary.split()).isdisjoint(tokens(name))


def shape(name: str) -> str:
    """What the names of one numbered series have in common."""
    return "#" if is_digest(name) else re.sub(r"\d+", "#", name)


def is_digest(name: str) -> bool:
    return bool(re.fullmatch(r"(?=.*[a-f]-?\d)[0-9a-f-]{8,}|\d{8,}", name))


def side_key(word: str) -> str:
    return _SIDES.get(word.casefold(), word.casefold())


def id_key(text: str) -> str:
    """One spelling for an id, whatever its letter case and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", unicodedata.normalize("NFKC", text).casefold())


def is_id_header(name: str) -> bool:
    """Such as `lesion_id` or `Case`, but not `No Finding` or `Lung Lesion`."""
    parts = tokens(name)
    if len(parts) == 1:
        return (parts[0] in _ID_WORDS.split() and parts[0] != "lesion") or bool(
            re.fullmatch(r"(pat|sub|stud|imag|cas|exam)\w*id", parts[0])
        )
    return bool(parts) and parts[-1] in _ID_WORDS.split()[:11]


def look_like_ids(values: Iterable[str]) -> bool:
    """Whether most of the values are long serial numbers or codes, and not dates, measurements or words."""
    sample = list(itertools.islice(filter(None, dict.fromkeys(values)), 200))
    return sum(map(_is_code, sample)) > 0.8 * len(sample)


def is_date(text: str) -> bool:
    return bool(re.match(r"(19|20)\d\d[-/. ]?[01]\d[-/. ]?[0-3]\d(?!\d)|\d\d?[-/.]\d\d?[-/.](19|20)?\d\d\b", text))


def _is_code(text: str) -> bool:
    text = text.removesuffix(".0")
    if is_date(text) or re.fullmatch(r"-?\d*[.,]\d+|\d+ ?x ?\d+", text) or len(text.split()) > 3:
        return False
    return bool(
        is_digest(text) or is_patient(text) or re.search(r"\d{5}|^0\d\d|[^\W\d_][-_ ]?\d{3}|\d{3}[- ]\d{3}", text)
    )


def simplified(name: str) -> str:
    """The name without letter case, punctuation or extra spaces."""
    return " ".join(words(name))


@functools.lru_cache(maxsize=4096)
def split_named(name: str) -> str:
    """The split that a name such as `val`, `trainLabels.csv` or `b. Testing Set` speaks of, or nothing."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", unicodedata.normalize("NFKC", name))
    splits = {_SPLIT_WORDS[part.lower()] for part in parts if part.lower() in _SPLIT_WORDS}
    if splits == {TRAIN, VALIDATION}:
        return TRAIN
    return splits.pop() if len(splits) == 1 else ""


@functools.lru_cache(maxsize=4096)
def split_value(cell: str) -> str:
    """Like `split_named`, for a cell that says nothing else."""
    rest = [word for word in tokens(cell) if word not in _SPLIT_WORDS and word not in ("set", "data", "split")]
    return "" if rest else split_named(cell)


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


def is_no_label(value: str) -> bool:
    return is_missing(value) or is_unlabelled(value)


def is_number(value: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", value))


@functools.lru_cache(maxsize=4096)
def spelling_key(name: str) -> str:
    """The same for `COVID-19` and `covid 19`, but not for `ER+` and `ER-`."""
    plain = unicodedata.normalize("NFKC", plain_number(name.strip())).casefold().rstrip(".")
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)", "", plain)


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
