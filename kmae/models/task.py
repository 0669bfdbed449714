"""What the trainable models share: a backbone, an augmentation, and defaults for `compile`."""

import contextlib
from collections.abc import Callable
from typing import Any, Self, TypeVar

import keras
import numpy as np

from kmae.data.batches import EvenBatches, Steering, batches_behind
from kmae.data.splits import Seen
from kmae.models.augmentation import Augmentation
from kmae.models.backbones.transformer import Tensor
from kmae.models.backbones.vit import ViT, random_order
from kmae.models.optimizer import AdamW, FitSchedule
from kmae.runtime import devices, hardware, keras_hooks
from kmae.runtime.hardware import Precision
from tfrecords_builder import Identities

Model = TypeVar("Model", bound=keras.Model)

OWN_DATA = "own"  # stands in `ViT.seen` for arrays and pipelines, whose images kmae cannot recognise


class Task(keras.Model):
    """A backbone and what trains it. `compile()` needs no arguments.

    Args:
        augmentation: A preset's name, None, or any Keras layer that takes pixels from 0 to 255. Such a layer runs
            before the compiled step, and is not saved with the model.
        token_drop: The share of the patches that the backbone does not see while it learns from labels.
    """

    default_learning_rate = 2e-4
    config_names: tuple[str, ...] = ()

    def __init__(
        self,
        backbone: keras.Model,
        augmentation: str | keras.Layer | None = "auto",
        token_drop: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(dtype=backbone.dtype_policy, autocast=False, **kwargs)
        self.backbone, self.token_drop = backbone, token_drop
        if isinstance(augmentation, str):
            augmentation = Augmentation.from_preset(augmentation, backbone.input_shape[-1])
        is_users = not isinstance(augmentation, Augmentation | None)
        self.augmentation = None if is_users else augmentation
        self.users_layers = lambda: [augmentation] * is_users  # in a closure, or it would be saved with the model
        self.seed = keras.random.SeedGenerator()

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        return self.backbone.input_shape

    def build(self, images_shape: Any = None) -> None:
        if self.augmentation is not None and not self.augmentation.built:
            self.augmentation(keras.KerasTensor(self.input_shape))

    def augment(self, images: Tensor, training: bool) -> Tensor:
        if isinstance(self.backbone, ViT):
            self.backbone.check_fits(images.shape)
        return self.augmentation(images, training=True) if training and self.augmentation else images

    def features(self, images: Tensor, training: bool) -> Tensor:
        if not (training and self.token_drop):
            return self.backbone(images, training=training)
        order = random_order(images, self.backbone.patch_count, self.seed)
        return self.backbone(images, visible=order[:, : round(order.shape[1] * (1 - self.token_drop))])

    def default_loss(self) -> keras.losses.Loss | None:
        return None

    def check_labels(self, labels: np.ndarray) -> None:
        """Raises for labels that the loss would misread."""

    def compile(self, optimizer: Any = "auto", loss: Any = "auto", **kwargs: Any) -> None:
        optimizer = AdamW(self.default_learning_rate) if optimizer == "auto" else optimizer
        super().compile(optimizer=optimizer, loss=self.default_loss() if loss == "auto" else loss, **kwargs)
        keras_hooks.share_overflows(self.optimizer)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras skips this for a model with a `compile` of its own, and would load no optimizer.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def make_train_function(self, force: bool = False) -> None:
        is_new = force or self.train_function is None  # type: ignore[has-type]
        super().make_train_function(force)
        for layer in self.users_layers() if is_new else ():
            keras_hooks.prepare_batches(self, _augmenting(layer, self))

    def fit(
        self, x: Any = None, y: Any = None, *args: Any, callbacks: Any = None, **kwargs: Any
    ) -> keras.callbacks.History:
        x = self._evened(x)
        if "validation_data" in kwargs:
            kwargs["validation_data"] = self._evened(kwargs["validation_data"])
        first: list[keras.callbacks.Callback] = [FitSchedule()]
        if (batches := batches_behind(x)) or hasattr(x, "element_spec"):  # feeds and pipelines shuffle themselves
            kwargs["shuffle"] = False
        if isinstance(batches, EvenBatches):
            first.append(Steering(batches))
        # A score that a callback adds to the logs is seen only by the callbacks after it. Checkpoints go last.
        ordered = sorted(
            keras.tree.flatten(callbacks or []), key=lambda c: hasattr(c, "during_fit") - hasattr(c, "adds_to_logs")
        )
        with contextlib.ExitStack() as stack:
            if (labels := batches.labels if batches else y) is not None:
                self.check_labels(np.asarray(labels))
            elif not batches and self.default_loss() and self.compiled:  # a pipeline's are seen only as they come
                stack.enter_context(keras_hooks.train_function_restored(self))
                keras_hooks.prepare_batches(self, self._with_checked_labels)
            if isinstance(validation := kwargs.get("validation_data"), tuple) and len(validation) > 1:
                self.check_labels(np.asarray(validation[1]))
            record_training(self, x)
            for callback in ordered:
                if hasattr(callback, "during_fit"):
                    stack.enter_context(callback.during_fit(x if batches else (x, y), ordered))
            return super().fit(x, y, *args, callbacks=[*first, *ordered], **kwargs)

    def _with_checked_labels(self, batch: Any) -> Any:
        for labels in batch[1:2] if isinstance(batch, tuple | list) else ():
            self.check_labels(devices.local_rows(labels))
        return batch

    def _evened(self, feed: Any) -> Any:
        batches = batches_behind(feed)
        if batches is None or isinstance(batches, EvenBatches):
            return feed
        count = devices.count_for(self)
        if count == 1 and batches.labels is not None and not batches.is_even:
            return feed  # these are scored, and a repeat would count
        return EvenBatches(batches, count, devices.hosts_share()).for_backend()

    def summary(self, *args: Any, **kwargs: Any) -> None:
        self.trace_layers(keras.KerasTensor(self.input_shape))
        super().summary(*args, **kwargs)

    def trace_layers(self, images: keras.KerasTensor) -> None:
        """Calls the layers on symbolic tensors, or the summary would not know their output shapes."""
        for layer in self.layers:
            if isinstance(layer, keras.Model | Augmentation):
                layer(images)

    def get_config(self) -> dict[str, Any]:
        names = ("backbone", "augmentation", "name", "trainable", *self.config_names)
        return {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        arguments = {name: keras.saving.deserialize_keras_object(value) for name, value in config.items()}
        if not arguments["backbone"].built:  # Keras would build a Sequential only after the task that needs its shapes
            arguments["backbone"].build_from_config(config["backbone"]["build_config"])
        return cls(**arguments)


def _augmenting(layer: keras.Layer, model: keras.Model) -> Callable[[Any], Any]:
    """Most users' layers do not compile: XLA has no affine image transform. So they run ahead of the step."""

    def augment(batch: Any) -> Any:
        images, *rest = batch if isinstance(batch, tuple | list) else (batch,)
        return (layer(keras.ops.cast(images, "float32"), training=True), *rest)

    if hardware.ON_JAX or model.run_eagerly:
        return augment
    import tensorflow as tf

    return tf.function(lambda batch: model.distribute_strategy.run(augment, (batch,)), reduce_retracing=True)


def vits_of(model: keras.Model) -> list[ViT]:
    """The ViTs in a model, its backbone's first."""
    return [model] if isinstance(model, ViT) else [v for layer in getattr(model, "layers", ()) for v in vits_of(layer)]


def record_training(model: keras.Model, feed: Any) -> None:
    """Lets `save_run` keep what the model has learnt from out of its scores."""
    batches, nothing = batches_behind(feed), Identities.join([])
    for vit in vits_of(model):
        vit.seen().update(batches.data.seen(batches.rows) if batches else {OWN_DATA: lambda: Seen(nothing, nothing)})


def quiet_head(logits: int, name: str) -> keras.layers.Dense:
    small = keras.initializers.RandomNormal(stddev=0.002)  # a loud new head would wreck pretrained features
    return keras.layers.Dense(logits, kernel_initializer=small, dtype="float32", name=name)


def copy_model(model: Model, precision: Precision, weights: list[Any] | None = None) -> Model:
    """An uncompiled copy, with the same weights unless others are given, in which every ViT computes in `precision`."""

    def converted(config: Any) -> Any:
        if isinstance(config, dict):
            return {key: precision if key == "precision" else converted(value) for key, value in config.items()}
        return type(config)(map(converted, config)) if isinstance(config, list | tuple) else config

    serialized = converted(keras.saving.serialize_keras_object(model)) | {"compile_config": None}
    copy = keras.saving.deserialize_keras_object(serialized, custom_objects={type(model).__name__: type(model)})
    copy.set_weights(model.get_weights() if weights is None else weights)
    for original, vit in zip(vits_of(model), vits_of(copy), strict=True):
        vit.seen().update(original.seen())
    return copy
