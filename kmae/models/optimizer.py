"""AdamW with warm-up, cosine decay and layer-wise learning rates."""

import math
import re
from typing import Any

import keras
from keras import ops

from kmae.runtime.fusion import fused
from kmae.runtime.keras_hooks import SharedScalarsOptimizer

_BLOCK = re.compile(r"encoder_block_(\d+)")


@keras.saving.register_keras_serializable("kmae")
class AdamW(SharedScalarsOptimizer):
    """AdamW whose schedule stretches over the `fit` that it is used in.

    Unlike Keras's, it decays kernels only, also after saving and loading. The schedule's length is a variable, so runs
    of different lengths share one compiled step. Until `schedule` sets it, which kmae's models do in `fit`, the
    learning rate is constant.

    Args:
        learning_rate: The peak of the schedule.
        warmup: The share of the steps over which the rate rises to its peak.
        layer_decay: Each block of a ViT learns this many times as fast as the one above it.
    """

    def __init__(
        self,
        learning_rate: float = 1e-3,
        kernel_decay: float = 0.05,
        beta_1: float = 0.9,
        beta_2: float = 0.95,
        epsilon: float = 1e-8,
        warmup: float = 0.1,
        layer_decay: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=float(learning_rate), **kwargs)
        self.kernel_decay, self.warmup, self.layer_decay = kernel_decay, warmup, layer_decay
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.schedule_start = self.add_variable((), dtype="float32", name="schedule_start")
        self.schedule_steps = self.add_variable((), dtype="float32", name="schedule_steps")

    def schedule(self, steps: int, done: int = 0) -> None:
        """Lays the schedule over `steps` updates, of which `done` have been made."""
        self.schedule_start.assign(float(ops.convert_to_numpy(self.iterations)) - done)
        self.schedule_steps.assign(steps)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._means, self._squares = self.add_optimizer_variables(variables, ["mean", "square"])
        depths = _depths_below_head([variable.path for variable in variables])
        self._settings = tuple(
            (self.layer_decay**depth, self.kernel_decay * variable.name.endswith("kernel"))
            for variable, depth in zip(variables, depths, strict=True)
        )

    def scheduled_share(self) -> Any:
        """The share of the peak learning rate that the next update uses."""
        step = ops.cast(self.iterations, "float32") - self.schedule_start
        steps = ops.convert_to_tensor(self.schedule_steps)
        warm_steps = ops.maximum(steps * self.warmup, 1.0)
        cooled = ops.clip((step - warm_steps) / ops.maximum(steps - warm_steps, 1.0), 0.0, 1.0)
        share = ops.minimum((step + 1) / warm_steps, 1.0) * (1 + ops.cos(math.pi * cooled)) / 2
        return ops.where(steps > 0, share, 1.0)

    def step_scalars(self, learning_rate: Any) -> tuple[Any, Any]:
        step = ops.cast(self.iterations + 1, "float32")
        rate = ops.cast(learning_rate, "float32") * self.scheduled_share()
        correction = ops.sqrt(1 - ops.power(self.beta_2, step)) / (1 - ops.power(self.beta_1, step))
        return rate, rate * correction

    def update_step(self, gradient: Any, variable: Any, learning_rate: tuple[Any, Any]) -> None:
        index = self.index_of(variable)
        state = (variable, self._means[index], self._squares[index])
        gradient = ops.cast(ops.convert_to_tensor(gradient, sparse=False), variable.dtype)
        values = map(ops.convert_to_tensor, state)
        (rate, corrected), (scale, decay) = learning_rate, self._settings[index]
        updated = _adam(
            *values, gradient, corrected * scale, 1 - rate * (scale * decay), self.beta_1, self.beta_2, self.epsilon
        )
        for target, value in zip(state, updated, strict=True):
            self.assign(target, value)

    def get_config(self) -> dict[str, Any]:
        names = ("kernel_decay", "beta_1", "beta_2", "epsilon", "warmup", "layer_decay")
        return super().get_config() | {name: getattr(self, name) for name in names}


@fused
def _adam(
    value: Any, mean: Any, square: Any, gradient: Any, rate: Any, kept: Any, beta_1: Any, beta_2: Any, epsilon: Any
) -> tuple[Any, Any, Any]:
    mean = mean * beta_1 + gradient * (1 - beta_1)
    square = square * beta_2 + gradient * gradient * (1 - beta_2)
    return value * kept - mean * rate / (ops.sqrt(square) + epsilon), mean, square


def _depths_below_head(paths: list[str]) -> list[int]:
    """0 for a head, 1 for a ViT's last block, and so on down to its patch embedding."""
    blocks = [int(match[1]) if (match := _BLOCK.search(path)) else None for path in paths]
    depth = max((block + 1 for block in blocks if block is not None), default=0)
    return [
        depth - block if block is not None else depth + 1 if "patch_embedding" in path else 0
        for path, block in zip(paths, blocks, strict=True)
    ]


def inner_optimizer(model: keras.Model) -> keras.optimizers.Optimizer:
    """In float16, Keras wraps the optimizer in one that scales the loss."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


class FitSchedule(keras.callbacks.Callback):
    """Lays the schedule of kmae's `AdamW` over the epochs of one `fit`."""

    def on_train_begin(self, logs: dict[str, float] | None = None) -> None:
        self._scheduled = False

    def on_epoch_begin(self, epoch: int, logs: dict[str, float] | None = None) -> None:
        optimizer = inner_optimizer(self.model)
        if isinstance(optimizer, AdamW) and self.params["steps"] and not self._scheduled:
            steps = self.params["steps"] // (optimizer.gradient_accumulation_steps or 1)
            optimizer.schedule(steps * self.params["epochs"], done=steps * epoch)
            self._scheduled = True
