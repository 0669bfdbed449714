"""Decodes in other processes, so that a file which crashes or hangs its decoder takes only that process along."""

import atexit
import contextlib
import faulthandler
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from tfrecords_builder.images import decoding, signatures
from tfrecords_builder.images.picture import Picture

_SECONDS_FOR_A_FILE = 300
_READY = b"ready\n"


class _Decoder:
    """A process that takes a line of JSON, and answers with one and the pixels' bytes. It ends when its input does."""

    def __init__(self) -> None:
        code = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", code, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        if _READY not in self._answers:
            self.close()
            raise OSError(f"the process that decodes it did not start under {sys.executable}")

    def ask(self, request: list[Any]) -> Picture | str | None:
        """The picture, or why there is none; None if the process died."""
        with contextlib.suppress(OSError, ValueError):
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()
            answer = json.loads(self._answers.readline())
            if isinstance(answer, str):
                return answer
            shape, size, encoding, patient_id, other_ids = answer
            pixels = np.frombuffer(self._answers.read(int(np.prod(shape))), np.uint8).reshape(shape)
            return Picture(pixels, tuple(size), encoding, patient_id, tuple(other_ids))
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError), self._process:
            self._process.kill()


_idle: dict[int, list[_Decoder]] = {}  # by the process that started them, as a fork must not share them


@atexit.register
def _close_all() -> None:
    for decoder in _idle.pop(os.getpid(), []):
        decoder.close()


def decode_apart(path: Path, min_side: int | None, rules: int) -> Picture:
    """`decoding.decode`, with a crash as a ValueError. Thread-safe."""
    idle = _idle.setdefault(os.getpid(), [])
    try:
        decoders = [idle.pop(), None]  # an earlier file may have harmed this one, so a fresh one has the last word
    except IndexError:
        decoders = [None]
    for used in decoders:
        decoder = used or _Decoder()
        answer = decoder.ask([str(path.absolute()), min_side, rules])
        if answer is None:
            decoder.close()
            continue
        idle.append(decoder)
        if isinstance(answer, str):
            raise ValueError(answer)
        return answer
    raise ValueError("it is damaged, and crashes or hangs its decoder")


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get among the answers
    warnings.simplefilter("ignore")
    answers.write(b"\n" + _READY)
    answers.flush()
    for line in sys.stdin.buffer:
        name, min_side, rules = json.loads(line)
        faulthandler.dump_traceback_later(_SECONDS_FOR_A_FILE, exit=True)
        try:
            picture = decoding.decode(Path(name), signatures.head_of(name), min_side, rules)
            facts = picture.pixels.shape, picture.original_size, picture.encoding, picture.patient_id, picture.other_ids
            answer = json.dumps(facts).encode() + b"\n" + picture.pixels.tobytes()
        except Exception as error:  # decoders raise nearly every type on a damaged file
            answer = json.dumps(decoding.reason_for(error)).encode() + b"\n"
        faulthandler.cancel_dump_traceback_later()
        answers.write(answer)
        answers.flush()
