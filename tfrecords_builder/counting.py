"""A dry run: the counts of the labels as they are given, without reading the images."""

from typing import Any

import numpy as np

from tfrecords_builder import audit
from tfrecords_builder.labels.task import raw_marks, settle_task
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import ABSENT, BLANK, PRESENT, UNCERTAIN
from tfrecords_builder.sources import list_images
from tfrecords_builder.splitting.grouping import group_rows
from tfrecords_builder.splitting.splits import given_splits
from tfrecords_builder.storage.summary import summarise

_MARK_NAMES = {"1": PRESENT, "0": ABSENT, "-1": UNCERTAIN, "blank": BLANK}


def count_labels(options: BuildOptions) -> dict[str, Any]:
    """The summary before any split is made: images without a given split count as `train`."""
    listing = list_images(options, scratch=None)
    task = settle_task(listing, options)
    rows = listing.kept()
    labels = task.encode(rows, options)
    for row in rows if options.only_split or options.resplit else ():
        row.split = options.only_split or ""
    no_copies = np.arange(len(rows))
    grouping = group_rows(rows, no_copies, [()] * len(rows), options)
    groups = grouping.groups
    listing.notes += grouping.notes
    listing.findings += grouping.findings
    *_, leaks = given_splits([row.split for row in rows], groups)
    listing.findings += audit.split_leaks(rows, leaks, groups, no_copies, left_out=False)
    listing.findings += audit.source_confound(rows, None, labels, groups, task)
    summary = summarise(listing, rows, labels, task)
    if listing.mark_names:
        summary["marks"] = {
            name: {text: int((marks == mark).sum()) for text, mark in _MARK_NAMES.items()}
            for name, marks in zip(listing.mark_names, raw_marks(rows, listing.mark_names).T, strict=True)
        }
    return summary
