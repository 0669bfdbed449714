"""An experiment says what is trained."""

import dataclasses
from typing import Literal

ExperimentName = Literal["mae", "bce", "mae_bce", "triplet", "contrastive", "imagenet"]
Paper = Literal["thesis", "fundus"]


@dataclasses.dataclass(frozen=True)
class Experiment:
    pretraining: Literal["mae", "contrastive"] | None
    finetuning: Literal["cross_entropy", "triplet"] | None  # without any, a probe scores the frozen encoder
    paper: Paper = "thesis"
    from_imagenet: bool = False


EXPERIMENTS: dict[str, Experiment] = {
    "mae": Experiment("mae", None),
    "bce": Experiment(None, "cross_entropy"),
    "mae_bce": Experiment("mae", "cross_entropy"),
    "triplet": Experiment("mae", "triplet"),
    "contrastive": Experiment("contrastive", "cross_entropy", paper="fundus"),
    "imagenet": Experiment(None, "cross_entropy", paper="fundus", from_imagenet=True),
}
