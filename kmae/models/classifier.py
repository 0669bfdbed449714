"""The model that users keep: pixels in, class probabilities out."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from kmae.losses import CrossEntropy, MaskedBinaryCrossEntropy
from kmae.models.task import Task, quiet_head
from kmae.models.transformer import Tensor
from tfrecords_builder import InputError


@keras.saving.register_keras_serializable("kmae")
class Classifier(Task):
    """Pixels from 0 to 255 -> a probability for each class, (batch, classes). Two classes share one logit.

    Args:
        backbone: A ViT, or any built Keras model that gives a vector for each image.
        classes: Their names, or their number.
        multilabel: Gives each class a probability of its own. Labels are then 1, 0, or -1 where unknown.
        ordered: The classes are grades.
        prevalence: The class frequencies that the probabilities reflect, where training did not: see `decide`.
        baseline: Takes the place of `prevalence` in `decide`, to move the threshold.
    """

    config_names = ("classes", "multilabel", "ordered", "prevalence", "baseline", "token_drop")

    def __init__(
        self,
        backbone: keras.Model,
        classes: Sequence[str] | int,
        multilabel: bool = False,
        ordered: bool = False,
        prevalence: Sequence[float] | None = None,
        baseline: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, **kwargs)
        self.classes = tuple(map(str, range(classes) if isinstance(classes, int) else classes))
        if len(self.classes) < 2 and not multilabel:
            raise InputError(f"A classifier needs at least two classes, but got {list(self.classes)}.")
        self.multilabel, self.ordered, self.prevalence, self.baseline = multilabel, ordered, prevalence, baseline
        self.binary = len(self.classes) == 2 and not multilabel
        logits = 1 if self.binary else len(self.classes)
        self.head = quiet_head(logits, "head")
        self.head.build(backbone.compute_output_spec(keras.KerasTensor(self.input_shape)).shape)
        self.build(self.input_shape)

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

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The index of each image's predicted class; for `multilabel`, 0 or 1 for each class."""
        return decide(probabilities, self.multilabel, self.ordered, self.baseline or self.prevalence)


def decide(
    probabilities: np.ndarray, multilabel: bool, ordered: bool, prevalence: Sequence[float] | np.ndarray | None
) -> np.ndarray:
    """Without `prevalence`, the likeliest class.

    With it, each probability is first divided by its prevalence, so that a rare class weighs as much as a common one.
    Grades then take their median, which errs by the fewest steps.
    """
    if multilabel:
        return (probabilities > (0.5 if prevalence is None else np.asarray(prevalence))).astype(int)
    if prevalence is None:
        return probabilities.argmax(axis=1)
    evidence = probabilities / np.asarray(prevalence)
    if ordered and probabilities.shape[1] > 2:
        return (evidence.cumsum(axis=1) < evidence.sum(axis=1, keepdims=True) / 2).sum(axis=1)
    return evidence.argmax(axis=1)
