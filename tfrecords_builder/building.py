"""A build from end to end: list, read, group, split, audit, write."""

import collections
import dataclasses
import hashlib
import json
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from tfrecords_builder import audit, names
from tfrecords_builder.audit.page import write_audit_page
from tfrecords_builder.errors import InputError
from tfrecords_builder.images.picture import NEWEST_PIXEL_RULES
from tfrecords_builder.images.preprocessing import Preprocessing
from tfrecords_builder.images.scanning import Scan, scan_images
from tfrecords_builder.labels.checks import unlabel_copied_classes
from tfrecords_builder.labels.task import Task, check_trainable, is_labelled, settle_task
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import SPLITS, Listing, Row
from tfrecords_builder.sources import list_images
from tfrecords_builder.splitting.copies import copies_between, find_copies, identical
from tfrecords_builder.splitting.grouping import Grouping, group_rows
from tfrecords_builder.splitting.identities import Identities, hash_patients
from tfrecords_builder.splitting.splits import split_rows
from tfrecords_builder.storage import layout
from tfrecords_builder.storage.contents import Contents
from tfrecords_builder.storage.dataset import Dataset
from tfrecords_builder.storage.manifest import write_manifest
from tfrecords_builder.storage.staging import require_room, staged
from tfrecords_builder.storage.summary import describe, summarise
from tfrecords_builder.storage.tfds_metadata import write_tfds_metadata
from tfrecords_builder.storage.writing import write_records

_COMPRESS_ABOVE_PIXELS = 4e9  # beyond this a dataset may not stay in the disk cache, and its size costs more time
_MAX_COLOURED_SHARE = 0.02  # a few tinted or annotated X-rays do not make a colour dataset


def build(options: BuildOptions, preprocessing: Preprocessing | None = None) -> Dataset:
    """Builds the dataset and prints its summary. `preprocessing` overrides the options' size, channels and fit."""
    if options.dry_run or options.verify:
        raise InputError("A build is no dry run and no check: call `count_labels` or `verify` for those.")
    if not options.input or not options.output:
        raise InputError("Say where the images are with --input=DIR, and where the dataset goes with --output=DIR.")
    channels = preprocessing.channels if preprocessing else options.channels
    preprocessing = preprocessing or Preprocessing(
        options.image_size, 1, options.fit, options.trim_border, NEWEST_PIXEL_RULES
    )
    output = Path(options.output).expanduser().resolve()

    # BLAS's own threads would spin beside the workers, over matrices too small to share out.
    with staged(output) as (folder, scratch), threadpool_limits(1, "blas"):
        listing = list_images(options, scratch)
        task = settle_task(listing, options)
        print(*listing.notes, sep="\n", end="\n" * bool(listing.notes), flush=True)
        told = len(set(listing.notes))
        rows = sorted(listing.kept(), key=lambda row: _shuffle_key(row, options.seed))
        check_trainable(task, rows, options)
        pixels = sum(row.image is not None for row in rows) * preprocessing.size**2
        compress = pixels > _COMPRESS_ABOVE_PIXELS if options.compress is None else options.compress
        require_room(scratch, 0 if compress else pixels)
        scan = scan_images(rows, preprocessing, compress, options, scratch)
        described = scan.descriptions
        copies = find_copies(described, scan.thumbnails) if options.near_copies else identical(described.fingerprints)
        if unlabel_copied_classes(listing, scan.rows, copies, options):
            task = settle_task(listing, options)
        check_trainable(task, scan.rows, options)
        preprocessing = dataclasses.replace(preprocessing, channels=channels or _channels_needed(scan))

        contents = _arrange(listing, scan, copies, task, preprocessing, options)
        stored = contents.stored
        listing.findings += audit.examine(listing, contents)
        summary = summarise(listing, [scan.rows[position] for position in stored], contents.labels[stored], task)
        write_audit_page(folder, output.name, summary, listing, contents)
        write_manifest(folder, listing.rows, contents)
        shards = write_records(folder, contents, compress, options.workers)
        write_tfds_metadata(folder, contents, shards)
        summary |= {
            "format_version": layout.FORMAT_VERSION,
            "seed": options.seed,
            "deep_images": sum(traits.is_deep for traits in scan.traits),
            "subgroups": _public_columns(listing, options),
            "preprocessing": dataclasses.asdict(preprocessing),
            "shards": list(map(dataclasses.asdict, shards)),
        }
        (folder / layout.SUMMARY).write_text(json.dumps(summary, indent=1))
    print(
        describe(summary, told), f"Built {options.output}. Its {layout.AUDIT} shows the findings.", sep="\n", flush=True
    )
    return Dataset(output)


def _public_columns(listing: Listing, options: BuildOptions) -> list[str]:
    named = {names.simplified(name) for name in options.subgroups}
    columns = dict.fromkeys(name for row in listing.rows for name in row.extras)
    return [name for name in columns if names.simplified(name) in named]


def _shuffle_key(row: Row, seed: int) -> bytes:
    return hashlib.blake2b(f"{seed} {row.path}".encode(), digest_size=12).digest()


def _channels_needed(scan: Scan) -> int:
    """Colour, if more than a few images of any class have it."""
    sizes = collections.Counter(row.label for row in scan.rows)
    coloured = collections.Counter(r.label for r, traits in zip(scan.rows, scan.traits, strict=True) if traits.coloured)
    fills_a_class = any(count > sizes[label] / 2 for label, count in coloured.items())
    return 3 if fills_a_class or coloured.total() > _MAX_COLOURED_SHARE * sizes.total() else 1


def _arrange(
    listing: Listing, scan: Scan, copies: np.ndarray, task: Task, preprocessing: Preprocessing, options: BuildOptions
) -> Contents:
    """Groups the rows and gives each its split, or leaves it out as a leak."""
    rows = scan.rows
    grouping = group_rows(rows, copies, [traits.header_ids for traits in scan.traits], options)
    listing.notes += grouping.notes
    listing.findings += grouping.findings

    labels = task.encode(rows, options)
    strata = task.membership(labels)
    if task.kind == "multilabel":
        strata = np.column_stack([strata, is_labelled(labels) & ~strata.any(axis=1)])
    earlier = _earlier_splits(scan, grouping, Dataset(options.keep_splits)) if options.keep_splits else []
    splitting = split_rows([row.split for row in rows], grouping.groups, grouping.anchors, strata, options, earlier)
    listing.notes += splitting.notes
    for row, split in zip(rows, splitting.splits.tolist(), strict=True):
        row.split = SPLITS[split]
    listing.findings += audit.split_leaks(rows, splitting.leaks, grouping.groups, copies, not options.keep_leaks)
    for position in np.flatnonzero(splitting.leaks & (not options.keep_leaks)):
        row = rows[position]
        row.left_out = f"split_leak: given as {row.split}, but its patient or picture is also in a held-out split"
    return Contents(scan, task, preprocessing, labels, copies, grouping)


def _earlier_splits(scan: Scan, grouping: Grouping, earlier: Dataset) -> list[str]:
    """The split that each row's picture or patient has in the earlier dataset, the held-out one first."""
    patients = [row.patient or guess for row, guess in zip(scan.rows, grouping.guessed_patients, strict=True)]
    own = Identities(scan.descriptions.fingerprints, hash_patients(patients, [row.source for row in scan.rows]))
    found = np.full(len(scan.rows), "", object)
    for split in SPLITS:
        theirs = earlier.identities(np.flatnonzero(earlier.index["split"] == split))
        found[own.share_a_patient_with(theirs)] = split
        found[copies_between(scan.descriptions, scan.thumbnails, theirs.descriptions, theirs.textures)[:, 0]] = split
    return found.tolist()
