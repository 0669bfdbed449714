"""One contender at one task, in a process of its own, timed in turns with the others.

The process says "ready" once it has warmed up, then answers each line on its input with the images a second of one
round. Taking turns spreads a machine's changing moods evenly over the contenders.
"""

import dataclasses
import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Self

_PREFIX = "cell: "
_STARTED = time.perf_counter()


@dataclasses.dataclass(frozen=True)
class Cell:
    contender: str
    task: str
    backbone: str
    image_size: int
    channels: int
    batch_size: int
    steps: int
    precision: str
    dataset: str

    @classmethod
    def from_arguments(cls) -> Self:
        return cls(**json.loads(sys.argv[1]))

    def turns(self) -> Iterator[None]:
        """In the cell's process: yields when it is its turn, and times what happens until it is resumed."""
        _say(warm_up=time.perf_counter() - _STARTED)
        for _ in sys.stdin:
            began = time.perf_counter()
            yield
            rate = self.steps * self.batch_size / (time.perf_counter() - began)
            _say(rate=rate, gigabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def _say(**figures: float) -> None:
    print(_PREFIX + json.dumps(figures), flush=True)


class Process:
    """The other end of `Cell.turns`."""

    def __init__(self, python: str, module: str, cell: Cell) -> None:
        self.cell = cell
        command = [python, "-m", f"experiments.benchmarks.{module}", json.dumps(dataclasses.asdict(cell))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)

    def listen(self) -> dict[str, float] | None:
        """The next figures, or None if the process has failed."""
        assert self._process.stdout
        lines = (line.removeprefix(_PREFIX) for line in self._process.stdout if line.startswith(_PREFIX))
        return json.loads(next(lines, "null"))

    def take_turn(self) -> dict[str, float] | None:
        print(file=self._process.stdin)
        return self.listen()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
