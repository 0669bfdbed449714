"""What a run says before it trains: what it will do, and what might serve the user better."""

from kmae.data import ImageData
from kmae.models import ViT
from kmae.models.backbones.sizes import SIZES
from kmae.models.weights.published import IMAGENET
from kmae.runs.plan import Plan
from kmae.runtime import devices, hardware
from kmae.runtime.machines import Machines
from kmae.training.settings import Pretraining

_FEW_IMAGES = 20_000


def introduction(plan: Plan, data: ImageData, backbone: ViT, count: int, machines: Machines) -> str:
    (size, _, channels), images = data.image_shape, len(data.rows("train"))
    labels = ", ".join(f"{len(data.labelled_rows(split)):,} {split}" for split in ("train", "validation", "test"))
    lines = [
        f"{plan.experiment}: {plan.backbone}, {size} px, {'grey' if channels == 1 else 'colour'}, "
        f"patch {backbone.patch_size}, {backbone.dtype_policy.name}; {hardware.describe(count)}.",
        f"Images: {images:,} to train on. Labels: {labels}.",
        f"Plan: {', then '.join(map(str, plan.stages))}.",
        *data.notes,
        hardware.unused_gpu_advice(),
    ]
    if count < (found := len(devices.available())) and not machines.devices:
        lines.append(f"Only {count} of {found} devices can share the batch. Make --batch_size a multiple of {found}.")
    if plan.has(Pretraining) and not hardware.gpu() and plan.backbone != "vit_micro":
        lines.append("Pretraining this backbone on a CPU can take days. --backbone=vit_micro takes minutes.")
    from_nothing = plan.has(Pretraining) and plan.backbone in SIZES and not plan.parent
    if from_nothing and not plan.synthetic and plan.recipe == "default" and images < _FEW_IMAGES:
        weights = IMAGENET.get(plan.backbone, f"{IMAGENET['vit_tiny']} in place of --backbone")
        lines.append(f"With so few images, published weights often do better: try --pretrained={weights}.")
    return "\n".join(filter(None, lines))
