"""A study's cells, gathered by method: folds joined, seeds side by side, methods paired."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from kmae.evaluation.comparison import Comparison, compare
from kmae.evaluation.intervals import Estimate, estimate
from kmae.evaluation.metrics import headline_metric
from kmae.evaluation.results import Predictions, RunResults


@dataclass(frozen=True, eq=False)
class Arm:
    """One experiment at one label fraction, with all of its seeds and folds."""

    experiment: str
    label_fraction: float
    cells: list[RunResults]

    @cached_property
    def by_seed(self) -> dict[int, Predictions]:
        folds = defaultdict(list)
        for cell in self.cells:
            if cell.final is not None:
                folds[cell.info.seed].append(cell.final)
        return {seed: _join(parts) for seed, parts in folds.items()}

    @cached_property
    def seed_estimates(self) -> dict[int, dict[str, Estimate]]:
        return {seed: estimate([run]) for seed, run in self.by_seed.items()}

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        return estimate(list(self.by_seed.values()))

    @property
    def first(self) -> Predictions:
        """The lowest seed's predictions. Showing the best seed's would flatter the method."""
        return self.by_seed[min(self.by_seed)]

    def seed_values(self, metric: str) -> list[float]:
        return [estimates[metric].value for estimates in self.seed_estimates.values()]


def arms_of(cells: Sequence[RunResults]) -> list[Arm]:
    """The cells that were scored, by experiment as they first come, then by label fraction."""
    experiments = list(dict.fromkeys(cell.info.experiment for cell in cells))
    grouped = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (cell.info.label_fraction, cell.info.seed, cell.info.fold or 0)):
        if cell.final is not None:
            grouped[cell.info.experiment, cell.info.label_fraction].append(cell)
    return [Arm(*key, grouped[key]) for key in sorted(grouped, key=lambda key: experiments.index(key[0]))]


def fullest(arms: Sequence[Arm]) -> list[Arm]:
    """The arms at the largest label fraction."""
    return [arm for arm in arms if arm.label_fraction == max(other.label_fraction for other in arms)]


def distinct_pretrainings(cells: Sequence[RunResults]) -> list[list[RunResults]]:
    """The cells that share each pretraining, which is known by its losses."""
    sharing = defaultdict(list)
    for cell in cells:
        if not (history := cell.stage("pretrain")).empty:
            sharing[tuple(history["loss"])].append(cell)
    return list(sharing.values())


def pretrainings(cells: Sequence[RunResults]) -> dict[str, list[RunResults]]:
    """One cell for each pretraining, under the names of the experiments that use it."""
    named = defaultdict(list)
    for sharing in distinct_pretrainings(cells):
        named[", ".join(dict.fromkeys(cell.info.experiment for cell in sharing))].append(sharing[0])
    return named


def results_table(arms: Sequence[Arm]) -> pd.DataFrame:
    """STUDY/results.csv."""
    rows = [
        {"experiment": arm.experiment, "label_fraction": arm.label_fraction, "seed": seed}
        | {name: score.value for name, score in estimates.items()}
        | {f"{name}_{end}": getattr(score, end) for name, score in estimates.items() for end in ("low", "high")}
        | {"split": arm.cells[0].final_name, "images": len(arm.by_seed[seed])}
        for arm in arms
        for seed, estimates in arm.seed_estimates.items()
    ]
    return pd.DataFrame(rows, columns=None if rows else ["experiment", "label_fraction", "seed"])


def compare_arms(arms: Sequence[Arm]) -> list[tuple[Arm, Arm, Comparison]]:
    """Every two methods at each label fraction, on the seeds and images that they share."""
    comparisons = []
    for earlier, later in combinations(sorted(arms, key=lambda arm: arm.label_fraction), 2):
        if earlier.label_fraction != later.label_fraction:
            continue
        seeds = sorted(earlier.by_seed.keys() & later.by_seed.keys())
        pairs = [(later.by_seed[seed], earlier.by_seed[seed]) for seed in seeds]
        shared = [(_also_in(one, other), _also_in(other, one)) for one, other in pairs]
        if shared := [pair for pair in shared if len(pair[0])]:
            first, second = zip(*shared, strict=True)
            comparisons.append((later, earlier, compare(first, second, headline_metric(later.first.space))))
    return comparisons


def _join(folds: Sequence[Predictions]) -> Predictions:
    return Predictions(
        folds[0].space,
        np.concatenate([fold.labels for fold in folds]),
        np.concatenate([fold.probabilities for fold in folds]),
        np.concatenate([fold.decisions for fold in folds]),
        pd.concat([fold.images for fold in folds], ignore_index=True),
        folds[0].public_columns,
    )


def _also_in(run: Predictions, other: Predictions) -> Predictions:
    own, others = (pd.MultiIndex.from_frame(each.images[["group", "path"]]) for each in (run, other))
    return run.take(np.flatnonzero(own.isin(others)))
