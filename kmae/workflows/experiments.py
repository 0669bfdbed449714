"""An experiment composes stages from a recipe's settings. No other file knows the experiments' names."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from kmae.training.settings import Finetuning, Pretraining, Probing, Stage
from kmae.workflows.recipes import Paper, Recipe


def mae(recipe: Recipe) -> list[Stage]:
    return [Pretraining(recipe.mae, recipe.pretraining), Probing()]


def bce(recipe: Recipe) -> list[Stage]:
    return [Finetuning(recipe.cross_entropy, recipe.finetuning)]


def mae_bce(recipe: Recipe) -> list[Stage]:
    return [Pretraining(recipe.mae, recipe.pretraining), *bce(recipe)]


def triplet(recipe: Recipe) -> list[Stage]:
    return [Pretraining(recipe.mae, recipe.pretraining), Finetuning(recipe.triplet, recipe.finetuning)]


def contrastive(recipe: Recipe) -> list[Stage]:
    schedule = replace(recipe.pretraining, epsilon=recipe.finetuning.epsilon)  # it has a batch normalisation too
    return [Pretraining(recipe.contrastive, schedule), *bce(recipe)]


class Experiment(NamedTuple):
    compose: Callable[[Recipe], list[Stage]]
    paper: Paper = "thesis"  # whose settings --recipe=paper takes
    takes_pretrained: bool = True  # a baseline is defined by the weights that it starts from
    from_imagenet: bool = False


EXPERIMENTS = {
    "mae": Experiment(mae),
    "bce": Experiment(bce, takes_pretrained=False),
    "mae_bce": Experiment(mae_bce),
    "triplet": Experiment(triplet),
    "contrastive": Experiment(contrastive, "fundus"),
    "imagenet": Experiment(bce, "fundus", takes_pretrained=False, from_imagenet=True),
}
DEFAULT_EXPERIMENT, COMPARED_BY_DEFAULT = "triplet", ("bce", "mae_bce", "triplet")


def nearest_experiment(pretrained: bool, with_triplets: bool) -> str:
    """The name for a model that was trained with `model.fit`."""
    return "triplet" if with_triplets else "mae_bce" if pretrained else "bce"
