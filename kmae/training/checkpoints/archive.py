"""Checkpoints on disk. docs/scaling.md describes the format."""

import json
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kmae.runtime.files import PARTIAL, atomically
from tfrecords_builder import InputError

FORMAT_VERSION = 2
_NAME = re.compile(r"checkpoint-(\d+)-(\d+)\.npz")

State = dict[str, Any]  # JSON's types, with NumPy arrays anywhere among them


class Archive:
    """The newest checkpoint in a folder, and the one before it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sound: Path | None = None

    def newest(self) -> State | None:
        paths = sorted(self._checkpoints(), key=lambda path: tuple(map(int, re.findall(r"\d+", path.name))))
        while paths:
            try:
                state = _read(path := paths.pop())
            except InputError:
                raise
            except (ValueError, KeyError, EOFError, RuntimeError, OSError, SyntaxError, zipfile.BadZipFile) as error:
                instead = f"Going back to {paths[-1].name}" if paths else "There is no earlier one: starting over"
                print(f"The checkpoint {path} is damaged ({error}). {instead}.", file=sys.stderr, flush=True)
            else:
                self._sound = path
                return state
        return None

    def save(self, state: State) -> None:
        arrays: dict[str, Any] = {}

        def set_aside(array: np.ndarray | np.generic) -> Any:
            if isinstance(array, np.generic):
                return array.item()
            arrays[name := f"array_{len(arrays)}"] = array
            return {"array": name}

        record = json.dumps({"format_version": FORMAT_VERSION, **state}, default=set_aside)
        path = self.folder / f"checkpoint-{state['epoch']:04}-{state['step']:06}.npz"
        with atomically(path) as partial:
            np.savez(partial, record=np.frombuffer(record.encode(), np.uint8), **arrays)
        self.clear(keep=(path, self._sound))
        self._sound = path

    def clear(self, keep: tuple[Path | None, ...] = ()) -> None:
        """Deletes checkpoints, half-written ones too, and no other file."""
        for path in {*self._checkpoints(), *self._checkpoints(PARTIAL)}.difference(keep):
            path.unlink(missing_ok=True)

    def _checkpoints(self, prefix: str = "") -> list[Path]:
        found = self.folder.glob(f"{prefix}checkpoint-*.npz")
        return [path for path in found if _NAME.fullmatch(path.name.removeprefix(prefix))]


def _read(path: Path) -> State:
    """Reading every array checks the archive's checksums."""
    with path.open("rb") as file, np.load(file) as arrays:
        text = arrays["record"].tobytes()
        if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, newer than this kmae's. Upgrade kmae.")
        state = json.loads(text, object_hook=lambda found: arrays[found["array"]] if [*found] == ["array"] else found)
    if version == 1:
        state["settings"]["callbacks"] = state["settings"]["callbacks"].replace("'Journal'", "'RunLogger'")
    return state
