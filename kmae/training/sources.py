"""Where a run's data comes from, and the flag file that names it again."""

import dataclasses
import hashlib
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from kmae.data import ImageData, write_phantoms
from kmae.data.image_data import open_dataset
from kmae.training.options import OWN_BUILDER_FLAGS, TrainOptions
from kmae.training.plan import Plan
from tfrecords_builder import BuildOptions, Dataset, InputError, is_dataset, is_image, walk
from tfrecords_builder.command import as_flags

_TABLES = (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".npz")
SYNTHETIC = "These are synthetic chest phantoms, not real X-rays. The scores show only that the software works."


def flag_file(options: TrainOptions, building: BuildOptions, skip: Collection[str] = ()) -> str:
    """Flags that repeat the run from any working directory, into a new folder."""
    options = dataclasses.replace(
        options,
        data=options.data and _absolute(options.data),
        pretrained=options.pretrained and _absolute(options.pretrained),
        pretrain_data=tuple(map(_absolute, options.pretrain_data)),
    )
    building = dataclasses.replace(building, labels=tuple(map(_absolute, building.labels)))
    changed = [flag for flag in as_flags(building, OWN_BUILDER_FLAGS) if flag not in as_flags(BuildOptions())]
    return "\n".join([*as_flags(options, skip=["output", *skip]), *changed, ""])


def data_record(options: TrainOptions, building: BuildOptions) -> str:
    """Comments for a flag file, which differ once the data does."""
    tables = [name if Path(name).exists() else name.partition("=")[2] or name for name in building.labels]  # test=FILE
    named = {"data": [options.data or ""], "pretrain_data": options.pretrain_data, "labels": tables}
    output = Path(options.output or "runs").expanduser().resolve()
    return "".join(
        f"# content of --{name}={'; '.join(_content(Path(path).expanduser(), output) for path in paths)}\n"
        for name, paths in named.items()
        if any(paths)
    )


def _content(path: Path, output: Path) -> str:
    """Images count by name and size, as copying a folder changes its times. Tables count by their content."""
    if is_dataset(path):
        dataset = Dataset(path)
        return f"{len(dataset):,} images, digest {dataset.digest}"
    digest, count, root = hashlib.blake2b(digest_size=6), 0, path.resolve()
    for shown, file in walk(str(root)) if root.is_dir() else [("", str(root))]:
        if (found := Path(file)).is_relative_to(output) or not found.is_file():
            continue
        if found.suffix.lower() in _TABLES or not shown:
            with found.open("rb") as content:
                digest.update(hashlib.file_digest(content, "blake2b").digest())
        elif not is_image(file):
            continue
        digest.update(f"{shown} {found.stat().st_size}".encode())
        count += 1
    return f"{count:,} files, digest {digest.hexdigest()}"


def _absolute(path: str | os.PathLike[str]) -> str:
    return str(Path(path).expanduser().resolve() if Path(path).expanduser().exists() else path)


def check_built(options: TrainOptions) -> None:
    """For several hosts, which must not all build one dataset."""
    if not (options.output and options.data and all(map(is_dataset, [options.data, *options.pretrain_data]))):
        raise InputError(
            "Several hosts need --output and built datasets, on a file system that all of them see. "
            "Build an image folder first, with python -m tfrecords_builder."
        )


def main_dataset(plan: Plan, building: BuildOptions, folder: Path) -> Dataset:
    building = dataclasses.replace(building, image_size=plan.image_size())
    if plan.options.data is not None:
        return open_dataset(plan.options.data, building, folder / "dataset")
    print(f"No --data was given. {SYNTHETIC}")
    with tempfile.TemporaryDirectory() as scratch:
        return open_dataset(write_phantoms(Path(scratch) / "phantoms"), building, folder / "dataset")


def pool_datasets(plan: Plan, folder: Path) -> list[Dataset]:
    building = BuildOptions(image_size=plan.image_size(), format="unlabelled")
    return [
        open_dataset(path, building, folder / f"pool-{number}-{Path(path).resolve().name}")
        for number, path in enumerate(plan.options.pretrain_data, 1)
    ]


def view_of(plan: Plan, dataset: Dataset) -> ImageData:
    """The dataset at the size and channels of the run's model."""
    channels = plan.parent.image_shape[2] if plan.parent else dataset.image_shape[2]
    if channels < dataset.image_shape[2]:
        raise InputError(
            f"The backbone of {plan.options.pretrained} takes grey images, and those of {plan.options.data} are in "
            "colour. Pretrain on colour images, or build the dataset with --channels=1."
        )
    return ImageData.of(dataset, plan.image_size(dataset.image_shape[0]), channels)


def name_of(data: str | os.PathLike[str]) -> str:
    """What a report calls the data: its folder, or the one above where that says nothing."""
    path = Path(data).expanduser().resolve()
    return path.parent.name if path.name.casefold() in ("images", "train_images", "dataset") else path.name


def findings_of(data: ImageData) -> list[dict[str, str]]:
    """The audits of the dataset and of its pool."""
    return data.dataset.summary["findings"] + [
        finding | {"message": f"In {other.path.name}, pooled for pretraining: {finding['message']}"}
        for other in data.store.datasets[1:]
        for finding in other.summary["findings"]
    ]
