"""Where a run computes. Unlike its other options, these may change when it is continued."""

import contextlib
import dataclasses
import io
from collections.abc import Iterator

from kmae.runtime import devices as spreading
from kmae.runtime import hardware
from tfrecords_builder import InputError
from tfrecords_builder.command import option

CHECKPOINT_MINUTES = 5.0
_MOST_DEVICES = 64


@dataclasses.dataclass(frozen=True)
class Machines:
    """The flags of `kmae.train` and `kmae.study` that docs/scaling.md describes."""

    checkpoint_minutes: float = option(CHECKPOINT_MINUTES, "The time between checkpoints within an epoch.")
    devices: int | None = option(None, "How many GPUs to use. Default: all. Without a GPU, virtual devices.")
    hosts: int = option(1, "How many processes train together, on JAX.")
    host_index: int | None = option(None, "This process's number, from 0. Under Slurm, leave it out.")
    coordinator: str | None = option(None, "NAME:PORT of the first host. Under Slurm, leave it out.")

    def __post_init__(self) -> None:
        if not self.checkpoint_minutes >= 0:
            raise InputError(f"--checkpoint_minutes={self.checkpoint_minutes} must be 0 or more.")
        if self.devices is not None and not 1 <= self.devices <= _MOST_DEVICES:
            raise InputError(f"--devices={self.devices} must be from 1 to {_MOST_DEVICES}.")
        if self.hosts < 1 or not 0 <= (self.host_index or 0) < self.hosts or (self.coordinator and self.hosts == 1):
            raise InputError("Say how many processes there are with --hosts, and count their --host_index from 0.")

    @contextlib.contextmanager
    def started(self) -> Iterator[None]:
        """Joins the hosts, of which only the first prints."""
        if self.devices and self.devices > 1:
            spreading.split_cpu(self.devices)
        if self.hosts > 1:
            spreading.join_hosts(self.hosts, self.coordinator, self.host_index)
        hardware.cache_compilations()
        if (self.devices or 1) > (found := len(spreading.available()) // self.hosts):
            raise InputError(f"--devices={self.devices} asks for more than the {found} that this process has.")
        with contextlib.nullcontext() if spreading.is_writer() else contextlib.redirect_stdout(io.StringIO()):
            yield

    def device_count(self, batch_size: int) -> int:
        """Unless the user has chosen, the most devices that can share a batch equally."""
        count = len(spreading.available()) if self.hosts > 1 or not self.devices else self.devices
        if batch_size % count and (self.devices or self.hosts > 1):
            raise InputError(
                f"{count} devices cannot share {batch_size} images a step equally. --batch_size counts the images on "
                f"all devices: make it a multiple of {count}, times any --accumulate."
            )
        return max(number for number in range(1, count + 1) if batch_size % number == 0)
