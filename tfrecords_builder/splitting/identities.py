"""Recognises images and patients again in another dataset, without keeping pixels, ids or file names."""

import dataclasses
import hashlib
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrecords_builder.errors import InputError
from tfrecords_builder.images.fingerprints import WORDS, find_copies
from tfrecords_builder.splitting.patients import patient_key

_UNKNOWN = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Identities:
    fingerprints: np.ndarray  # uint64 (n, WORDS)
    patients: np.ndarray  # uint64 (n, 2): hashes of the id and of the source

    def __len__(self) -> int:
        return len(self.fingerprints)

    def save(self, path: str | os.PathLike[str]) -> None:
        with Path(path).open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Identities":
        try:
            with np.load(path) as arrays:
                return cls(arrays["fingerprints"], arrays["patients"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None

    @classmethod
    def join(cls, parts: Sequence["Identities"]) -> "Identities":
        return cls(
            np.concatenate([np.empty((0, WORDS), "<u8"), *(part.fingerprints for part in parts)]),
            np.concatenate([np.empty((0, 2), "<u8"), *(part.patients for part in parts)]),
        )

    def found_in(self, others: "Identities") -> np.ndarray:
        """Whether each of these is a copy of one of the others, or of the same patient as one."""
        copies = find_copies(np.concatenate([self.fingerprints, others.fingerprints]))
        is_copy = np.isin(copies[: len(self)], copies[len(self) :])
        sources: dict[int, set[int]] = {}
        for patient, source in others.patients.tolist():
            sources.setdefault(patient, set()).add(source)
        sources.pop(_UNKNOWN, None)
        # With a source unknown on either side, an equal id may be the same person.
        is_same_patient = [
            patient in sources and (source == _UNKNOWN or not sources[patient].isdisjoint((source, _UNKNOWN)))
            for patient, source in self.patients.tolist()
        ]
        return is_copy | np.array(is_same_patient, bool)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) if text else _UNKNOWN


def identify(fingerprints: np.ndarray, patients: Sequence[str], sources: Sequence[str]) -> Identities:
    keys = map(patient_key, patients, sources)
    # One table's patient 13 is another's 00000013.
    hashes = [(_hash(patient.lstrip("0") or patient[:1]), _hash(source)) for patient, source in keys]
    return Identities(fingerprints, np.array(hashes, "<u8").reshape(-1, 2))
