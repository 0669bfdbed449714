"""What this machine computes on, and the precision that is fastest there."""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import keras

Precision = Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"]

ON_JAX = keras.backend.backend() == "jax"
CORES: int = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def gpu() -> tuple[str, float] | None:
    """The name and compute capability of the first GPU that the backend sees."""
    if ON_JAX:
        import jax

        device = jax.local_devices()[0]
        if device.platform != "gpu":
            return None
        capability = str(device.compute_capability)  # on AMD cards, a name
        return device.device_kind, float(capability) if capability[0].isdigit() else 0.0
    import tensorflow as tf

    devices = tf.config.list_physical_devices("GPU")
    if not devices:
        return None
    details = tf.config.experimental.get_device_details(devices[0])
    major, minor = details.get("compute_capability", (0, 0))
    return details.get("device_name", "GPU"), major + minor / 10


@functools.cache
def _cpu_has_bfloat16() -> bool:
    listing = Path("/proc/cpuinfo")
    return listing.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(listing.read_text().split())


def fastest_precision(backend: str, gpu_capability: float | None, cpu_has_bfloat16: bool) -> Precision:
    if gpu_capability is not None:
        return "mixed_bfloat16" if gpu_capability >= 8 else "mixed_float16" if gpu_capability >= 7 else "float32"
    # JAX emulates bfloat16 on a CPU, which is slower than float32.
    return "mixed_bfloat16" if backend == "tensorflow" and cpu_has_bfloat16 else "float32"


def resolve_precision(precision: Precision) -> str:
    """The Keras dtype policy for `precision`. "auto" yields to a global mixed-precision policy."""
    if precision != "auto":
        return precision
    if (chosen := keras.config.dtype_policy().name) != "float32":
        return chosen
    card = gpu()
    has_bfloat16 = _cpu_has_bfloat16() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1"
    return fastest_precision(keras.backend.backend(), card[1] if card else None, has_bfloat16)


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """On a recent NVIDIA card, TensorFlow's float32 products keep only three digits."""
    import tensorflow as tf

    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def has_fused_attention(dtype: str, head_width: int) -> bool:
    card, suits_cudnn = gpu(), dtype != "float32" and head_width % 8 == 0 and head_width <= 128
    return ON_JAX and card is not None and card[1] >= 8 and suits_cudnn


def describe(devices: int = 1) -> str:
    kind = card[0] if (card := gpu()) else f"{CORES} CPU cores"
    kind += f", {devices} devices" if devices > 1 else ""
    return f"{kind}, Keras {keras.__version__} on {keras.backend.backend()}"


def unused_gpu_advice() -> str | None:
    if gpu() or not shutil.which("nvidia-smi"):
        return None
    extra = "jax-cuda" if ON_JAX else "cuda"
    return f'This machine has an NVIDIA driver, but the run uses the CPU. To use the GPU: pip install ".[{extra}]"'


def cache_compilations() -> None:
    """Lets JAX keep what it compiles for a GPU, which takes minutes for a run, unless the user has set this up."""
    if ON_JAX and gpu():
        import jax

        if jax.config.values["jax_compilation_cache_dir"] is None:
            jax.config.update("jax_compilation_cache_dir", str(Path.home() / ".cache" / "kmae" / "jax"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
