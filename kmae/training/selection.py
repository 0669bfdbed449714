"""Scores candidates on the validation split, to choose an epoch, a probe or a depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmae.evaluation import headline_metric, scores
from kmae.heads.calibration import fit_calibration
from kmae.heads.probe import Probe
from kmae.labels import DecisionRule, LabelSpace
from tfrecords_builder import InputError


class Candidate(NamedTuple):
    rank: tuple[float, float]  # the monitored score; log loss breaks ties
    scores: dict[str, float]
    head: list[np.ndarray]


class Criterion(NamedTuple):
    space: LabelSpace
    calibrated: bool  # scores the decisions that calibration will lead to
    monitor: str | None = None

    def judge(self, probabilities: np.ndarray, labels: np.ndarray, head: Sequence[np.ndarray] = ()) -> Candidate:
        space, decisions = self.space, DecisionRule(self.space).decide(probabilities)
        if self.calibrated and space.ordered:  # calibration changes no other decisions
            counts = np.bincount(labels, minlength=len(space.classes))
            calibrator, rule = fit_calibration(space, probabilities, labels, counts)
            decisions = rule.decide(calibrator(probabilities))
        found = scores(space, labels, probabilities, decisions)
        if (monitored := (self.monitor or headline_metric(space)).removeprefix("val_")) not in found:
            raise InputError(f"monitor={self.monitor!r} is no score. Choose from {list(found)}.")
        if space.multilabel:
            of_truth = np.where(labels == 1, probabilities, 1 - probabilities)[labels >= 0]
        else:
            of_truth = probabilities[np.arange(len(labels)), labels]
        found["log_loss"] = float(-np.log(of_truth.clip(1e-7)).mean())
        return Candidate((np.nan_to_num(found[monitored], nan=-1), -found["log_loss"]), found, list(head))

    def best_probe(self, probes: Sequence[Probe], features: np.ndarray, labels: np.ndarray) -> Candidate:
        judged = (self.judge(probe.probabilities(features), labels, probe.weights) for probe in probes)
        return max(judged, key=lambda candidate: candidate.rank)
