"""A run on disk. docs/training.md describes its files."""

import html
import json
import os
from pathlib import Path
from typing import Any

import keras

from kmae.data.splits import Seen
from kmae.evaluation import format_table
from kmae.labels import LabelSpace
from kmae.models import Classifier
from kmae.models.task import vits_of
from tfrecords_builder import Identities, InputError, Preprocessing

FORMAT_VERSION = 2
RECORD = "run.json"  # written last: a folder that has it is a finished run
FLAGS = "run.flags"
PLAN = "plan.json"
MODEL = "model.keras"
PRETRAINED = "pretrained.keras"
TRAINED_ON = "details/trained_on.npz"
VALIDATED_ON = "details/validated_on.npz"


def is_run(path: str | os.PathLike[str]) -> bool:
    return any((Path(path).expanduser() / name).is_file() for name in (RECORD, FLAGS))


class Run:
    """A finished run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / RECORD).is_file():
            remedy = "Give its command again to finish it." if is_run(self.path) else "Name a folder of kmae.train."
            raise InputError(f"{self.path} is not a finished run: it has no {RECORD}. {remedy}")
        try:
            self.record: dict[str, Any] = json.loads((self.path / RECORD).read_bytes())
        except ValueError as error:
            raise InputError(f"{self.path / RECORD} is damaged ({error}). Restore it from a copy.") from None
        if (version := self.record["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {version}, newer than this kmae's. Upgrade kmae.")
        self.image_shape: tuple[int, int, int] = tuple(self.record["image_shape"])
        self.preprocessing = Preprocessing(**self.record["preprocessing"])

    def __repr__(self) -> str:
        return f"<Run {self.path}>\n{format_table(self.metrics)}"

    def _repr_html_(self) -> str:
        report = html.escape((self.path / "report.html").read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{report}" style="width: 100%; height: 800px; border: 0; background: white"></iframe>'

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.path / "metrics.json").read_bytes())

    @property
    def label_space(self) -> LabelSpace:
        return LabelSpace.from_record(self.record)

    def classifier(self) -> Classifier:
        if not self.record["classes"]:
            raise InputError(f"{self.path} only pretrained. Fine-tune it first: kmae.train --pretrained={self.path}.")
        return self._load(MODEL)

    def starting_point(self) -> keras.Model:
        """What the run pretrained or, if it did not, its classifier."""
        return self._load(PRETRAINED if (self.path / PRETRAINED).exists() else MODEL)

    def seen(self) -> Seen:
        return Seen(Identities.load(self.path / TRAINED_ON), Identities.load(self.path / VALIDATED_ON))

    def _load(self, name: str) -> Any:
        try:
            model = keras.saving.load_model(self.path / name, compile=False)
        except Exception as error:
            raise InputError(f"{self.path / name} is missing or damaged. Restore it from a copy.") from error
        for vit in vits_of(model):
            vit.seen().update(dict.fromkeys(vit.seen(), self.seen))
        return model


RunLike = Run | str | os.PathLike[str]


def open_run(run: RunLike) -> Run:
    return run if isinstance(run, Run) else Run(run)
