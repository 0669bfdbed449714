"""What every source gives: a row for each image."""

import dataclasses

import numpy as np

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
PRESENT, ABSENT, UNCERTAIN, BLANK = 1, 0, -1, -2
FOLDERS = "the folders"  # as the origin of labels


@dataclasses.dataclass(slots=True, eq=False)
class Row:
    """One input image. Text that is unknown is empty."""

    path: str  # as shown to users: relative to the input, with forward slashes
    image: str | np.ndarray | None = None  # the file to read, or the pixels; None if it is missing
    label: str = ""
    marks: dict[str, int] | None = None  # multi-label: PRESENT, UNCERTAIN or BLANK by finding; the rest are ABSENT
    patient: str = ""
    source: str = ""
    split: str = ""
    extras: dict[str, str] = dataclasses.field(default_factory=dict)
    folders: tuple[str, ...] = ()  # those that name neither a class nor a split, and so may name a patient
    ties: tuple[str, ...] = ()  # shared with rows that a table puts together, such as one patient's eyes
    left_out: str = ""  # why


@dataclasses.dataclass
class Finding:
    """A problem with the data. The message names no file or patient, because it travels into reports."""

    kind: str
    message: str
    examples: list[list[Row]] = dataclasses.field(default_factory=list)  # each is shown side by side


@dataclasses.dataclass
class Listing:
    """A source's rows, and what it knows of them as a whole."""

    rows: list[Row]
    mark_names: list[str] = dataclasses.field(default_factory=list)  # the findings of a multi-label source, in order
    numbers_are_grades: bool | None = None  # None leaves it to the numbers
    has_fixed_classes: bool = False  # set by a format or by column names, and so free of slips
    label_origin: str = ""  # for messages
    positive_class: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)  # what was decided on the user's behalf
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def kept(self) -> list[Row]:
        return [row for row in self.rows if not row.left_out]
