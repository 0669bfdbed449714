"""Pretraining and fine-tuning, each as one `model.fit`."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from kmae import devices, losses
from kmae.data import ImageData, sampling
from kmae.data.batches import EvenBatches, Feed, batches_behind
from kmae.evaluation import Reconstructions
from kmae.models import (
    Augmentation,
    Classifier,
    ContrastivePairs,
    Embedder,
    MaskedAutoencoder,
    ViT,
    copy_model,
    published,
)
from kmae.optimizer import AdamW
from kmae.resuming import Checkpoints
from kmae.training.best_epoch import BestEpoch
from kmae.training.calibration import calibrate, set_sensitivity
from kmae.training.monitoring import Journal, SettingsFailed, Watchdog
from kmae.training.plan import Plan
from kmae.training.probe import LogisticProbe
from kmae.training.recipes import Stage
from kmae.training.run_folder import CHECKPOINTS

FROZEN_STRENGTHS = (1.0, 0.1, 0.01, 0.001)


class Snapshots(keras.callbacks.Callback):
    """Reconstructs the same few images, under the same masks, as pretraining goes on."""

    def __init__(self, images: np.ndarray, epochs: int) -> None:
        super().__init__()
        self.images, self.drawn, self.masks = images, list[np.ndarray](), np.empty(0)
        self.epochs = np.unique(np.ceil(np.array([0.001, 0.2, 0.5, 1]) * epochs).astype(int))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 in self.epochs:
            drawn, self.masks = self.model.reconstruct(self.images)
            self.drawn.append(drawn)

    def get_state(self) -> dict[str, Any]:
        return {"drawn": self.drawn, "masks": self.masks}

    def set_state(self, state: dict[str, Any]) -> None:
        self.drawn, self.masks = state["drawn"], state["masks"]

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


def pretrain(
    plan: Plan, backbone: ViT, earlier: keras.Model | None, data: ImageData, journal: Journal
) -> tuple[keras.Model, Reconstructions]:
    """The model that pretrained `backbone`, which is left with what it learnt."""
    stage, held_out = plan.recipe.pretrain, data.rows("validation")
    feed = data.pretraining(stage.batch_size, plan.options.seed)
    epochs = plan.options.pretrain_epochs or max(stage.epochs, math.ceil(stage.min_steps / len(feed)))
    snapshots = Snapshots(data.store.read((held_out if len(held_out) else data.rows("train"))[:4]), epochs)
    validation = data.pretraining_validation(stage.batch_size // plan.pieces) if len(held_out) else None
    with _on_devices(plan, "pretrain", backbone) as spread:
        model = pretrainer(plan, spread, earlier)
        model.compile(optimizer(stage, plan.pieces))
        _fit("pretrain", model, feed, epochs, [snapshots], journal, plan, validation)
    backbone.set_weights(model.backbone.get_weights())
    return copy_model(model, "auto"), snapshots.result()


def finetuner(plan: Plan, backbone: ViT, data: ImageData) -> Embedder | Classifier:
    """The compiled model that fine-tunes `backbone`."""
    recipe, stage, space = plan.recipe, plan.recipe.finetune, data.label_space
    shared: dict[str, Any] = {"augmentation": stage.augmentation, "token_drop": stage.token_drop}
    model: Embedder | Classifier
    if plan.experiment.finetuning == "triplet":
        model = Embedder(backbone, guide_classes=len(space.classes) if recipe.guide else None, **shared)
        loss: Any = losses.TripletSemiHardLoss(grade_margin=recipe.grade_margin * (space.kind == "grades"))
        loss = losses.addons_triplet_loss if plan.options.triplet_loss == "addons" else loss
    else:
        model = Classifier(backbone, space.classes, space.multilabel, ordered=space.kind == "grades", **shared)
        loss = "auto" if space.multilabel else losses.CrossEntropy(recipe.label_smoothing)
    model.compile(optimizer(stage, plan.pieces), loss)
    return model


def finetune(plan: Plan, backbone: ViT, data: ImageData, journal: Journal) -> BestEpoch:
    """Leaves `backbone` as it was at the best epoch."""
    recipe, stage, seed = plan.recipe, plan.recipe.finetune, plan.options.seed
    if plan.experiment.finetuning is None:
        frozen = LogisticProbe(
            data.train(shuffle=False), data.validation(), FROZEN_STRENGTHS, calibrated=recipe.calibrate
        )
        frozen.set_model(backbone)
        frozen.on_epoch_end(-1)
        return frozen
    triplets = plan.experiment.finetuning == "triplet"
    if triplets:
        probed = probe_feed(data, recipe.probe_limit(len(data.classes)), seed)
        best: BestEpoch = LogisticProbe(
            probed, data.validation(), (recipe.probe_strength,), calibrated=recipe.calibrate
        )
    else:
        best = BestEpoch(data.validation(), calibrated=recipe.calibrate)
    balanced = (recipe.balanced or triplets) and not data.label_space.multilabel
    feed = data.train(
        stage.batch_size, balanced=balanced, min_steps=math.ceil(stage.min_steps / stage.epochs), seed=seed
    )
    with _on_devices(plan, "finetune", backbone) as spread:
        _fit("finetune", finetuner(plan, spread, data), feed, stage.epochs, [best], journal, plan)
        best.restore()
    backbone.set_weights(spread.get_weights())
    return best


def final_classifier(plan: Plan, best: BestEpoch, data: ImageData) -> Classifier:
    classifier, counts = best.best_classifier(), np.array(list(data.class_counts("train").values()))
    if plan.recipe.calibrate and classifier.multilabel:
        known = (data.labels[data.labelled_rows("train")] >= 0).sum(axis=0)
        classifier.prevalence = ((counts + 0.5) / (known + 1)).tolist()
    elif plan.recipe.calibrate:
        calibrate(classifier, data.validation(), counts / counts.sum())
    if plan.options.sensitivity:
        positive = data.label_space.positive_index
        set_sensitivity(classifier, data.validation(), plan.options.sensitivity, 1 if positive is None else positive)
    return classifier


def optimizer(stage: Stage, pieces: int = 1) -> AdamW:
    return AdamW(
        stage.learning_rate,
        stage.weight_decay,
        beta_2=stage.beta_2,
        epsilon=stage.epsilon,
        warmup=stage.warmup,
        layer_decay=stage.layer_decay,
        gradient_accumulation_steps=pieces if pieces > 1 else None,
    )


def probe_feed(data: ImageData, limit: int | None, seed: int) -> Feed:
    """The training images or, of a large set, the same number of each class: the probe weighs classes equally."""
    rows = data.labelled_rows("train")
    if limit is not None and len(rows) > limit:
        sample = sampling.balanced_batches(data.labels[rows], limit, 1, np.random.default_rng(seed))[0]
        rows = rows[np.unique(sample)]
    return data.in_order(rows)


@contextlib.contextmanager
def _on_devices(plan: Plan, name: str, backbone: ViT) -> Iterator[ViT]:
    """A copy of `backbone` on the run's devices. A stage seeds itself, so it is the same when a run is continued."""
    keras.utils.set_random_seed(plan.options.seed + (name == "finetune") * 2**31)
    with devices.all_devices(plan.device_count(getattr(plan.recipe, name))):
        yield copy_model(backbone, plan.options.precision)


def _fit(
    name: str,
    model: keras.Model,
    feed: Feed,
    epochs: int,
    callbacks: list[Any],
    journal: Journal,
    plan: Plan,
    validation: Any = None,
) -> None:
    source = batches_behind(feed)
    assert source is not None
    batches = EvenBatches(source, devices.count_for(model), devices.hosts_share(), plan.pieces)
    journal.stage = name
    checkpoints = Checkpoints(journal.folder / CHECKPOINTS / name, plan.machines.checkpoint_minutes)
    watchdog = Watchdog(
        name, len(source.rows) / len(batches) if source.labels is None else source.batch_size / plan.pieces
    )
    try:
        model.fit(
            batches.for_backend(),
            epochs=epochs,
            validation_data=validation,
            callbacks=[watchdog, *callbacks, journal, checkpoints],
            verbose=0,
        )
    except Exception as error:
        if batches.store.failure:
            raise batches.store.failure from None
        if devices.is_out_of_memory(error):
            raise SettingsFailed(_memory_advice(name, model, source.batch_size, plan.pieces)) from None
        raise
    finally:
        journal.close()


def _memory_advice(name: str, model: keras.Model, batch_size: int, pieces: int) -> str:
    exact = not isinstance(model, Embedder | ContrastivePairs)
    first = f"--accumulate={2 * pieces}, which keeps the batch, or " if exact else ""
    return (
        f"The device ran out of memory in the {name} stage, at a batch of {batch_size}. With a new --output, try "
        f"{first}--batch_size={max(batch_size // 2, 4)}, a smaller --image_size or a smaller --backbone."
    )
