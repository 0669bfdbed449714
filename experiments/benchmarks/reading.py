"""Shuffled training batches: from kmae's TFRecords, beside a PyTorch DataLoader on the same resized images as PNGs."""

import tempfile
from pathlib import Path

from experiments.benchmarks.cell import Cell
from experiments.benchmarks.race import race
from experiments.benchmarks.training import TrainingOptions, write_images
from tfrecords_builder import BuildOptions, build

_BATCH_SIZE, _STEPS = 64, 48


def main(options: TrainingOptions) -> None:
    size, channels = options.image_size, options.channels
    with tempfile.TemporaryDirectory() as scratch:
        images = str(write_images(Path(scratch) / "images", _BATCH_SIZE * _STEPS, size, channels))
        plain, compressed = (
            str(build(BuildOptions(images, f"{scratch}/{compress}", size, only_split="train", compress=compress)).path)
            for compress in (False, True)
        )
        sources = {"in memory": plain, "streamed": plain, "streamed, compressed": compressed, "dataloader": images}
        cells = [
            Cell(name, "read", "", size, channels, _BATCH_SIZE, _STEPS, "", path) for name, path in sources.items()
        ]
        entries = [("peers" if cell.contender == "dataloader" else "ours", cell) for cell in cells]
        print(f"\nReading, {size} px, {channels} channel(s)\n{race(entries, options.rounds, options.peer_python)}")
