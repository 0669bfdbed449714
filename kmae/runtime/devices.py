"""Spreads training over devices and hosts: `MirroredStrategy` on TensorFlow, `keras.distribution` on JAX."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import numpy as np

from kmae.runtime import hardware, keras_hooks, startup
from kmae.runtime.hardware import ON_JAX
from tfrecords_builder import InputError

Result = TypeVar("Result")

_JAX_FOR_HOSTS = (0, 8, 2)


def join_hosts(hosts: int, coordinator: str | None = None, host_index: int | None = None) -> None:
    """Waits for all hosts. Call it before anything is computed. Under Slurm, JAX finds out the last two arguments."""
    if not ON_JAX:
        raise InputError('Several hosts need the JAX backend: pip install ".[jax-cuda]", and set KERAS_BACKEND=jax.')
    import jax

    if jax.__version_info__ < _JAX_FOR_HOSTS:
        raise InputError(f"Several hosts need JAX 0.8.2 or later, and this is {jax.__version__}. Upgrade it with pip.")
    if jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    # Debian maps a machine's own name to loopback, so a coordinator that is given by name listens on all addresses.
    bind = coordinator if re.fullmatch(r"(localhost|[\d.]+|\[.*\]):\d+", coordinator or "") else None
    try:
        jax.distributed.initialize(coordinator, hosts, host_index, coordinator_bind_address=bind)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"The {hosts} hosts could not be joined ({error}). Give each the same --coordinator=NAME:PORT, which names "
            "the first host, and its own --host_index, from 0."
        ) from None


def split_cpu(count: int) -> None:
    """Makes virtual devices of the CPU, which are no faster, to try out a job. Call it before anything is computed."""
    with contextlib.suppress(RuntimeError):  # too late: `available` then shows how many there are
        if ON_JAX:
            import jax

            jax.config.update("jax_num_cpu_devices", count)
        else:
            import tensorflow as tf

            parts = [tf.config.LogicalDeviceConfiguration()] * count
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)


def available() -> list[Any]:
    """The GPUs of all hosts or, without any, their CPUs."""
    if ON_JAX:
        import jax

        return jax.devices()
    import tensorflow as tf

    return tf.config.list_logical_devices("GPU" if hardware.gpu() else "CPU")


def host() -> tuple[int, int]:
    """This process's number, and how many train together."""
    if not ON_JAX:
        return 0, 1
    import jax

    return jax.process_index(), jax.process_count()


def is_writer() -> bool:
    """Only the first host writes files."""
    return host()[0] == 0


@contextlib.contextmanager
def all_devices(count: int | None = None) -> Iterator[None]:
    """Models that are built, compiled and fitted in here split each batch over all devices, or the first `count`."""
    chosen = available()[:count]
    if len(chosen) == 1:
        yield
    elif ON_JAX:
        # Keras's own sharding would give each host whole batches.
        with keras.distribution.DataParallel(devices=chosen, auto_shard_dataset=False).scope():
            yield
    else:
        import tensorflow as tf

        startup.silence_onednn()
        summing = None if hardware.gpu() else tf.distribute.ReductionToOneDevice()  # NCCL serves GPUs only
        with tf.distribute.MirroredStrategy([device.name for device in chosen], summing).scope():
            yield


def count_for(model: keras.Model) -> int:
    """The number of devices that the model splits a batch over."""
    if not ON_JAX:
        return model.distribute_strategy.num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return distribution.device_mesh.devices.size if distribution else 1


def hosts_share() -> tuple[int, int]:
    """Which part of each batch this process must supply, and of how many."""
    return host() if ON_JAX and keras.distribution.distribution() else (0, 1)


def predict(model: keras.Model, batch: np.ndarray) -> np.ndarray:
    """The outputs for a whole batch, on every host. Its length must be a multiple of `count_for(model)`."""
    (index, hosts), count = hosts_share(), count_for(model)
    if hosts > 1:
        from jax.experimental import multihost_utils

        gather = functools.partial(multihost_utils.process_allgather, tiled=True)
        return keras_hooks.predict_and_gather(model, np.split(batch, hosts)[index], gather)
    if count == 1 or ON_JAX:
        return model.predict_on_batch(batch)
    shares, spread = np.split(batch, count), model.distribute_strategy.experimental_distribute_values_from_function
    return model.predict_on_batch(spread(lambda at: keras.ops.convert_to_tensor(shares[at.replica_id_in_sync_group])))


def local_rows(tensor: Any) -> np.ndarray:
    """This host's rows of a batch that may be spread over devices."""
    if hasattr(tensor, "addressable_shards"):
        return np.concatenate([shard.data for shard in tensor.addressable_shards])
    return np.concatenate(getattr(tensor, "values", [tensor]))


def highest_of_hosts(number: int) -> int:
    """Every host must call this at the same point, and waits there for the others."""
    if host()[1] == 1:
        return number
    from jax.experimental import multihost_utils

    return int(multihost_utils.process_allgather(np.int32(number)).max())


def on_writer(action: Callable[[], Result]) -> Result | None:
    """Does it on the first host while the others wait. If it fails there, they fail too."""
    try:
        result = action() if is_writer() else None
    except Exception:
        highest_of_hosts(1)
        raise
    if highest_of_hosts(0):
        raise InputError("The first host has stopped. Its output says why.")
    return result


def is_out_of_memory(error: BaseException) -> bool:
    name = type(error).__name__
    return isinstance(error, MemoryError) or name == "ResourceExhaustedError" or "RESOURCE_EXHAUSTED" in str(error)
