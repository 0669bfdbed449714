"""What goes into a dataset, once all is decided."""

import dataclasses
import functools

import numpy as np

from tfrecords_builder.images.preprocessing import Preprocessing
from tfrecords_builder.images.scanning import Scan
from tfrecords_builder.labels.task import Task
from tfrecords_builder.splitting.grouping import Grouping


@dataclasses.dataclass
class Contents:
    """The arrays run parallel to `scan.rows`, which includes rows that were read and then left out."""

    scan: Scan
    task: Task
    preprocessing: Preprocessing
    labels: np.ndarray
    copies: np.ndarray
    grouping: Grouping

    @property
    def groups(self) -> np.ndarray:
        return self.grouping.groups

    @functools.cached_property
    def splits(self) -> np.ndarray:
        """Each row's split; empty if it is left out."""
        return np.array(["" if row.left_out else row.split for row in self.scan.rows], object)

    @functools.cached_property
    def stored(self) -> np.ndarray:
        """The positions of the rows that are not left out."""
        return np.flatnonzero(self.splits != "")
