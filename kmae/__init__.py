"""From a folder of medical images, few of them labelled, to a classifier and an honest report."""

from kmae.runtime import startup  # must come before anything imports Keras

# isort: split
from kmae import losses
from kmae.data import ImageData, load_dataset
from kmae.data.phantoms import write_phantoms
from kmae.data.tfrecords import tfrecord_dataset
from kmae.deployment.explaining import explain_image
from kmae.deployment.exporting import export_run
from kmae.deployment.predicting import Predictor, predict_files
from kmae.models import Augmentation, Classifier, ContrastivePairs, Embedder, MaskedAutoencoder, ViT
from kmae.models.optimizer import AdamW
from kmae.runtime.devices import all_devices, join_hosts
from kmae.runtime.machines import Machines
from kmae.training.best_epoch import BestEpoch, LogisticProbe
from kmae.training.calibrating import calibrate, set_sensitivity
from kmae.training.checkpoints.callback import Checkpoints
from kmae.workflows.evaluating import evaluate_run
from kmae.workflows.options import TrainOptions
from kmae.workflows.pruning import PruneOptions, prune_run
from kmae.workflows.saving import save_run
from kmae.workflows.study import Grid, run_study
from kmae.workflows.training import run_experiment
from tfrecords_builder import InputError
