"""A finished classifier's predictions on a split, in the form that reports take."""

import numpy as np

from kmae.data import ImageData
from kmae.evaluation import LabelSpace, Predictions, most_confident_mistakes
from kmae.models import Classifier
from kmae.training.inference import outputs_and_labels


def predict_rows(classifier: Classifier, data: ImageData, rows: np.ndarray, space: LabelSpace) -> Predictions:
    probabilities, _ = outputs_and_labels(classifier, data.in_order(rows))
    images = data.dataset.index.iloc[rows].drop(columns="split").reset_index(drop=True)
    return Predictions(space, data.labels[rows], probabilities, classifier.decide(probabilities), images)


def mistake_images(predictions: Predictions, data: ImageData, rows: np.ndarray) -> np.ndarray:
    return data.store.read(rows[most_confident_mistakes(predictions)])


def decision_rule(classifier: Classifier, space: LabelSpace) -> str:
    """`Classifier.decide` in a sentence."""
    index = 1 if space.positive_index is None else space.positive_index
    if classifier.baseline:
        return (
            f"The class {space.classes[index]} is predicted where its probability exceeds "
            f"{classifier.baseline[index]:.4g}, which gave the chosen sensitivity on the validation split."
        )
    if classifier.prevalence is None:
        return "A finding is predicted above 0.5." if space.multilabel else "The likeliest class is predicted."
    if space.multilabel:
        return "A finding is predicted where its probability exceeds its prevalence in the training labels."
    if classifier.binary:
        return (
            f"The class {space.classes[index]} is predicted where its probability exceeds its prevalence in the "
            f"training labels, {classifier.prevalence[index]:.3f}, which weighs both classes equally."
        )
    if classifier.ordered:
        return "The median grade is predicted, with each probability divided by its grade's prevalence."
    return "The class whose probability most exceeds its prevalence is predicted, which weighs all classes equally."
