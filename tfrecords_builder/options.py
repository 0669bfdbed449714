"""Everything that a user can choose about a build."""

import dataclasses
import re
from typing import Literal

from tfrecords_builder.command import option
from tfrecords_builder.errors import InputError

Fit = Literal["stretch", "pad", "crop"]
Format = Literal[
    "folders",
    "unlabelled",
    "table",
    "covidx",
    "chexpert",
    "nih",
    "rsna",
    "aptos",
    "eyepacs",
    "idrid",
    "messidor2",
    "deepdrid",
    "medmnist",
    "tfds",
]
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 8, 4096


@dataclasses.dataclass(frozen=True)
class BuildOptions:
    """The builder's flags. Paths may also be given as `pathlib.Path`."""

    input: str = option("", "The folder of images, a MedMNIST .npz file, or a TFDS dataset's folder.")
    output: str = option("", "The dataset folder to create.")
    image_size: int = option(320, "The side of the stored square images, in pixels.")
    seed: int = option(0, "Seeds the splits and the order of the records.")
    dry_run: bool = option(False, "Say how the input would be read, print its counts as JSON, and write nothing.")
    verify: bool = option(False, "Check every record of the dataset at --output instead of building it.")

    labels: tuple[str, ...] = option((), "Label files, comma-separated. train=FILE or test=FILE names a file's split.")
    format: Format | None = option(None, "The label format, where it is not recognised.")
    sheets: tuple[str, ...] = option((), "The workbook's sheets to read. Default: all visible ones.")
    file_column: str | None = option(None, "The table's column of file names, or of studies or patients.")
    label_column: tuple[str, ...] = option((), "The table's label column, or several 0/1 columns for multi-label.")
    patient_column: str | None = option(None, "The table's column of patient ids.")
    source_column: str | None = option(None, "The table's column of hospitals or collections.")
    split_column: str | None = option(None, "The table's column of train / validation / test.")
    subgroups: tuple[str, ...] = option((), "Further columns whose values a report may show, beside sex, age and view.")
    classes: tuple[str, ...] = option((), "The classes, where they are in doubt. Numbers named here are no grades.")
    missing: tuple[str, ...] = option((), "Labels that stand for no label, such as 99.")
    positive_class: str | None = option(None, "The class that recall and precision refer to.")
    grades: tuple[str, ...] = option((), "The classes in order, mildest first, if they are grades.")
    finding: tuple[str, ...] = option((), "Make a binary task: this finding or class (or any of these) or not.")
    uncertain: Literal["mask", "positive", "negative"] = option("mask", "What an uncertain (-1) finding counts as.")
    blank: Literal["negative", "mask"] | None = option(
        None, "What a blank finding counts as. Default: negative, but a wholly blank row has no label."
    )
    views: Literal["frontal", "all"] = option("frontal", "Which of CheXpert's views to keep.")
    keep_masks: bool = option(False, "Take segmentation masks for images.")

    patient_pattern: str | None = option(None, "A regular expression that finds the patient id in a file's name.")
    group_by_name: bool = option(True, "Keep images in one split whose names, folders or further columns suggest it.")
    near_copies: bool = option(True, "Count resized, mirrored, turned and cropped pictures as copies, too.")
    key_file: str | None = option(None, "The key for DICOM pseudonyms. Default: ~/.config/tfrecords_builder/key.")
    validation_fraction: float | None = option(None, "The share for a validation split. Default: 0.15.")
    test_fraction: float | None = option(None, "The share for a test split. Default: 0.15.")
    keep_splits: str | None = option(None, "An earlier dataset, whose patients and pictures stay in their splits.")
    resplit: bool = option(False, "Ignore the given splits and make new ones.")
    only_split: Literal["train", "validation", "test"] | None = option(None, "Put every image in this split.")
    keep_leaks: bool = option(False, "Keep patients and copies that lie on both sides of the given splits.")

    fit: Fit = option("stretch", "How an image becomes square.")
    trim_border: bool = option(False, "Cut off the black border of fundus photographs.")
    channels: int | None = option(None, "1 for grey or 3 for colour. Default: by the images' content.")
    compress: bool | None = option(None, "Halve the size on disk, and read more slowly. Default: above 4 gigapixels.")
    skip_bad: bool = option(False, "Leave out missing and unreadable images instead of stopping.")
    workers: int | None = option(None, "Threads that read images. Default: one per core.")

    def named_columns(self) -> dict[str, str]:
        """The columns that flags name, each with its flag."""
        single = {getattr(self, f"{role}_column"): f"{role}_column" for role in ("file", "patient", "source", "split")}
        named = single | dict.fromkeys(self.subgroups, "subgroups") | dict.fromkeys(self.label_column, "label_column")
        return {column: flag for column, flag in named.items() if column}

    def __post_init__(self) -> None:
        for name in ("labels", "sheets", "label_column", "subgroups", "classes", "missing", "grades", "finding"):
            value = getattr(self, name)
            values = value if isinstance(value, tuple | list) else [value] if value else []
            object.__setattr__(self, name, tuple(map(str, values)))
        if not MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE:
            raise InputError(f"--image_size={self.image_size} must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}.")
        if self.channels not in (None, 1, 3):
            raise InputError(f"--channels={self.channels} must be 1 or 3.")
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers={self.workers} must be at least 1.")
        if self.seed < 0:
            raise InputError(f"--seed={self.seed} must not be negative.")
        fractions = (self.validation_fraction or 0, self.test_fraction or 0)
        if not (min(fractions) >= 0 and sum(fractions) < 1):
            raise InputError("--validation_fraction and --test_fraction are shares such as 0.1, together below 1.")
        try:
            re.compile(self.patient_pattern or "")
        except re.error as error:
            raise InputError(f"--patient_pattern={self.patient_pattern} is no regular expression: {error}.") from None
