"""What went into the scores: labels, model size, settings and hardware."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta

from kmae.evaluation.formatting import format_fraction
from kmae.evaluation.report.page import Page, Row
from kmae.evaluation.results import RunInfo, RunResults
from kmae.evaluation.study import arms_of


def add_provenance(page: Page, cells: Sequence[RunResults]) -> None:
    page.heading("How it was made")
    labels = [
        {"Method": arm.experiment, "Labels": format_fraction(arm.label_fraction), "Split": split}
        | _labels([cell.info.labels_used[split] for cell in arm.cells], arm.first.space.multilabel)
        for arm in arms_of(cells)
        for split in arm.cells[0].info.labels_used
    ]
    page.table("labels_used", labels, "Labels used. The validation labels count too: they chose the model.")
    infos = defaultdict(list)
    for cell in cells:
        infos[cell.info.experiment].append(cell.info)
    page.table(
        "models",
        [
            {
                "Method": experiment,
                "Backbone": _distinct(info.backbone for info in runs),
                "Parameters": _range(info.parameters for info in runs),
                "Multiply-accumulates": _range(info.multiply_accumulates for info in runs),
                "Pretraining images": _range(info.pretraining_images for info in runs),
                "Runs": len(runs),
                "Total time": str(timedelta(seconds=round(sum(info.seconds for info in runs)))),
            }
            for experiment, runs in infos.items()
        ],
        "The models. Multiply-accumulates are for one image; time (h:mm:ss) leaves out a shared pretraining.",
    )
    settings = {experiment: [_settings(info) for info in runs] for experiment, runs in infos.items()}
    names = dict.fromkeys(name for runs in settings.values() for run in runs for name in run)
    rows = [
        {"Setting": name}
        | {experiment: _distinct(run[name] for run in runs if name in run) for experiment, runs in settings.items()}
        for name in names
    ]
    page.table("settings", rows, "Settings." if len(cells) == 1 else "Settings, with each value where runs differ.")


def _labels(runs: Sequence[dict[str, int]], multilabel: bool) -> Row:
    by_class = ", ".join(f"{name}: {_range(run.get(name, 0) for run in runs)}" for name in runs[0])
    total = _range(sum(run.values()) for run in runs)
    return {"Positive labels" if multilabel else "Images": total, "By class": by_class}


def _settings(info: RunInfo) -> dict[str, str]:
    return {"recipe": info.recipe, "seed": str(info.seed), **info.settings, "hardware": info.hardware}


def _distinct(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(map(str, values)))


def _range(values: Iterable[int]) -> int | str:
    distinct = sorted(set(values))
    return distinct[0] if len(distinct) == 1 else f"{distinct[0]:,} to {distinct[-1]:,}"
