"""A run on disk. docs/training.md describes its files."""

import contextlib
import html
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from kmae.evaluation import LabelSpace, format_table
from kmae.models import Classifier
from tfrecords_builder import Identities, InputError, Preprocessing

FORMAT_VERSION = 1
RECORD = "run.json"  # written last: a folder that has it is a finished run
FLAGS = "run.flags"
HISTORY = "history.csv"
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
            raise InputError(f"{self.path} is not a finished run: it has no {RECORD}. Name a folder of kmae.train.")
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
        return LabelSpace(tuple(self.record["classes"]), self.record["kind"], self.record["positive_class"])

    def classifier(self) -> Classifier:
        if not self.record["classes"]:
            raise InputError(f"{self.path} only pretrained. Fine-tune it first: kmae.train --pretrained={self.path}.")
        return self._load(MODEL)

    def starting_point(self) -> keras.Model:
        """What the run pretrained or, if it did not, its classifier."""
        return self._load(PRETRAINED if (self.path / PRETRAINED).exists() else MODEL)

    def trained_on(self) -> Identities:
        return Identities.load(self.path / TRAINED_ON)

    def validated_on(self) -> Identities:
        return Identities.load(self.path / VALIDATED_ON)

    def _load(self, name: str) -> Any:
        try:
            return keras.saving.load_model(self.path / name, compile=False)
        except Exception as error:
            raise InputError(f"{self.path / name} is missing or damaged. Restore it from a copy.") from error


@contextlib.contextmanager
def new_folder(output: str | None, prefix: str) -> Iterator[Path]:
    """A folder that nothing else has written to. If the work fails before it has any result, the folder goes again."""
    folder = (
        Path(output).expanduser() if output else _unused(Path("runs") / f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}")
    )
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and kmae never overwrites. Name another --output, or remove it.")
    folder.mkdir(parents=True, exist_ok=existed)
    try:
        yield folder
    except BaseException:
        if not any(any(folder.rglob(name)) for name in (HISTORY, PRETRAINED, MODEL)):
            for path in list(folder.iterdir()) if existed else [folder]:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
        raise


@contextlib.contextmanager
def shared_folder(folder: Path, name: str, settings: str) -> Iterator[Path]:
    """A new folder, or one that was begun with the same `settings`, which it keeps in the file `name`."""
    if not (folder / name).is_file():
        with new_folder(str(folder), ""):
            write_text(folder / name, settings)
            yield folder
        return
    before, now = set((folder / name).read_text(encoding="utf-8").splitlines()), set(settings.splitlines())
    if before != now:
        raise InputError(
            f"{folder} was begun with other settings. Then: {' '.join(sorted(before - now)) or 'the defaults'}. "
            f"Now: {' '.join(sorted(now - before)) or 'the defaults'}. Give the same flags, or another --output."
        )
    yield folder


def _unused(path: Path) -> Path:
    return _unused(path.with_name(path.name + "b")) if path.exists() else path


@contextlib.contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A path to write to, which becomes `path` once it is whole."""
    partial = path.with_name(f".partial-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_model(model: keras.Model, path: Path) -> None:
    with atomically(path) as partial:
        model.save(partial)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
