"""What a run hands to the evaluation: plain data, with no model in it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from kmae.labels import MASKED, LabelSpace


@dataclass(frozen=True, eq=False)
class Predictions:
    """One scored split.

    `decisions` has the shape of `labels`, and need not be the argmax of `probabilities` (n, classes). `images` has a
    row per image: `path`, `patient`, `source`, `group` (the unit to resample), then the user's own columns. Of
    those, `public_columns` are the ones that the user has allowed the report to show.
    """

    space: LabelSpace
    labels: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray
    images: pd.DataFrame
    public_columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def groups(self) -> np.ndarray:
        return self.images["group"].to_numpy()

    @property
    def patients(self) -> int:
        return self.images["group"].nunique()

    def by_class(self) -> dict[str, "Predictions"]:
        """The positive class, or else each class, as label 1 against the rest, without its masked images."""
        truth, decided = self.space.one_versus_rest(self.labels), self.space.one_versus_rest(self.decisions)
        space = LabelSpace(("rest", "class"), "classes", "class")
        views = {}
        for index, name in enumerate(self.space.classes):
            known = np.flatnonzero(truth[:, index] != MASKED)
            if len(known) and self.space.positive_index in (None, index):
                score = self.probabilities[:, index]
                view = Predictions(space, truth[:, index], np.c_[1 - score, score], decided[:, index], self.images)
                views[name] = view.take(known)
        return views

    def take(self, rows: np.ndarray) -> "Predictions":
        return replace(
            self,
            labels=self.labels[rows],
            probabilities=self.probabilities[rows],
            decisions=self.decisions[rows],
            images=self.images.iloc[rows].reset_index(drop=True),
        )


@dataclass(frozen=True)
class RunInfo:
    """How a run was made. All of it is shown in report.html, so it holds no path, id or file name."""

    experiment: str
    recipe: str
    backbone: str
    dataset: str
    seed: int
    label_fraction: float
    fold: int | None
    synthetic: bool
    findings: list[dict]
    notes: list[str]
    labels_used: dict[str, dict[str, int]]
    pretraining_images: int
    parameters: int
    multiply_accumulates: int
    best_epoch: int | None
    decision_rule: str
    settings: dict[str, str]
    hardware: str
    seconds: float


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Pooled backbone features of some `rows` of `RunResults.final`, before and after fine-tuning."""

    rows: np.ndarray
    before: np.ndarray | None
    after: np.ndarray


@dataclass(frozen=True, eq=False)
class Reconstructions:
    """Patients' images, and what the autoencoder made of them as pretraining went on."""

    epochs: np.ndarray  # (e,)
    originals: np.ndarray  # uint8 (n, height, width, channels)
    masks: np.ndarray  # bool (n, height, width), True where hidden
    reconstructions: np.ndarray  # uint8 (e, n, height, width, channels)


@dataclass(frozen=True, eq=False)
class RunResults:
    """Everything a report is made from. `mistake_images` are the pixels of `most_confident_mistakes(final)`."""

    info: RunInfo
    history: pd.DataFrame
    validation: Predictions | None
    test: Predictions | None
    embeddings: Embeddings | None = None
    reconstructions: Reconstructions | None = None
    mistake_images: np.ndarray | None = None

    @property
    def splits(self) -> dict[str, Predictions]:
        named = {"validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}

    @property
    def final_name(self) -> str:
        """The split that a report looks into: test, or validation where there is none."""
        return "validation" if self.test is None else "test"

    @property
    def final(self) -> Predictions | None:
        return self.splits.get(self.final_name)

    def stage(self, name: str) -> pd.DataFrame:
        """The history of one stage, without the columns that do not apply to it."""
        if self.history.empty:
            return self.history
        return self.history[self.history["stage"] == name].dropna(axis="columns", how="all")
