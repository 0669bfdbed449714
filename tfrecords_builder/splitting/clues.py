"""Columns, folders and parts of names whose values look like the ids of small groups."""

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tfrecords_builder import names
from tfrecords_builder.components import codes_of
from tfrecords_builder.images.signatures import has_image_extension, without_extension
from tfrecords_builder.rows import Row
from tfrecords_builder.splitting import name_keys

_MIN_GROUPS, _MIN_FOLDERS, _SMALL, _OUTLIER = 8, 6, 30, 20


@dataclasses.dataclass(eq=False)
class Clue:
    """`keys` has an entry for each row. A clue that is not `sure` joins images, but never overrules given splits."""

    what: str
    keys: Sequence[str]
    sure: bool
    column: str = ""
    joins: bool = True  # or else it only names the images
    agreement: float = 0  # of the labels within its groups: 0 by chance, and 1 throughout

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """A number for each row, or -1."""
        return codes_of(self.keys, names.id_key)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0], minlength=1)

    @property
    def is_shared(self) -> bool:
        return bool(self.sizes.max() > 1)

    @functools.cached_property
    def is_counter(self) -> bool:
        """Whether the keys are 1, 2, 3 and so on, as slices and the files of a folder are numbered."""
        numbers = {
            int(match[1]) if (match := re.fullmatch(r"\D*(\d{1,9})", key)) else -1 for key in set(self.keys) - {""}
        }
        return bool(numbers) and 0 <= min(numbers) <= 1 and max(numbers) < 1.25 * len(numbers) + 1

    def without_large_groups(self, labels: np.ndarray | None = None) -> "Clue":
        """A value that far more images share than any other is a placeholder, or names a collection or a class."""
        usual = np.median(self.sizes)
        limits = len(self.keys) / 4, _OUTLIER * usual
        large = self.sizes > (min(len(self.keys) / 2, max(limits)) if self.sure else min(limits))
        if labels is not None and not self.sure:
            large |= (self.sizes > 5 * usual) & ((self.sizes > 1).sum() < _MIN_GROUPS / 2)
            known = (self.codes >= 0) & (labels >= 0)
            pairs, counts = np.unique(self.codes[known].astype(np.int64) << 32 | labels[known], return_counts=True)
            fills_a_class = counts > np.maximum(np.bincount(labels + 1)[1:][pairs & 0xFFFFFFFF] / 2, 4 * usual)
            large[pairs[fills_a_class] >> 32] = True
        if not large.any():
            return self
        is_large = large[self.codes].tolist()
        return dataclasses.replace(
            self, keys=["" if large else k for k, large in zip(self.keys, is_large, strict=True)]
        )

    def typical_size(self) -> float:
        return float(np.median(self.sizes[self.codes[self.codes >= 0]]))


def find_clues(rows: Sequence[Row]) -> list[Clue]:
    """From the columns, then the folders, then the names: the order in which they name a group."""
    labels = codes_of([row.label or (str(sorted(row.marks.items())) if row.marks is not None else "") for row in rows])
    return [*_column_clues(rows, labels), *_folder_clues(rows, labels), *_name_clues(rows, labels)]


def _pairs(codes: np.ndarray) -> int:
    sizes = np.unique(codes, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum())


def _judged(clue: Clue, labels: np.ndarray, least: int = _MIN_GROUPS) -> Clue | None:
    """The clue, if it makes many groups that are neither the classes nor most of the images."""
    is_coarse = len(clue.sizes) < (max(3, labels.max() + 2) if clue.sure else least)
    if is_coarse or not any((clue := clue.without_large_groups(labels)).keys):
        return None
    known = (clue.codes >= 0) & (labels >= 0)
    codes, labels = clue.codes[known].astype(np.int64), labels[known]
    if (together := _pairs(codes)) >= 2 * _MIN_GROUPS:
        chance = _pairs(labels) / (len(labels) * (len(labels) - 1))
        clue.agreement = (_pairs(codes << 32 | labels) / together - chance) / ((1 - chance) or 1)
    return clue


def _column_clues(rows: Sequence[Row], labels: np.ndarray) -> Iterator[Clue]:
    clues, by_name = [], sorted(range(len(rows)), key=lambda at: rows[at].path)
    for name in dict.fromkeys(name for row in rows for name in row.extras):
        clue = _column_clue(name, [row.extras.get(name, "") for row in rows])
        if not (clue and (clue := _judged(clue, labels))):
            continue
        # Large groups need a sign of being people: one label each, files in a row, or names such as K1 and K2.
        runs = np.count_nonzero(np.diff(clue.codes[by_name])) + 1
        is_series = len(shapes := {names.shape(key) for key in set(clue.keys) if key}) == 1 and shapes != {"#"}
        is_plausible = clue.typical_size() <= _SMALL or clue.agreement > 0.5 or runs <= 2 * len(clue.sizes) or is_series
        if clue.sure or (clue.is_shared and is_plausible):
            clues.append(clue)
    yield from sorted(clues, key=lambda clue: (not clue.sure, len(clue.sizes) if clue.is_shared else len(rows)))


def _column_clue(name: str, cells: list[str]) -> Clue | None:
    """None for measurements, and for what a column's name explains, unless its values are many long codes."""
    plain = {cell: "" if names.is_no_patient(cell) else cell.removesuffix(".0") for cell in set(cells)}
    if sum(bool(re.fullmatch(r"-?\d*[.,]\d+", key)) for key in plain.values()) > len(plain) / 4:
        return None
    is_id, is_code = names.is_id_header(name), names.look_like_ids(cells)
    is_sure = is_code or (is_id and len(plain) >= _MIN_GROUPS / 2)
    if names.has_word(name, f"{names.EQUIPMENT_WORDS} {names.LABEL_WORDS}"):
        if not is_code or len(plain) < 2 * _MIN_GROUPS:
            return None
        is_sure = names.has_word(name, "hospital") and is_id  # the British name for a patient's number
    elif names.has_word(name, names.BOOKKEEPING_WORDS) and not (is_sure or names.has_word(name, "birth")):
        return None
    if is_code and len(plain) == len(cells) and any(map(has_image_extension, cells[:1])):  # each file's earlier name
        plain, is_sure = {cell: name_keys.stem_of(without_extension(cell)) for cell in cells}, False
    return Clue(f"the column {name!r}", [plain[cell] for cell in cells], is_sure, column=name)


def _folder_clues(rows: Sequence[Row], labels: np.ndarray) -> Iterator[Clue]:
    if any(small := name_keys.by_folder(rows)):
        yield Clue("a small folder", small, sure=True, agreement=1)
    for keys in name_keys.by_folder_level(rows):
        keys = ["" if key == row.source else key for key, row in zip(keys, rows, strict=True)]
        if clue := _judged(Clue("a folder", keys, names.look_like_ids(keys)), labels, least=_MIN_FOLDERS):
            yield clue


def _name_clues(rows: Sequence[Row], labels: np.ndarray) -> Iterator[Clue]:
    file_names = [without_extension(row.path.rpartition("/")[2]).casefold() for row in rows]
    stems = Clue("a name but for its last part", name_keys.by_stem(rows, file_names), sure=True)
    stems.agreement = judged.agreement if (judged := _judged(stems, labels)) else 0
    # In person1_virus_6 the word may belong to the id, so that a shorter part is less sure.
    has_wordy_stems = stems.is_shared and sum(key[-1:].isalpha() for key in stems.keys) > len(rows) / 2
    looks = codes_of([_without_class(name, row) for name, row in zip(file_names, rows, strict=True)])
    seen, classes = [stems.codes], ["" if row.label.isdigit() else row.label.casefold() for row in rows]
    for number, (is_alone, keys) in enumerate(name_keys.by_name_part(file_names)):
        is_sure = names.look_like_ids(keys) and not has_wordy_stems
        clue = _judged(Clue("a part of their names", keys, is_sure), labels)
        if clue and (number == 0 or (clue.is_shared and not any(np.array_equal(clue.codes, c) for c in seen))):
            seen.append(clue.codes)
            # Numbers that start anew in each class or split are equal by chance, as are those of slices.
            is_anew = (
                _pairs((clue.codes.astype(np.int64) << 32 | looks)[clue.codes >= 0])
                > _pairs(clue.codes[clue.codes >= 0]) / 2
            )
            is_small = clue.sure or clue.typical_size() <= _SMALL or clue.agreement > 0.5
            # normal_AP and normal_PA are views of a class, however many classes there are.
            is_small &= (
                len({key.replace(label, "") for key, label in set(zip(keys, classes, strict=True))}) > _MIN_GROUPS / 2
            )
            is_chance = is_alone and clue.sizes[clue.sizes > 1].sum() < clue.sizes.sum() / 5
            clue.joins = (
                is_small
                and not is_chance
                and not (clue.is_counter and (is_anew or (is_alone and clue.agreement < 0.5)))
            )
            clue.sure &= not is_anew and not (is_alone and clue.is_counter)
            if clue.joins or (number == 0 and clue.typical_size() <= _MIN_GROUPS):
                yield clue
        if number == 0 and any(stems.keys):
            yield stems


def _without_class(file_name: str, row: Row) -> str:
    rest = file_name.replace(row.label.casefold(), "") if not row.label.isdigit() else file_name
    return "/".join((*row.folders, re.sub(r"train(ing)?|test(ing)?|val(id(ation)?)?", "", rest)))
