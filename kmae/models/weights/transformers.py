"""Transformers' ViT, ViTMAE, DINOv2 with or without registers, and DINOv3."""

import re
from typing import Any

import numpy as np

from kmae.models.weights.conversion import EXACT_GELU, Converted, Tensors, Weights, choice, shape_of

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_USUAL_PIXELS: dict[str, dict[str, Any]] = {"vit": {"image_mean": 0.5, "image_std": 0.5}}
_USUAL_PIXELS |= dict.fromkeys(("vit_mae", "dinov2", "dinov2_with_registers", "dinov3_vit"), _IMAGENET)
# For each of our layers, the names that it has in one model or another. Those of a tuple lie side by side.
_LAYERS: dict[str, list[tuple[str, ...]]] = {
    "attention_norm": [("layernorm_before",), ("norm1",)],
    "qkv": [
        tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
        tuple(f"attention.{part}_proj" for part in "qkv"),
    ],
    "attention_output": [("attention.output.dense",), ("attention.o_proj",)],
    "mlp_norm": [("layernorm_after",), ("norm2",)],
    "mlp_hidden": [
        *[("intermediate.dense",), ("mlp.fc1",), ("mlp.weights_in",)],
        *[("mlp.gate_proj", "mlp.up_proj"), ("mlp.up_proj",)],
    ],
    "mlp_output": [("output.dense",), ("mlp.fc2",), ("mlp.weights_out",), ("mlp.down_proj",)],
}


def convert(config: dict[str, Any], tensors: Tensors, preprocessor: dict[str, Any]) -> Converted:
    pixels, kind = choice("model_type", config["model_type"], _USUAL_PIXELS) | preprocessor, config["model_type"]
    for name in list(tensors):  # a model with a head keeps its encoder under a prefix
        tensors[re.sub(r"^((vit|dinov\w+|model|encoder)\.)+", "", name)] = tensors.pop(name)
    tensors.discard("classifier.", "pooler.", "embeddings.mask_token")
    weights = {"embedding.class_token": [tensors.pop("embeddings.cls_token").ravel()]}
    if (registers := tensors.pop("embeddings.register_tokens", np.empty((1, 0)))[0]).size:
        weights["embedding.registers"] = [registers]
    if kind == "dinov3_vit":
        weights["embedding.projection"] = tensors.patch_projection("embeddings.patch_embeddings")
    else:
        positions = tensors.pop("embeddings.position_embeddings")[0]
        weights |= {"embedding.class_position": [positions[0]], "embedding.positions": [positions[1:]]}
        weights["embedding.projection"] = tensors.patch_projection("embeddings.patch_embeddings.projection")
    weights["norm"] = tensors.layer("norm" if kind == "dinov3_vit" else "layernorm")
    for index in range(config["num_hidden_layers"]):
        weights |= _block(tensors, f"layer.{index}", f"blocks.{index}")

    mean, spread = (pixels["image_mean"], pixels["image_std"]) if pixels.get("do_normalize", True) else (0, 1)
    white = 255 * (pixels.get("rescale_factor", 1 / 255) if pixels.get("do_rescale", True) else 1)
    channels, vit = np.ones(config.get("num_channels", 3)), shape_of(weights)
    activation = "silu" if config.get("use_swiglu_ffn") else config["hidden_act"]
    vit |= {
        "heads": config["num_attention_heads"],
        "exact_gelu": choice("hidden_act", activation, {"silu": True} if vit["gated_mlp"] else EXACT_GELU),
        "norm_epsilon": config["layer_norm_eps"],
        "rotary_base": config["rope_theta"] if kind == "dinov3_vit" else None,
        "pixel_mean": (channels * mean / white).tolist(),
        "pixel_std": (channels * spread / white).tolist(),
    }
    if "decoder.mask_token" not in tensors:
        return Converted(vit, weights, antialias=kind == "dinov2_with_registers")
    decoder = {
        "decoder_kind": "full",
        "decoder_width": config["decoder_hidden_size"],
        "decoder_depth": config["decoder_num_hidden_layers"],
        "decoder_heads": config["decoder_num_attention_heads"],
        "normalize_targets": config["norm_pix_loss"],
    }
    return Converted(vit, weights | _decoder(tensors, decoder["decoder_depth"]), antialias=False, decoder=decoder)


def _decoder(tensors: Tensors, depth: int) -> Weights:
    weights = {
        "decoder.positions": [tensors.pop("decoder.decoder_pos_embed")[0, 1:]],  # the class token's is all zeros
        "decoder.mask_token": [tensors.pop("decoder.mask_token").ravel()],
        "decoder.widen": tensors.layer("decoder.decoder_embed"),
        "decoder.norm": tensors.layer("decoder.decoder_norm"),
        "decoder.to_pixels": tensors.layer("decoder.decoder_pred"),
    }
    for index in range(depth):
        weights |= _block(tensors, f"decoder.decoder_layers.{index}", f"decoder.blocks.{index}")
    return weights


def _block(tensors: Tensors, theirs: str, ours: str) -> Weights:
    block = {}
    for layer, known in _LAYERS.items():
        names = next((names for names in known if f"{theirs}.{names[0]}.weight" in tensors), known[0])
        block[f"{ours}.{layer}"] = tensors.layer(*(f"{theirs}.{name}" for name in names))
    if f"{theirs}.layer_scale1.lambda1" in tensors:
        block[f"{ours}.scales"] = [np.stack([tensors.pop(f"{theirs}.layer_scale{n}.lambda1") for n in (1, 2)])]
    return block
