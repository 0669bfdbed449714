"""The folder that a command writes to: locked for one process, and never one that holds somebody's other files."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from kmae.runs.reader import FLAGS, PLAN, RECORD
from kmae.runtime import devices, lock
from kmae.runtime.files import PARTIAL, write_text
from kmae.training.checkpoints.settings import refuse_changes
from tfrecords_builder import InputError

_RUNS = Path("runs")
_WORTH_KEEPING = ("checkpoint-*.npz", "*.keras", RECORD)
_WRITTEN_EARLY = (
    *(FLAGS, PLAN, "study.flags", "history*.csv", "metrics.json", "predictions.csv", "depths.csv", "depths.png"),
    *("details/results.json", "details/arrays.npz", "tensorboard/*/events.out.tfevents.kmae"),
)


def named_or_new(output: str | os.PathLike[str] | None, prefix: str) -> Path:
    if output:
        return Path(output).expanduser()
    folder = _RUNS / f"{prefix}-{time.strftime('%Y%m%d-%H%M%S')}"
    while folder.exists():
        folder = folder.with_name(folder.name + "b")
    return folder


def unfinished_or_new(output: str | None, prefix: str, flags: str) -> Path:
    """Without --output, the same command continues the run that it left unfinished."""
    begun = [] if output else sorted(_RUNS.glob(f"{prefix}-*/{FLAGS}"), reverse=True)
    unfinished = (path for path in begun if not path.with_name(RECORD).exists())
    return next((p.parent for p in unfinished if p.read_text("utf-8") == flags), named_or_new(output, prefix))


@contextlib.contextmanager
def new_folder(output: str | os.PathLike[str] | None, prefix: str) -> Iterator[Path]:
    """A folder that nothing else has written to. If the work fails before it has any result, the folder goes again."""
    folder = named_or_new(output, prefix)
    leftovers = (lock.PREFIX, PARTIAL)
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(not path.name.startswith(leftovers) for path in folder.iterdir())):
        raise InputError(f"{folder} already exists, and kmae never overwrites. Name another --output, or remove it.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with lock.FolderLock(folder).held():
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
            then, now = parse_flags((folder / name).read_text("utf-8")), parse_flags(settings)
            refuse_changes(folder, then, now, "Give the same flags and data to continue it, or name another --output.")
            if not (folder / RECORD).exists():
                held.enter_context(lock.FolderLock(folder).held())
        else:
            held.enter_context(new_folder(folder, ""))
            write_text(folder / name, settings)

    with contextlib.ExitStack() as held:
        devices.on_writer(enter)
        yield folder


def parse_flags(flags: str) -> dict[str, str]:
    return dict(line.removeprefix("# ").partition("=")[::2] for line in flags.splitlines() if line.strip())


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
