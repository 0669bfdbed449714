import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score

from kmae.heads.calibration import fit_calibration
from kmae.heads.probe import fit_probe
from kmae.labels import DecisionRule, LabelSpace

GRADES, SHARES = LabelSpace(tuple("01234"), "grades", None), np.array([0.5, 0.1, 0.25, 0.1, 0.05])


def graded(count, noise, confidence, rng, shares=SHARES):
    """What a model that was trained on balanced grades says, when it sees each grade through some noise."""
    labels = np.r_[:5, rng.choice(5, count - 5, p=shares)]
    seen = labels + noise * rng.normal(size=count)
    return softmax(-confidence * (seen[:, None] - np.arange(5)) ** 2, axis=1), labels


def decided(noise, confidence, seed, shares=SHARES):
    rng = np.random.default_rng(seed)
    validation = graded(20, noise, confidence, rng)
    (unlabelled, _), (test, truth) = (graded(1000, noise, confidence, rng, shares) for _ in range(2))
    calibrator, rule = fit_calibration(GRADES, *validation, SHARES, unlabelled)
    return truth, rule.decide(calibrator(test))


@given(st.floats(1, 3), st.floats(1e-4, 1), st.integers(0, 1000))
def test_however_unsure_a_model_is_it_reaches_every_grade(noise, confidence, seed):
    truth, decisions = decided(noise, confidence, seed)
    assert set(decisions) == set(range(5))
    assert cohen_kappa_score(truth, decisions, weights="quadratic") > 0.2
    assert cohen_kappa_score(truth, decisions) > 0.03


@pytest.mark.parametrize(("noise", "least"), [(0.05, 0.99), (0.3, 0.7)])
def test_a_good_model_stays_good_where_the_unlabelled_images_are_mostly_healthy(noise, least):
    kappas = [cohen_kappa_score(*decided(noise, 2, seed, [0.8, 0.08, 0.07, 0.03, 0.02])) for seed in range(5)]
    assert np.mean(kappas) > least


def test_decisions_weigh_rare_classes_and_stored_grades_keep_their_median():
    probabilities, classes = np.array([[0.45, 0.15, 0.4], [0.9, 0.06, 0.04], [0.8, 0.09, 0.11]]), LabelSpace.numbered(3)
    grades, findings = LabelSpace(classes.classes, "grades", None), LabelSpace.numbered(3, multilabel=True)
    assert DecisionRule(classes).decide(probabilities).tolist() == [0, 0, 0]
    assert DecisionRule(classes, [0.8, 0.1, 0.1]).decide(probabilities).tolist() == [2, 0, 2]
    assert DecisionRule(grades, [0.8, 0.1, 0.1]).decide(probabilities).tolist() == [2, 0, 1]
    assert DecisionRule(grades, [1, 1, 1], cut_points=[0.2, 0.9]).decide(probabilities).tolist() == [2, 0, 1]
    assert DecisionRule(findings, [0.5, 0.1, 0.1]).decide(probabilities[:2]).tolist() == [[0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize("classes", [2, 4])
def test_the_probe_gives_scikit_learns_probabilities_from_any_start(classes):
    rng = np.random.default_rng(0)
    labels = rng.choice(classes, 80, p=softmax(np.arange(classes) / 2))
    features = np.eye(5)[labels] + rng.normal(size=(80, 5))
    expected = LogisticRegression(C=3, class_weight="balanced", tol=1e-8).fit(features, labels).predict_proba(features)
    for start in (None, fit_probe(-features, labels, classes).solution):
        np.testing.assert_allclose(
            fit_probe(features, labels, classes, 3, start).probabilities(features), expected, atol=1e-4
        )
