import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from kmae.evaluation import most_confident_mistakes, scores
from kmae.labels import LabelSpace

from .synthetic import BINARY, GRADES, MULTILABEL, THREE_CLASSES, predictions_of, simulate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")
seeds = st.integers(0, 10_000)


def coarse_sample(seed, classes, present):
    """Tied probabilities, and decisions that are not their argmax."""
    random = np.random.default_rng(seed)
    size = random.integers(4, 40)
    labels = np.concatenate([present, random.choice(present, size)])
    probabilities = random.multinomial(4, np.ones(classes) / classes, len(labels)) / 4
    return labels, probabilities, random.integers(0, classes, len(labels))


def binary_reference(truth, score, called):
    return {
        "accuracy": sk.accuracy_score(truth, called),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, called),
        "recall": sk.recall_score(truth, called),
        "specificity": sk.recall_score(~truth, ~called),
        "precision": sk.precision_score(truth, called, zero_division=np.nan),
        "f1": sk.f1_score(truth, called),
        "auc": sk.roc_auc_score(truth, score),
        "kappa": sk.cohen_kappa_score(truth, called),
    }


@given(seeds, st.sampled_from([0, 1]))
def test_binary_metrics_equal_scikit_learns(seed, positive):
    labels, probabilities, decisions = coarse_sample(seed, 2, [0, 1])
    space = LabelSpace(("a", "b"), "classes", "ab"[positive])
    expected = binary_reference(labels == positive, probabilities[:, positive], decisions == positive)
    assert scores(space, labels, probabilities, decisions) == pytest.approx(expected, abs=1e-12, nan_ok=True)


@given(seeds, st.sampled_from([[0, 1, 2, 3, 4], [0, 1, 4], [2, 3]]))
def test_graded_metrics_equal_scikit_learns_also_with_absent_classes(seed, present):
    labels, probabilities, decisions = coarse_sample(seed, 5, present)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, decisions, labels=present, zero_division=0)
    expected = {
        "accuracy": sk.accuracy_score(labels, decisions),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, decisions),
        "recall": recall.mean(),
        "specificity": np.mean([sk.recall_score(labels != grade, decisions != grade) for grade in present]),
        "precision": precision.mean(),
        "f1": f1.mean(),
        "auc": np.mean([sk.roc_auc_score(labels == grade, probabilities[:, grade]) for grade in present]),
        "kappa": sk.cohen_kappa_score(labels, decisions),
        "quadratic_kappa": sk.cohen_kappa_score(labels, decisions, labels=range(5), weights="quadratic"),
    }
    assert scores(GRADES, labels, probabilities, decisions) == pytest.approx(expected, abs=1e-12)


def test_multilabel_metrics_equal_scikit_learns_on_the_unmasked_labels():
    split = simulate(MULTILABEL, 50)
    known = split.labels != -1
    assert not known.all()
    per_label = [
        binary_reference(split.labels[rows, k] == 1, split.probabilities[rows, k], split.decisions[rows, k] == 1)
        for k, rows in enumerate(known.T)
    ]
    expected = {name: np.mean([label[name] for label in per_label]) for name in per_label[0]}
    expected["accuracy"] = sk.accuracy_score(split.labels[known], split.decisions[known])
    assert scores(MULTILABEL, split.labels, split.probabilities, split.decisions) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("space", "undefined"),
    [
        (BINARY, {"balanced_accuracy", "recall", "precision", "f1", "auc", "kappa"}),
        (THREE_CLASSES, {"balanced_accuracy", "specificity", "auc", "kappa"}),
    ],
)
def test_a_split_of_one_class_leaves_metrics_undefined(space, undefined):
    labels = np.ones(5, dtype=int)
    result = scores(space, labels, np.eye(len(space.classes))[labels], labels)
    assert {name for name, value in result.items() if np.isnan(value)} == undefined
    assert "quadratic_kappa" not in result


def test_mistakes_are_wrong_decisions_in_order_of_confidence():
    covid = np.array([0.4, 0.1, 0.95, 0.2, 0.35])
    split = predictions_of(BINARY, [0, 0, 1, 1, 1], np.c_[covid, 1 - covid], (covid < 0.3).astype(int), range(5))
    assert most_confident_mistakes(split).tolist() == [2, 1, 4]
    assert most_confident_mistakes(split, count=1).tolist() == [2]


def test_a_masked_label_is_never_a_mistake():
    probabilities = np.array([[0.99, 0.1, 0.1], [0.6, 0.1, 0.1], [0.1, 0.1, 0.2]])
    labels = [[-1, 0, 0], [0, 0, 0], [0, 0, 1]]
    split = predictions_of(MULTILABEL, labels, probabilities, (probabilities > 0.5).astype(int), range(3))
    assert most_confident_mistakes(split).tolist() == [2, 1]
