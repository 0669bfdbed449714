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


if __name__ == "__main__":
    name, source, target = sys.argv[1:]
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    images = torch.from_numpy(np.load(source)).permute(0, 3, 1, 2).expand(-1, 3, -1, -1) / 255
    outputs = thesis(images) if name == "thesis" else published(images, name)
    np.savez(target, **{key: value.numpy() for key, value in outputs.items()})
