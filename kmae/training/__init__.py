"""Experiments and recipes, and the callbacks and files of a run."""

from kmae.training.best_epoch import BestEpoch
from kmae.training.calibration import calibrate, set_sensitivity
from kmae.training.evaluating import evaluate_run
from kmae.training.machines import Machines
from kmae.training.options import TrainOptions
from kmae.training.probe import LogisticProbe
from kmae.training.run import run_experiment
from kmae.training.study import Grid, run_study

__all__ = [
    "BestEpoch",
    "Grid",
    "LogisticProbe",
    "Machines",
    "TrainOptions",
    "calibrate",
    "evaluate_run",
    "run_experiment",
    "run_study",
    "set_sensitivity",
]
