"""Small random checkpoints in the layouts of timm and Transformers."""

import json

import numpy as np
import safetensors.numpy

WIDTH, PATCH = 8, 8
TIMM_LAYERS = {"norm1": (), "norm2": (), "attn.qkv": (3, 1), "attn.proj": (1, 1), "mlp.fc1": (4, 1), "mlp.fc2": (1, 4)}
VIT_LAYERS = {"layernorm_before": (), "layernorm_after": (), "intermediate.dense": (4, 1), "output.dense": (1, 4)}
VIT_LAYERS |= {
    f"attention.{name}": (1, 1) for name in ("attention.query", "attention.key", "attention.value", "output.dense")
}


def write(folder, config, layers, shapes):
    for name, multiples in layers.items():
        shape = tuple(WIDTH * multiple for multiple in multiples) or (WIDTH,)
        shapes = shapes | {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    folder.mkdir(exist_ok=True)
    weights = {name: rng.normal(0, 0.3, shapes[name]).astype("float32") for name in sorted(shapes)}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def timm_folder(folder, extra=None, **model_args):
    model_args = {"embed_dim": WIDTH, "depth": 1, "num_heads": 2, "patch_size": PATCH} | model_args
    config = {"architecture": "vit_tiny_patch16_224", "model_args": model_args}
    config["pretrained_cfg"] = {"mean": [0.5] * 3, "std": [0.5] * 3}
    shapes = {"cls_token": (1, 1, WIDTH), "pos_embed": (1, 5, WIDTH), "head.weight": (3, WIDTH)} | (extra or {})
    shapes |= {"patch_embed.proj.weight": (WIDTH, 3, PATCH, PATCH), "patch_embed.proj.bias": (WIDTH,)}
    return write(
        folder, config, {f"blocks.0.{name}": shape for name, shape in TIMM_LAYERS.items()} | {"norm": ()}, shapes
    )


def transformers_folder(folder, preprocessor=None, **changes):
    config = {"model_type": "vit", "hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config |= {"patch_size": PATCH, "hidden_act": "gelu", "layer_norm_eps": 1e-6} | changes
    projection = "embeddings.patch_embeddings.projection"
    shapes = {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 5, WIDTH)}
    shapes |= {f"{projection}.weight": (WIDTH, 3, PATCH, PATCH), f"{projection}.bias": (WIDTH,)}
    layers = {f"encoder.layer.0.{name}": shape for name, shape in VIT_LAYERS.items()} | {"layernorm": ()}
    write(folder, config, layers, shapes)
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return str(folder)
