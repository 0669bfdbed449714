"""Refuses labels that are no classes: measurements, free text, codes for a missing value, and misspellings."""

import collections
import difflib
import itertools
import re
import shlex
import statistics
from collections.abc import Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import FOLDERS, PRESENT, Listing, Row

_Counts = collections.Counter[str]
_MAX_GRADES, _MANY, _MAX_NUMBERED, _MAX_COMPARED = 7, 12, 30, 300
_RARE = 0.15  # of the class that it resembles
# What makes another term of a word, where a slip would not.
_PREFIXES = ("a", "ab", "an", "non", "no", "un", "in", "pre", "pro", "sub", "dys", "meta", "hypo", "hyper", "mi", "ma")
_OFTEN_SHORTENED = ("yes", "no", "positive", "negative", "normal", "benign", "malignant")


def is_scale(numbers: Sequence[float]) -> bool:
    """Whether the rising numbers are a few even steps from near zero. Few labels may miss a step or two."""
    step = min(after - before for before, after in itertools.pairwise(numbers)) or 1
    steps = (numbers[-1] - numbers[0]) / step + 1
    return steps <= min(_MAX_GRADES, len(numbers) + 2) and abs(numbers[0]) <= _MAX_GRADES * step


def check_classes(listing: Listing, options: BuildOptions) -> None:
    """The rows' spellings have been unified. Classes that the user lists are taken as they are."""
    rows = listing.kept()
    counts = collections.Counter(row.label for row in rows if row.label)
    counts.update(name for row in rows for name, mark in (row.marks or {}).items() if mark == PRESENT)
    origin = listing.label_origin or str(options.input)
    if options.classes:
        given = set(map(names.spelling_key, options.classes))
        if stray := [name for name in counts if names.spelling_key(name) not in given]:
            raise InputError(f"{origin} has the label {stray[0]!r}, which neither --classes nor --missing names.")
    if options.classes or options.grades or listing.has_fixed_classes or not counts:
        return
    are_numbers = all(names.is_number(re.sub(r" ?(%|[cm]m|ml|years?)$", "", name).replace(",", ".")) for name in counts)
    kind = _measurement(counts) if are_numbers else _free_text(counts)
    if kind and not (options.finding or options.format == "folders"):
        examples = " and ".join(repr(name[:80]) for name, _ in counts.most_common()[-2:])
        raise InputError(
            f"The labels of {origin} are {kind}, not classes: {counts.total():,} images have {len(counts):,} different "
            f"ones, such as {examples}. Turn them into a few classes, name another column with --label_column, list "
            "them in --classes if they are classes, or pass --format=unlabelled."
        )
    if code := _missing_code(counts):
        raise InputError(
            f"In {origin}, {counts[code]:,} images have the label {code!r}, which looks like a code for a missing "
            f"value. If it is one, pass --missing={shlex.quote(code)}. If not, list all in --classes or --grades."
        )
    for usual, odd in itertools.combinations([name for name, _ in counts.most_common(_MAX_COMPARED)], 2):
        is_remark = counts[odd] == 1 <= _RARE * counts[usual] and set() < set(names.words(usual)) < set(
            names.words(odd)
        )
        if is_remark or _is_misspelt(odd, usual, counts[odd] <= max(1, _RARE * counts[usual]) < counts[usual]):
            example = next(row.path for row in rows if row.label == odd or odd in (row.marks or ()))
            raise InputError(
                f"In {origin}, the label {odd!r} ({counts[odd]:,} images, such as {example}) looks like a misspelling "
                f"of {usual!r} ({counts[usual]:,}). Mend it, or list all labels in --classes if it is a class."
            )


def _measurement(counts: _Counts) -> str:
    whole = sorted(int(name) for name in counts if re.fullmatch(r"-?\d{1,9}", name))
    is_numbering = len(whole) == len(counts) <= _MAX_NUMBERED and whole[0] <= 1 and whole[-1] <= len(whole) + 2
    is_scattered = len(counts) > 5 and len(counts) > counts.total() / 2
    is_fine = len(counts) > _MAX_GRADES and len(whole) < len(counts) / 2
    return "measurements" if (len(counts) > _MANY or is_scattered or is_fine) and not is_numbering else ""


def _free_text(counts: _Counts) -> str:
    lengths = [len(name.split()) for name in counts]
    are_sentences = (
        statistics.mean(lengths) >= (4 if len(counts) > _MANY else 6) and statistics.median(counts.values()) < 20
    )
    are_scattered = len(counts) > 20 and (statistics.median(counts.values()) < 3 or len(counts) > counts.total() / 2)
    return "free text" if (are_sentences and len(counts) > 5) or are_scattered else ""


def _missing_code(counts: _Counts) -> str:
    """A number such as 9, 99 or -999 that stands apart from two or more other labels, or a word among numbers."""
    words = [name for name in counts if not re.search(r"\d", name)]
    if len(words) == 1 and sum(map(names.is_number, counts)) == len(counts) - 1 > 1 and not names.is_negative(words[0]):
        return words[0]
    codes = [name for name in counts if re.fullmatch(r"-?(9+[87]?|88+|77+|255)|-[1-9]", name)]
    others = [float(name) for name in counts if name not in codes and names.is_number(name)]
    apart = [code for code in codes if not others or not min(others) - 3 < float(code) < max(others) + 3]
    return apart[0] if apart and len(counts) - len(codes) > 1 else ""


def _is_misspelt(odd: str, usual: str, is_rare: bool) -> bool:
    """Whether the two differ by a slip in one word. Numbers, signs and prefixes make different classes."""
    if re.findall(r"\d+|[-+](?!\w)", odd) != re.findall(r"\d+|[-+](?!\w)", usual):
        return False
    own, other = set(names.words(odd)), set(names.words(usual))
    if len(own - other) != 1 or len(other - own) != 1:
        return is_rare and bool(own) and own == other
    (first,), (second,) = own - other, other - own
    if second in _OFTEN_SHORTENED and second.startswith(first):
        return is_rare
    stems = [{word.removeprefix(prefix) for prefix in ("", *_PREFIXES)} for word in (first, second)]
    if min(len(first), len(second)) < 4 or stems[0] & stems[1] or first.rstrip("iv") == second.rstrip("iv"):
        return False
    changes = difflib.SequenceMatcher(None, first, second).get_opcodes()
    edits = sum(max(end - start, stop - begin) for kind, start, end, begin, stop in changes if kind != "equal")
    if is_rare:
        return edits <= (2 if len(second) > 5 or sorted(first) == sorted(second) else 1)
    return edits == 1 and len(second) > 4 and first[0] == second[0] and first[:-1] != second[:-1]


def unlabel_copied_classes(listing: Listing, rows: Sequence[Row], copies: np.ndarray, options: BuildOptions) -> bool:
    """A folder of copies from several other classes holds augmentations, whatever it is called. Says if any did."""
    if listing.label_origin != FOLDERS or options.classes or options.grades:
        return False
    classes_of = collections.defaultdict(set)
    for row, number in zip(rows, copies.tolist(), strict=True):
        classes_of[number].add(row.label)
    beside = collections.defaultdict(list)
    for row, number in zip(rows, copies.tolist(), strict=True):
        beside[row.label].append(classes_of[number] - {row.label, ""})
    copied = {
        name
        for name, others in beside.items()
        if name and sum(map(bool, others)) >= 0.8 * len(others) and len(set().union(*others)) > 1
    }
    if not copied or len(beside.keys() - copied - {""}) < 2:
        return False
    for row in listing.rows:
        row.label = "" if row.label in copied else row.label
    listing.notes.append(
        f"{', '.join(sorted(copied))} holds copies from the other classes, so its images have no label. If it is a "
        "class, list all classes in --classes."
    )
    return True
