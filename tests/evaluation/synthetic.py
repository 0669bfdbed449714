"""Made-up results whose true scores are known."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from kmae.evaluation import (
    Embeddings,
    Predictions,
    Reconstructions,
    RunInfo,
    RunResults,
    most_confident_mistakes,
)
from kmae.labels import LabelSpace

BINARY = LabelSpace(("COVID", "Normal"), "classes", "COVID")
THREE_CLASSES = LabelSpace(("bacterial", "normal", "viral"), "classes", None)
GRADES = LabelSpace(tuple("01234"), "grades", None)
MULTILABEL = LabelSpace(("Edema", "Effusion", "Mass"), "multilabel", None)


def predictions_of(space, labels, probabilities, decisions, groups):
    groups = np.asarray(groups)
    images = pd.DataFrame(
        {
            "path": [f"scans/secret_file_{row}.png" for row in range(len(groups))],
            "patient": [f"secret_patient_{group}" for group in groups],
            "source": np.array(["north", "south"])[groups % 2],
            "group": groups,
        }
    )
    return Predictions(space, np.asarray(labels), np.asarray(probabilities), np.asarray(decisions), images)


def simulate(space, patients, skill=2.0, cohort=0, seed=0, uneven=False):
    """Patients with several images each, which share a label and most of their noise. `cohort` picks the patients."""
    people, model = np.random.default_rng([0, cohort]), np.random.default_rng([1, cohort, seed])
    classes = len(space.classes)
    sizes = np.ceil(people.lognormal(0.5, 1, patients)).astype(int) if uneven else people.integers(1, 6, patients)
    groups = np.repeat(np.arange(patients), sizes)
    noise = 0.8 * people.normal(size=(patients, classes))[groups] + 0.6 * model.normal(size=(len(groups), classes))
    if space.multilabel:
        labels = (people.random((patients, classes)) < 0.3).astype(int)[groups]
        probabilities = expit(skill * (labels - 0.5) + noise)
        labels[people.random(labels.shape) < 0.1] = -1
        return predictions_of(space, labels, probabilities, (probabilities > 0.5).astype(int), groups)
    shares = np.arange(2, classes + 2)
    labels = people.choice(classes, patients, p=shares / shares.sum())[groups]
    probabilities = softmax(skill * np.eye(classes)[labels] + noise, axis=1)
    return predictions_of(space, labels, probabilities, probabilities.argmax(axis=1), groups)


def run_info(space, **changes):
    fields = {
        "experiment": "triplet",
        "recipe": "default",
        "backbone": "vit_micro",
        "dataset": "made-up",
        "seed": 0,
        "label_fraction": 1.0,
        "fold": None,
        "synthetic": True,
        "findings": [{"kind": "copies", "message": "3 images are copies of others."}],
        "notes": ["2 images were left out of the pool."],
        "labels_used": {"train": dict.fromkeys(space.classes, 50), "validation": dict.fromkeys(space.classes, 7)},
        "pretraining_images": 400,
        "parameters": 123456,
        "multiply_accumulates": 7654321,
        "best_epoch": 4,
        "decision_rule": "The most probable class.",
        "settings": {"epochs": "5"},
        "hardware": "2 CPU cores",
        "seconds": 75.0,
    }
    return RunInfo(**fields | changes)


def history(seed=0):
    epochs = np.arange(1, 6)
    shared = {"epoch": epochs, "images_per_second": 100.0}
    accuracy = 1 - 0.4 / epochs - 0.05 * np.random.default_rng(seed).random(5)
    pretrain = pd.DataFrame({"stage": "pretrain", **shared, "loss": 0.1 / epochs, "val_loss": 0.12 / epochs})
    finetune = pd.DataFrame({"stage": "finetune", **shared, "loss": 1 - accuracy, "val_accuracy": accuracy})
    return pd.concat([pretrain, finetune], ignore_index=True)


def run_results(space=BINARY, patients=40, skill=2.0, **changes):
    info = run_info(space, **changes)
    random = np.random.default_rng(info.seed)
    test = simulate(space, patients, skill, seed=info.seed)
    before = random.normal(size=(len(test), 8)).astype("float32")
    after = before + 3 * test.probabilities.astype("float32") @ random.normal(size=(len(space.classes), 8))
    pixels = random.integers(0, 256, (15, 16, 16, 1), dtype="uint8")
    masks = np.kron(random.random((3, 4, 4)) < 0.75, np.ones((4, 4))).astype(bool)
    return RunResults(
        info,
        history(info.seed),
        validation=simulate(space, 20, skill, cohort=1, seed=info.seed),
        test=test,
        embeddings=Embeddings(np.arange(len(test)), before, after),
        reconstructions=Reconstructions(np.array([1, 5]), pixels[:3], masks, pixels[3:9].reshape(2, 3, 16, 16, 1)),
        mistake_images=pixels[: len(most_confident_mistakes(test))],
    )
