"""One `model.fit` of a run: on its devices, logged, watched and checkpointed."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import keras

from kmae.data import ImageData
from kmae.data.batches import EvenBatches, Feed, batches_behind
from kmae.models import copy_model
from kmae.models.optimizer import AdamW
from kmae.runtime import devices
from kmae.runtime.hardware import Precision
from kmae.runtime.machines import Machines
from kmae.training.checkpoints.callback import Checkpoints
from kmae.training.monitoring import RunLogger, SettingsFailed, Watchdog
from kmae.training.settings import Finetuning, Pretraining, Schedule, needs_whole_batch

CHECKPOINTS = "checkpoints"


@dataclasses.dataclass(frozen=True)
class Job:
    """What the stages of one run share."""

    data: ImageData
    seed: int
    precision: Precision
    calibrated: bool  # whether a later stage will calibrate, which changes how grades are decided
    machines: Machines
    logger: RunLogger

    @contextlib.contextmanager
    def on_devices(self, stage: Pretraining | Finetuning, model: keras.Model) -> Iterator[Any]:
        """A copy of `model` on the run's devices. A stage seeds itself, so it is the same when a run is continued."""
        keras.utils.set_random_seed(self.seed + isinstance(stage, Finetuning) * 2**31)
        with devices.all_devices(self.machines.device_count(stage.schedule.step_size)):
            yield copy_model(model, self.precision)

    def fit(self, stage: Pretraining | Finetuning, model: keras.Model, feed: Feed, watcher: Any, **kwargs: Any) -> None:
        schedule, source = stage.schedule, batches_behind(feed)
        assert source is not None
        batches = EvenBatches(source, devices.count_for(model), devices.hosts_share(), schedule.micro_batches)
        name = self.logger.stage = stage.name
        images = len(source.rows) if source.labels is None else len(source) * source.batch_size
        checkpoints = Checkpoints(self.logger.folder / CHECKPOINTS / name, self.machines.checkpoint_minutes)
        callbacks = [Watchdog(name, images / len(batches)), watcher, self.logger, checkpoints]
        try:
            model.fit(batches.for_backend(), epochs=schedule.epochs, callbacks=callbacks, verbose=0, **kwargs)
        except Exception as error:
            if batches.store.failure:
                raise batches.store.failure from None
            if not devices.is_out_of_memory(error):
                raise
            accumulate = f"--accumulate={2 * schedule.micro_batches}, which keeps the batch, or "
            raise SettingsFailed(
                f"The device ran out of memory in the {name} stage, at a batch of {source.batch_size}. With a new "
                f"--output, try {'' if needs_whole_batch(stage) else accumulate}"
                f"--batch_size={max(source.batch_size // 2, 4)}, a smaller --image_size or a smaller --backbone."
            ) from None
        finally:
            self.logger.close()


def optimizer(schedule: Schedule) -> AdamW:
    shared = {name: getattr(schedule, name) for name in ("beta_2", "epsilon", "warmup", "layer_decay")}
    accumulation = schedule.micro_batches if schedule.micro_batches > 1 else None
    return AdamW(schedule.learning_rate, schedule.weight_decay, gradient_accumulation_steps=accumulation, **shared)
