"""A recipe says with which settings an experiment is trained. docs/papers.md says where the papers' values are from."""

import dataclasses
from dataclasses import replace
from typing import Any, Literal

RecipeName = Literal["default", "paper"]
Start = Literal["random", "pretrained", "published"]


@dataclasses.dataclass(frozen=True)
class Stage:
    epochs: int
    learning_rate: float
    min_steps: int = 0  # a small set gets more pretraining epochs, or longer fine-tuning ones
    batch_size: int = 64
    weight_decay: float = 0.05
    beta_2: float = 0.95
    epsilon: float = 1e-8
    warmup: float = 0.1
    layer_decay: float = 1.0
    augmentation: str = "auto"
    token_drop: float = 0.0


@dataclasses.dataclass(frozen=True)
class Recipe:
    pretrain: Stage
    finetune: Stage
    image_size: int | None = None  # by default the backbone's
    vit: dict[str, Any] = dataclasses.field(default_factory=dict)
    autoencoder: dict[str, Any] = dataclasses.field(default_factory=dict)
    balanced: bool = True
    label_smoothing: float = 0.0
    grade_margin: float = 0.0
    guide: bool = False  # adds a cross-entropy to the triplet loss
    probe_strength: float = 1.0  # scikit-learn's C
    probe_samples: bool = False
    calibrate: bool = False

    def probe_limit(self, classes: int) -> int | None:
        """The most training images that the probe embeds each epoch."""
        return min(max(256 * classes, 1024), 4096) if self.probe_samples else None


DEFAULT = Recipe(
    pretrain=Stage(epochs=100, learning_rate=6e-4, min_steps=10_000),
    # Some gradients ahead of the batch normalisation are mere rounding error, which a smaller epsilon would magnify.
    finetune=Stage(epochs=20, learning_rate=4e-4, min_steps=400, epsilon=1e-6, layer_decay=0.8, token_drop=0.5),
    label_smoothing=0.1,
    grade_margin=0.15,
    guide=True,
    probe_strength=10.0,
    probe_samples=True,
    calibrate=True,
)

MICRO = replace(
    DEFAULT,
    pretrain=Stage(epochs=20, learning_rate=1.5e-3, min_steps=280),
    finetune=replace(DEFAULT.finetune, epochs=12, learning_rate=1e-3, min_steps=300, token_drop=0.25),
)

THESIS = Recipe(
    pretrain=Stage(epochs=100, learning_rate=1.5e-4, warmup=0.05, augmentation="crop"),
    finetune=Stage(
        epochs=100,
        learning_rate=2.5e-4,
        min_steps=1000,
        warmup=0.05,
        beta_2=0.999,
        layer_decay=0.75,
        augmentation="crop",
    ),
    vit={
        "class_token": True,
        "patch_norm": True,
        "qkv_bias": False,
        "exact_gelu": True,
        "norm_epsilon": 1e-5,
        "pixel_mean": (0.0,),
        "pixel_std": (1.0,),
    },
    autoencoder={"decoder_kind": "full", "normalize_targets": False, "class_token": False},
)

FUNDUS = Recipe(
    pretrain=Stage(epochs=1000, learning_rate=1e-3, weight_decay=0.99, warmup=0.05, augmentation="crop"),
    finetune=replace(THESIS.finetune, learning_rate=1e-3, weight_decay=0.99),
    image_size=224,
    vit={"class_token": True, "exact_gelu": True},
    balanced=False,
)


def choose_recipe(name: RecipeName, paper: str, backbone: str, start: Start) -> Recipe:
    """`start` says what the weights are when fine-tuning begins."""
    if name == "paper":
        recipe = THESIS if paper == "thesis" else FUNDUS
        recipe = replace(recipe, image_size=None) if backbone == "vit_micro" else recipe
    elif start == "published":
        recipe = replace(
            DEFAULT,
            pretrain=replace(DEFAULT.pretrain, learning_rate=2e-4, min_steps=0),
            finetune=replace(DEFAULT.finetune, learning_rate=2e-4),
        )
    else:
        recipe = MICRO if backbone == "vit_micro" else DEFAULT
    # Layers that have learnt nothing yet have nothing to protect.
    return replace(recipe, finetune=replace(recipe.finetune, layer_decay=1.0)) if start == "random" else recipe
