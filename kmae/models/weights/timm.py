"""timm's VisionTransformer."""

import re
from typing import Any

import numpy as np

from kmae.models.weights.architecture import EXACT_GELU, Architecture, Converted, Tensors, Unsupported, choice

_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
_LAYERS = {
    "attention_norm": "norm1",
    "qkv": "attn.qkv",
    "attention_output": "attn.proj",
    "mlp_norm": "norm2",
    "mlp_hidden": "mlp.fc1",
    "mlp_output": "mlp.fc2",
}
# These change only training, the original's head, or what the weights' shapes say anyway.
_HARMLESS = re.compile(r"\w*drop\w*_rate|num_classes|(dynamic_|strict_)?img_size|in_chans|weight_init|mlp_ratio")


def architecture(config: dict[str, Any]) -> Architecture:
    if not (named := re.fullmatch(rf"vit_({'|'.join(_SIZES)})_patch(\d+)_\d+", config["architecture"])):
        raise Unsupported(f"holds a {config['architecture']}, which is no plain ViT")
    arguments, (width, depth, heads) = dict(config.get("model_args") or {}), _SIZES[named[1]]
    choice("global_pool", arguments.pop("global_pool", config.get("global_pool", "token")), {"token": None})
    vit = {
        "patch_size": arguments.pop("patch_size", int(named[2])),
        "width": arguments.pop("embed_dim", width),
        "depth": arguments.pop("depth", depth),
        "heads": arguments.pop("num_heads", heads),
        "qkv_bias": arguments.pop("qkv_bias", True),
        "layer_scale": bool(arguments.pop("init_values", None)),
        "exact_gelu": choice("act_layer", arguments.pop("act_layer", None) or "gelu", EXACT_GELU),
        "pixel_mean": config["pretrained_cfg"]["mean"],
        "pixel_std": config["pretrained_cfg"]["std"],
        "class_token": True,
    }
    if unknown := {name: value for name, value in arguments.items() if not _HARMLESS.fullmatch(name)}:
        raise Unsupported(f"has the model_args {unknown}, which kmae's ViT cannot follow")

    def convert(tensors: Tensors) -> Converted:
        tensors.discard("head.")
        positions = tensors.pop("pos_embed")[0]
        converted = {
            "embedding.projection": tensors.patch_projection("patch_embed.proj"),
            "embedding.class_token": [tensors.pop("cls_token").ravel()],
            "embedding.class_position": [positions[0]],
            "embedding.positions": [positions[1:]],
            "norm": tensors.layer("norm"),
        }
        for block in (f"blocks.{index}" for index in range(vit["depth"])):
            converted |= {f"{block}.{ours}": tensors.layer(f"{block}.{theirs}") for ours, theirs in _LAYERS.items()}
            if vit["layer_scale"]:
                converted[f"{block}.scales"] = [np.stack([tensors.pop(f"{block}.ls{n}.gamma") for n in (1, 2)])]
        return converted

    return Architecture(vit, convert, antialias=True)
