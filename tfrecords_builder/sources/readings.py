"""Settles how each table is read, and which of them give the labels."""

import re
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.sources.columns import find_roles
from tfrecords_builder.sources.discovery import Found, may_hold_labels
from tfrecords_builder.sources.entries import Reading
from tfrecords_builder.sources.label_columns import (
    Certainty,
    Undecided,
    classes_in,
    could_be_labels,
    find_labels,
    is_bookkeeping,
)
from tfrecords_builder.sources.linking import Link, Linker
from tfrecords_builder.sources.matching import FileIndex
from tfrecords_builder.sources.table_formats import GENERIC
from tfrecords_builder.sources.tables import Table

_TABLES_DESCRIBED = 8


def plan_readings(found: Found, index: FileIndex, options: BuildOptions, has_class_folders: bool) -> list[Reading]:
    """Adds the account of each table to `found`. Refuses to leave the images unlabelled beside an unread one."""
    _check_flags(found.tables, options)
    links, unlinked = _link_all(found.tables, index, options)
    readings = [Reading(link, find_roles(link, options)) for link in links]
    if options.format not in ("unlabelled", "folders"):
        _assign_labels(readings, options, has_class_folders)
    has_labels = any(reading.labels or reading.list_class for reading in readings)
    for table in unlinked:
        reason = _why_unlinked(table, index, options)
        is_labelled = table.first(*table.format.label) is not None and table.first(*table.format.file) is not None
        is_needed = options.labels and not any(link.table.path == table.path for link in links)
        if is_needed or (is_labelled and not has_labels and options.format != "unlabelled" and len(table.lines) > 2):
            raise InputError(f"{table.path}: {reason} To use no label file, pass --format=folders.")
        found.pass_over(
            [table.name], reason, may_hold_labels(table.path) or len(table.lines) >= min(20, len(index.files))
        )
    if not (has_labels or has_class_folders or options.format in ("unlabelled", "folders")):
        _refuse_unread(readings, found, options)
    found.notes[:0] = [note for reading in readings[:_TABLES_DESCRIBED] for note in _account(reading)]
    if rest := readings[_TABLES_DESCRIBED:]:
        found.notes.append(f"Also read: {', '.join(r.table.name for r in rest)[:300]}.")
    return readings


def _check_flags(tables: Sequence[Table], options: BuildOptions) -> None:
    if not tables and (options.named_columns() or options.format not in (None, "folders", "unlabelled")):
        raise InputError(f"These flags describe a label file, but {options.input} holds none. Name it with --labels.")
    for column, flag in options.named_columns().items():
        if all(table.named(column) is None for table in tables):
            raise InputError(f"{tables[0].path} has no column {column!r}. Correct --{flag}. {tables[0].list_columns()}")


def _link_all(tables: Sequence[Table], index: FileIndex, options: BuildOptions) -> tuple[list[Link], list[Table]]:
    linker, links = Linker(index, options), {}
    for table in tables:
        if (link := linker.by_files(table)) and (link.found or (not index.files and any(link.images))):
            links[table] = link
    for _ in range(2):  # a table of patients may be reached through one of studies
        for table in tables:
            if table not in links and (link := linker.by_groups(table, list(links.values()))):
                links[table] = link
    for link in links.values():
        listed = link.found if not link.through else set()
        if all(file.left_out for file in listed):  # a table of nothing but masks means them
            for file in listed:
                file.left_out = ""
    return [links[table] for table in tables if table in links], [table for table in tables if table not in links]


def _why_unlinked(table: Table, index: FileIndex, options: BuildOptions) -> str:
    link = Linker(index, options).by_files(table)
    if link and index.files and (example := next(filter(None, link.table.columns[link.column]), "")):
        return (
            f"None of the images that it lists, such as {example[:80]}, is in {options.input}, which holds "
            f"{index.files[0].path} and the like. Check --input, --labels and --file_column."
        )
    return f"No column fits the images' names or folders. Name one with --file_column. {table.list_columns()}"


def _assign_labels(readings: Sequence[Reading], options: BuildOptions, has_class_folders: bool) -> None:
    """The surest labels count. Less sure ones count only for other images, and not against class folders."""
    least = Certainty.NAME if has_class_folders and not options.labels else Certainty.ONLY_CANDIDATE
    undecided = {}
    for reading in readings:
        try:
            labels = find_labels(reading.table, {reading.link.column, *reading.roles.taken().values()}, options)
        except Undecided as error:
            undecided[reading] = error
        else:
            reading.labels = labels if labels and labels.certainty >= least else None
    _refuse_repeated_names(readings)

    def rank(reading: Reading) -> tuple[int, int, bool]:
        chosen = reading.labels or undecided.get(reading)
        is_extra = bool(re.search("bbox", reading.table.path.name, re.IGNORECASE))
        return chosen.certainty if chosen else 0, -reading.table.format.label_rank, not is_extra

    labelled_at: dict[object, tuple[int, int, bool]] = {}
    for reading in sorted(readings, key=rank, reverse=True):
        own, images = rank(reading), [image for images in reading.link.images for image in images]
        if own[0] < least or sum(labelled_at.get(image, own) > own for image in images) > len(images) / 2:
            reading.labels = None
        elif reading in undecided:
            raise undecided[reading]
        else:
            labelled_at |= {image: own for image in images if image not in labelled_at}
    if not labelled_at and not has_class_folders:
        _take_titles_for_classes(readings)


def _refuse_repeated_names(readings: Sequence[Reading]) -> None:
    for reading in readings:
        table = reading.table
        for at in (reading.link.column, *(reading.labels.columns if reading.labels else ())):
            if table.header[at] and table.header.count(table.header[at]) > 1:
                raise InputError(f"{table.path} has two columns named {table.header[at]!r}. Rename or remove one.")


def _take_titles_for_classes(readings: Sequence[Reading]) -> None:
    """Bare lists such as `normal.txt` and `covid.txt`: those of one file, or if one is plainly the healthy class."""
    titles = {
        reading: " ".join(word for word in re.split(r"[\s_]+", reading.table.title) if not names.split_named(word))
        for reading in readings
        if len(reading.table.header) == 1
    }
    are_parts = len({reading.table.path for reading in titles}) == 1 and not re.search(r"\d", "".join(titles.values()))
    if len(set(titles.values()) - {""}) > 1 and (are_parts or any(map(names.is_negative, titles.values()))):
        for reading, title in titles.items():
            reading.list_class = title


def _refuse_unread(readings: Sequence[Reading], found: Found, options: BuildOptions) -> None:
    way_out = "To build without labels, pass --format=unlabelled."
    for reading in readings:
        table = reading.table
        unread = [
            at
            for at in reading.extras.values()
            if at != reading.link.column and classes_in(table.columns[at])
            if not (is_bookkeeping(table, at) or names.look_like_ids(table.columns[at]))
            or (
                names.has_word(table.header[at], f"x y {names.READER_WORDS}")
                and not names.is_id_header(table.header[at])
            )
        ]
        if unread:
            example = next(filter(None, table.columns[unread[0]]), "")
            raise InputError(
                f"{table.path} has no evident label column: {table.header[unread[0]]!r} holds {example[:60]!r} and "
                f"the like. Name it, or several of 0 and 1, with --label_column. {way_out} {table.list_columns()}"
            )
    lists = [r.table.name for r in readings if len(r.table.header) == 1 and not (r.table.split or r.link.row_ids)]
    if len(lists) > 1:
        found.doubts.append(f"{lists[0]} and {lists[1]} may each list a class. Give a table with a label column.")
    if found.doubts:
        raise InputError(f"No labels were found in {options.input}, but {found.doubts[0]} {way_out}")


def _account(reading: Reading) -> list[str]:
    table, link = reading.table, reading.link
    read = {"images": table.header[link.column] + (f", matched to {link.through}" if link.through else "")}
    read |= {"labels": reading.label_name or reading.list_class}
    read |= {role: table.header[at] for role, at in reading.roles.taken().items()}
    read |= {"encoding": table.encoding}
    details = "; ".join(f"{role}: {name}" for role, name in read.items() if name)
    sentences = [f"Read {table.name} ({details if table.format.name == GENERIC.name else table.format.name})."]
    if count := sum(not images for images in link.images):
        sentences.append(f"{count:,} rows of {table.name} name no image and were passed over.")
    further = {table.header[at]: at for at in reading.extras.values() if at != link.column}
    rivals = [name for name, at in further.items() if could_be_labels(table.columns[at])]
    if rivals:
        sentences.append(f"Not taken as labels or splits (see --label_column, --split_column): {', '.join(rivals)}.")
    if others := [name for name in further if name not in rivals]:
        sentences.append(f"Further columns (see --label_column, --patient_column): {', '.join(others)[:400]}.")
    return sentences
