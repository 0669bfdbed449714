"""Scores the validation split after each epoch, and remembers the best."""

import dataclasses
from typing import Any

import keras
import numpy as np

from kmae.data.batches import batches_behind
from kmae.evaluation import LabelSpace, headline_metric, scores
from kmae.models import Classifier, copy_model
from kmae.models.classifier import decide
from kmae.training.calibration import tempered
from kmae.training.inference import outputs_and_labels
from tfrecords_builder import InputError


class BestEpoch(keras.callbacks.Callback):
    """For a `Classifier`: adds `val_accuracy`, `val_auc` and the rest to the logs, and keeps the best epoch.

    Args:
        validation: Batches of (inputs, labels), or a pair of arrays.
        label_space: The classes' names and kind. kmae's own feeds bring theirs; otherwise classes are numbered.
        monitor: By default balanced accuracy, quadratic kappa for grades, AUC for multi-label. Log loss breaks ties.
        calibrated: Scores the decisions that the classifier will make after `calibrate`.
    """

    adds_to_logs = True

    def __init__(
        self,
        validation: Any,
        label_space: LabelSpace | None = None,
        monitor: str | None = None,
        calibrated: bool = False,
    ) -> None:
        super().__init__()
        batches = batches_behind(validation)
        self.validation, self.monitor, self.calibrated = validation, monitor, calibrated
        self.label_space = label_space or (batches.label_space if batches else None)
        self.best_epoch: int | None = None  # counted from 1
        self.best_scores: dict[str, float] = {}
        self._best_rank = (-np.inf, -np.inf)
        self._best_weights: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        probabilities, labels = self.outputs(self.validation)
        if self.keep_if_best(epoch, labels, probabilities, logs):
            self._best_weights = self.model.get_weights()

    def outputs(self, data: Any) -> tuple[np.ndarray, np.ndarray]:
        outputs, labels = outputs_and_labels(self.model, data)
        if not np.isfinite(outputs).all():
            raise InputError("The model's outputs have become NaN or infinite. Train again at a lower learning rate.")
        return outputs, labels

    def keep_if_best(
        self, epoch: int, labels: np.ndarray, probabilities: np.ndarray, logs: dict[str, float] | None
    ) -> bool:
        space = self.label_space = self.label_space or _numbered(labels, probabilities.shape[1])
        if self.calibrated and space.kind == "grades":  # no other decisions change with the temperature
            decisions = decide(tempered(probabilities, labels), False, True, np.ones(len(space.classes)))
        else:
            decisions = decide(probabilities, space.multilabel, False, None)
        found = scores(space, labels, probabilities, decisions)
        found["log_loss"] = _log_loss(labels, probabilities)
        if logs is not None:
            logs.update({f"val_{name}": value for name, value in found.items()})
        monitored = (self.monitor or headline_metric(space)).removeprefix("val_")
        if monitored not in found or monitored == "log_loss":
            raise InputError(f"monitor={self.monitor!r} is no score. Choose from {list(found)[:-1]}.")
        rank = (np.nan_to_num(found[monitored], nan=-1), -found["log_loss"])
        if rank <= self._best_rank:
            return False
        self.best_epoch, self.best_scores, self._best_rank = epoch + 1, found, rank
        return True

    def get_state(self) -> dict[str, Any]:
        """What `Checkpoints` saves."""
        space = self.label_space and dataclasses.asdict(self.label_space)
        best = {"epoch": self.best_epoch, "scores": self.best_scores, "rank": self._best_rank}
        return best | {"weights": self._best_weights, "label_space": space}

    def set_state(self, state: dict[str, Any]) -> None:
        self.best_epoch, self.best_scores = state["epoch"], state["scores"]
        self._best_rank, self._best_weights = tuple(state["rank"]), state["weights"]
        if space := state["label_space"]:
            self.label_space = LabelSpace(**space | {"classes": tuple(space["classes"])})

    def restore(self) -> None:
        """Gives the model the weights of its best epoch."""
        self.model.set_weights(self._weights())

    def best_model(self) -> keras.Model:
        """A float32 copy of the model as it was at its best epoch."""
        weights = self._weights()
        return copy_model(self.model, "float32", weights)

    def best_classifier(self) -> Classifier:
        return self.best_model()

    def _weights(self) -> list[np.ndarray]:
        if self.best_epoch is None:
            raise InputError("No epoch has been scored yet. Pass this callback to `fit` first.")
        return self._best_weights


def _numbered(labels: np.ndarray, count: int) -> LabelSpace:
    classes = tuple(map(str, range(count)))
    if labels.ndim == 2:
        return LabelSpace(classes, "multilabel", None)
    return LabelSpace(classes, "classes", "1" if count == 2 else None)


def _log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    if labels.ndim == 2:
        of_truth = np.where(labels == 1, probabilities, 1 - probabilities)[labels >= 0]
    else:
        of_truth = probabilities[np.arange(len(labels)), labels]
    return float(-np.log(of_truth.clip(1e-7)).mean())
