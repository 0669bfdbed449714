"""The model that users keep: pixels in, class probabilities out."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmae.labels import DecisionRule, LabelSpace, checked_labels
from kmae.losses import CrossEntropy, MaskedBinaryCrossEntropy
from kmae.models.backbones.transformer import Tensor
from kmae.models.backbones.vit import ViT
from kmae.models.task import Task, quiet_head, vits_of
from tfrecords_builder import InputError


@keras.saving.register_keras_serializable("kmae")
class Classifier(Task):
    """Pixels from 0 to 255 -> a probability for each class, (batch, classes). Two classes share one logit.

    Args:
        backbone: A ViT, or any built Keras model that gives a vector for each image.
        classes: Their names, or their number.
        multilabel: Gives each class a probability of its own. Labels are then 1, 0, or -1 where unknown.
        ordered: The classes are grades.
        prevalence: With `baseline` and `cut_points`, the `DecisionRule` that `calibrate` sets.
    """

    config_names = ("classes", "multilabel", "ordered", "prevalence", "baseline", "cut_points", "token_drop")

    def __init__(
        self,
        backbone: keras.Model,
        classes: Sequence[str] | int,
        multilabel: bool = False,
        ordered: bool = False,
        prevalence: Sequence[float] | None = None,
        baseline: Sequence[float] | None = None,
        cut_points: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.classes = tuple(map(str, range(classes) if isinstance(classes, int) else classes))
        if len(self.classes) < 2 and not multilabel:
            raise InputError(f"A classifier needs at least two classes, but got {list(self.classes)}.")
        self.multilabel, self.ordered = multilabel, ordered
        self.prevalence, self.baseline, self.cut_points = prevalence, baseline, cut_points
        self.binary = len(self.classes) == 2 and not multilabel
        logits = 1 if self.binary else len(self.classes)
        self.head = quiet_head(logits, "head")
        self.head.build(backbone.compute_output_spec(keras.KerasTensor(self.input_shape)).shape)
        self.build(self.input_shape)

    @classmethod
    def with_head(cls, encoder: keras.Model, space: LabelSpace, head: list[np.ndarray]) -> "Classifier":
        classifier = cls(encoder, space.classes, space.multilabel, space.kind == "grades", augmentation=None)
        classifier.head.set_weights(head)
        return classifier

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.probabilities(self.features(self.augment(images, training), training))

    def probabilities(self, features: Tensor) -> Tensor:
        logits = self.head(features)
        if self.multilabel:
            return ops.sigmoid(logits)
        return ops.softmax(ops.pad(logits, [(0, 0), (1, 0)]) if self.binary else logits)

    def compute_output_spec(self, images: Any, training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor((images.shape[0], len(self.classes)), "float32")

    def default_loss(self) -> keras.losses.Loss:
        return MaskedBinaryCrossEntropy() if self.multilabel else CrossEntropy()

    def check_labels(self, labels: np.ndarray) -> None:
        # A loss of the user's own may take one-hot or soft labels.
        if isinstance(self.loss, CrossEntropy | MaskedBinaryCrossEntropy) or labels.ndim == 1:
            checked_labels(labels, len(self.classes), self.multilabel)

    @property
    def vit(self) -> ViT:
        return vits_of(self)[0]

    @property
    def label_space(self) -> LabelSpace:
        kind: Any = "multilabel" if self.multilabel else "grades" if self.ordered else "classes"
        return LabelSpace(self.classes, kind, self.classes[1] if self.binary else None)

    def rule(self, space: LabelSpace | None = None) -> DecisionRule:
        """A run's `space` knows which class is the positive one."""
        return DecisionRule(space or self.label_space, self.prevalence, self.baseline, self.cut_points)

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each image's predicted class; for `multilabel`, 0 or 1 for each class."""
        return self.rule().decide(probabilities)
