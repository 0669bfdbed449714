"""COVIDx's lists: `patient file label [source]`, without a header. A patient id may hold a space."""

from tfrecords_builder.errors import InputError
from tfrecords_builder.images.signatures import has_image_extension
from tfrecords_builder.sources.cells import Cells

_LABELS = ("positive", "negative", "normal", "pneumonia", "covid-19")
_HEADER = ["patient", "file", "label", "source"]


def _fields(cells: list[str]) -> list[str] | None:
    parts = " ".join(cells).split()
    places = [at for at in (len(parts) - 2, len(parts) - 3) if at > 0]
    at = next((at for at in places if has_image_extension(parts[at]) or parts[at + 1].lower() in _LABELS), 0)
    if not at:
        return None
    start = at - 1 if parts[at].startswith("(") and at > 1 else at  # as in `COVID (7).png`
    return [" ".join(parts[:start]), " ".join(parts[start : at + 1]), *parts[at + 1 :]]


def looks_like_covidx(head: Cells) -> bool:
    lines = [_fields(cells) for cells in head if any(cells)]
    return (
        sum(bool(fields and has_image_extension(fields[1]) and fields[2].lower() in _LABELS) for fields in lines)
        > len(lines) / 2
    )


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
