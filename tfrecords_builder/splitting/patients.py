"""Who is who: patient ids from file names and from DICOM headers."""

import hmac
import os
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Row

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def patient_key(patient: str, source: str) -> tuple[str, str]:
    """Equal ids from different sources are different patients. A UUID is one patient anywhere."""
    patient = patient.casefold()
    return patient, "" if _UUID.fullmatch(patient) else source.casefold()


def count_patients(rows: Sequence[Row]) -> int | None:
    return len({patient_key(row.patient, row.source) for row in rows if row.patient}) or None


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


def pseudonyms(header_ids: Sequence[str], options: BuildOptions) -> list[str]:
    """Keyed hashes of DICOM patient ids; empty where a file has none, or an anonymiser's placeholder."""
    ids = {text for text in set(header_ids) if not names.is_no_patient(text)}
    key = _key(options) if ids else b""
    hashed = {text: "dicom-" + hmac.digest(key, text.encode(), "sha256").hex()[:20] for text in ids}
    return [hashed.get(text, "") for text in header_ids]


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
