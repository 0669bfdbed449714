"""Where a run's data comes from, and the flag file that names it again."""

import dataclasses
import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from kmae.data import ImageData, write_phantoms
from kmae.data.image_data import open_dataset
from kmae.training.options import OWN_BUILDER_FLAGS, TrainOptions
from kmae.training.plan import Plan
from tfrecords_builder import BuildOptions, Dataset, InputError
from tfrecords_builder.command import as_flags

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


def _absolute(path: str | os.PathLike[str]) -> str:
    return str(Path(path).expanduser().resolve() if Path(path).expanduser().exists() else path)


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
