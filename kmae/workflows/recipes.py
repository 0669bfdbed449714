"""A recipe has the settings for each kind of stage. docs/papers.md says where the papers' values are from."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from kmae.training.settings import Contrastive, CrossEntropy, Mae, Schedule, Triplet

RecipeName = Literal["default", "paper"]
Paper = Literal["thesis", "fundus"]


class Recipe(Struct, frozen=True):
    pretraining: Schedule
    finetuning: Schedule
    image_size: int | None = None  # by default the backbone's
    vit: dict[str, Any] = {}
    mae: Mae = Mae()
    contrastive: Contrastive = Contrastive({"as_printed": True})
    cross_entropy: CrossEntropy = CrossEntropy()
    triplet: Triplet = Triplet()
    calibrate: bool = False


# For thousands of images and a GPU. docs/performance.md has what these three gave, with commands and times.
DEFAULT = Recipe(
    pretraining=Schedule(epochs=100, learning_rate=6e-4, min_steps=10_000),
    # Some gradients ahead of the batch normalisation are mere rounding error, which a smaller epsilon would magnify.
    finetuning=Schedule(epochs=20, learning_rate=4e-4, min_steps=20, epsilon=1e-6, layer_decay=0.8, token_drop=0.5),
    contrastive=Contrastive({"token_drop": 0.5}),
    cross_entropy=CrossEntropy(label_smoothing=0.1),
    triplet=Triplet(grade_margin=0.15, auxiliary_head=True, probe_c=10.0, probe_samples=True),
    calibrate=True,
)

# For vit_micro, in minutes on a CPU.
MICRO = replace(
    DEFAULT,
    pretraining=Schedule(epochs=20, learning_rate=1.5e-3, min_steps=280),
    finetuning=replace(DEFAULT.finetuning, epochs=12, learning_rate=1e-3, min_steps=25, token_drop=0.25),
    contrastive=Contrastive({"token_drop": 0.25}),
)

# For published weights, which need only gentle changes.
PUBLISHED = replace(
    DEFAULT,
    pretraining=replace(DEFAULT.pretraining, learning_rate=2e-4, min_steps=0),
    finetuning=replace(DEFAULT.finetuning, learning_rate=2e-4),
)

THESIS = Recipe(
    pretraining=Schedule(epochs=100, learning_rate=1.5e-4, warmup=0.05, augmentation="crop"),
    finetuning=Schedule(100, 2.5e-4, min_steps=10, warmup=0.05, beta_2=0.999, layer_decay=0.75, augmentation="crop"),
    vit={"class_token": True, "patch_norm": True, "qkv_bias": False, "exact_gelu": True, "norm_epsilon": 1e-5}
    | {"pixel_mean": [0.0], "pixel_std": [1.0]},
    mae=Mae({"decoder_kind": "full", "normalize_targets": False, "class_token": False}),
)

FUNDUS = Recipe(
    pretraining=Schedule(epochs=1000, learning_rate=1e-3, weight_decay=0.99, warmup=0.05, augmentation="crop"),
    finetuning=replace(THESIS.finetuning, learning_rate=1e-3, weight_decay=0.99),
    image_size=224,
    vit={"class_token": True, "exact_gelu": True},
    cross_entropy=CrossEntropy(balanced=False),
)


def choose_recipe(name: RecipeName, paper: Paper, backbone: str, is_published: bool) -> Recipe:
    if name == "default":
        return PUBLISHED if is_published else MICRO if backbone == "vit_micro" else DEFAULT
    recipe = THESIS if paper == "thesis" else FUNDUS
    return replace(recipe, image_size=None) if backbone == "vit_micro" else recipe
