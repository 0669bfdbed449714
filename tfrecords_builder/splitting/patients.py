"""Who is who: patient ids from file names and from DICOM headers."""

import collections
import hmac
import os
import re
import secrets
import statistics
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Row

PSEUDONYM_PREFIX = "dicom-"
_PLACEHOLDER = re.compile(r"-\d+|\D*(0+|9{3,}|1{4,}|1234\d*)|.*(anon|unknown|default|dummy|test).*|\D+", re.IGNORECASE)
_OUTLIER = 10


def patient_key(patient: str, source: str) -> tuple[str, str]:
    """Two collections may each have a patient 13. A long id is one patient anywhere."""
    return patient.casefold(), "" if sum(map(str.isdigit, patient.lstrip("0"))) >= 5 else source.casefold()


def count_patients(rows: Sequence[Row]) -> int | None:
    pairs = {(row.patient, row.source) for row in rows if row.patient}
    return len({patient_key(names.id_key(patient), source) for patient, source in pairs}) or None


def without_placeholders(ids: Sequence[str], may_be_one_patient: bool) -> list[str]:
    """Empties the id that all images share, or one such as 000000 that far more share than any other."""
    sizes = collections.Counter(text for text in ids if not names.is_no_patient(text))
    for text, size in sizes.most_common(1):
        others = [other for name, other in sizes.items() if name != text]
        is_outlier = size > max(len(ids) / 10, _OUTLIER * statistics.median(others or [0]), 5)
        is_universal = not others and size > max(5, len(ids) / 2) and not may_be_one_patient
        if is_universal or (is_outlier and _PLACEHOLDER.fullmatch(text)):
            del sizes[text]
    return [text if text in sizes else "" for text in ids]


def patient_in(path: str, pattern: str) -> str:
    """The pattern's first group, or its whole match, in the file's name or else in its path."""
    match = re.search(pattern, path.rpartition("/")[2]) or re.search(pattern, path)
    return next(filter(None, match.groups()), match[0]) if match else ""


def apply_pattern(rows: Sequence[Row], pattern: str) -> None:
    found = [patient_in(row.path, pattern) for row in rows]
    if not any(found):
        raise InputError(f"--patient_pattern={pattern} matches no file name, such as {rows[0].path}. Correct it.")
    for row, patient in zip(rows, found, strict=True):
        row.patient = patient or row.patient


def pseudonyms(header_ids: Sequence[str], options: BuildOptions) -> tuple[list[str], int]:
    """Keyed hashes of DICOM patient ids, and a number that tells the key from others without revealing it."""
    if not (ids := set(header_ids) - {""}):
        return list(header_ids), 0
    key = _key(options)
    hashed = {text: PSEUDONYM_PREFIX + hmac.digest(key, text.encode(), "sha256").hex()[:20] for text in ids}
    return [hashed.get(text, "") for text in header_ids], int.from_bytes(hmac.digest(key, b"\0key", "sha256")[:8])


def _key(options: BuildOptions) -> bytes:
    """One key for each user, so that a patient has the same pseudonym in all of their datasets."""
    configuration = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    path = Path(options.key_file or configuration / "tfrecords_builder" / "key").expanduser().resolve()
    if path.is_relative_to(Path(options.output).expanduser().resolve()):
        raise InputError(f"--key_file={path} lies inside the dataset, where it would reveal the ids. Keep it outside.")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32))
        return path.read_bytes().strip()
    except OSError as error:
        raise InputError(f"Cannot use the pseudonym key {path}: {error.strerror}. Pass another --key_file.") from None
