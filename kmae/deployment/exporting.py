"""A run's classifier as a SavedModel, ONNX or LiteRT file, which appears only once it has given the right answers."""

import contextlib
import dataclasses
import importlib.util
import io
import json
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np

from kmae.models import Classifier
from kmae.runs.reader import Run, RunLike, open_run
from kmae.runs.training_sample import TrainingSample
from kmae.runtime import fusion, hardware, startup
from kmae.runtime.files import refuse_existing
from tfrecords_builder import InputError, resize

FormatName = Literal["saved_model", "onnx", "litert"]

FORMAT_VERSION = 1
TOLERANCE = 1e-3
_CHECKED_IMAGES = 6


def _run_saved_model(path: Path, pixels: np.ndarray) -> np.ndarray:
    import tensorflow as tf

    model = tf.saved_model.load(str(path))  # its variables go when it does
    return model.serve(pixels).numpy()


def _run_onnx(path: Path, pixels: np.ndarray) -> np.ndarray:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, {"pixels": pixels})[0]


def _run_litert(path: Path, pixels: np.ndarray) -> np.ndarray:
    from ai_edge_litert.interpreter import Interpreter

    (probabilities,) = Interpreter(model_content=path.read_bytes()).get_signature_runner()(pixels=pixels).values()
    return probabilities


@dataclasses.dataclass(frozen=True)
class Format:
    keras_name: str
    suffix: str
    run: Callable[[Path, np.ndarray], np.ndarray]
    needs: tuple[str, ...] = ()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)


FORMATS: dict[str, Format] = {
    "saved_model": Format("tf_saved_model", "", _run_saved_model),
    "onnx": Format("onnx", ".onnx", _run_onnx, ("tf2onnx", "onnxruntime"), {"opset_version": 18}),
    "litert": Format("litert", ".tflite", _run_litert, ("ai_edge_litert",)),
}


@dataclasses.dataclass(frozen=True)
class Exported:
    model: Path
    description: Path
    difference: float  # the largest from the original's probabilities


def export_run(run: RunLike, format: FormatName, output: str | os.PathLike[str]) -> Exported:
    """Does what `python -m kmae.export` does."""
    run, output, chosen = open_run(run), Path(output).expanduser().absolute(), _usable(format)
    description = output.with_name(f"{output.name}.json") if chosen.suffix else output / "model.json"
    for path in (output, description):
        refuse_existing(path)
    classifier, pixels = run.classifier(), _check_images(run)
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as scratch:
        partial = Path(scratch) / f"model{chosen.suffix}"
        with startup.without_noise(), hardware.without_tf32(), warnings.catch_warnings(action="ignore"):
            _write(classifier, chosen, partial)
            outputs = np.concatenate([chosen.run(partial, batch) for batch in (pixels[:1], pixels[1:])])
            difference = float(np.abs(outputs - keras.ops.convert_to_numpy(classifier(pixels))).max())
        if not difference <= TOLERANCE:
            raise InputError(
                f"The {format} export of {run.path} differs from the original by {difference:.2g} in probability, "
                "so it was not kept. Choose another --format, or upgrade Keras and the converter."
            )
        text = json.dumps(_describe(run, classifier), indent=1)
        partial.rename(output)
    description.write_text(text, encoding="utf-8")
    return Exported(output, description, difference)


def _usable(name: str) -> Format:
    if name not in FORMATS:
        raise InputError(f"--format={name} is unknown. Choose from {', '.join(FORMATS)}.")
    if keras.backend.backend() != "tensorflow":
        raise InputError("Exporting needs TensorFlow, whichever backend trained. Set KERAS_BACKEND=tensorflow.")
    if missing := [module for module in FORMATS[name].needs if not importlib.util.find_spec(module)]:
        raise InputError(f'--format={name} needs {" and ".join(missing)}. Install with: pip install ".[{name}]"')
    return FORMATS[name]


def _write(classifier: Classifier, format: Format, path: Path) -> None:
    pixels = keras.Input(classifier.input_shape[1:], dtype="uint8", name="pixels")
    signature = [keras.InputSpec("uint8", pixels.shape, name="pixels")]
    with (
        contextlib.redirect_stdout(io.StringIO()),  # the converters list every weight
        fusion.switched_off(),
    ):
        keras.Model(pixels, classifier(pixels)).export(
            str(path), format.keras_name, verbose=False, input_signature=signature, **format.settings
        )


def _check_images(run: Run) -> np.ndarray:
    """Noise from dark to bright, and real images where the run has some."""
    noise = np.random.default_rng(0).random((_CHECKED_IMAGES, *run.image_shape))
    images = list((noise * np.linspace(40, 255, _CHECKED_IMAGES)[:, None, None, None]).astype("uint8"))
    if sample := TrainingSample.load(run.path):
        kept = range(min(_CHECKED_IMAGES, len(sample.paths)))
        images += [resize(sample.thumbnail(index), run.image_shape[0]) for index in kept]
    return np.stack(images)


def _describe(run: Run, classifier: Classifier) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "input": {"name": "pixels", "dtype": "uint8", "shape": [None, *run.image_shape]},
        "preprocessing": dataclasses.asdict(run.preprocessing),
        **dataclasses.asdict(run.label_space),
        "prevalence": classifier.prevalence,
        "baseline": classifier.baseline or classifier.prevalence,
        "cut_points": classifier.cut_points,
        "decision_rule": str(classifier.rule(run.label_space)),
    }
