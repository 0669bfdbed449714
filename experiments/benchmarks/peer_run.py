"""The fastest peer on the thesis's whole method: MAE, then triplets, with a probe on all training images each epoch.

It gets its images as arrays on the device, the thesis's crops and flips, and the epochs and learning rates of kmae's
default recipe, which learn much sooner than the thesis's own.
"""

import json
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.cell import Cell
from experiments.benchmarks.peers import DEVICE, Peer, compiled, mixed_precision


def cropped(pixels: Tensor) -> Tensor:
    side, mirror, right, down = torch.rand(4, len(pixels), device=DEVICE)
    side, zero = 0.45 + 0.55 * side, 0 * side
    rows = [side * (mirror - 0.5).sign(), zero, (1 - side) * (2 * right - 1), zero, side, (1 - side) * (2 * down - 1)]
    grid = functional.affine_grid(torch.stack(rows, dim=1).view(-1, 2, 3), list(pixels.shape), align_corners=False)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def centred(pixels: Tensor) -> Tensor:
    return (pixels - 127.5) * 4


def epochs_of(
    peer: Peer, stage: dict[str, Any], images: Tensor, labels: Tensor, draw: Callable[[], Tensor]
) -> Iterator[int]:
    """Trains, and yields after each epoch. `draw` gives an epoch's positions, (steps, batch)."""
    groups = [
        {"params": [p for p in peer.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.05 * decays}
        for decays in (True, False)
    ]
    optimizer, total = torch.optim.AdamW(groups, stage["rate"], (0.9, 0.95), fused=True), stage["epochs"] * len(draw())
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / (0.1 * total)) * (1 + math.cos(math.pi * step / total)) / 2
    )
    forward = compiled(peer)
    for epoch in range(stage["epochs"]):
        peer.train()
        for rows in draw():
            batch = cropped(centred(images[rows]))
            with mixed_precision():
                loss = forward(batch, labels[rows])
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        yield epoch + 1


def hand_over(autoencoder: Any, vit: Any) -> None:
    vit.blocks.load_state_dict(autoencoder.encoder[:-1].state_dict())
    vit.norm.load_state_dict(autoencoder.encoder[-1].state_dict())
    projection = vit.patch_embed.proj
    projection.weight.data = autoencoder.embed.weight.data.view(projection.weight.movedim(1, -1).shape).movedim(-1, 1)
    projection.bias.data, vit.pos_embed.data[0, 1:] = autoencoder.embed.bias.data, autoencoder.positions.weight.data


@torch.no_grad()
def embedded(peer: Peer, images: Tensor) -> np.ndarray:
    peer.eval()
    with mixed_precision():
        parts = [peer.head(peer.encoder(centred(part) / 255)).float() for part in images.split(64)]
    return functional.normalize(torch.cat(parts)).cpu().numpy()


def main(job: dict[str, Any]) -> None:
    torch.manual_seed(job["seed"])
    arrays = np.load(job["arrays"])
    images, held_out = (torch.from_numpy(arrays[name]).movedim(-1, 1).to(DEVICE) for name in ("train", "validation"))
    labels, batch = torch.from_numpy(arrays["train_labels"]).long().to(DEVICE), job["batch_size"]
    cells = (
        Cell("timm", task, job["backbone"], images.shape[2], images.shape[1], batch, 0, "auto", "")
        for task in ("mae", "triplet")
    )
    pretrainer, tuner = (Peer(cell).to(DEVICE) for cell in cells)
    for table in (pretrainer.autoencoder.positions, pretrainer.autoencoder.decoder_positions):
        torch.nn.init.normal_(table.weight, std=0.2)

    def shuffled() -> Tensor:
        return torch.randperm(len(images))[: len(images) // batch * batch].view(-1, batch)

    def balanced() -> Tensor:
        steps = max(math.ceil(len(images) / batch), job["finetune"]["min_steps"])
        return torch.multinomial(1 / labels.bincount()[labels], steps * batch, replacement=True).view(-1, batch)

    list(epochs_of(pretrainer, job["pretrain"], images, labels, shuffled))
    hand_over(pretrainer.autoencoder, tuner.encoder)
    for epoch in epochs_of(tuner, job["finetune"], images, labels, balanced):
        probe = LogisticRegression(class_weight="balanced", max_iter=200).fit(embedded(tuner, images), labels.cpu())
        pair = arrays["validation_labels"], probe.predict(embedded(tuner, held_out))
        grades = job["metric"] == "quadratic_kappa"
        score = (
            metrics.cohen_kappa_score(*pair, weights="quadratic") if grades else metrics.balanced_accuracy_score(*pair)
        )
        print(f"finetune {epoch} val_{job['metric']} {score:.3f}", flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
