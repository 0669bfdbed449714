"""What a run says before it trains: what it will do, and what might serve the user better."""

from kmae import devices, hardware
from kmae.data import ImageData
from kmae.models import ViT, published
from kmae.training.plan import Plan

_FEW_IMAGES = 20_000


def introduction(plan: Plan, data: ImageData, backbone: ViT) -> str:
    (size, _, channels), images = data.image_shape, len(data.rows("train"))
    counts = ", ".join(f"{len(data.labelled_rows(split)):,} {split}" for split in ("train", "validation", "test"))
    count, found = plan.device_count(plan.recipe.finetune), len(devices.available())
    lines = [
        f"{plan.options.experiment}: {plan.backbone}, {size} px, {'grey' if channels == 1 else 'colour'}, "
        f"patch {backbone.patch_size}, {backbone.dtype_policy.name}; {hardware.describe(count)}.",
        f"Images: {images:,} to train on. Labels: {counts}.",
        *data.notes,
        hardware.unused_gpu_advice(),
    ]
    if count < found and not plan.machines.devices:
        lines.append(f"Only {count} of {found} devices can share the batch. Make --batch_size a multiple of {found}.")
    if plan.experiment.pretraining and not hardware.gpu() and plan.backbone != "vit_micro":
        lines.append("Pretraining this backbone on a CPU can take days. --backbone=vit_micro takes minutes.")
    from_nothing = plan.experiment.pretraining and not (plan.from_published or plan.parent)
    if from_nothing and plan.options.data and plan.options.recipe == "default" and images < _FEW_IMAGES:
        weights = published.IMAGENET.get(plan.backbone, published.IMAGENET["vit_tiny"])
        instead = "" if plan.backbone in published.IMAGENET else " in place of --backbone"
        lines.append(f"With so few images, published weights often do better: try --pretrained={weights}{instead}.")
    return "\n".join(filter(None, lines))
