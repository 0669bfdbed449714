"""Experiments and recipes, and the callbacks and files of a run."""

from kmae.training.best_epoch import BestEpoch
from kmae.training.calibration import calibrate
from kmae.training.options import TrainOptions
from kmae.training.probe import LogisticProbe
from kmae.training.run import run_experiment

__all__ = ["BestEpoch", "LogisticProbe", "TrainOptions", "calibrate", "run_experiment"]
