"""Transformers' ViT, ViTMAE and DINOv2."""

from typing import Any

import numpy as np

from kmae.models.weights.architecture import EXACT_GELU, Architecture, Converted, Tensors, choice

_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_USUAL_PIXELS = {"vit": {"image_mean": 0.5, "image_std": 0.5}, "vit_mae": _IMAGENET, "dinov2": _IMAGENET}
_LAYERS = ("attention_norm", "mlp_norm", "mlp_hidden", "mlp_output")
_VIT_LAYERS = ("layernorm_before", "layernorm_after", "intermediate.dense", "output.dense")
_DINOV2_LAYERS = ("norm1", "norm2", "mlp.fc1", "mlp.fc2")


def architecture(config: dict[str, Any], preprocessor: dict[str, Any]) -> Architecture:
    pixels = choice("model_type", config["model_type"], _USUAL_PIXELS) | preprocessor
    choice("use_swiglu_ffn", config.get("use_swiglu_ffn", False), {False: None})
    mean, spread = (pixels["image_mean"], pixels["image_std"]) if pixels.get("do_normalize", True) else (0, 1)
    white = 255 * (pixels.get("rescale_factor", 1 / 255) if pixels.get("do_rescale", True) else 1)
    channels, is_dinov2 = np.ones(config.get("num_channels", 3)), config["model_type"] == "dinov2"
    vit = {
        "patch_size": config["patch_size"],
        "width": config["hidden_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "qkv_bias": config.get("qkv_bias", True),
        "layer_scale": is_dinov2,
        "exact_gelu": choice("hidden_act", config["hidden_act"], EXACT_GELU),
        "norm_epsilon": config["layer_norm_eps"],
        "pixel_mean": (channels * mean / white).tolist(),
        "pixel_std": (channels * spread / white).tolist(),
        "class_token": True,
    }
    decoder = None
    if "ViTMAEForPreTraining" in config.get("architectures", ()):
        decoder = {
            "decoder_kind": "full",
            "decoder_width": config["decoder_hidden_size"],
            "decoder_depth": config["decoder_num_hidden_layers"],
            "decoder_heads": config["decoder_num_attention_heads"],
            "normalize_targets": config["norm_pix_loss"],
        }

    def convert(tensors: Tensors) -> Converted:
        for name in list(tensors):  # a model with a head keeps its encoder under a prefix
            tensors[name.removeprefix("vit.").removeprefix("dinov2.")] = tensors.pop(name)
        tensors.discard("classifier.", "pooler.", "embeddings.mask_token")
        positions = tensors.pop("embeddings.position_embeddings")[0]
        converted = {
            "embedding.projection": tensors.patch_projection("embeddings.patch_embeddings.projection"),
            "embedding.class_token": [tensors.pop("embeddings.cls_token").ravel()],
            "embedding.class_position": [positions[0]],
            "embedding.positions": [positions[1:]],
            "norm": tensors.layer("layernorm"),
        }
        for index in range(vit["depth"]):
            converted |= _block(tensors, f"encoder.layer.{index}", f"blocks.{index}", is_dinov2)
        return converted | (_decoder(tensors, decoder["decoder_depth"]) if decoder else {})

    return Architecture(vit, convert, antialias=False, decoder=decoder)


def _decoder(tensors: Tensors, depth: int) -> Converted:
    converted = {
        "decoder.positions": [tensors.pop("decoder.decoder_pos_embed")[0, 1:]],  # the class token's is all zeros
        "decoder.mask_token": [tensors.pop("decoder.mask_token").ravel()],
        "decoder.widen": tensors.layer("decoder.decoder_embed"),
        "decoder.norm": tensors.layer("decoder.decoder_norm"),
        "decoder.to_pixels": tensors.layer("decoder.decoder_pred"),
    }
    for index in range(depth):
        converted |= _block(tensors, f"decoder.decoder_layers.{index}", f"decoder.blocks.{index}", is_dinov2=False)
    return converted


def _block(tensors: Tensors, theirs: str, ours: str, is_dinov2: bool) -> Converted:
    names = zip(_LAYERS, _DINOV2_LAYERS if is_dinov2 else _VIT_LAYERS, strict=True)
    block = {layer: tensors.layer(f"{theirs}.{name}") for layer, name in names}
    block["qkv"] = tensors.layer(*(f"{theirs}.attention.attention.{part}" for part in ("query", "key", "value")))
    block["attention_output"] = tensors.layer(f"{theirs}.attention.output.dense")
    if is_dinov2:
        block["scales"] = [np.stack([tensors.pop(f"{theirs}.layer_scale{n}.lambda1") for n in (1, 2)])]
    return {f"{ours}.{layer}": values for layer, values in block.items()}
