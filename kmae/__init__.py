"""From a folder of medical images, few of them labelled, to a classifier and an honest report."""

from kmae import startup  # noqa: F401  # must come before anything imports Keras

# isort: split
from kmae import losses
from kmae.data import ImageData, load_dataset, write_phantoms
from kmae.deployment.explaining import explain_image
from kmae.deployment.exporting import export_run
from kmae.deployment.predicting import Predictor, predict_files
from kmae.deployment.pruning import PruneOptions, prune_run
from kmae.deployment.saving import save_run
from kmae.devices import all_devices, join_hosts
from kmae.models import Augmentation, Classifier, ContrastivePairs, Embedder, MaskedAutoencoder, ViT
from kmae.optimizer import AdamW
from kmae.resuming import Checkpoints
from kmae.training import (
    BestEpoch,
    Grid,
    LogisticProbe,
    Machines,
    TrainOptions,
    calibrate,
    evaluate_run,
    run_experiment,
    run_study,
    set_sensitivity,
)
from tfrecords_builder import InputError

__all__ = [
    "AdamW",
    "Augmentation",
    "BestEpoch",
    "Checkpoints",
    "Classifier",
    "ContrastivePairs",
    "Embedder",
    "Grid",
    "ImageData",
    "InputError",
    "LogisticProbe",
    "Machines",
    "MaskedAutoencoder",
    "Predictor",
    "PruneOptions",
    "TrainOptions",
    "ViT",
    "all_devices",
    "calibrate",
    "evaluate_run",
    "explain_image",
    "export_run",
    "join_hosts",
    "load_dataset",
    "losses",
    "predict_files",
    "prune_run",
    "run_experiment",
    "run_study",
    "save_run",
    "set_sensitivity",
    "write_phantoms",
]
