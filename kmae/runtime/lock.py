"""Keeps two processes out of one folder, without the links or file locks that a mounted Drive lacks.

A process writes its own lock and only then looks for others, so of two that start together at least one sees the
other. While it works it keeps rewriting its lock, which tells other machines that it is alive.
"""

import contextlib
import json
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from kmae.runtime.files import needing_room
from tfrecords_builder import InputError

PREFIX = ".in-use-"
BEAT_SECONDS, SILENCE_SECONDS = 5.0, 60.0


class FolderLock:
    def __init__(self, folder: Path) -> None:
        self.path, self._released = folder / f"{PREFIX}{secrets.token_hex(8)}", threading.Event()
        process = psutil.Process()
        self._owner = {"machine": socket.gethostname(), "process": process.pid, "began": _start_of(process)}

    @contextlib.contextmanager
    def held(self) -> Iterator["FolderLock"]:
        beating = threading.Thread(target=self._beat, daemon=True)
        beating.start()
        try:
            with needing_room(self.path.parent):
                self._write("x")
            for other in self.path.parent.glob(PREFIX + "[0-9a-f]" * 16):
                if other != self.path:
                    self._outlast(other)
                    other.unlink(missing_ok=True)
            yield self
        finally:
            self._released.set()
            beating.join()
            self.path.unlink(missing_ok=True)

    def check(self) -> None:
        if not self.path.exists():
            raise InputError(f"Another process has taken over {self.path.parent}, or it is gone. This one stops.")

    def _write(self, mode: str) -> None:
        with self.path.open(mode) as file:
            json.dump(self._owner, file)

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with contextlib.suppress(OSError):
                self._write("r+")  # never creates it: a lock that was taken away stays away

    def _outlast(self, other: Path) -> None:
        """Returns once the other lock is known to be dead, and raises if it lives."""
        owner = {}
        with contextlib.suppress(FileNotFoundError, ValueError):
            owner = json.loads(other.read_bytes())
        if owner.get("machine") == self._owner["machine"]:
            # A lock of this very process is left from a `fit` that failed.
            alive = owner != self._owner and _is_running(owner["process"], owner["began"])
        else:
            alive = _still_beats(other)
        if alive:
            raise InputError(
                f"{other.parent} is in use by process {owner.get('process', '?')} on {owner.get('machine', '?')}. "
                "Wait for it or stop it, or name another folder."
            )


def _start_of(process: psutil.Process) -> int:
    """Seconds after the machine started, which setting the clock does not change."""
    return round(process.create_time() - psutil.boot_time())


def _is_running(number: int, began: int) -> bool:
    try:
        process = psutil.Process(number)
        return abs(_start_of(process) - began) <= 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _still_beats(lock: Path) -> bool:
    try:
        last = lock.stat().st_mtime
        if (left := min(last + SILENCE_SECONDS - time.time(), SILENCE_SECONDS)) > 0:
            print(
                f"Another machine used {lock.parent} just now. Waiting up to {left:.0f} s for a sign of it.",
                flush=True,
            )
        deadline = time.monotonic() + left
        while time.monotonic() < deadline and lock.stat().st_mtime == last:
            time.sleep(BEAT_SECONDS / 5)
        return lock.stat().st_mtime != last
    except FileNotFoundError:
        return False
