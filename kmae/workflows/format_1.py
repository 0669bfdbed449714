"""Runs of format 1 have no plan, and their flag files know an image by its size alone."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from kmae import evaluation
from kmae.data import ImageData
from kmae.runs.folder import parse_flags
from kmae.runs.plan import Plan
from kmae.runs.reader import FLAGS, Run
from kmae.training.settings import Contrastive, Pretraining
from kmae.workflows import sources
from kmae.workflows.options import TrainOptions
from kmae.workflows.planning import make_draft, settle
from tfrecords_builder import BuildOptions, Dataset, is_dataset, is_image

_TUNING_FLAGS = ("recipe", "paper", "match_patients", "batch_size", "accumulate", "learning_rate", "augmentation")


def flags_as_begun(flags: str, options: TrainOptions, building: BuildOptions, name: str) -> str:
    """`flags`, as format 1 wrote them if that is what the folder to continue holds."""
    folders = [Path(options.output).expanduser()] if options.output else Path("runs").glob(f"{options.experiment}-*")
    stored = [path.read_text("utf-8") for folder in folders if (path := folder / name).is_file()]
    if not (stored := [text for text in stored if "\n# content of --" in text]):
        return flags
    old = flags.partition("# digest of --")[0] + sources.data_record(options, building, "content", _by_size)
    if is_dataset(options.data or ""):  # it wrote down the builder's flags, though they did nothing
        unused = tuple(f"--{field.name}=" for field in dataclasses.fields(BuildOptions))
        old += "".join(
            line
            for line in stored[0].splitlines(True)
            if line.startswith(unused) and line.partition("=")[0] not in parse_flags(old)
        )
    return old if options.output or old in stored else flags


def _by_size(shown: str, file: Path) -> bytes:
    mark = f"{shown} {file.stat().st_size}".encode()
    if file.suffix.lower() in (".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".npz") or not shown:
        return hashlib.blake2b(file.read_bytes()).digest() + mark
    return mark if is_image(str(file)) else b""


def plan_as_begun(plan: Plan, folder: Path) -> Plan:
    """Checkpoints without a plan beside them are of format 1, whose contrastive pairs were all as printed."""
    first, *rest = plan.stages
    if not (
        isinstance(first, Pretraining)
        and isinstance(first.objective, Contrastive)
        and any(folder.rglob("checkpoint-*"))
    ):
        return plan
    pairs = Contrastive(first.objective.arguments | {"as_printed": True})
    return replace(plan, stages=(Pretraining(pairs, replace(first.schedule, epsilon=1e-8)), *rest))


def stored_flags(folder: Path, name: str = FLAGS) -> dict[str, str]:
    return parse_flags((folder / name).read_text("utf-8")) if (folder / name).is_file() else {}


def plan_of(run: Run, dataset: Dataset) -> Plan:
    """The plan that the run's flags and results tell of, as far as pruning needs it."""
    info, flags = evaluation.read_results(run.path).info, stored_flags(run.path)
    given: dict[str, Any] = {"recipe": "paper" if info.recipe == "paper" else "default"}
    given |= {
        name: flags[f"--{name}"] for name in (*_TUNING_FLAGS, "triplet_loss", "precision") if f"--{name}" in flags
    }
    given |= {name: getattr(info, name) for name in ("experiment", "label_fraction", "seed")}
    given["sensitivity"], backbone = info.settings.get("sensitivity"), run.record["backbone"]
    draft = make_draft(msgspec.convert(given | {"data": str(dataset.path)}, TrainOptions, strict=False), None, backbone)
    plan = settle(dataclasses.replace(draft, parent=run), ImageData.of(dataset, *run.image_shape[1:]))
    folds = stored_flags(run.path.resolve().parents[1], "study.flags").get("--folds")
    fold = (info.fold, int(folds)) if info.fold is not None and folds else None
    return replace(plan, recipe=info.recipe, title=info.dataset, synthetic=info.synthetic, fold=fold)
