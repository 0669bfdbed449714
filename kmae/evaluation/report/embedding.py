"""The embedding before and after fine-tuning: t-SNE to look at, CKA and effective rank to measure."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from kmae.evaluation.formatting import SeedMean, format_fraction
from kmae.evaluation.predictions import NO_FINDING, label_names
from kmae.evaluation.report.page import Page, Row, slug
from kmae.evaluation.report.style import add_legend, panels, series
from kmae.evaluation.representation import effective_rank, linear_cka
from kmae.evaluation.results import Embeddings, Predictions
from kmae.evaluation.study import Arm, fullest
from kmae.evaluation.subgroups import MAX_VALUES, pool_rest, subgroups

MIN_POINTS, MAX_POINTS = 5, 700


class Map(NamedTuple):
    title: str
    points: np.ndarray
    split: Predictions
    rows: np.ndarray


def add_embedding(page: Page, private: Page, arms: Sequence[Arm]) -> None:
    rows = [
        {"Method": arm.experiment, "Labels": format_fraction(arm.label_fraction)} | _measures(embeddings)
        for arm in arms
        if (embeddings := [cell.embeddings for cell in arm.cells if cell.embeddings is not None])
    ]
    if not rows:
        return
    page.heading("Embedding")
    page.table(
        "embedding",
        rows,
        "What fine-tuning did to the backbone's features. CKA is 1 where it kept their geometry and near 0 where it "
        "replaced it. The effective rank counts the directions that they spread over; a fall towards 1 is a collapse.",
    )
    maps = _maps(fullest(arms))
    if not maps:
        return
    private.csv("tsne", [row for each in maps for row in _coordinates(each)])
    colourings = [_colourings(each.split) for each in maps]
    for number, column in enumerate(colourings[0]):
        shown = [(each, found[column]) for each, found in zip(maps, colourings, strict=True) if column in found]
        colour = column or ("rarest finding" if maps[0].split.space.multilabel else "label")
        caption = f"t-SNE of the backbone's features of {len(maps[0].rows):,} images, coloured by {colour}."
        if column is None:
            caption += " Each map is made on its own: compare which points lie together, not positions or distances."
        name = "tsne" if column is None else f"tsne_{number}_{slug(column)}"
        page.figure(name, _figure(shown, colour), caption)


def _measures(cells: Sequence[Embeddings]) -> Row:
    befores = [(cell.before, cell.after) for cell in cells if cell.before is not None]
    measures = {
        "CKA with before": [linear_cka(before, after) for before, after in befores],
        "Effective rank before": [effective_rank(before) for before, _ in befores],
        "Effective rank after": [effective_rank(cell.after) for cell in cells],
    }
    images, features = cells[0].after.shape
    spreads = {name: SeedMean.of(values) for name, values in measures.items() if values}
    return {"Images": images, "Features": features, **spreads}


def _maps(arms: Sequence[Arm]) -> list[Map]:
    """Every method before fine-tuning, then every method after."""
    maps = []
    for moment, arm in product(("before", "after"), arms):
        embeddings, split = arm.cells[0].embeddings, arm.cells[0].final
        if embeddings is None or split is None or len(embeddings.rows) < MIN_POINTS:
            continue
        if (features := getattr(embeddings, moment)) is not None:
            sample = np.random.default_rng(0).permutation(len(features))[:MAX_POINTS]
            title = f"{arm.experiment}, {moment} fine-tuning"
            maps.append(Map(title, _tsne(features[sample]), split, embeddings.rows[sample]))
    return maps


def _tsne(features: np.ndarray) -> np.ndarray:
    if not np.ptp(features, axis=0).any():  # A full collapse, which t-SNE's start would divide by.
        return np.zeros((len(features), 2))
    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features.astype("float32"))


def _colourings(split: Predictions) -> dict[str | None, pd.Categorical]:
    """None stands for the label, which for multi-label data is each image's rarest finding."""
    has = split.space.one_versus_rest(split.labels) == 1
    rarest = np.where(has, has.sum(axis=0), np.inf).argmin(axis=1)
    names = np.where(has.any(axis=1), np.array(split.space.classes)[rarest], NO_FINDING)
    labels = pd.Categorical(names, list(dict.fromkeys([*split.space.classes, NO_FINDING])))
    return {None: pool_rest(labels, labels.value_counts().nlargest(MAX_VALUES).index)} | subgroups(split)


def _coordinates(shown: Map) -> list[Row]:
    split, (x, y) = shown.split.take(shown.rows), shown.points.T
    labels = label_names(split.space, split.labels)
    return split.images.assign(map=shown.title, tsne_x=x, tsne_y=y, label=labels).to_dict("records")


def _figure(maps: Sequence[tuple[Map, pd.Categorical]], legend_title: str) -> Figure:
    figure, axes = panels(len(maps), columns=max(2, len(maps) // 2), height=2.9)
    names = list(dict.fromkeys(name for _, values in maps for name in values.categories))
    for panel, (shown, all_values) in zip(axes, maps, strict=True):
        values = all_values[shown.rows]
        # Large groups first, so that they do not hide small ones.
        for name in values.value_counts().sort_values(ascending=False).index:
            style = series(names.index(name))
            panel.plot(*shown.points[values == name].T, linestyle="none", markersize=3.5, mew=0, alpha=0.8, **style)
        panel.set(title=shown.title, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    add_legend(figure, names, legend_title, linestyle="none")
    return figure
