"""Published ViT weights in timm's or Transformers' layout, read without PyTorch."""

import functools
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from kmae.models.mae import MaskedAutoencoder
from kmae.models.presets import SIZES
from kmae.models.transformer import Block
from kmae.models.vit import ViT
from tfrecords_builder import InputError

IMAGE_SIZE = 224
IMAGENET = {
    "vit_tiny": "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k",
    "vit_base": "google/vit-base-patch16-224",
}
PRESETS = (*IMAGENET.values(), "facebook/dinov2-small", "facebook/vit-mae-base")

_IMAGENET_PIXELS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_TRANSFORMERS_PIXELS = {"vit": ((0.5,) * 3, (0.5,) * 3), "dinov2": _IMAGENET_PIXELS, "vit_mae": _IMAGENET_PIXELS}
# Transformers' names -> timm's, in this order.
_RENAMES = {
    r"^vit\.": "",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
}

Weights = dict[str, np.ndarray]


def imagenet_weights(size: str) -> str:
    if size not in IMAGENET:
        raise InputError(f"{size} has no ImageNet weights. Choose a --backbone from {', '.join(IMAGENET)}.")
    return IMAGENET[size]


def describe(preset: str) -> dict[str, Any]:
    """The size's name and the patch size of published weights."""
    arguments = _vit_arguments(preset)
    sizes = [name for name, size in SIZES.items() if size.width == arguments["width"]]
    return {"backbone": sizes[0] if sizes else "of another size", "patch_size": arguments["patch_size"]}


def published_vit(preset: str, image_shape: Sequence[int] | None, **overrides: Any) -> ViT:
    """On one channel, it gives what the original gives for that grey image in RGB."""
    arguments, weights = _vit_arguments(preset), _weights(preset)
    image_shape = image_shape or (IMAGE_SIZE, IMAGE_SIZE, 3)
    if image_shape[2] not in (1, 3) or overrides.get("patch_size", arguments["patch_size"]) != arguments["patch_size"]:
        raise InputError(f"{preset} takes 1 or 3 channels in patches of {arguments['patch_size']} px.")
    kernel, bias = weights["patch_embed.proj.weight"].transpose(2, 3, 1, 0), weights["patch_embed.proj.bias"]
    if image_shape[2] == 1:
        mean, spread = np.array(arguments["pixel_mean"]), np.array(arguments["pixel_std"])
        bias = bias + np.einsum("yxcw,c->w", kernel, (mean.mean() - mean) / spread)
        kernel = np.einsum("yxcw,c->yxw", kernel, spread.mean() / spread)
        arguments |= {"pixel_mean": (float(mean.mean()),), "pixel_std": (float(spread.mean()),)}

    vit = ViT(image_shape, **arguments | overrides)
    vit.embedding.projection.set_weights([kernel.reshape(-1, vit.width), bias])
    vit.embedding.positions.assign(_regridded(weights["pos_embed"][0, 1:], vit.grid, preset))
    if vit.class_token:
        vit.embedding.class_token.assign(weights["cls_token"].ravel())
        vit.embedding.class_position.assign(weights["pos_embed"][0, 0])
    for index, block in enumerate(vit.blocks):
        _load_block(block, weights, f"blocks.{index}")
    _load(vit.norm, weights, "norm")
    return vit


def autoencoder_around(vit: ViT, preset: str, new_decoder: dict[str, Any], **kwargs: Any) -> MaskedAutoencoder:
    """With the preset's decoder if it has one, and otherwise with a new one that takes these settings."""
    config = {} if preset in SIZES else _config(preset)
    if "decoder_hidden_size" not in config:
        return MaskedAutoencoder(vit, **new_decoder | kwargs)
    published = {
        "decoder_kind": "full",
        "decoder_width": config["decoder_hidden_size"],
        "decoder_depth": config["decoder_num_hidden_layers"],
        "decoder_heads": config["decoder_num_attention_heads"],
        "normalize_targets": config["norm_pix_loss"],
    }
    autoencoder, weights = MaskedAutoencoder(vit, **published | kwargs), _weights(preset)
    decoder = autoencoder.decoder
    decoder.positions.assign(_regridded(weights["decoder.decoder_pos_embed"][0, 1:], vit.grid, preset))
    decoder.mask_token.assign(weights["decoder.mask_token"].ravel())
    _load(decoder.widen, weights, "decoder.decoder_embed")
    for index, block in enumerate(decoder.blocks):
        _load_block(block, weights, f"decoder.decoder_layers.{index}")
    _load(decoder.norm, weights, "decoder.decoder_norm")
    kernel, bias = weights["decoder.decoder_pred.weight"].T, weights["decoder.decoder_pred.bias"]
    if vit.image_shape[2] == 1:  # the mean of the three channels, in grey's scale
        spread = np.array(_vit_arguments(preset)["pixel_std"])
        kernel, bias = (values.reshape(*values.shape[:-1], -1, 3) @ spread / spread.sum() for values in (kernel, bias))
    decoder.to_pixels.set_weights([kernel, bias])
    return autoencoder


def _file(preset: str, name: str) -> Path:
    folder = Path(preset).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise InputError(f"{folder} is neither a run nor published weights: it has no {name}.")
        return folder / name
    repository = next((known for known in PRESETS if preset in (known, known.partition("/")[2])), None)
    if repository is None:
        raise InputError(f"{preset} is no folder and no preset. The presets are {', '.join([*SIZES, *PRESETS])}.")
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:
        raise InputError(
            f"{name} of {repository} could not be downloaded from huggingface.co ({type(error).__name__}). "
            "Check the connection, or put its config.json and model.safetensors in a folder and name that."
        ) from error


@functools.cache
def _config(preset: str) -> dict[str, Any]:
    path = _file(preset, "config.json")
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None


def _vit_arguments(preset: str) -> dict[str, Any]:
    config = _config(preset)
    timm = re.fullmatch(r"(vit_(?:tiny|small|base))_patch(\d+)_\d+", config.get("architecture", ""))
    if timm:
        size, pixels = SIZES[timm[1]], (config["pretrained_cfg"]["mean"], config["pretrained_cfg"]["std"])
        shape, epsilon = (int(timm[2]), size.width, size.depth, size.heads), 1e-6
    elif config.get("model_type") in _TRANSFORMERS_PIXELS and not config.get("use_swiglu_ffn"):
        shape = tuple(config[key] for key in ("patch_size", "hidden_size", "num_hidden_layers", "num_attention_heads"))
        pixels, epsilon = _TRANSFORMERS_PIXELS[config["model_type"]], config["layer_norm_eps"]
    else:
        raise InputError(f"{preset} holds no plain ViT. kmae reads models laid out like {', '.join(PRESETS)}.")
    return {
        **dict(
            zip(("patch_size", "width", "depth", "heads", "pixel_mean", "pixel_std"), (*shape, *pixels), strict=True)
        ),
        "class_token": True,
        "exact_gelu": True,
        "norm_epsilon": epsilon,
        "layer_scale": "layerscale_value" in config,
    }


def _weights(preset: str) -> Weights:
    import safetensors.numpy

    path = _file(preset, "model.safetensors")
    try:
        stored = safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Download it again.") from None
    for pattern, replacement in _RENAMES.items():
        stored = {re.sub(pattern, replacement, name): values for name, values in stored.items()}
    return {name: np.asarray(values, "float32") for name, values in stored.items()}


def _load(layer: Any, weights: Weights, *names: str) -> None:
    """Several names are joined side by side."""
    joined = (np.concatenate([weights[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
    layer.set_weights([values.T for values in joined])


def _load_block(block: Block, weights: Weights, prefix: str) -> None:
    parts = ["qkv"] if f"{prefix}.attn.qkv.weight" in weights else ["query", "key", "value"]
    _load(block.qkv, weights, *(f"{prefix}.attn.{part}" for part in parts))
    _load(block.attention_norm, weights, f"{prefix}.norm1")
    _load(block.attention_output, weights, f"{prefix}.attn.proj")
    _load(block.mlp_norm, weights, f"{prefix}.norm2")
    _load(block.mlp_hidden, weights, f"{prefix}.mlp.fc1")
    _load(block.mlp_output, weights, f"{prefix}.mlp.fc2")
    if block.style.layer_scale:
        block.scales.assign(np.stack([weights[f"{prefix}.layer_scale{branch}.lambda1"] for branch in (1, 2)]))


def _regridded(positions: np.ndarray, grid: tuple[int, int], preset: str) -> np.ndarray:
    """Bicubic interpolation of a square grid of positions. timm antialiases as Pillow does; Transformers does not."""
    side, size = math.isqrt(len(positions)), grid[::-1]
    planes = np.ascontiguousarray(positions.T).reshape(-1, side, side)
    if "model_type" in _config(preset):
        resized = [cv2.resize(plane, size, interpolation=cv2.INTER_CUBIC) for plane in planes]
    else:
        resized = [np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC)) for plane in planes]
    return np.reshape(resized, (len(planes), -1)).T
