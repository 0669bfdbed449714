"""Saves the weights and outputs of the original PyTorch models. A script, as PyTorch and TensorFlow clash."""

import sys

import numpy as np
import torch


def thesis(images):
    import vit_pytorch

    vit = vit_pytorch.ViT(image_size=320, patch_size=20, num_classes=1, dim=384, depth=12, heads=6, mlp_dim=1536)
    mae = vit_pytorch.MAE(encoder=vit, decoder_dim=512, decoder_depth=2).eval()
    for name, weight in mae.named_parameters():
        if weight.ndim == 1 and name != "mask_token":
            weight += 0.1 * torch.randn_like(weight)  # or a mixed-up norm or bias would go unnoticed
    found = {}
    mae.to_pixels.register_forward_hook(lambda module, inputs, output: found.update(predicted=output))
    torch.manual_seed(1)
    order = torch.rand(len(images), 256).argsort(dim=-1)
    torch.manual_seed(1)
    return {"loss": mae(images), "order": order, "logits": vit(images), **found, **mae.state_dict()}


def published(images, name):
    import timm
    import transformers

    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, img_size=images.shape[-1]).eval()
        mean, spread = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    else:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        mean, spread = processor.image_mean, processor.image_std
    scaled = (images - torch.tensor(mean)[:, None, None]) / torch.tensor(spread)[:, None, None]
    if name.startswith("timm/"):
        return {"features": model(scaled)}
    if "mae" not in name:
        return {"features": transformers.AutoModel.from_pretrained(name)(scaled).last_hidden_state[:, 0]}
    model, noise = transformers.ViTMAEForPreTraining.from_pretrained(name), torch.rand(len(images), 196)
    output = model(scaled, noise=noise)
    model.config.mask_ratio = model.vit.embeddings.config.mask_ratio = 0.0
    features = model.vit(scaled).last_hidden_state[:, 0]
    return {"features": features, "order": (-noise).argsort(dim=1), "drawn": output.logits, "loss": output.loss}


def shaken(model):
    for weight in model.parameters():
        weight += 0.1 * torch.randn_like(weight)  # or a mixed-up norm or bias would go unnoticed
    return model.eval()


def folders(images, root):
    """Small random models, each saved by its own library."""
    import timm
    import transformers as hf
    from timm.models._hub import save_for_hf

    found, mean, spread = {}, (0.3, 0.4, 0.5), (0.1, 0.2, 0.3)
    scaled = (images - torch.tensor(mean)[:, None, None]) / torch.tensor(spread)[:, None, None]
    small = {"embed_dim": 24, "depth": 2, "num_heads": 3, "img_size": 32, "patch_size": 8}
    small["num_heads"] = 2  # rotary positions need a head's width to divide by 4
    for name, (architecture, arguments) in {
        "timm": ("vit_tiny_patch16_224", {"init_values": 0.5, "qkv_bias": False, "act_layer": "gelu_tanh"}),
        "timm_mean": ("vit_tiny_patch16_224", {"global_pool": "avg", "reg_tokens": 2, "mlp_ratio": 2}),
        "timm_gap": ("vit_medium_patch16_gap_256", {}),
        "timm_registers": ("vit_medium_patch16_reg4_gap_256", {}),
        "timm_deit3": ("deit3_small_patch16_224", {}),
        "timm_dinov2": ("vit_giant_patch14_reg4_dinov2", {}),
        "timm_dinov3": ("vit_small_plus_patch16_dinov3_qkvb", {}),
        "timm_dinov3_class": ("vit_small_patch16_dinov3", {"global_pool": "token"}),
    }.items():
        model = shaken(timm.create_model(architecture, num_classes=3, **small | arguments))
        model.pretrained_cfg |= {"mean": mean, "std": spread}
        save_for_hf(model, f"{root}/{name}", model_args=small | arguments, safe_serialization=True)
        found[name] = model.forward_head(model.forward_features(scaled), pre_logits=True)
    small = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    for name, (kind, arguments, pixels) in {
        "vit": (hf.ViTForImageClassification, {"intermediate_size": 96, "hidden_act": "gelu_new"}, {}),
        "raw": (
            hf.ViTModel,
            {"intermediate_size": 96, "qkv_bias": False},
            {"do_normalize": False, "rescale_factor": 0.01},
        ),
        "dinov2": (hf.Dinov2ForImageClassification, {"use_swiglu_ffn": True}, {}),
        "registers": (hf.Dinov2WithRegistersForImageClassification, {"image_size": 48}, {}),
        "dinov3": (hf.DINOv3ViTModel, {"num_register_tokens": 4, "intermediate_size": 96}, {}),
        "dinov3_gated": (hf.DINOv3ViTModel, {"use_gated_mlp": True, "hidden_act": "silu", "intermediate_size": 40}, {}),
    }.items():
        model = shaken(kind(kind.config_class(**small | arguments)))
        processor = hf.ViTImageProcessor(do_resize=False, image_mean=mean, image_std=spread, **pixels)
        model.save_pretrained(f"{root}/{name}"), processor.save_pretrained(f"{root}/{name}")
        inputs = processor((images * 255).round().byte(), return_tensors="pt")
        found[name] = (model.base_model if hasattr(model, "classifier") else model)(**inputs).last_hidden_state[:, 0]
    return found


if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    images = torch.from_numpy(np.load(source)).permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
    if name.startswith("folders:"):
        outputs = folders(images, name.removeprefix("folders:"))
    else:
        outputs = thesis(images) if name == "thesis" else published(images, name)
    np.savez(target, **{key: value.numpy() for key, value in outputs.items()})
