"""timm's VisionTransformer, with DeiT and DINOv2, and its DINOv3."""

import itertools
import re
from typing import Any

import numpy as np

from kmae.models.weights.conversion import EXACT_GELU, Converted, Tensors, Unsupported, Weights, choice, shape_of

_NAME = re.compile(r"(?:vit|deit3?)_(\w+)_patch\d+(?:_reg\d)?(?:_gap)?_(?:\d+|(dinov2|dinov3)(?:_qkvb)?)")
# The one size that the weights do not show. Where a family differs, it has its own entry.
_HEADS = {"tiny": 3, "small": 6, "small_plus": 6, "medium": 8, "base": 12, "large": 16, "huge": 16, "huge_plus": 20}
_OTHER_HEADS = {"vit_base_patch16_gap_224": 16, "vit_giant_patch14_dinov2": 24, "vit_giant_patch14_reg4_dinov2": 24}
# These change only training, the original's head, or what the weights show anyway.
_HARMLESS = re.compile(
    r"\w*drop\w*_rate|num_classes|(dynamic_|strict_)?img_size|in_chans|weight_init|patch_size|embed_dim|depth|mlp_ratio"
    r"|qkv_bias|init_values|class_token|reg_tokens|no_embed_class|fc_norm"
)


def convert(config: dict[str, Any], tensors: Tensors) -> Converted:
    if not (named := _NAME.fullmatch(name := config["architecture"])):
        raise Unsupported(f"holds a {name}, which is no ViT that kmae can build")
    tensors.discard("head.")
    norm = "fc_norm" if "fc_norm.weight" in tensors else "norm"
    weights = _embedding(tensors) | {"norm": tensors.layer(norm)}
    for index in itertools.takewhile(lambda index: f"blocks.{index}.norm1.weight" in tensors, itertools.count()):
        weights |= {f"blocks.{index}.{layer}": values for layer, values in _block(tensors, f"blocks.{index}").items()}

    arguments, vit = dict(config.get("model_args") or {}), shape_of(weights)
    pooling = arguments.pop("global_pool", config.get("global_pool") or ("token" if vit["class_token"] else "avg"))
    activation = arguments.pop("act_layer", None) or ("silu" if vit["gated_mlp"] else "gelu")
    vit |= {
        "heads": arguments.pop("num_heads", None) or _OTHER_HEADS.get(name) or choice("size", named[1], _HEADS),
        "pooling": choice(
            "global_pool", pooling, {"token": "class", "avg": "mean" if norm == "norm" else "mean_first"}
        ),
        "exact_gelu": choice("act_layer", activation, {"silu": True} if vit["gated_mlp"] else EXACT_GELU),
        "pixel_mean": config["pretrained_cfg"]["mean"],
        "pixel_std": config["pretrained_cfg"]["std"],
    }
    vit |= {"rotary_base": 100.0, "norm_epsilon": 1e-5} if named[2] == "dinov3" else {}
    if unknown := {name: value for name, value in arguments.items() if not _HARMLESS.fullmatch(name)}:
        raise Unsupported(f"has the model_args {unknown}, which kmae's ViT cannot follow")
    return Converted(vit, weights, antialias=True)


def _embedding(tensors: Tensors) -> Weights:
    weights = {"embedding.projection": tensors.patch_projection("patch_embed.proj")}
    prefix = {name: tensors.pop(name)[0] for name in ("cls_token", "reg_token") if name in tensors}
    if "pos_embed" in tensors:
        positions, count = tensors.pop("pos_embed")[0], sum(map(len, prefix.values()))
        if count and (len(positions) - count) ** 0.5 % 1 == 0:  # the prefix tokens have positions too
            for name, tokens in prefix.items():
                prefix[name], positions = tokens + positions[: len(tokens)], positions[len(tokens) :]
        weights["embedding.positions"] = [positions]
    weights |= {"embedding.class_token": list(prefix["cls_token"])} if "cls_token" in prefix else {}
    return weights | ({"embedding.registers": [prefix["reg_token"]]} if "reg_token" in prefix else {})


def _block(tensors: Tensors, at: str) -> Weights:
    layers = {"attention_norm": "norm1", "qkv": "attn.qkv", "attention_output": "attn.proj", "mlp_norm": "norm2"}
    block = {ours: tensors.layer(f"{at}.{theirs}") for ours, theirs in (layers | {"mlp_output": "mlp.fc2"}).items()}
    hidden = ("fc1",) if f"{at}.mlp.fc1.weight" in tensors else ("fc1_g", "fc1_x")
    block["mlp_hidden"] = tensors.layer(*(f"{at}.mlp.{name}" for name in hidden))
    if (query := tensors.pop(f"{at}.attn.q_bias", None)) is not None:
        block["qkv"].append(np.concatenate([query, 0 * query, tensors.pop(f"{at}.attn.v_bias")]))
    for pattern in (f"{at}.ls{{}}.gamma", f"{at}.gamma_{{}}"):
        if pattern.format(1) in tensors:
            block["scales"] = [np.stack([tensors.pop(pattern.format(branch)) for branch in (1, 2)])]
    return block
