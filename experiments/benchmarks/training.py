"""Training and prediction speed: kmae's two recipes beside the thesis's stack and the fastest peer."""

import dataclasses
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from experiments.benchmarks.cell import Cell
from experiments.benchmarks.race import race
from tfrecords_builder import BuildOptions, build
from tfrecords_builder.command import option

_MODULES = {"default": "ours", "paper": "ours", "thesis": "peers", "timm": "peers"}


@dataclasses.dataclass(frozen=True)
class TrainingOptions:
    tasks: tuple[str, ...] = option(("mae", "triplet"), "Of mae, contrastive, classifier, triplet and predict.")
    contenders: tuple[str, ...] = option(tuple(_MODULES), "kmae's recipes, the thesis's stack, and compiled timm.")
    backbone: str = option("vit_small", "The ViT's size.")
    image_size: int = option(320, "The side of the images.")
    channels: int = option(1, "1 for grey, 3 for colour.")
    batch_size: int | None = option(None, "Default: 64 with a GPU, 16 without.")
    steps: int | None = option(None, "Steps in a round. Default: 100 with a GPU, 4 without.")
    rounds: int = option(5, "Timed rounds for each contender.")
    precision: str = option("auto", "float32 holds every contender to it.")
    data: str | None = option(None, "For the headline suite: a built dataset of real images.")
    seeds: tuple[int, ...] = option((0, 1, 2), "For the headline suite.")
    peer_python: str | None = option(None, "The Python that has the peers extra, if it is not this one.")


def write_images(folder: Path, count: int, size: int, channels: int) -> Path:
    """Smooth random pictures in two class folders."""
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % 2) / f"{number:06}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(12, 12, channels), dtype=np.uint8).squeeze())
        smooth = np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))
        Image.fromarray(smooth // 8 * 7 + rng.integers(8, size=smooth.shape, dtype=np.uint8)).save(
            path, compress_level=1
        )
    return folder


def main(options: TrainingOptions) -> None:
    on_gpu = shutil.which("nvidia-smi") is not None
    batch_size, steps = options.batch_size or (64 if on_gpu else 16), options.steps or (100 if on_gpu else 4)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the contenders share the GPU's memory
    with tempfile.TemporaryDirectory() as scratch:
        count = min(max(batch_size * steps, 4), 512)
        images = write_images(Path(scratch) / "images", count, options.image_size, options.channels)
        dataset = build(BuildOptions(str(images), f"{scratch}/dataset", options.image_size, only_split="train"))
        shared = (options.backbone, options.image_size, options.channels, batch_size, steps, options.precision)
        # A GPU machine has the cores and the memory to warm up every task at once.
        for tasks in [options.tasks] if on_gpu else [(task,) for task in options.tasks]:
            cells = [Cell(name, task, *shared, str(dataset.path)) for task in tasks for name in options.contenders]
            cells = [cell for cell in cells if (cell.contender, cell.task) != ("thesis", "contrastive")]  # it has none
            table = race([(_MODULES[cell.contender], cell) for cell in cells], options.rounds, options.peer_python)
            print(f"\n{options.backbone}, {options.image_size} px, {options.channels} channel(s), batch {batch_size}")
            print(table, flush=True)
