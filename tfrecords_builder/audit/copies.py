"""Findings about the same picture or patient in more than one place."""

from collections.abc import Sequence

import numpy as np

from tfrecords_builder.components import members
from tfrecords_builder.rows import Finding, Row
from tfrecords_builder.storage.contents import Contents


def duplicates(contents: Contents) -> list[Finding]:
    scan = contents.scan
    sets = members(contents.copies)
    if not sets:
        return []
    fingerprints = scan.descriptions.fingerprints
    altered = [bool((fingerprints[copies] != fingerprints[copies[0]]).any()) for copies in sets]
    # Altered copies come first on the page, as they are the ones worth a look.
    sets = [sets[at] for at in np.argsort(np.logical_not(altered), kind="stable")]
    message = (
        f"{sum(map(len, sets)):,} images are copies. Identical sets: {altered.count(False):,}; resized, "
        f"mirrored, turned or cropped sets: {sum(altered):,}. Each set stays in one split."
    )
    findings = [Finding("duplicate", message, [[scan.rows[at] for at in copies] for copies in sets])]
    if conflicts := [copies for copies in sets if _disagree(contents.labels[copies])]:
        message = (
            f"Sets of copies whose labels differ: {len(conflicts):,} ({sum(map(len, conflicts)):,} images). Some of "
            "these labels are wrong; they are kept as given."
        )
        findings.append(Finding("conflicting_labels", message, [[scan.rows[at] for at in c] for c in conflicts]))
    return findings


def _disagree(labels: np.ndarray) -> bool:
    return bool(((labels >= 0) & (labels != labels.max(axis=0))).any())


def split_leaks(
    rows: Sequence[Row], leaks: np.ndarray, groups: np.ndarray, copies: np.ndarray, left_out: bool
) -> list[Finding]:
    if not leaks.any():
        return []
    copied = leaks & np.isin(copies, copies[~leaks])
    examples = []
    for group in members(groups):
        if leaks[group].any():
            leaking = max(group[leaks[group]], key=lambda at: copied[at])
            held_out = max(group[~leaks[group]], key=lambda at: copies[at] == copies[leaking])
            examples.append([rows[leaking], rows[held_out]])
    outcome = (
        "They are left out of the earlier split, and listed in manifest.csv."
        if left_out
        else "While they stay, held-out scores are too good."
    )
    message = (
        f"{leaks.sum():,} images leak across the given splits: {copied.sum():,} are copies of a held-out image, and "
        f"{(leaks & ~copied).sum():,} share a patient, or a name that suggests one, with a held-out image. {outcome}"
    )
    return [Finding("split_leak", message, examples)]
