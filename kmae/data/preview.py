"""A dataset at a glance, in a notebook."""

import base64
import html
import io

import numpy as np
import pandas as pd
from PIL import Image

from kmae.data.splits import SplitImages
from tfrecords_builder import resize

_EXAMPLES, _SIDE, _MOST_CLASSES = 6, 64, 20


def preview_html(data: SplitImages) -> str:
    """Each class's counts and a few of its training images, then the audit's findings."""
    rows = {}
    if data.dataset.task != "unlabelled":
        counts = pd.DataFrame({split: data.class_counts(split) for split in ("train", "validation", "test")})
        labelled = data.labelled_rows("train")
        members = data.label_space.one_versus_rest(data.labels[labelled]) == 1
        for index, name in enumerate(data.classes[:_MOST_CLASSES]):
            rows[html.escape(name)] = [*counts.loc[name], _strip(data, labelled[members[:, index]])]
    if len(unlabelled := data.unlabelled_rows()):
        rows["(unlabelled)"] = [len(unlabelled), "", "", _strip(data, unlabelled)]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["train", "validation", "test", "examples"])
    notes = [repr(data).strip("<>"), *data.notes, *(found["message"] for found in data.dataset.summary["findings"])]
    return table.to_html(escape=False, border=0) + "".join(f"<p>{html.escape(note)}</p>" for note in notes)


def _strip(data: SplitImages, rows: np.ndarray) -> str:
    if not len(rows):
        return ""
    strip = np.hstack([resize(image, _SIDE) for image in data.store.read(rows[:_EXAMPLES])])
    Image.fromarray(strip.squeeze()).save(file := io.BytesIO(), "PNG")
    return f'<img alt="examples" src="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}">'
