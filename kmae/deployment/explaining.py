"""One image's prediction, with a heat map and the nearest training images."""

import dataclasses
import io
import os
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kmae.deployment.heat_map import heat_map
from kmae.deployment.inputs import Source, as_image, model_pixels
from kmae.deployment.predicting import Predictor
from kmae.evaluation.predictions import NO_FINDING
from kmae.evaluation.report.style import figure_style, label
from kmae.runs.reader import RunLike
from kmae.runtime.files import atomically, refuse_existing
from tfrecords_builder import InputError

_PICTURE_TYPES = (".png", ".pdf", ".svg", ".jpg")
_COLUMNS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Explanation:
    """Shows as a picture in a notebook. It holds patients' images and file names."""

    prediction: pd.Series  # the image's row of `Predictor.predict`
    class_name: str
    pixels: np.ndarray  # as the model saw them
    heat: np.ndarray  # (rows, columns) of patches: what each adds to the log-odds of `class_name`
    neighbours: pd.DataFrame  # path, label, similarity; empty where the run has no private folder
    thumbnails: list[np.ndarray]
    prevalence: float | None = None  # of `class_name` in the training labels

    def __repr__(self) -> str:
        return f"<Explanation: {self.verdict()}>"

    def verdict(self) -> str:
        probability = self.prediction[f"probability_{self.class_name}"]
        warning = " It is unlike the training data: do not trust this." if self.prediction["distance"] > 1 else ""
        predicted = self.prediction["prediction"] or NO_FINDING
        usual = "" if self.prevalence is None else f", against {self.prevalence:.3f} in the training labels"
        return f"Predicted: {predicted}. Probability of {self.class_name}: {probability:.3f}{usual}.{warning}"

    def save(self, path: str | os.PathLike[str]) -> None:
        check_picture_path(path := Path(path).expanduser())
        path.parent.mkdir(parents=True, exist_ok=True)
        with figure_style(), atomically(path) as partial:
            self._figure().savefig(partial, dpi=150)

    def _repr_png_(self) -> bytes:
        with figure_style():
            self._figure().savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()

    def _figure(self) -> Figure:
        widths = (7, 4.5) if self.thumbnails else (7,)
        figure = Figure((sum(widths), 3.9), layout="constrained")
        figure.suptitle(self.verdict(), wrap=True)
        parts = figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths)[0]
        plain, heated = parts[0].subplots(1, 2)
        _show(plain, self.pixels, label(Path(self.prediction["path"]).name, 40, 1))
        _show(
            heated, self.pixels.mean(axis=2, keepdims=True), label(f"For (red) and against: {self.class_name}", 45, 1)
        )
        reach, (height, width) = max(np.abs(self.heat).max(), 1e-6), self.pixels.shape[:2]
        overlay = heated.imshow(
            self.heat,
            cmap="RdBu_r",
            vmin=-reach,
            vmax=reach,
            alpha=0.55,
            interpolation="bicubic",
            extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        )
        parts[0].colorbar(overlay, ax=heated, shrink=0.7, label="Log-odds that a patch adds")
        if self.thumbnails:
            parts[1].suptitle("Nearest training images")
        columns = max(_COLUMNS, int(np.ceil(np.sqrt(len(self.thumbnails)))))
        for number, (row, image) in enumerate(zip(self.neighbours.to_dict("records"), self.thumbnails, strict=True)):
            panel = parts[1].add_subplot(-(-len(self.thumbnails) // columns), columns, number + 1)
            lines = (label(text, 22, 1) for text in (row["label"] or "unlabelled", Path(row["path"]).name))
            _show(panel, image, "\n".join(lines), fontsize=7)
        return figure


def _show(panel: Axes, image: np.ndarray, title: str, fontsize: float = 9) -> None:
    panel.imshow(image.squeeze(), cmap="gray", vmin=0, vmax=255)
    panel.set_title(title, fontsize=fontsize)
    panel.set_axis_off()


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in _PICTURE_TYPES:
        raise InputError(f"{path} must end in one of {', '.join(_PICTURE_TYPES)}, which says how to draw it.")
    refuse_existing(path)


def explain_image(
    run: RunLike | Predictor, image: Source, class_name: str | None = None, neighbours: int = 6
) -> Explanation:
    """Does what `python -m kmae.explain` does. By default the map is of the predicted class, or likeliest finding."""
    predictor = run if isinstance(run, Predictor) else Predictor(run)
    classes = predictor.classifier.classes
    if class_name not in (None, *classes):
        raise InputError(f"--class_name={class_name} is no class of this run. Choose from {', '.join(classes)}.")
    if not 0 <= neighbours <= 25:
        raise InputError(f"--neighbours={neighbours} must be from 0 to 25.")
    name = "" if isinstance(image, np.ndarray) else os.fsencode(image).decode(errors="backslashreplace")
    pixels = model_pixels(predictor.run, as_image(image) if isinstance(image, np.ndarray) else Path(image).expanduser())
    table = predictor.score(pixels[None], (name,), ("",), embeddings=True)
    features = table.filter(regex="^embedding_")
    row = table.drop(columns=features.columns).iloc[0]
    if class_name is None:
        likeliest = max(classes, key=lambda each: row[f"probability_{each}"])
        class_name = likeliest if predictor.classifier.multilabel else row["prediction"]
    nearest, thumbnails = [], []
    if familiarity := predictor.familiarity:
        for index, similarity in zip(*familiarity.nearest(features.to_numpy()[0], neighbours), strict=True):
            nearest.append((familiarity.sample.paths[index], familiarity.sample.labels[index], similarity))
            thumbnails.append(familiarity.sample.thumbnail(index))
    heat = heat_map(predictor.readout, pixels, index := classes.index(class_name))
    found = pd.DataFrame(nearest, columns=["path", "label", "similarity"])
    shares = predictor.classifier.prevalence
    return Explanation(row, class_name, pixels, heat, found, thumbnails, shares[index] if shares else None)
