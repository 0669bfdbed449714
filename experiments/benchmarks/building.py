"""Times the builder: beside a plain TFDS builder, and at the thesis's scale.

python -m experiments.benchmarks.building [--scale | --storage]
"""

import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from tfrecords_builder import BuildOptions, Dataset, build
from tfrecords_builder.parallel import core_count, map_in_batches

SIZE, REPEATS = 320, 3
CLASSES = ("normal", "disease")
# name: (files, (height, width, channels), extension)
CASES = {
    "1024 px grey PNG": (400, (1024, 1024, 1), "png"),
    "2800 x 2300 grey JPEG": (150, (2300, 2800, 1), "jpg"),
    "3200 x 2100 colour JPEG": (100, (2100, 3200, 3), "jpg"),
}
# A child's peak memory starts at its parent's, so the command gets a small parent of its own.
_PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def _picture(seed: int, shape: tuple[int, int, int]) -> np.ndarray:
    """Smooth shapes, finer texture and sensor noise, so that it compresses about as a radiograph does."""
    rng, (height, width, channels) = np.random.default_rng(seed), shape
    coarse = cv2.resize(
        rng.uniform(40, 200, (6, 6, channels)).astype(np.float32), (96, 96), interpolation=cv2.INTER_CUBIC
    )
    coarse = np.atleast_3d(coarse) + rng.normal(0, 6, (96, 96, 1)).astype(np.float32)
    pixels = np.atleast_3d(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))
    pixels = pixels + 2 * rng.standard_normal((height, width, 1), np.float32)
    return np.clip(pixels, 0, 255).astype(np.uint8).squeeze()


def _write_images(folder: Path, count: int, shape: tuple[int, int, int], extension: str) -> None:
    def write(number: int) -> None:
        patient = number // 3
        path = folder / CLASSES[patient % 2] / f"{patient:08d}_{number % 3:03d}.{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(_picture(number, shape)).save(path, quality=92, compress_level=3)

    for _ in map_in_batches(write, range(count), workers=None):
        pass


def _build_with_tfds(folder: Path, output: Path, channels: int) -> None:
    """The builder that TFDS's guide leads to: a generator that opens and resizes each file."""
    import tensorflow_datasets as tfds

    class Plain(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
        VERSION = tfds.core.Version("1.0.0")

        def _info(self) -> Any:
            image = tfds.features.Image(shape=(SIZE, SIZE, channels))
            features = tfds.features.FeaturesDict({"image": image, "label": tfds.features.ClassLabel(names=CLASSES)})
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager: Any) -> dict[str, Any]:
            return {"train": self._generate_examples()}

        def _generate_examples(self) -> Iterator[tuple[str, dict[str, Any]]]:
            for path in sorted(folder.glob("*/*")):
                with Image.open(path) as image:
                    pixels = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
                yield path.name, {"image": np.atleast_3d(pixels), "label": path.parent.name}

    Plain(data_dir=output).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def _seconds(make: Callable[[Path], object]) -> float:
    unseen = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.redirect_stdout(unseen),
        contextlib.redirect_stderr(unseen),
    ):
        start = time.perf_counter()
        make(Path(scratch, "dataset"))
        return time.perf_counter() - start


def _compare(name: str, count: int, shape: tuple[int, int, int], extension: str) -> None:
    with tempfile.TemporaryDirectory() as images:
        _write_images(Path(images), count, shape, extension)
        pairs = [
            (
                _seconds(lambda output: build(BuildOptions(input=images, output=str(output), image_size=SIZE))),
                _seconds(lambda output: _build_with_tfds(Path(images), output, shape[2])),
            )
            for _ in range(REPEATS + 1)
        ][1:]  # the first pair pays for imports
    ours, theirs = (count / statistics.median(times) for times in zip(*pairs, strict=True))
    ratios = sorted(tfds_time / our_time for our_time, tfds_time in pairs)
    spread = f"({ratios[0]:.1f} to {ratios[-1]:.1f})"
    print(f"{name:<26}{ours:>10.0f}{theirs:>10.0f}{statistics.median(ratios):>9.1f}x {spread}", flush=True)


def main() -> None:
    """Building with the audit beside a plain TFDS builder, in images a second."""
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or TFDS's time would include a look-up on the network
    print(f"Building {SIZE} px datasets on {core_count()} cores, images/s, median of {REPEATS}")
    print(f"{'input':<26}{'ours':>10}{'TFDS':>10}{'ratio':>10}")
    for name, case in CASES.items():
        _compare(name, *case)


def storage(count: int = 400) -> None:
    """What --compress costs and saves."""
    print(f"{SIZE} px grey images, median of {REPEATS}\n{'':<12}{'KB each':>10}{'built/s':>10}{'read/s, 1 thread':>20}")
    with tempfile.TemporaryDirectory() as images:
        _write_images(Path(images), count, (SIZE, SIZE, 1), "png")
        for compress in (False, True):
            runs = [_store_and_read(images, compress) for _ in range(REPEATS)]
            size, built, read = np.median(runs, axis=0)
            print(f"{'compressed' if compress else 'plain':<12}{size:>10.0f}{built:>10.0f}{read:>20.0f}")


def _store_and_read(images: str, compress: bool) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as output:
        building = _seconds(lambda _: build(BuildOptions(input=images, output=output, compress=compress)))
        dataset = Dataset(output)
        batches = np.random.default_rng(0).integers(len(dataset), size=(50, 64))
        reading = _seconds(lambda _: sum(len(dataset.read(rows)) for rows in batches))
        size = sum(shard["bytes"] for shard in dataset.summary["shards"]) / len(dataset) / 1000
        return size, len(dataset) / building, batches.size / reading


def _measure_command(images: Path, output: Path) -> tuple[float, float]:
    """The command's seconds and peak gigabytes."""
    command = [sys.executable, "-m", "tfrecords_builder", f"--input={images}", f"--output={output}", "--image_size=32"]
    start = time.perf_counter()
    peak = subprocess.run([sys.executable, "-c", _PEAK_MEMORY, *command], capture_output=True, check=True).stdout
    return time.perf_counter() - start, int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9


def scale(count: int = 375_000) -> None:
    """The time and memory of a build of small images, and of a tenth of them."""
    print(f"Building from 32 px PNGs on {core_count()} cores\n{'images':>10}{'seconds':>10}{'peak GB':>10}")
    times = []
    for size in (count // 10, count):
        with tempfile.TemporaryDirectory() as scratch:
            _write_images(Path(scratch, "images"), size, (32, 32, 1), "png")
            seconds, gigabytes = _measure_command(Path(scratch, "images"), Path(scratch, "dataset"))
        print(f"{size:>10,}{seconds:>10.1f}{gigabytes:>10.2f}", flush=True)
        times.append(seconds)
    print(f"Ten times the images took {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    {"--scale": scale, "--storage": storage}.get(sys.argv[-1], main)()
