"""Prediction speed on the CPU: kmae, whole and cut to half its blocks, beside PyTorch and ONNX Runtime.

python -m experiments.benchmarks --suites=prediction

Every contender gets uint8 batches in memory, singly or as many as kmae chooses, and gives probabilities. The peers
run timm's ViT of the same shape, "eager", compiled ("timm"), and as PyTorch exports it ("onnxruntime").
"""

import dataclasses
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.cell import Cell

MODELS = {"vit_micro": (64, 64, 10), "vit_small": (320, 5, 3)}  # image size, batch size, batches in a round
CONTENDERS = {
    "float32": ("kmae", "kmae pruned", "eager", "timm", "onnxruntime"),
    "auto": ("kmae", "timm"),
}
_AT_BATCH_1 = ("kmae", "eager", "onnxruntime")

Predict = Callable[[np.ndarray], Any]


def ours(cell: Cell) -> Predict:
    import kmae
    from kmae.deployment.readout import Readout

    vit = kmae.ViT.from_preset(cell.backbone, (cell.image_size, cell.image_size, 1), precision=cell.precision)
    classifier = kmae.Classifier(vit.truncated(vit.depth // 2) if "pruned" in cell.contender else vit, 2)
    return Readout(classifier).predict_on_batch


def theirs(cell: Cell) -> Predict:
    import torch

    from experiments.benchmarks.peers import Peer

    peer = Peer(dataclasses.replace(cell, contender="timm", task="predict")).eval()
    shape = (cell.batch_size, 1, cell.image_size, cell.image_size)  # with one channel, the same bytes as kmae's
    if "onnx" in cell.contender:
        example = (torch.zeros(shape, dtype=torch.uint8), None)
        with tempfile.TemporaryDirectory() as scratch:
            torch.onnx.export(peer, example, path := Path(scratch) / "vit.onnx", input_names=["pixels"], verbose=False)
            session = onnx_runtime(path)
        return lambda pixels: session(pixels.reshape(shape))
    forward = torch.compile(peer) if cell.contender == "timm" else peer
    mixed = cell.precision == "auto" and torch.cpu._is_avx512_bf16_supported()

    def predict(pixels: np.ndarray) -> Any:
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            return forward(torch.from_numpy(pixels.reshape(shape)), None)

    return predict


def onnx_runtime(path: Path) -> Predict:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()  # by default it counts physical cores only
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})


def compete(cell: Cell) -> None:
    shape = (cell.batch_size, cell.image_size, cell.image_size, 1)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    predict = ours(cell) if cell.contender.startswith("kmae") else theirs(cell)
    for _ in range(2):
        predict(pixels)
    for _ in cell.turns():
        for _ in range(cell.steps):
            predict(pixels)


def main(peer_python: str | None = None, backbones: tuple[str, ...] = tuple(MODELS), rounds: int = 5) -> None:
    from experiments.benchmarks.race import race  # the peers' Python need not have pandas

    for backbone in backbones:
        size, batch_size, steps = MODELS[backbone]
        cells = [
            ("prediction", Cell(name, f"{precision}, batch {batch}", backbone, size, 1, batch, repeats, precision, ""))
            for batch, repeats in ((batch_size, steps), (1, 3 * steps))
            for precision, names in CONTENDERS.items()
            for name in names
            if batch > 1 or (precision == "float32" and name in _AT_BATCH_1)
        ]
        print(f"\n{backbone}, {size} px", race(cells, rounds, peer_python), sep="\n", flush=True)


if __name__ == "__main__":
    compete(Cell.from_arguments())
