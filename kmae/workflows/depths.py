"""How well the ViT would classify if it ended after each of its blocks."""

import keras
import numpy as np
import pandas as pd
from keras import ops
from matplotlib.figure import Figure
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from kmae.data import ImageData
from kmae.evaluation import headline_metric, scores
from kmae.evaluation.formatting import in_sentence
from kmae.evaluation.report.style import GUIDE, series
from kmae.heads.probe import fit_probe
from kmae.labels import LabelSpace
from kmae.models import ViT
from kmae.models.backbones.transformer import Tensor
from kmae.models.inference import outputs_and_labels
from kmae.training.selection import Criterion
from kmae.training.settings import Probing
from kmae.training.stages import probe_feed

PROBES = {"logistic": "Logistic regression", "knn": "k nearest neighbours", "svm": "SVM"}

_MOST_PROBED, _NEIGHBOURS = 8192, 20

Split = tuple[np.ndarray, np.ndarray]  # features and labels


class EveryDepth(keras.Model):
    """Pixels -> (batch, depth, width): what `vit.truncated(depth)` gives, for every depth in one pass."""

    def __init__(self, vit: ViT) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.vit, self.built = vit, True

    def call(self, images: Tensor) -> Tensor:
        vit = self.vit
        return ops.stack([vit.pool(tokens) for tokens in vit.through_blocks(vit.scale(vit.to_patches(images)))], axis=1)


def probe_depths(vit: ViT, data: ImageData, probes: tuple[str, ...], seed: int, calibrated: bool) -> pd.DataFrame:
    """A row for each depth: its multiply-accumulates, and each probe's headline score on the validation split."""
    model = EveryDepth(vit)
    splits = [outputs_and_labels(model, feed) for feed in (probe_feed(data, _MOST_PROBED, seed), data.validation())]
    rows = []
    for block in range(vit.depth):
        train, validation = ((features[:, block], labels) for features, labels in splits)
        found = {name: _score(name, train, validation, data.label_space, calibrated) for name in probes}
        rows.append({"depth": block + 1, "multiply_accumulates": vit.multiply_accumulates(depth=block + 1), **found})
    return pd.DataFrame(rows)


def _score(name: str, train: Split, validation: Split, space: LabelSpace, calibrated: bool) -> float:
    if name == "logistic":
        probes = [fit_probe(*train, len(space.classes), c) for c in Probing().cs]
        return Criterion(space, calibrated).best_probe(probes, *validation).scores[headline_metric(space)]
    classes, counts = np.unique(train[1], return_counts=True)
    if name == "svm":
        decisions = make_pipeline(StandardScaler(), SVC(class_weight="balanced")).fit(*train).predict(validation[0])
    else:
        neighbours = KNeighborsClassifier(min(_NEIGHBOURS, counts.min()), metric="cosine")
        votes = make_pipeline(StandardScaler(), neighbours).fit(*train).predict_proba(validation[0])
        decisions = classes[(votes / counts).argmax(axis=1)]  # so that classes weigh equally, as in the other probes
    return scores(space, validation[1], space.one_versus_rest(decisions), decisions)[headline_metric(space)]


def depth_figure(table: pd.DataFrame, metric: str, whole: float, tolerance: float, depth: int | None) -> Figure:
    figure = Figure((5.6, 3.6), layout="constrained")
    panel, millions = figure.add_subplot(), table["multiply_accumulates"] / 1e6
    panel.axhspan(whole - tolerance, whole, color="#777777", alpha=0.15, linewidth=0, label="Within the tolerance")
    panel.axhline(whole, label="The whole model", **GUIDE)
    for number, (name, title) in enumerate(PROBES.items()):
        if name in table:
            panel.plot(millions, table[name], label=title, **series(number))
    if depth:
        panel.axvline(millions[depth - 1], color="black", linewidth=0.8, label=f"Cut after block {depth}")
    panel.set(xlabel="Multiply-accumulates an image (millions)", ylabel=f"Validation {in_sentence(metric)}")
    top = panel.secondary_xaxis("top")
    top.set_xticks(millions, table["depth"])
    top.set_xlabel("Blocks")
    figure.legend(loc="outside lower center", ncols=3)
    return figure
