"""Recognises images and patients again in another dataset, without keeping pixels, ids or file names."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfrecords_builder.errors import DAMAGE, InputError
from tfrecords_builder.images import textures
from tfrecords_builder.images.descriptions import Descriptions
from tfrecords_builder.splitting.patients import patient_key

_UNKNOWN = 0
NO_KEY, UNRECORDED_KEY = 0, 1


@dataclasses.dataclass(frozen=True, eq=False)
class Identities:
    """Each array has a row for each image."""

    fingerprints: np.ndarray  # uint64 (n, WORDS)
    patients: np.ndarray  # uint64 (n, 2): hashes of the id and of the source
    # Format 1 has none of the following, and gets blanks.
    codes: np.ndarray = None  # type: ignore[assignment]
    places: np.ndarray = None  # type: ignore[assignment]
    textures: np.ndarray = None  # type: ignore[assignment]
    key_ids: np.ndarray = None  # type: ignore[assignment]  # uint64 (n,): which key made the patient's pseudonym

    def __post_init__(self) -> None:
        blank = Descriptions.blank(1)
        blanks = {
            "codes": blank.codes,
            "places": blank.places,
            "textures": np.full((1, textures.BYTES), textures.UNKNOWN, np.uint8),
            "key_ids": np.full(1, UNRECORDED_KEY, "<u8"),
        }
        for name, row in blanks.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, np.broadcast_to(row, (len(self), *row.shape[1:])))

    def __len__(self) -> int:
        return len(self.fingerprints)

    def __getitem__(self, rows: np.ndarray | list[int]) -> "Identities":
        return Identities(*(array[rows] for array in vars(self).values()))

    @property
    def descriptions(self) -> Descriptions:
        return Descriptions(self.fingerprints, self.codes, self.places)

    def without_patients(self) -> "Identities":
        """For recognising the pictures alone."""
        return dataclasses.replace(self, patients=np.zeros_like(self.patients), key_ids=np.zeros_like(self.key_ids))

    def save(self, path: str | os.PathLike[str]) -> None:
        with Path(path).open("wb") as file:
            np.savez(file, **vars(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Identities":
        try:
            with np.load(path) as arrays:
                return cls(
                    **{field.name: arrays[field.name] for field in dataclasses.fields(cls) if field.name in arrays}
                )
        except DAMAGE as error:
            raise InputError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None

    @classmethod
    def join(cls, parts: Sequence["Identities"]) -> "Identities":
        nobody = cls(Descriptions.blank(0).fingerprints, np.empty((0, 2), "<u8"))
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (nobody, *parts)), strict=True)))

    def share_a_patient_with(self, others: "Identities") -> np.ndarray:
        sources: dict[int, set[int]] = {}
        for patient, source in others.patients.tolist():
            sources.setdefault(patient, set()).add(source)
        sources.pop(_UNKNOWN, None)
        # With a source unknown on either side, an equal id may be the same person.
        is_same_patient = [
            patient in sources and (source == _UNKNOWN or not sources[patient].isdisjoint((source, _UNKNOWN)))
            for patient, source in self.patients.tolist()
        ]
        return np.array(is_same_patient, bool)

    def has_other_key_than(self, others: "Identities", copies: np.ndarray) -> bool:
        """Whether pseudonyms cannot be compared. Format 1 did not record its key, but `copies` of its pictures that
        all go by another pseudonym here give it away."""
        own, theirs = (set(side.key_ids.tolist()) - {NO_KEY} for side in (self, others))
        if own - {UNRECORDED_KEY} and theirs - own - {UNRECORDED_KEY}:
            return True
        first, second = copies.T
        keys, ids = (self.key_ids[first], others.key_ids[second]), (self.patients[first, 0], others.patients[second, 0])
        compared = (np.minimum(*keys) == UNRECORDED_KEY) & (np.minimum(*ids) != _UNKNOWN)
        return bool(compared.any() and not np.isin(self.patients[first[compared], 0], others.patients[:, 0]).any())


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) if text else _UNKNOWN


def hash_patients(patients: Sequence[str], sources: Sequence[str]) -> np.ndarray:
    keys = map(patient_key, patients, sources)
    # One table's patient 13 is another's 00000013.
    hashes = [(_hash(patient.lstrip("0") or patient[:1]), _hash(source)) for patient, source in keys]
    return np.array(hashes, "<u8").reshape(-1, 2)
