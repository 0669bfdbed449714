"""Callbacks that score the validation split after each epoch, and remember the best."""

import dataclasses
from typing import Any

import keras
import numpy as np

from kmae.data.batches import batches_behind
from kmae.heads.probe import fit_probe
from kmae.labels import LabelSpace, checked_labels
from kmae.models import Classifier, copy_model
from kmae.models.inference import outputs_and_labels
from kmae.models.task import record_training
from kmae.training.selection import Candidate, Criterion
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
        self.best, self._weights = Candidate((-np.inf, -np.inf), {}, []), list[np.ndarray]()

    def on_epoch_end(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        candidate = self.judge()
        if logs is not None:
            logs.update({f"val_{name}": value for name, value in candidate.scores.items()})
        if candidate.rank > self.best.rank:
            self.best_epoch, self.best, self._weights = epoch + 1, candidate, self.model.get_weights()

    def judge(self) -> Candidate:
        probabilities, labels = outputs_and_labels(self.model, self.validation)
        known = self.label_space or getattr(self.model, "label_space", None)
        space = self.label_space = known or LabelSpace.numbered(probabilities.shape[1], labels[0].size > 1)
        labels = checked_labels(labels, len(space.classes), space.multilabel)
        return Criterion(space, self.calibrated, self.monitor).judge(probabilities, labels)

    def get_state(self) -> dict[str, Any]:
        """What `Checkpoints` saves."""
        space = self.label_space and dataclasses.asdict(self.label_space)
        return self.best._asdict() | {"epoch": self.best_epoch, "weights": self._weights, "label_space": space}

    def set_state(self, state: dict[str, Any]) -> None:
        self.best = Candidate(tuple(state["rank"]), state["scores"], state.get("head", []))
        self.best_epoch, self._weights = state["epoch"], state["weights"]
        self.label_space = state["label_space"] and LabelSpace.from_record(state["label_space"])

    def restore(self) -> None:
        """Gives the model the weights of its best epoch."""
        weights = self._best_weights()
        self.model.set_weights(weights)

    def best_model(self) -> keras.Model:
        """A float32 copy of the model as it was at its best epoch."""
        weights = self._best_weights()
        return copy_model(self.model, "float32", weights)

    def best_classifier(self) -> Classifier:
        return self.best_model()

    def _best_weights(self) -> list[np.ndarray]:
        if self.best_epoch is None:
            raise InputError("No epoch has been scored yet. Pass this callback to `fit` first.")
        return self._weights


class LogisticProbe(BestEpoch):
    """After each epoch, fits a logistic regression on the training embeddings and scores the validation split with it.

    It works on any Keras model that gives a vector for each input. The scores go into the logs as `val_accuracy`,
    `val_auc` and so on, and `best_classifier` joins the best epoch's encoder and probe into one model.

    Args:
        train: Unaugmented batches of (inputs, integer labels), or a pair of arrays.
        strengths: Values of scikit-learn's `C` to choose from on the validation split.
        **kwargs: Those of `BestEpoch`.
    """

    def __init__(self, train: Any, validation: Any, strengths: tuple[float, ...] = (1.0,), **kwargs: Any) -> None:
        super().__init__(validation, **kwargs)
        self.train, self.cs, self._solutions = train, strengths, [dict[str, np.ndarray]()] * len(strengths)

    def judge(self) -> Candidate:
        features, given = zip(*(outputs_and_labels(self.model, d) for d in (self.train, self.validation)), strict=True)
        labels = [checked_labels(part, len(self.label_space.classes) if self.label_space else None) for part in given]
        space = self.label_space = self.label_space or LabelSpace.numbered(np.concatenate(labels).max() + 1)
        starts = zip(self.cs, self._solutions, strict=False)
        probes = [fit_probe(features[0], labels[0], len(space.classes), c, start) for c, start in starts]
        self._solutions = [probe.solution for probe in probes]
        return Criterion(space, self.calibrated, self.monitor).best_probe(probes, features[1], labels[1])

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"solutions": self._solutions}

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._solutions = state["solutions"]

    def best_classifier(self) -> Classifier:
        """Pixels in, class probabilities out, in float32. The probabilities assume equally common classes."""
        encoder, space = self.best_model(), self.label_space
        assert space
        record_training(encoder, self.train)
        return Classifier.with_head(encoder, space, self.best.head)
