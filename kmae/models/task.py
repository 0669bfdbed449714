"""What the trainable models share: a backbone, an augmentation, and defaults for `compile`."""

import contextlib
from typing import Any, Self, TypeVar

import keras

from kmae import devices
from kmae.data.batches import EvenBatches, Steering, batches_behind
from kmae.hardware import Precision
from kmae.models.augmentation import Augmentation
from kmae.models.own_augmentation import augmenting_with
from kmae.models.transformer import Tensor
from kmae.models.vit import ViT, random_order
from kmae.optimizer import AdamW, FitSchedule

Model = TypeVar("Model", bound=keras.Model)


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
        self._with_users_augmentation = augmenting_with(augmentation) if is_users else None
        self.own_augmentation_variables = (lambda: augmentation.variables) if is_users else list  # type: ignore[union-attr]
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
        return self.augmentation(images, training=True) if training and self.augmentation is not None else images

    def features(self, images: Tensor, training: bool) -> Tensor:
        if not (training and self.token_drop):
            return self.backbone(images, training=training)
        order = random_order(images, self.backbone.patch_count, self.seed)
        return self.backbone(images, visible=order[:, : round(order.shape[1] * (1 - self.token_drop))])

    def default_loss(self) -> keras.losses.Loss | None:
        return None

    def compile(self, optimizer: Any = "auto", loss: Any = "auto", **kwargs: Any) -> None:
        optimizer = AdamW(self.default_learning_rate) if optimizer == "auto" else optimizer
        super().compile(optimizer=optimizer, loss=self.default_loss() if loss == "auto" else loss, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras skips this for a model with a `compile` of its own, and would load no optimizer.
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def make_train_function(self, force: bool = False) -> None:
        is_new = force or self.train_function is None  # type: ignore[has-type]
        super().make_train_function(force)
        if is_new and self._with_users_augmentation:
            self.train_function = self._with_users_augmentation(self.train_function, self)  # type: ignore[has-type]

    def fit(self, x: Any = None, *args: Any, callbacks: Any = None, **kwargs: Any) -> keras.callbacks.History:
        x = self._evened(x)
        if "validation_data" in kwargs:
            kwargs["validation_data"] = self._evened(kwargs["validation_data"])
        first: list[keras.callbacks.Callback] = [FitSchedule()]
        if batches := batches_behind(x):  # kmae's feeds shuffle themselves, and read ahead in order
            kwargs["shuffle"] = False
        if isinstance(batches, EvenBatches):
            first.append(Steering(batches))
        # A score that a callback adds to the logs is seen only by the callbacks after it. Checkpoints go last.
        ordered = sorted(
            keras.tree.flatten(callbacks or []), key=lambda c: hasattr(c, "during_fit") - hasattr(c, "adds_to_logs")
        )
        data = x if batches else (x, args[0] if args else kwargs.get("y"))
        with contextlib.ExitStack() as stack:
            for callback in ordered:
                if hasattr(callback, "during_fit"):
                    stack.enter_context(callback.during_fit(data, ordered))
            return super().fit(x, *args, callbacks=[*first, *ordered], **kwargs)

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
    return copy
