"""Synthetic chest phantoms, for trying the software without any patient's data."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from tfrecords_builder import InputError


def draw_phantom(rng: np.random.Generator, opacity: bool, size: int = 96) -> np.ndarray:
    """A body with lungs, ribs, a spine and a heart, and with or without a bright patch in one lung."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] * rng.uniform(0.85, 1.15, (2, 1, 1))
    tilt = rng.uniform(-0.12, 0.12)
    y, x = y + tilt * x + rng.uniform(-0.1, 0.1), x - tilt * y + rng.uniform(-0.1, 0.1)

    def blob(centre_x: float, centre_y: float, width: float, height: float, sharpness: float = 12) -> np.ndarray:
        return (1 - np.tanh(sharpness / 2 * (np.hypot((x - centre_x) / width, (y - centre_y) / height) - 1))) / 2

    lungs = sum(blob(side * 0.4, -0.05, rng.uniform(0.27, 0.33), rng.uniform(0.55, 0.7)) for side in (-1, 1))
    ribs = np.sin(rng.uniform(18, 26) * (y - 0.5 * x**2) + rng.uniform(0, 2 * np.pi))
    image = 0.62 * blob(0, 0.15, 0.92, 1.25) - (0.42 - 0.05 * ribs) * lungs + 0.15 * blob(0, 0, 0.07, 2)
    image += 0.25 * blob(0.12, 0.3, rng.uniform(0.18, 0.26), 0.24) * lungs
    if opacity:
        radius = rng.uniform(0.17, 0.28)
        place = rng.choice([-1, 1]) * rng.uniform(0.35, 0.48), rng.uniform(-0.35, 0.2)
        image += rng.uniform(0.3, 0.45) * blob(*place, radius, radius, sharpness=6) * lungs
    image = image * rng.uniform(0.9, 1.15) + rng.uniform(0, 0.08) + rng.normal(0, 0.02, image.shape)
    return (255 * image).clip(0, 255).astype("uint8")


def write_phantoms(folder: str | os.PathLike[str], labelled: int = 800, unlabelled: int = 400, seed: int = 0) -> Path:
    """Writes the class folders `normal` and `opacity`, and `unlabelled`, into a new or empty folder."""
    folder, rng = Path(folder), np.random.default_rng(seed)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Name a new folder for the phantoms.")
    for number in range(labelled + unlabelled):
        opacity = number % 5 < 2
        name = "unlabelled" if number >= labelled else "opacity" if opacity else "normal"
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_phantom(rng, opacity)).save(folder / name / f"phantom{number:05}.png", compress_level=1)
    return folder
