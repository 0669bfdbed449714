"""The second page, which alone shows patients' images, ids and file names."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kmae.evaluation.predictions import NO_FINDING, label_names, most_confident_mistakes, probability_of_truth
from kmae.evaluation.report.page import Page, slug
from kmae.evaluation.report.style import label, panels
from kmae.evaluation.results import Predictions, Reconstructions, RunResults
from kmae.evaluation.study import arms_of, fullest, pretrainings
from kmae.evaluation.subgroups import withheld_columns

MAX_EPOCHS, MAX_IMAGES = 4, 4
HIDDEN = 128


def add_patients(page: Page, cells: Sequence[RunResults]) -> None:
    shown = [(arm.cells[0], split) for arm in fullest(arms_of(cells)) if (split := arm.cells[0].final) is not None]
    for cell, split in shown:
        page.heading(f"Most confident mistakes of {cell.info.experiment}")
        _add_mistakes(page, cell, split)
    for name, (cell, *_) in pretrainings(cells).items():
        if cell.reconstructions is not None and len(cell.reconstructions.epochs):
            page.heading(f"Reconstructions of {name}")
            caption = "What the autoencoder makes of the same masked images as pretraining goes on."
            page.figure(f"reconstructions_{slug(name)}", _reconstructions(cell.reconstructions), caption)
    if shown and (withheld := withheld_columns(shown[0][1])):
        page.heading("Columns left out of the report")
        page.paragraph(", ".join(withheld))


def _add_mistakes(page: Page, cell: RunResults, split: Predictions) -> None:
    count = {} if cell.mistake_images is None else {"count": len(cell.mistake_images)}
    mistakes = split.take(most_confident_mistakes(split, **count))
    if not len(mistakes):
        page.paragraph(f"No mistake on the {cell.final_name} split.")
        return
    space, name = split.space, f"mistakes_{slug(cell.info.experiment)}"
    labels, decisions = label_names(space, mistakes.labels), label_names(space, mistakes.decisions)
    images, chances = mistakes.images.fillna("").to_dict("records"), probability_of_truth(mistakes)
    rows = [
        {
            "Rank": index + 1,
            "File": image["path"],
            "Patient": image["patient"],
            "Source": image["source"],
            "Label": labels[index] or NO_FINDING,
            "Prediction": decisions[index] or NO_FINDING,
            "Probability of label": chances[index],
        }
        for index, image in enumerate(images)
    ]
    if cell.mistake_images is not None:
        figure, axes = panels(len(rows), columns=4, width=2.3, height=2.6)
        for panel, row, pixels in zip(axes, rows, cell.mistake_images, strict=False):
            _show(panel, pixels)
            title = [label(f"{row['Rank']}. Label: {row['Label']}", 30), label(f"Predicted: {row['Prediction']}", 30)]
            panel.set_title("\n".join(title), loc="left", fontsize=8)
        page.figure(name, figure, "A confident mistake may be a wrong label, or show what misleads the model.")
    page.table(name, rows, f"The wrong decisions on the {cell.final_name} split that gave the label least probability.")


def _reconstructions(shown: Reconstructions) -> Figure:
    originals, hidden = shown.originals[:MAX_IMAGES], shown.masks[:MAX_IMAGES, ..., None]
    columns = {"Original": originals, "Masked": np.where(hidden, HIDDEN, originals)}
    for index in np.unique(np.linspace(0, len(shown.epochs) - 1, MAX_EPOCHS).round().astype(int)):
        epoch, made = shown.epochs[index], shown.reconstructions[index, :MAX_IMAGES]
        columns[f"Epoch {epoch}\nreconstruction"] = made
        columns[f"Epoch {epoch}\n+ visible"] = np.where(hidden, made, originals)
    figure, axes = panels(len(columns), len(columns), width=1.05, height=0.6 + len(originals))
    for panel, (title, images) in zip(axes, columns.items(), strict=True):
        _show(panel, np.concatenate(np.pad(images, [(0, 0), (0, 2), (0, 0), (0, 0)], constant_values=255)))
        panel.set_title(title, fontsize=8)
    return figure


def _show(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set_axis_off()
