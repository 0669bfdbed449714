"""Finds published weights, and loads every one of them into a model or refuses."""

import contextlib
import functools
import json
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import safetensors.numpy
from PIL import Image

from kmae.models.weights import timm, transformers
from kmae.models.weights.conversion import Tensors, Unsupported, Weights
from tfrecords_builder import InputError

IMAGE_SIZE = 224
IMAGENET = {
    "vit_tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit_base": "google/vit-base-patch16-224",
}
_EXAMPLES = (*IMAGENET.values(), "facebook/dinov2-small", "facebook/vit-mae-base")
_SEEN_CHEST_X_RAYS = re.compile(r"rad[-_]?dino|eva[-_]?x|medical[-_]?mae", re.IGNORECASE)


def caution_about(name: str) -> list[str]:
    """For the report: a medical encoder may have seen the user's test images."""
    if not _SEEN_CHEST_X_RAYS.search(Path(name).name):
        return []
    return [
        f"{Path(name).name} was pretrained on public chest X-rays, ChestX-ray14 and so RSNA's images among them. "
        "Scores on images from such sets may be too high."
    ]


class Published:
    """By their name on Hugging Face, as NAME or NAME@REVISION, or a folder with the same files."""

    def __init__(self, name: str) -> None:
        self.name, self._folder = name, Path(name).expanduser()
        self.revision = None if self._folder.is_dir() else _downloaded(name, "config.json").parent.name
        with self._refusing():
            config = json.loads(self._file("config.json").read_bytes())
            stored = safetensors.numpy.load_file(self._file("model.safetensors"))
            tensors = Tensors({name: np.asarray(values, "float32") for name, values in stored.items()})
            if "pretrained_cfg" in config:
                self.converted = timm.convert(config, tensors)
            elif self._folder.is_dir() and not (self._folder / "preprocessor_config.json").exists():
                warnings.warn(f"{name} has no preprocessor_config.json: taking its family's usual one.", stacklevel=1)
                self.converted = transformers.convert(config, tensors, {})
            else:
                preprocessor = json.loads(self._file("preprocessor_config.json").read_bytes())
                self.converted = transformers.convert(config, tensors, preprocessor)
            if tensors:
                raise Unsupported(
                    f"has {len(tensors)} weights that kmae's ViT has no place for, such as {min(tensors)}"
                )
        self._mean, self._spread = (np.array(self.converted.vit[name]) for name in ("pixel_mean", "pixel_std"))

    def vit_arguments(self, channels: int) -> dict[str, Any]:
        if channels not in (1, len(self._mean)):
            raise InputError(f"{self.name} takes no images of {channels} channels. Build the data with --channels=1.")
        grey = {"pixel_mean": [float(self._mean.mean())], "pixel_std": [float(self._spread.mean())]}
        return self.converted.vit | (grey if channels == 1 else {})

    def load_encoder(self, vit: Any) -> None:
        """On one channel, the ViT then gives what the original gives for that grey image in RGB."""
        with self._refusing():
            weights = {
                path: values for path, values in self.converted.weights.items() if not path.startswith("decoder.")
            }
            (kernel, bias), mean, spread = weights["embedding.projection"], self._mean, self._spread
            if vit.image_shape[2] == 1:
                bias = bias + np.einsum("yxcw,c->w", kernel, (mean.mean() - mean) / spread)
                kernel = np.einsum("yxcw,c->yxw", kernel, spread.mean() / spread)
            weights["embedding.projection"] = [kernel.reshape(-1, len(bias)), bias]
            if not vit.rotary_base and "embedding.positions" not in weights:
                raise Unsupported("has no positions")
            self._assign(vit, weights, vit.grid)

    def load_decoder(self, autoencoder: Any) -> None:
        with self._refusing():
            weights = {path: values for path, values in self.converted.weights.items() if path.startswith("decoder.")}
            if autoencoder.backbone.image_shape[2] == 1:  # the mean of the channels, in grey's scale
                shares, drawn = self._spread / self._spread.sum(), weights["decoder.to_pixels"]
                weights["decoder.to_pixels"] = [v.reshape(*v.shape[:-1], -1, len(shares)) @ shares for v in drawn]
            self._assign(autoencoder, weights, autoencoder.backbone.grid)

    def _assign(self, model: Any, weights: Weights, grid: tuple[int, int]) -> None:
        for path, values in weights.items():
            try:
                target = functools.reduce(_child, path.split("."), model)
                values = [self._regridded(values[0], grid)] if path.endswith("positions") else values
                for variable, value in zip(getattr(target, "weights", [target]), values, strict=True):
                    variable.assign(value)
            except (AttributeError, IndexError, ValueError):
                raise Unsupported(f"has a {path} of shape {values[0].shape}, which does not fit this ViT") from None

    def _regridded(self, positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
        """Bicubic interpolation of a square grid of positions."""
        side, size = math.isqrt(len(positions)), grid[::-1]
        planes = np.ascontiguousarray(positions.T).reshape(positions.shape[1], side, side)
        if self.converted.antialias:
            resized = [np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC)) for plane in planes]
        else:
            resized = [cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC) for plane in planes]
        return np.reshape(resized, (len(planes), -1)).T

    def _file(self, name: str) -> Path:
        if not self._folder.is_dir():
            return _downloaded(f"{self.name.partition('@')[0]}@{self.revision}", name)
        if not (self._folder / name).is_file():
            raise InputError(f"{self._folder} is neither a run nor published weights: it has no {name}.")
        return self._folder / name

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (Unsupported, KeyError) as error:
            fault = f"lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{self.name} {fault}. kmae reads models laid out like {', '.join(_EXAMPLES)}.") from None
        except (ValueError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"The files of {self.name} are damaged ({error}). Download them again.") from None


def _child(parent: Any, name: str) -> Any:
    return parent[int(name)] if name.isdigit() else getattr(parent, name)


@functools.cache
def _downloaded(preset: str, name: str) -> Path:
    repository, _, revision = preset.partition("@")
    repository = next((known for known in _EXAMPLES if known.endswith(f"/{repository}")), repository)
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository) or Path(repository).parent.is_dir():  # a mistyped path
        raise InputError(f"{preset} is no folder and no published weights, which are named like {_EXAMPLES[-2]}.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision or None))
    except Exception as error:
        raise InputError(
            f"{name} of {repository} could not be downloaded from huggingface.co ({type(error).__name__}). "
            "Check the name and the connection, or put its .json and .safetensors files in a folder and name that."
        ) from error
