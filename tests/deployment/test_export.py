import dataclasses
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import kmae
from kmae.deployment import exporting
from tests.support import needs_tensorflow

pytestmark = needs_tensorflow

# What a user would write from the description alone.
STRANGER = """
import json, sys
import numpy as np
from PIL import Image

model, description, *files = sys.argv[1:]
described = json.load(open(description))
sides = described["preprocessing"]["size"], described["input"]["shape"][1]
images = [Image.open(file) for file in files]
for side in sides:
    images = [image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3.0) for image in images]
pixels = np.stack(images)[..., None]
{load}
assert "kmae" not in sys.modules
print(json.dumps(dict(zip(described["classes"], np.asarray(probabilities).T.tolist()))))
"""
LOADERS = {
    "saved_model": "import tensorflow as tf; loaded = tf.saved_model.load(model); probabilities = loaded.serve(pixels)",
    "onnx": "import onnxruntime; probabilities = onnxruntime.InferenceSession(model).run(None, {'pixels': pixels})[0]",
    "litert": "from ai_edge_litert.interpreter import Interpreter\n"
    "(probabilities,) = Interpreter(model).get_signature_runner()(pixels=pixels).values()",
}


@pytest.mark.parametrize(
    "name", ["onnx", *(pytest.param(n, marks=pytest.mark.slow) for n in ("saved_model", "litert"))]
)
def test_an_export_gives_the_runs_test_probabilities_without_kmae(name, run, phantom_folder, tmp_path):
    exported = kmae.export_run(run, name, tmp_path / "exported")
    own = pd.read_csv(run.path / "predictions.csv")
    files = [phantom_folder / path for path in own["path"]]
    script = STRANGER.format(load=LOADERS[name])
    printed = subprocess.check_output([sys.executable, "-c", script, exported.model, exported.description, *files])
    for class_name, probabilities in json.loads(printed).items():
        np.testing.assert_allclose(probabilities, own[f"probability_{class_name}"], atol=1e-3)
    assert {path.name for path in tmp_path.iterdir()} <= {"exported", "exported.json"}
    passed_on = [run.path / "model.keras", *(path for path in tmp_path.rglob("*") if path.is_file())]
    assert not any(b"phantom0" in path.read_bytes() or b"JFIF" in path.read_bytes() for path in passed_on)


def test_an_export_that_answers_wrongly_is_not_kept(run, tmp_path, monkeypatch):
    onnx = exporting.FORMATS["onnx"]
    wrong = dataclasses.replace(onnx, run=lambda path, pixels: onnx.run(path, pixels) + 0.002)
    monkeypatch.setitem(exporting.FORMATS, "onnx", wrong)
    with pytest.raises(kmae.InputError, match="differs from the original"):
        kmae.export_run(run, "onnx", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_bad_requests_say_why(run, tmp_path, monkeypatch):
    (tmp_path / "model.onnx.json").write_text("mine")
    with pytest.raises(kmae.InputError, match="never overwrites"):
        kmae.export_run(run, "onnx", tmp_path / "model.onnx")
    with pytest.raises(kmae.InputError, match="Choose from"):
        kmae.export_run(run, "torch", tmp_path / "other")
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(kmae.InputError, match=r"\[litert\]"):
        kmae.export_run(run, "litert", tmp_path / "other")
