"""Pretraining and fine-tuning, each as one `model.fit`."""

import math
from typing import Any

import keras
import numpy as np

from kmae import losses
from kmae.data import ImageData, sampling
from kmae.data.batches import Feed, batches_behind
from kmae.evaluation import Reconstructions
from kmae.models import Augmentation, Classifier, ContrastivePairs, Embedder, MaskedAutoencoder, ViT, published
from kmae.optimizer import AdamW
from kmae.training.best_epoch import BestEpoch
from kmae.training.calibration import calibrate
from kmae.training.monitoring import Journal, Watchdog
from kmae.training.plan import Plan
from kmae.training.probe import LogisticProbe
from kmae.training.recipes import Stage

FROZEN_STRENGTHS = (1.0, 0.1, 0.01, 0.001)


class Snapshots(keras.callbacks.Callback):
    """Reconstructs the same few images, under the same masks, as pretraining goes on."""

    def __init__(self, images: np.ndarray, epochs: int) -> None:
        super().__init__()
        self.images, self.drawn = images, list[np.ndarray]()
        self.epochs = np.unique(np.ceil(np.array([0.001, 0.2, 0.5, 1]) * epochs).astype(int))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 in self.epochs:
            drawn, self.masks = self.model.reconstruct(self.images)
            self.drawn.append(drawn)

    def result(self) -> Reconstructions:
        return Reconstructions(self.epochs, self.images, self.masks, np.stack(self.drawn))


def pretrainer(plan: Plan, backbone: ViT, earlier: keras.Model | None) -> MaskedAutoencoder | ContrastivePairs:
    """The model that pretrains `backbone`, or else a copy of `earlier`, to go on with its decoder."""
    stage = plan.recipe.pretrain
    augmentation = Augmentation.from_preset(stage.augmentation, backbone.image_shape[2])
    kind = MaskedAutoencoder if plan.experiment.pretraining == "mae" else ContrastivePairs
    if isinstance(earlier, kind):
        model = kind.from_config(earlier.get_config() | {"augmentation": stage.augmentation})
        model.set_weights(earlier.get_weights())
        return model
    if kind is ContrastivePairs:
        return ContrastivePairs(backbone, augmentation=augmentation, token_drop=plan.recipe.finetune.token_drop)
    if plan.from_published and not plan.parent:
        return published.autoencoder_around(backbone, plan.backbone, plan.recipe.autoencoder, augmentation=augmentation)
    return MaskedAutoencoder(backbone, augmentation=augmentation, **plan.recipe.autoencoder)


def pretrain(plan: Plan, model: keras.Model, data: ImageData, journal: Journal) -> Reconstructions:
    stage, held_out = plan.recipe.pretrain, data.rows("validation")
    feed = data.pretraining(stage.batch_size, plan.options.seed)
    epochs = plan.options.pretrain_epochs or max(stage.epochs, math.ceil(stage.min_steps / len(feed)))
    snapshots = Snapshots(data.store.read((held_out if len(held_out) else data.rows("train"))[:4]), epochs)
    validation = data.pretraining_validation(stage.batch_size) if len(held_out) else None
    model.compile(optimizer(stage))
    _fit("pretrain", model, feed, epochs, [snapshots], journal, validation)
    return snapshots.result()


def finetuner(plan: Plan, backbone: ViT, data: ImageData) -> Embedder | Classifier:
    """The compiled model that fine-tunes `backbone`."""
    recipe, stage, space = plan.recipe, plan.recipe.finetune, data.label_space
    shared: dict[str, Any] = {"augmentation": stage.augmentation, "token_drop": stage.token_drop}
    model: Embedder | Classifier
    if plan.experiment.finetuning == "triplet":
        model = Embedder(backbone, **shared)
        loss: Any = losses.TripletSemiHardLoss(grade_margin=recipe.grade_margin * (space.kind == "grades"))
        loss = losses.addons_triplet_loss if plan.options.triplet_loss == "addons" else loss
    else:
        model = Classifier(backbone, space.classes, space.multilabel, ordered=space.kind == "grades", **shared)
        loss = "auto" if space.multilabel else losses.CrossEntropy(recipe.label_smoothing)
    model.compile(optimizer(stage), loss)
    return model


def finetune(plan: Plan, backbone: ViT, data: ImageData, journal: Journal) -> BestEpoch:
    """Leaves `backbone` as it was at the best epoch."""
    stage, seed = plan.recipe.finetune, plan.options.seed
    if plan.experiment.finetuning is None:
        frozen = LogisticProbe(data.train(shuffle=False), data.validation(), FROZEN_STRENGTHS)
        frozen.set_model(backbone)
        frozen.on_epoch_end(-1)
        return frozen
    model = finetuner(plan, backbone, data)
    if isinstance(model, Embedder):
        best: BestEpoch = LogisticProbe(probe_feed(data, plan.recipe.probe_images, seed), data.validation())
    else:
        best = BestEpoch(data.validation())
    balanced = (plan.recipe.balanced or isinstance(model, Embedder)) and not data.label_space.multilabel
    feed = data.train(
        stage.batch_size, balanced=balanced, min_steps=math.ceil(stage.min_steps / stage.epochs), seed=seed
    )
    _fit("finetune", model, feed, stage.epochs, [best], journal)
    best.restore()
    return best


def final_classifier(plan: Plan, best: BestEpoch, data: ImageData) -> Classifier:
    classifier = best.best_classifier()
    if not plan.recipe.calibrate:
        return classifier
    counts = np.array(list(data.class_counts("train").values()))
    if classifier.multilabel:
        known = (data.labels[data.labelled_rows("train")] >= 0).sum(axis=0)
        classifier.prevalence = ((counts + 0.5) / (known + 1)).tolist()
    else:
        calibrate(classifier, data.validation(), counts / counts.sum())
    return classifier


def optimizer(stage: Stage) -> AdamW:
    return AdamW(
        stage.learning_rate, stage.weight_decay, beta_2=stage.beta_2, warmup=stage.warmup, layer_decay=stage.layer_decay
    )


def probe_feed(data: ImageData, limit: int | None, seed: int) -> Feed:
    """The training images or, of a large set, the same number of each class: the probe weighs classes equally."""
    rows = data.labelled_rows("train")
    if limit is not None and len(rows) > limit:
        sample = sampling.balanced_batches(data.labels[rows], limit, 1, np.random.default_rng(seed))[0]
        rows = rows[np.unique(sample)]
    return data.in_order(rows)


def _fit(
    name: str,
    model: keras.Model,
    feed: Feed,
    epochs: int,
    callbacks: list[Any],
    journal: Journal,
    validation: Any = None,
) -> None:
    batches = batches_behind(feed)
    assert batches is not None
    journal.stage = name
    callbacks = [Watchdog(name, batches.batch_size), *callbacks, journal]
    try:
        model.fit(feed, epochs=epochs, validation_data=validation, callbacks=callbacks, shuffle=False, verbose=0)
    except Exception:
        if batches.store.failure:
            raise batches.store.failure from None
        raise
    finally:
        journal.close()
