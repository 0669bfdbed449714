"""The semi-hard triplet loss of FaceNet, equal to TensorFlow Addons' in value and gradient."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from kmae.runtime import replicas
from tfrecords_builder import InputError

Tensor = Any

_FAR = 1e30
_LARGEST_BATCH = 2**16 - 1


def squared_distances(embeddings: Tensor) -> Tensor:
    transposed = ops.transpose(embeddings)
    lengths = ops.sum(ops.square(embeddings), axis=1, keepdims=True) + ops.sum(
        ops.square(transposed), axis=0, keepdims=True
    )
    squared = lengths - 2 * ops.matmul(embeddings, transposed)
    return ops.where((squared <= 0) | _diagonal(squared), 0.0, squared)


def distances(embeddings: Tensor) -> Tensor:
    squared = squared_distances(embeddings)
    # The root's gradient is infinite at 0, and `where` alone would turn that into NaN.
    return ops.where(squared <= 0, 0.0, ops.sqrt(ops.where(squared <= 0, 1.0, squared)))


def angular_distances(embeddings: Tensor) -> Tensor:
    units = embeddings * ops.rsqrt(ops.maximum(ops.sum(ops.square(embeddings), axis=1, keepdims=True), 1e-12))
    return _hinge(1 - ops.matmul(units, ops.transpose(units)))


_METRICS = {"L2": distances, "squared-L2": squared_distances, "angular": angular_distances}


@keras.saving.register_keras_serializable("kmae")
class TripletSemiHardLoss(keras.losses.Loss):
    """For each anchor and positive, asks the nearest negative beyond the positive to be `margin` further away.

    Where no negative lies beyond, the furthest is taken. Unlike Addons' loss, this one needs memory quadratic in the
    batch, not cubic, and is 0, not NaN, for a batch in which no two labels agree.

    Args:
        distance_metric: "L2", "squared-L2", "angular", or a function from embeddings to their distance matrix.
        grade_margin: For ordered labels: how much the margin grows with each further grade between two images.
    """

    def __init__(
        self,
        margin: float = 1.0,
        distance_metric: str | Callable[[Tensor], Tensor] = "L2",
        name: str | None = None,
        grade_margin: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        if isinstance(distance_metric, str) and distance_metric not in _METRICS:
            raise InputError(f"distance_metric={distance_metric!r} is unknown. Choose from {list(_METRICS)}.")
        self.margin, self.distance_metric, self.grade_margin = margin, distance_metric, grade_margin

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return replicas.whole_batch_loss(self._of_batch, y_true, y_pred)

    def _of_batch(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        metric = self.distance_metric
        distance = (_METRICS[metric] if isinstance(metric, str) else metric)(y_pred)
        labels = ops.reshape(y_true, (-1, 1))
        grades_apart = ops.abs(labels - ops.transpose(labels))
        negative = grades_apart > 0
        if self.grade_margin:
            distance = distance - self.grade_margin * ops.maximum(grades_apart - 1, 0)
        losses = _hinge(self.margin + distance - _semi_hard_distances(distance, negative))
        pairs = ops.cast(~negative & ~_diagonal(distance), "float32")
        return ops.sum(losses * pairs) / ops.maximum(ops.sum(pairs), 1.0)

    def get_config(self) -> dict[str, Any]:
        metric = keras.saving.serialize_keras_object(self.distance_metric)
        return super().get_config() | {
            "margin": self.margin,
            "distance_metric": metric,
            "grade_margin": self.grade_margin,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TripletSemiHardLoss":
        if isinstance(config["distance_metric"], dict):
            config = config | {"distance_metric": keras.saving.deserialize_keras_object(config["distance_metric"])}
        return cls(**config)


def _semi_hard_distances(distance: Tensor, negative: Tensor) -> Tensor:
    """For each anchor (row) and positive (column), the distance of the negative that is mined for them."""
    negatives = ops.where(negative, distance, _FAR)
    ranked = _take(negatives, ops.argsort(ops.stop_gradient(negatives), axis=1))
    values = ops.stop_gradient(ranked)
    first = _count_at_most(values, ops.stop_gradient(distance))
    nearest = _take(values, ops.minimum(first, ops.shape(distance)[0] - 1))
    after = _count_at_most(values, nearest)

    # Negatives at the same distance share the gradient. These running sums are all 0 and only carry it.
    carrier = ops.pad(ops.cumsum(ranked - values, axis=1), [(0, 0), (1, 0)])
    beyond = nearest + (_take(carrier, after) - _take(carrier, first)) / ops.cast(
        ops.maximum(after - first, 1), "float32"
    )

    # Addons measures from each row's ends, which decides where the gradient goes when a negative ties with one.
    low, high = ops.min(distance, axis=1, keepdims=True), ops.max(distance, axis=1, keepdims=True)
    at_high = high + ops.min(ops.where(negative & (distance >= high), distance - high, 0.0), axis=1, keepdims=True)
    furthest = low + ops.max(ops.where(negative, distance - low, 0.0), axis=1, keepdims=True)
    found = first < ops.sum(ops.cast(negative, "int32"), axis=1, keepdims=True)
    return ops.where(found, ops.where(nearest >= high, at_high, beyond), furthest)


def _count_at_most(ranked: Tensor, limits: Tensor) -> Tensor:
    """A binary search in each sorted row: `ops.searchsorted` takes one row only."""
    size = ops.shape(ranked)[1]
    count = ops.zeros_like(limits, dtype="int32")
    for bit in reversed(range((ranked.shape[1] or _LARGEST_BATCH).bit_length())):
        candidate = ops.minimum(count + 2**bit, size)
        count = ops.where(_take(ranked, candidate - 1) <= limits, candidate, count)
    return count


def _take(matrix: Tensor, columns: Tensor) -> Tensor:
    return ops.take_along_axis(matrix, columns, axis=1)


def _diagonal(matrix: Tensor) -> Tensor:
    index = ops.arange(ops.shape(matrix)[0])
    return ops.equal(index[:, None], index[None, :])


def _hinge(x: Tensor) -> Tensor:
    # At exactly 0, TensorFlow's maximum passes the whole gradient and JAX's half of it. NaN stays NaN.
    return ops.where(x < 0, 0.0, x)
