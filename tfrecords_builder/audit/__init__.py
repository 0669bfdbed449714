"""Looks for what would make a score dishonest."""

from tfrecords_builder.audit.confound import source_confound
from tfrecords_builder.audit.copies import duplicates, split_leaks
from tfrecords_builder.audit.quality import class_balance, dubious_images, missing_patient_ids
from tfrecords_builder.rows import Finding, Listing
from tfrecords_builder.storage.contents import Contents

__all__ = ["examine", "source_confound", "split_leaks"]


def examine(listing: Listing, contents: Contents) -> list[Finding]:
    """All findings but the leaks, which are found while the splits are made."""
    stored = contents.stored
    rows = [contents.scan.rows[position] for position in stored]
    traits = [contents.scan.traits[position] for position in stored]
    labels = contents.labels[stored]
    return [
        *source_confound(rows, traits, labels, contents.groups[stored], contents.task),
        *duplicates(contents),
        *class_balance(rows, labels, contents.task),
        *dubious_images(listing, rows, traits, contents.preprocessing.channels),
        *missing_patient_ids(rows),
    ]
