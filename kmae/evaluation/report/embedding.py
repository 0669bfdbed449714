"""The embedding before and after fine-tuning: t-SNE to look at, CKA and effective rank to measure."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from kmae.evaluation.formatting import SeedMean, format_fraction
from kmae.evaluation.predictions import label_names
from kmae.evaluation.report.page import Page, Row, slug
from kmae.evaluation.report.style import add_legend, panels, series
from kmae.evaluation.representation import effective_rank, linear_cka
from kmae.evaluation.results import Embeddings, Predictions
from kmae.evaluation.study import Arm, fullest
from kmae.evaluation.subgroups import MAX_VALUES, pool_rest, subgroups

MIN_POINTS, MAX_POINTS = 5, 500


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
    private.csv("tsne", [row for title, (points, split) in maps.items() for row in _points(title, points, split)])
    colourings = {title: _colourings(split) for title, (_, split) in maps.items()}
    for number, column in enumerate(next(iter(colourings.values()))):
        shown = {title: (maps[title][0], found[column]) for title, found in colourings.items() if column in found}
        caption = f"t-SNE of the backbone's features, coloured by {column or 'label'}."
        if column is None:
            caption += " Each map is made on its own: compare which points lie together, not positions or distances."
        name = "tsne" if column is None else f"tsne_{number}_{slug(column)}"
        page.figure(name, _figure(shown, column or "Label"), caption)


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


def _maps(arms: Sequence[Arm]) -> dict[str, tuple[np.ndarray, Predictions]]:
    """A panel's title to its points and their images. Methods that start from the same features share a panel."""
    starts: dict[bytes, str] = {}
    maps = {}
    for arm in arms:
        embeddings, split = arm.cells[0].embeddings, arm.cells[0].final
        if embeddings is None or split is None or len(embeddings.rows) < MIN_POINTS:
            continue
        sample = np.random.default_rng(0).permutation(len(embeddings.rows))[:MAX_POINTS]
        split = split.take(embeddings.rows[sample])
        if embeddings.before is not None:
            title = starts.setdefault(embeddings.before.tobytes(), f"{arm.experiment}, before fine-tuning")
            maps[title] = maps.get(title) or (_tsne(embeddings.before[sample]), split)
        maps[f"{arm.experiment}, after fine-tuning"] = _tsne(embeddings.after[sample]), split
    return maps


def _tsne(features: np.ndarray) -> np.ndarray:
    if not np.ptp(features, axis=0).any():  # A full collapse, which t-SNE's start would divide by.
        return np.zeros((len(features), 2))
    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(features.astype("float32"))


def _colourings(split: Predictions) -> dict[str | None, pd.Categorical]:
    names = [name or "(none)" for name in label_names(split.space, split.labels)]
    labels = pd.Categorical(names, None if split.space.multilabel else split.space.classes)
    return {None: pool_rest(labels, labels.value_counts().nlargest(MAX_VALUES).index)} | subgroups(split)


def _points(title: str, points: np.ndarray, split: Predictions) -> list[Row]:
    labels = label_names(split.space, split.labels)
    return split.images.assign(map=title, tsne_x=points[:, 0], tsne_y=points[:, 1], label=labels).to_dict("records")


def _figure(maps: Mapping[str, tuple[np.ndarray, pd.Categorical]], legend_title: str) -> Figure:
    figure, axes = panels(len(maps), columns=2 if len(maps) == 4 else 3, height=2.9)
    names = list(dict.fromkeys(name for _, values in maps.values() for name in values.categories))
    for panel, (title, (points, values)) in zip(axes, maps.items(), strict=True):
        # Large groups first, so that they do not hide small ones.
        for name in values.value_counts().sort_values(ascending=False).index:
            style = series(names.index(name))
            panel.plot(*points[values == name].T, linestyle="none", markersize=3.5, mew=0, alpha=0.8, **style)
        panel.set(title=title, xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
    add_legend(figure, names, legend_title, linestyle="none")
    return figure
