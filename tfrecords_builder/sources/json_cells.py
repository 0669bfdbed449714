"""JSON and JSON Lines as tables: lists of records, maps from or to file names, COCO, and Label Studio's exports."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.images.signatures import has_image_extension

_Record = dict[str, Any]
_MAX_COLUMNS = 1000
_STUDIO_ANSWERS = ("choices", "taxonomy", "rating", "labels", "rectanglelabels", "polygonlabels", "brushlabels")


def json_sheets(text: str, path: Path) -> dict[str, list[list[str]]]:
    """Each table's header and rows, by its name in the file."""
    try:
        tables = _tables(_documents(text))
        return {name: _cells([dict(_flat(record)) for record in records]) for name, records in tables.items()}
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno} is no valid JSON: {error.msg}. Mend it.") from None
    except (KeyError, TypeError, AttributeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is JSON of no known shape ({error!r:.80}). Give a list of records, such as "
            '{"file": "a.png", "label": "normal"}, or a CSV file.'
        ) from None


def _documents(text: str) -> Any:
    """The one document, or the list of those that follow each other."""
    decoder, documents, at = json.JSONDecoder(parse_float=str, parse_int=str), [], 0
    while at < len(text):
        if text[at].isspace():
            at += 1
        else:
            document, at = decoder.raw_decode(text, at)
            documents.append(document)
    return documents[0] if len(documents) == 1 else documents


def _tables(document: Any) -> dict[str, list[_Record]]:
    if isinstance(document, list):
        return {"": [record for item in document for record in _records(item)]}
    if {"images", "annotations", "categories"} <= document.keys():
        return {"": list(_coco(document))}
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    if {"columns", "data"} <= lists.keys():  # as pandas writes it
        return {"": [dict(zip(lists["columns"], line, strict=True)) for line in lists["data"]]}
    parts = list(document.values())
    if not any(map(has_image_extension, document)):
        for column in filter(_holds_files, parts):
            if len(parts) > 1 and not all(map(_holds_files, parts)) and _are_columns(parts):
                places = column if isinstance(column, dict) else range(len(column))
                return {"": [{name: values[at] for name, values in document.items()} for at in places]}
        nested = {
            name: value
            for name, value in document.items()
            if _holds_files(value)
            or (name in lists and isinstance(value[0], dict | list))
            or (isinstance(value, dict) and any(map(has_image_extension, value)))
            or (isinstance(value, dict | list) and names.split_named(name))
        }
        if nested and len(document) <= _MAX_COLUMNS and not all(isinstance(v, dict) and _holds_files(v) for v in parts):
            return {f"{n} {m}".strip(): rows for n, value in nested.items() for m, rows in _tables(value).items()}
    return {
        "": [{"id": key} | (value if isinstance(value, dict) else {"label": value}) for key, value in document.items()]
    }


def _holds_files(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []
    return any(isinstance(item, str) and has_image_extension(item) for item in items[:20])


def _are_columns(parts: list[Any]) -> bool:
    return all(isinstance(part, list | dict) and len(part) == len(parts[0]) for part in parts)


def _records(item: Any) -> Iterator[_Record]:
    if isinstance(item, list):
        yield (
            {"file": item[0], "label": item[1]} if len(item) == 2 else {f"column {n}": v for n, v in enumerate(item, 1)}
        )
    elif not isinstance(item, dict):
        yield {"file": item}
    elif isinstance(item.get("data"), dict) and "annotations" in item:
        yield from _label_studio(item)
    else:
        # A study's record may list its images.
        listed = next((name for name, value in item.items() if isinstance(value, list) and _holds_files(value)), None)
        yield from (
            [item | {listed: file, "record id": item[listed][0]} for file in item[listed]] if listed else [item]
        )


def _label_studio(task: _Record) -> Iterator[_Record]:
    """A record for each annotation, with a column for each question."""
    for annotation in [item for item in task["annotations"] if not item.get("was_cancelled")] or [{}]:
        answers: dict[str, list[Any]] = {}
        for result in annotation.get("result", ()):
            for kind in _STUDIO_ANSWERS:
                if (answer := result.get("value", {}).get(kind)) is not None:
                    chosen = [route[-1] for route in answer] if kind == "taxonomy" else answer
                    answers.setdefault(result.get("from_name", "label"), []).extend(
                        chosen if kind != "rating" else [chosen]
                    )
        yield task["data"] | answers | {"annotator": annotation.get("completed_by")}


def _coco(document: _Record) -> Iterator[_Record]:
    classes = {category["id"]: category["name"] for category in document["categories"]}
    found: dict[str, list[str]] = {}
    for annotation in document["annotations"]:
        found.setdefault(annotation["image_id"], []).append(classes[annotation["category_id"]])
    for image in document["images"]:
        yield {key: value for key, value in image.items() if key != "id"} | {"label": found.get(image["id"], [])}


def _flat(record: _Record, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in record.items():
        if isinstance(value, dict) and set(value) != {"choices"}:
            yield from _flat(value, f"{prefix}{name} ")
        elif isinstance(value, list) and value and all(isinstance(item, dict) for item in value):  # such as boxes
            items = [dict(_flat(item, f"{prefix}{name} ")) for item in value]
            yield from ((key, _text([item.get(key, "") for item in items])) for key in items[0])
        else:
            yield prefix + name, _text(value["choices"] if isinstance(value, dict) else value)


def _text(value: Any) -> str:
    if isinstance(value, list):
        parts = list(map(_text, value))
        return "|".join(parts if set(parts) <= {"0", "1", "0.0", "1.0"} else dict.fromkeys(parts))
    return "" if value is None else str(value).strip().encode(errors="backslashreplace").decode()


def _cells(records: list[dict[str, str]]) -> list[list[str]]:
    header = list(dict.fromkeys(name for record in records for name in record))
    if len(header) > _MAX_COLUMNS:
        raise ValueError(f"over {_MAX_COLUMNS} different keys")
    return [list(map(_text, header)), *([record.get(name, "") for name in header] for record in records)]
