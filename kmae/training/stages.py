"""The stages. Each takes its settings and what has been trained so far, and returns what it made of that."""

import dataclasses
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from kmae import losses
from kmae.data import ImageData, sampling
from kmae.data.batches import Feed
from kmae.evaluation import Reconstructions
from kmae.heads.probe import fit_probe
from kmae.labels import LabelSpace
from kmae.models import Augmentation, Classifier, ContrastivePairs, Embedder, MaskedAutoencoder, ViT, copy_model
from kmae.models.inference import held_out_features, outputs_and_labels
from kmae.models.task import record_training
from kmae.training import calibrating, settings
from kmae.training.best_epoch import BestEpoch, LogisticProbe
from kmae.training.fitting import Job, optimizer
from kmae.training.monitoring import Snapshots
from kmae.training.selection import Criterion
from kmae.training.settings import Calibration, Finetuning, Pretraining, Probing, Sensitivity, Triplet, Truncation
from tfrecords_builder import Identities

_ENOUGH_FOR_CUT_POINTS = 512  # images; unlabelled ones make up what the validation split lacks


@dataclasses.dataclass(frozen=True, eq=False)
class Trained:
    backbone: ViT  # in the run's precision
    seen_before: tuple[Identities, ...] = ()  # what it had trained on when this run began
    pretrainer: keras.Model | None = None  # the model that it was last pretrained in
    pretraining_images: int = 0
    reconstructions: Reconstructions | None = None
    features_before: np.ndarray | None = None  # of held-out images, before fine-tuning
    classifier: Classifier | None = None  # in float32
    best_epoch: int | None = None
    rows: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, int))  # that this run has trained on

    def after(self, rows: np.ndarray, **changes: Any) -> "Trained":
        return replace(self, rows=np.union1d(self.rows, rows), **changes)


def pretrain(stage: Pretraining, start: Trained, job: Job) -> Trained:
    data, schedule, held_out = job.data, stage.schedule, job.data.rows("validation")
    snapshots = Snapshots(data.store.read((held_out if len(held_out) else data.rows("train"))[:4]), schedule.epochs)
    validation = data.pretraining_validation(schedule.step_size) if len(held_out) else None
    with job.on_devices(stage, start.backbone) as backbone:
        model = pretrainer(stage, backbone, start.pretrainer)
        job.fit(stage, model, data.pretraining(schedule.batch_size, job.seed), snapshots, validation_data=validation)
    return start.after(
        data.rows("train"),
        backbone=copy_model(model.backbone, job.precision),
        pretrainer=copy_model(model, "auto"),
        pretraining_images=len(data.rows("train")),
        reconstructions=snapshots.result(),
    )


def pretrainer(stage: Pretraining, backbone: ViT, earlier: keras.Model | None = None) -> keras.Model:
    """The compiled model that pretrains `backbone`. It goes on with the decoder of an `earlier` one of its kind."""
    kind = MaskedAutoencoder if isinstance(stage.objective, settings.Mae) else ContrastivePairs
    augmentation = Augmentation.from_preset(stage.schedule.augmentation, backbone.image_shape[2])
    arguments = stage.objective.arguments
    if isinstance(earlier, kind) and getattr(earlier, "as_printed", False) == arguments.get("as_printed", False):
        model = kind.from_config(earlier.get_config() | {"augmentation": stage.schedule.augmentation})
        model.set_weights(earlier.get_weights())
        model.backbone.seen().update(backbone.seen())
    else:
        model = kind(backbone, augmentation=augmentation, **arguments)
    model.compile(optimizer(stage.schedule))
    return model


def finetune(stage: Finetuning, start: Trained, job: Job) -> Trained:
    """Keeps the epoch that scores best on the validation split."""
    data, objective, schedule = job.data, stage.objective, stage.schedule
    if isinstance(objective, Triplet):
        limit = min(max(256 * len(data.classes), 1024), 4096) if objective.probe_samples else None
        probed, balanced = probe_feed(data, limit, job.seed), True
        best: BestEpoch = LogisticProbe(probed, data.validation(), (objective.probe_c,), calibrated=job.calibrated)
    else:
        best, balanced = BestEpoch(data.validation(), calibrated=job.calibrated), objective.balanced
    balanced &= not data.label_space.multilabel
    feed = data.train(schedule.batch_size, balanced=balanced, min_steps=schedule.min_steps, seed=job.seed)
    with job.on_devices(stage, start.backbone) as backbone:
        job.fit(stage, finetuner(stage, backbone, data.label_space), feed, best)
        best.restore()
    return start.after(
        data.labelled_rows("train"),
        backbone=copy_model(backbone, job.precision),
        features_before=held_out_features(start.backbone, data),
        classifier=best.best_classifier(),
        best_epoch=best.best_epoch,
    )


def finetuner(stage: Finetuning, backbone: ViT, space: LabelSpace) -> Embedder | Classifier:
    """The compiled model that fine-tunes `backbone`."""
    objective, is_graded = stage.objective, space.kind == "grades"
    shared: dict[str, Any] = {"augmentation": stage.schedule.augmentation, "token_drop": stage.schedule.token_drop}
    model: Embedder | Classifier
    if isinstance(objective, Triplet):
        model = Embedder(backbone, guide_classes=len(space.classes) if objective.auxiliary_head else None, **shared)
        loss: Any = losses.TripletSemiHardLoss(grade_margin=objective.grade_margin * is_graded)
        loss = losses.addons_triplet_loss if objective.addons else loss
    else:
        model = Classifier(backbone, space.classes, space.multilabel, ordered=is_graded, **shared)
        loss = "auto" if space.multilabel else losses.CrossEntropy(objective.label_smoothing)
    model.compile(optimizer(stage.schedule), loss)
    return model


def probe(stage: Probing, start: Trained, job: Job) -> Trained:
    data, space, feed = job.data, job.data.label_space, job.data.train(shuffle=False)
    train, validation = (outputs_and_labels(start.backbone, each) for each in (feed, data.validation()))
    probes = [fit_probe(*train, len(space.classes), c) for c in stage.cs]
    best = Criterion(space, job.calibrated).best_probe(probes, *validation)
    classifier = Classifier.with_head(copy_model(start.backbone, "float32"), space, best.head)
    record_training(classifier, feed)
    return start.after(data.labelled_rows("train"), classifier=classifier)


def probe_feed(data: ImageData, limit: int | None, seed: int) -> Feed:
    """The training images or, of a large set, the same number of each class: the probe weighs classes equally."""
    rows = data.labelled_rows("train")
    if limit is not None and len(rows) > limit:
        rows = rows[np.unique(sampling.balanced_batches(data.labels[rows], limit, 1, np.random.default_rng(seed))[0])]
    return data.in_order(rows)


def calibrate(stage: Calibration, start: Trained, job: Job) -> Trained:
    data, classifier = job.data, _classifier_of(start)
    counts = np.array(list(data.class_counts("train").values()))
    if classifier.multilabel:
        known = (data.labels[data.labelled_rows("train")] >= 0).sum(axis=0)
        classifier.prevalence = ((counts + 0.5) / (known + 1)).tolist()
    else:
        rows = data.unlabelled_rows()[: max(_ENOUGH_FOR_CUT_POINTS - len(data.labelled_rows("validation")), 0)]
        calibrating.calibrate(classifier, data.validation(), counts, data.in_order(rows) if len(rows) else None)
    return replace(start, classifier=classifier)


def set_sensitivity(stage: Sensitivity, start: Trained, job: Job) -> Trained:
    classifier, positive = _classifier_of(start), job.data.label_space.positive_index
    calibrating.set_sensitivity(classifier, job.data.validation(), stage.share, 1 if positive is None else positive)
    return replace(start, classifier=classifier)


def truncate(stage: Truncation, start: Trained, job: Job) -> Trained:
    return replace(start, backbone=start.backbone.truncated(stage.depth), pretrainer=None, classifier=None)


def _classifier_of(trained: Trained) -> Classifier:
    assert trained.classifier is not None, "The plan has no earlier stage that makes a classifier."
    return copy_model(trained.classifier, "float32")


STAGES: dict[type, Callable[[Any, Trained, Job], Trained]] = {
    Pretraining: pretrain,
    Finetuning: finetune,
    Probing: probe,
    Calibration: calibrate,
    Sensitivity: set_sensitivity,
    Truncation: truncate,
}
