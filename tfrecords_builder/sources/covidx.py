"""COVIDx's lists: `patient file label [source]`, without a header. A patient id may hold a space."""

from tfrecords_builder.errors import InputError
from tfrecords_builder.sources.cells import Cells
from tfrecords_builder.sources.files import has_image_extension

_HEADER = ["patient", "file", "label", "source"]


def _fields(cells: list[str]) -> list[str] | None:
    parts = " ".join(cells).split()
    at = next((len(parts) - back for back in (2, 3) if len(parts) > back and has_image_extension(parts[-back])), 0)
    if not at:
        return None
    start = at - 1 if parts[at].startswith("(") and at > 1 else at  # as in `COVID (7).png`
    return [" ".join(parts[:start]), " ".join(parts[start : at + 1]), *parts[at + 1 :]]


def looks_like_covidx(head: Cells) -> bool:
    lines = [_fields(cells) for cells in head if any(cells)]
    labels = ("positive", "negative", "normal", "pneumonia", "covid-19")
    return sum(bool(fields and fields[2].lower() in labels) for fields in lines) > len(lines) / 2


def as_table(cells: Cells, name: str) -> Cells:
    """The same rows under a header. Titles above the list are passed over."""
    table = [_HEADER]
    for number, line in enumerate(cells, 1):
        if fields := _fields(line):
            table.append(fields)
        elif any(line) and len(table) > 1:
            raise InputError(
                f"{name}, line {number}: {' '.join(line)!r} is not `patient file label [source]`. Mend it."
            )
    return table
