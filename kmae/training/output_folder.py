"""The folder that a command writes to: claimed for one process, and never one that holds somebody's other files."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kmae import devices
from kmae.files import PARTIAL, write_text
from kmae.resuming import claim
from kmae.resuming.settings import refuse_changes
from tfrecords_builder import InputError

_RUNS = Path("runs")
_WORTH_KEEPING = ("checkpoint-*.npz", "*.keras", "run.json")
_WRITTEN_EARLY = (
    *("run.flags", "study.flags", "history.csv", "metrics.json", "predictions.csv", "depths.csv", "depths.png"),
    *("details/results.json", "details/arrays.npz", "tensorboard/*/events.out.tfevents.kmae"),
)


def named_or_new(output: str | os.PathLike[str] | None, prefix: str) -> Path:
    if output:
        return Path(output).expanduser()
    folder = _RUNS / f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    while folder.exists():
        folder = folder.with_name(folder.name + "b")
    return folder


def begun_with(prefix: str, name: str, settings: str) -> list[Path]:
    """The folders, named by `named_or_new`, whose file `name` holds these settings."""
    return [path.parent for path in sorted(_RUNS.glob(f"{prefix}-*/{name}")) if path.read_text("utf-8") == settings]


@contextlib.contextmanager
def new_folder(output: str | os.PathLike[str] | None, prefix: str) -> Iterator[Path]:
    """A folder that nothing else has written to. If the work fails before it has any result, the folder goes again."""
    folder = named_or_new(output, prefix)
    leftovers = (claim.PREFIX, PARTIAL)
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(not path.name.startswith(leftovers) for path in folder.iterdir())):
        raise InputError(f"{folder} already exists, and kmae never overwrites. Name another --output, or remove it.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with claim.Claim(folder).held():
            try:
                yield folder
            except BaseException as error:
                stopped_after_building = not isinstance(error, Exception) and (folder / "dataset").exists()
                if not (stopped_after_building or any(any(folder.rglob(name)) for name in _WORTH_KEEPING)):
                    _discard(folder)
                raise
    finally:
        if not existed:
            remove_if_empty(folder)


@contextlib.contextmanager
def continued_folder(folder: Path, name: str, settings: str) -> Iterator[Path]:
    """A new folder, or one that was begun with the same `settings`, a flag file that it keeps as `name`."""

    def enter() -> None:
        if (folder / name).is_file():
            check_settings(folder / name, settings)
            held.enter_context(claim.Claim(folder).held())
        else:
            held.enter_context(new_folder(folder, ""))
            write_text(folder / name, settings)

    with contextlib.ExitStack() as held:
        devices.on_writer(enter)
        yield folder


def check_settings(stored: Path, settings: str) -> None:
    then, now = (
        dict(line.removeprefix("# ").partition("=")[::2] for line in text.splitlines() if line.strip())
        for text in (stored.read_text(encoding="utf-8"), settings)
    )
    refuse_changes(stored.parent, then, now, "Give the same flags and data to continue it, or name another --output.")


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _discard(folder: Path) -> None:
    """Removes by name what a command writes, as the user may have put something there meanwhile."""
    for built in [*folder.glob("dataset/summary.json"), *folder.glob("pool-*/summary.json")]:
        shutil.rmtree(built.parent, ignore_errors=True)
    for name in _WRITTEN_EARLY:
        for path in folder.glob(name):
            path.unlink()
    for name in ("checkpoints/*", "checkpoints", "tensorboard/*", "tensorboard", "details"):
        for path in folder.glob(name):
            remove_if_empty(path)
