"""Makes a run of a classifier that was trained with plain `model.fit`, for the report and the other commands."""

import dataclasses
import os

import keras
from msgspec.structs import replace

from kmae.data import ImageData
from kmae.data.splits import Seen
from kmae.models import Classifier, Embedder, ViT, copy_model
from kmae.models.backbones.sizes import SIZES
from kmae.models.task import OWN_DATA
from kmae.runs.folder import new_folder
from kmae.runs.reader import Run, RunLike, open_run
from kmae.runs.writer import write_run
from kmae.training.monitoring import RunLogger
from kmae.training.settings import Calibration, Finetuning, Pretraining
from kmae.training.stages import Trained
from kmae.workflows.experiments import nearest_experiment
from kmae.workflows.options import TrainOptions
from kmae.workflows.planning import make_draft, settle
from tfrecords_builder import Identities, InputError


def save_run(
    classifier: Classifier,
    data: ImageData,
    output: str | os.PathLike[str] | None = None,
    pretraining: keras.callbacks.History | None = None,
    finetuning: keras.callbacks.History | None = None,
    synthetic: bool = False,
    trained_on: RunLike | ImageData | None = None,
    match_patients: bool = True,
) -> Run:
    """Scores the held-out images that the classifier has not seen, and writes it and its report as `kmae.train` would.

    Args:
        pretraining: What that stage's `fit` returned, for the report's curves. So is `finetuning`.
        synthetic: Has the report say that the images are phantoms.
        trained_on: For a classifier from a file that was trained on other splits: its run, or its data.
    """
    encoder = getattr(classifier, "backbone", None)
    if not isinstance(classifier, Classifier) or not isinstance(encoder, ViT | Embedder):
        raise InputError("A run holds a kmae.Classifier of a kmae.ViT. Save any other model with its own `save`.")
    if classifier.classes != data.classes:
        raise InputError(f"The classifier's classes are {classifier.classes}, and must be the data's, {data.classes}.")
    classifier = copy_model(classifier, "float32")
    notes = ["Trained with model.fit, so the seed, settings and time of training are not recorded."]
    vit, seen = classifier.vit, _seen_by(classifier.vit, data, trained_on)
    if OWN_DATA in vit.seen():
        notes.append("It trained on arrays or a pipeline, which kmae could not compare with the held-out images.")
    data = data.without_seen(seen, "the classifier", match_patients)
    if not len(data.labelled_rows("validation")):
        raise InputError(" ".join([f"{data.dataset.path} has no labelled validation image to score.", *data.notes]))

    options = TrainOptions(
        nearest_experiment(pretraining is not None, isinstance(encoder, Embedder)),
        str(data.dataset.path),
        augmentation=None if (encoder if isinstance(encoder, Embedder) else classifier).augmentation else "none",
        label_fraction=data.label_subset[0],
        seed=data.label_subset[1],
        match_patients=match_patients,
    )
    draft = make_draft(options, backbone=min(SIZES, key=lambda name: abs(SIZES[name].width - vit.width)))
    stages = (Calibration(),) * (classifier.prevalence is not None)  # the one that pruning must repeat
    plan = replace(settle(draft, data), recipe="your own", synthetic=synthetic, stages=stages)
    history = [
        {"stage": stage.name, "epoch": epoch + 1} | {name: float(values[at]) for name, values in fit.history.items()}
        for stage, fit in ((Pretraining, pretraining), (Finetuning, finetuning))
        if fit
        for at, epoch in enumerate(fit.epoch)
    ]
    images = len(data.rows("train")) if pretraining else 0
    trained = Trained(vit, (seen.trained,), pretraining_images=images, classifier=classifier)
    with new_folder(output, plan.experiment) as folder:
        write_run(plan, trained, dataclasses.replace(data, notes=(*data.notes, *notes)), RunLogger(folder, history))
    return Run(folder)


def _seen_by(vit: ViT, data: ImageData, trained_on: RunLike | ImageData | None) -> Seen:
    """A model's file holds only digests of the splits that it trained on, which these must explain."""
    known = {digest: seen for digest, seen in vit.seen().items() if seen} | data.seen()
    if trained_on is not None:
        known |= trained_on.seen() if isinstance(trained_on, ImageData) else {"run": open_run(trained_on).seen}
    elif vit.seen().keys() - known.keys():
        raise InputError(
            "This classifier was loaded from a file, and may have trained on images that this data holds out. "
            "Say what it learnt from with trained_on=, which takes its run folder or its kmae.load_dataset(...)."
        )
    return Seen(*map(Identities.join, zip(*(load() for load in known.values()), strict=True)))
