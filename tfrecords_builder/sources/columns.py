"""The columns that hold a table's patients, sources and splits."""

import collections
import dataclasses

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import TEST, TRAIN, VALIDATION
from tfrecords_builder.sources.linking import Link
from tfrecords_builder.sources.tables import Table

_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n", "")
_FURTHER_WORDS = {
    **dict.fromkeys(["tr", "trn", "development", "derivation", "learn"], TRAIN),
    **dict.fromkeys(["va", "vl", "tune"], VALIDATION),
    **dict.fromkeys(["te", "ts", "tst", "eval", "evaluation", "external", "held out", "hold out", "heldout"], TEST),
}
_MAX_SPLITS = 6


@dataclasses.dataclass
class Roles:
    patient: int | None
    source: int | None
    split: int | None

    def taken(self) -> dict[str, int]:
        return {role: at for role, at in vars(self).items() if at is not None}


def find_roles(link: Link, options: BuildOptions) -> Roles:
    """A flag's column goes first. A split is known by its values; ids under other names are found when grouping."""
    table = link.table
    roles = {role: table.named(getattr(options, f"{role}_column") or "") for role in ("split", "patient", "source")}
    labels = {table.named(name) for name in options.label_column}
    for role, given in roles.items():
        free = [at for at in range(len(table.header)) if at not in labels and at not in roles.values()]
        free = [at for at in free if at != link.column or (role == "patient" and link.through)]
        if given is None and not getattr(options, f"{role}_column"):
            keys = table.keys
            named = (at for key in getattr(table.format, role) for at in free if keys[at] == key)
            roles[role] = _split_column(table, free, options) if role == "split" else next(named, None)
    return Roles(**roles)


def _split_column(table: Table, free: list[int], options: BuildOptions) -> int | None:
    found = [at for at in free if _holds_splits(table, at)]
    if not options.resplit and len({tuple(read_splits(table, at)) for at in found}) > 1:
        first, second = (table.header[at] for at in found[:2])
        raise InputError(
            f"{table.path} has two columns of splits that differ, {first!r} and {second!r}. Choose one with "
            "--split_column, or pass --resplit for new splits."
        )
    return found[0] if found else None


def _is_switch(table: Table, at: int) -> bool:
    """Such as `is_test`. A `test` is more likely a result, and what `is_valid` need not be held out."""
    words = [word for word in names.tokens(table.header[at]) if word not in ("is", "in", "for")]
    is_named = bool(names.split_value(" ".join(words))) and words != ["valid"] and table.keys[at] != "test"
    return is_named and all(names.plain_number(value).lower() in _YES + _NO for value in set(table.columns[at]))


def _split_of_cell(cell: str) -> str:
    """A column may use words that would say too little as the name of a folder."""
    return names.split_named(cell) or _FURTHER_WORDS.get(names.simplified(cell), "")


def _holds_splits(table: Table, at: int) -> bool:
    counts = collections.Counter(value for value in table.columns[at] if not names.is_missing(value))
    is_named = table.keys[at] in table.format.split
    named = sum(n for value, n in counts.items() if (names.split_named if is_named else names.split_value)(value))
    splits = set(map(_split_of_cell, counts)) if len(counts) <= _MAX_SPLITS else set()
    if len(splits) > 1 and "" not in splits:
        return True
    return table.keys[at] == "split" or named > (0 if is_named else counts.total() / 2) or _is_switch(table, at)


def read_splits(table: Table, at: int) -> list[str]:
    column = table.columns[at]
    if _is_switch(table, at):
        split = names.split_named(table.header[at])
        other = TEST if split == TRAIN else ""
        return [split if names.plain_number(cell).lower() in _YES else other for cell in column]
    for value in dict.fromkeys(column):
        if not (_split_of_cell(value) or names.is_missing(value) or names.is_unlabelled(value)):
            raise InputError(
                f"{table.path}, row {table.lines[column.index(value)]}: the split {value!r} is not train, validation "
                "or test. Mend it, or pass --resplit."
            )
    return list(map(_split_of_cell, column))
