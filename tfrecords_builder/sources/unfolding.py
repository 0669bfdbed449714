"""A table with several images in a row, such as both eyes, as one with a row for each."""

import dataclasses
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.sources.tables import Table


def one_image_a_row(table: Table, file_columns: Sequence[int]) -> Table:
    """The files come first. Columns that are named after the sides, as `left grade` and `right grade` are, merge."""
    words = [list(map(names.side_key, names.tokens(name))) for name in table.header]
    common = set.intersection(*(set(words[at]) for at in file_columns))
    sides = [set(words[at]) - common for at in file_columns]
    by_name: dict[str, dict[int, int]] = {}
    for at in range(len(table.header)):
        for side, own in enumerate(sides):
            if at not in file_columns and own & set(words[at]):
                by_name.setdefault(" ".join(word for word in words[at] if word not in own), {})[side] = at
    merged = {
        name or "label": [found[side] for side in range(len(sides))]
        for name, found in by_name.items()
        if len(found) == len(sides)
    }
    taken = {at for places in (file_columns, *merged.values()) for at in places}
    shared = [(name, [at] * len(sides)) for at, name in enumerate(table.header) if at not in taken]
    parts = [(" and ".join(table.header[at] for at in file_columns), list(file_columns)), *merged.items(), *shared]
    return dataclasses.replace(
        table,
        header=[name for name, _ in parts],
        columns=[[cell for at in places for cell in table.columns[at]] for _, places in parts],
        lines=table.lines * len(sides),
    )
