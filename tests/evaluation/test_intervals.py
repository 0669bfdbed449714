import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import softmax
from sklearn import metrics as sk

from kmae.evaluation import scores
from kmae.evaluation.intervals import MAX_UNITS, estimate
from kmae.evaluation.metrics import metrics_of, patient_tallies
from kmae.labels import LabelSpace

from .synthetic import BINARY, GRADES, MULTILABEL, predictions_of, simulate


def with_mistakes(patients, mistakes, images_each=1):
    groups = np.repeat(np.arange(patients), images_each)
    labels = groups % 2
    decisions = np.where(groups < mistakes, 1 - labels, labels)
    return predictions_of(BINARY, labels, np.eye(2)[decisions], decisions, groups)


def mid_p_interval(right, total):
    def beyond(chance, level):
        return stats.binom.sf(right, total, chance) + stats.binom.pmf(right, total, chance) / 2 - level

    high = 1.0 if right == total else optimize.brentq(beyond, 0, 1, args=0.975)
    return optimize.brentq(beyond, 0, 1, args=0.025), high


@pytest.mark.parametrize(("total", "mistakes"), [(10, 0), (400, 0), (400, 6), (30, 9), (3 * MAX_UNITS, 60)])
def test_accuracy_of_independent_images_gets_the_mid_p_binomial_interval(total, mistakes):
    _, low, high = estimate([with_mistakes(total, mistakes)], ["accuracy"])["accuracy"]
    expected = mid_p_interval(total - mistakes, total)
    assert (low, high) == pytest.approx(expected, abs=0.06 * np.ptp(expected))


def test_a_perfect_score_is_uncertain_in_every_metric():
    few, many = estimate([with_mistakes(20, 0)]), estimate([with_mistakes(400, 0)])
    for name in few:
        assert few[name].low < 0.92 < many[name].low < many[name].value == many[name].high == 1


def test_copies_of_a_patients_image_do_not_narrow_the_interval():
    once, tenfold = estimate([with_mistakes(40, 4)]), estimate([with_mistakes(40, 4, images_each=10)])
    np.testing.assert_allclose(list(tenfold.values()), list(once.values()), atol=0.002)


def test_repeating_a_seed_does_not_narrow_the_interval():
    run = simulate(GRADES, 40)
    np.testing.assert_allclose(list(estimate([run] * 3).values()), list(estimate([run]).values()))


def test_weighted_patients_give_scikit_learns_weighted_metrics():
    split = simulate(GRADES, 200)
    weights = np.random.default_rng(0).exponential(size=200)
    metrics = metrics_of(GRADES, np.tensordot(weights, patient_tallies([split])[:, 0], axes=1))
    arguments = {"y1": split.labels, "y2": split.decisions, "sample_weight": weights[split.groups]}
    assert metrics["kappa"] == pytest.approx(sk.cohen_kappa_score(**arguments))
    assert metrics["quadratic_kappa"] == pytest.approx(sk.cohen_kappa_score(**arguments, weights="quadratic"))


def test_the_auc_interval_is_that_of_a_plain_bootstrap_of_patients_on_a_large_split():
    split = simulate(BINARY, 400, skill=1.0)
    rows_of = [np.flatnonzero(split.groups == patient) for patient in range(400)]

    def auc(patients):
        rows = np.concatenate([rows_of[patient] for patient in patients])
        return sk.roc_auc_score(split.labels[rows] == 0, split.probabilities[rows, 0])

    plain = np.quantile(list(map(auc, np.random.default_rng(0).integers(0, 400, (600, 400)))), [0.025, 0.975])
    assert estimate([split])["auc"][1:] == pytest.approx(plain, abs=0.1 * np.ptp(plain))


def with_class_sizes(sizes, skill, seed):
    labels, space = np.repeat(np.arange(len(sizes)), sizes), LabelSpace.numbered(len(sizes))
    logits = skill * np.eye(len(sizes))[labels] + np.random.default_rng(seed).normal(size=(len(labels), len(sizes)))
    return predictions_of(space, labels, softmax(logits, axis=1), logits.argmax(axis=1), np.arange(len(labels)))


def test_five_right_answers_prove_little():
    split = with_class_sizes([2, 1, 1, 1], skill=99, seed=0)
    assert estimate([split])["balanced_accuracy"].low < 0.5  # a coin gets five of five right in 3% of its tries


@pytest.mark.parametrize(
    "sizes",
    [(1, 1), (1,) * 4, *(pytest.param(s, marks=pytest.mark.slow) for s in [(2, 2), (40, 1), (40, 2, 2, 2), (3,) * 8])],
    ids=str,
)
@pytest.mark.parametrize("skill", [0, 2])
def test_intervals_cover_the_true_score_down_to_one_image_a_class(sizes, skill, monkeypatch):
    monkeypatch.setattr("kmae.evaluation.intervals.DRAWS", 800)
    population = with_class_sizes(np.multiply(sizes, 20_000 // sum(sizes)), skill, seed=1000)
    truth = scores(population.space, population.labels, population.probabilities, population.decisions)
    samples = [estimate([with_class_sizes(sizes, skill, seed)]) for seed in range(60 if max(sizes) == 1 else 200)]
    for name, value in truth.items():
        given = [sample[name] for sample in samples if np.isfinite(sample[name].low)]
        assert np.mean([low <= value <= high for _, low, high in given]) >= 0.9, name  # 95% less three errors


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "patients", "skill", "uneven"),
    [
        (BINARY, 200, 1.3, False),
        (BINARY, 20, 1.3, False),
        (BINARY, 100, 3.2, False),
        (BINARY, 100, 1.3, True),
        (GRADES, 100, 2.0, False),
        (MULTILABEL, 100, 2.0, False),
    ],
)
def test_intervals_cover_the_true_score_about_95_times_in_100(space, patients, skill, uneven, monkeypatch):
    monkeypatch.setattr("kmae.evaluation.intervals.DRAWS", 800)
    trials = 1000
    population = simulate(space, 100_000, skill, cohort=trials, uneven=uneven)
    truth = scores(space, population.labels, population.probabilities, population.decisions)
    samples = [estimate([simulate(space, patients, skill, cohort, uneven=uneven)]) for cohort in range(trials)]
    coverage = {
        name: float(np.mean([sample[name].low <= value <= sample[name].high for sample in samples]))
        for name, value in truth.items()
    }
    print(f"\n{space.kind}, {patients} patients, {uneven=}, accuracy {truth['accuracy']:.3f}: {coverage}")
    assert min(coverage.values()) >= 0.92
    assert np.median(list(coverage.values())) <= (0.995 if patients < 20 * len(space.classes) + 1 else 0.98)
