"""What the search for copies knows of each picture."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from tfrecords_builder.images import landmarks
from tfrecords_builder.images.fingerprints import WORDS


@dataclasses.dataclass(frozen=True, eq=False)
class Descriptions:
    fingerprints: np.ndarray  # uint64 (n, WORDS)
    codes: np.ndarray  # uint64 (n, landmarks)
    places: np.ndarray  # uint8 (n, landmarks, 2)

    @classmethod
    def blank(cls, count: int) -> Self:
        shape = (count, landmarks.COUNT)
        return cls(np.zeros((count, WORDS), "<u8"), np.zeros(shape, "<u8"), np.zeros((*shape, 2), np.uint8))

    @classmethod
    def join(cls, parts: Sequence["Descriptions"]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in (cls.blank(0), *parts)), strict=True)))

    def __len__(self) -> int:
        return len(self.fingerprints)

    def __getitem__(self, rows: slice | np.ndarray | list[int]) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    def set(self, row: int, *values: np.ndarray) -> None:
        for array, value in zip(vars(self).values(), values, strict=True):
            array[row] = value
