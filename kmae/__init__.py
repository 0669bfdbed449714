"""From a folder of medical images, few of them labelled, to a classifier and an honest report."""

from kmae import startup  # noqa: F401  # must come before anything imports Keras

# isort: split
from kmae import losses
from kmae.data import ImageData, load_dataset, write_phantoms
from kmae.models import Augmentation, Classifier, ContrastivePairs, Embedder, MaskedAutoencoder, ViT
from kmae.optimizer import AdamW
from kmae.training import (
    BestEpoch,
    Grid,
    LogisticProbe,
    TrainOptions,
    calibrate,
    evaluate_run,
    run_experiment,
    run_study,
)
from tfrecords_builder import InputError

__all__ = [
    "AdamW",
    "Augmentation",
    "BestEpoch",
    "Classifier",
    "ContrastivePairs",
    "Embedder",
    "Grid",
    "ImageData",
    "InputError",
    "LogisticProbe",
    "MaskedAutoencoder",
    "TrainOptions",
    "ViT",
    "calibrate",
    "evaluate_run",
    "load_dataset",
    "losses",
    "run_experiment",
    "run_study",
    "write_phantoms",
]
