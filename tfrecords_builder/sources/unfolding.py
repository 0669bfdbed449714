"""A table with a row for both eyes, or for several views, as one with a row for each."""

import dataclasses
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.sources.tables import Table


def one_image_a_row(table: Table, file_columns: Sequence[int]) -> Table:
    """The files become the first column."""
    words = [set(_words(table.header[at])) for at in file_columns]
    sides = [own - set.intersection(*words) for own in words]
    name = " and ".join(table.header[at] for at in file_columns)
    return _unfold(table, sides, name, [cell for at in file_columns for cell in table.columns[at]], file_columns)


def one_side_a_row(table: Table) -> Table | None:
    """If it has columns for the left and for the right. The side becomes the first column."""
    column = [side for side in ("left", "right") for _ in table.lines]
    unfolded = _unfold(table, [{"left"}, {"right"}], "side", column, ())
    return unfolded if len(unfolded.header) <= len(table.header) else None


def _words(name: str) -> list[str]:
    return list(map(names.side_key, names.tokens(name)))


def _unfold(table: Table, sides: list[set[str]], first_name: str, first: list[str], dropped: Sequence[int]) -> Table:
    """Columns that are named after the sides, as `left grade` and `right grade` are, merge. The others repeat."""
    by_name: dict[str, dict[int, int]] = {}
    for at, words in enumerate(map(_words, table.header)):
        for side, own in enumerate(sides):
            if at not in dropped and own.intersection(words):
                by_name.setdefault(" ".join(word for word in words if word not in own), {})[side] = at
    parts = [
        (name or "label", [found[side] for side in range(len(sides))])
        for name, found in by_name.items()
        if len(found) == len(sides)
    ]
    taken = {*dropped, *(at for _, places in parts for at in places)}
    parts += [(name, [at] * len(sides)) for at, name in enumerate(table.header) if at not in taken]
    return dataclasses.replace(
        table,
        header=[first_name, *(name for name, _ in parts)],
        columns=[first, *([cell for at in places for cell in table.columns[at]] for _, places in parts)],
        lines=table.lines * len(sides),
    )
