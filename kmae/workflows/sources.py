"""Where a run's data comes from, and the flag file that names it again."""

import dataclasses
import hashlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from kmae.data.image_data import changed_flags, open_dataset, refuse_builder_flags
from kmae.data.phantoms import write_phantoms
from kmae.runtime.machines import Machines
from kmae.workflows.options import OWN_BUILDER_FLAGS, TrainOptions
from kmae.workflows.planning import Draft, absolute
from tfrecords_builder import BuildOptions, Dataset, InputError, is_dataset, is_input, map_in_batches, patient_in, walk
from tfrecords_builder.command import as_flags

# These say how files are read and patients are known, so they hold for pooled folders too.
_POOL_FLAGS = ("key_file", "group_by_name", "near_copies", "keep_masks", "skip_bad", "compress", "workers")


def check(options: TrainOptions, building: BuildOptions, machines: Machines) -> None:
    pools_a_folder = not all(map(is_dataset, options.pretrain_data))
    if options.data:
        refuse_builder_flags(options.data, building, but=_POOL_FLAGS if pools_a_folder else ())
    if machines.hosts > 1 and (pools_a_folder or not (options.output and options.data and is_dataset(options.data))):
        raise InputError(
            "Several hosts need --output and built datasets, on a file system that all of them see. "
            "Build an image folder first, with python -m tfrecords_builder."
        )


def open_datasets(draft: Draft, building: BuildOptions, folder: Path) -> tuple[Dataset, list[Dataset]]:
    """The run's dataset, and its pool for pretraining. Image folders are built inside `folder`."""
    size, data = draft.image_size(), draft.options.data
    with tempfile.TemporaryDirectory() as scratch:
        if data is None:
            print("No --data was given, so this run trains on synthetic chest phantoms.")
        source = data or write_phantoms(Path(scratch) / "phantoms")
        dataset = open_dataset(source, dataclasses.replace(building, image_size=size), folder / "dataset")
    pool, shaping = [], {name: getattr(dataset.preprocessing, name) for name in ("fit", "trim_border")}
    for number, path in enumerate(draft.options.pretrain_data, 1):
        shared = shaping | {name: getattr(building, name) for name in _POOL_FLAGS}
        if (pattern := building.patient_pattern) and Path(path).expanduser().is_dir():  # unless its names are unlike
            found = any(patient_in(shown, pattern) for shown, _ in input_files(Path(path).expanduser(), folder))
            shared["patient_pattern"] = pattern if found else None
        pooling = BuildOptions(image_size=size, format="unlabelled", **shared)
        pool.append(open_dataset(path, pooling, folder / f"pool-{number}-{Path(path).resolve().name}"))
    return dataset, pool


def flag_file(options: TrainOptions, building: BuildOptions, skip: Collection[str] = ()) -> str:
    """Flags that repeat the run from any working directory, into a new folder."""
    paths: Any = {name: (path := getattr(options, name)) and absolute(path) for name in ("data", "pretrained")}
    options = dataclasses.replace(options, pretrain_data=tuple(map(absolute, options.pretrain_data)), **paths)
    earlier = building.keep_splits and absolute(building.keep_splits)
    building = dataclasses.replace(building, labels=tuple(map(absolute, building.labels)), keep_splits=earlier)
    return "\n".join([*as_flags(options, skip=["output", *skip]), *changed_flags(building, OWN_BUILDER_FLAGS), ""])


def input_files(path: Path, output: Path) -> Iterator[tuple[str, Path]]:
    """Each file that a build may read, and its name inside `path`."""
    root, output = path.resolve(), output.resolve()
    for shown, file in walk(str(root)) if root.is_dir() else [("", str(root))]:
        if not (found := Path(file)).is_relative_to(output) and found.is_file() and (not shown or is_input(file)):
            yield shown, found


def _by_content(shown: str, file: Path) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest() + shown.encode()


def data_record(
    options: TrainOptions,
    building: BuildOptions,
    heading: str = "digest",
    mark: Callable[[str, Path], bytes] = _by_content,
) -> str:
    """Comments for a flag file, which differ once the data does. Times do not count, as copying changes them."""

    def describe(path: Path) -> str:
        if is_dataset(path):
            return f"{len(dataset := Dataset(path)):,} images, digest {dataset.digest}"
        files = input_files(path, Path(options.output or "runs").expanduser())
        marks = [
            each for batch in map_in_batches(lambda named: mark(*named), files, None, 64) for each in batch if each
        ]
        return f"{len(marks):,} files, digest {hashlib.blake2b(b''.join(marks), digest_size=6).hexdigest()}"

    tables = [name if Path(name).exists() else name.partition("=")[2] or name for name in building.labels]  # test=FILE
    named = {"data": [options.data or ""], "pretrain_data": options.pretrain_data, "labels": tables}
    return "".join(
        f"# {heading} of --{name}={'; '.join(describe(Path(path).expanduser()) for path in paths)}\n"
        for name, paths in named.items()
        if any(paths)
    )
