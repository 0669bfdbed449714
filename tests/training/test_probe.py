import keras
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, log_loss, recall_score

import kmae
from kmae.labels import LabelSpace
from kmae.training.selection import Criterion
from tests.support import dark_and_bright, numpy, tiny_vit


def clusters(labels, seed):
    return (np.eye(4)[labels] + np.random.default_rng(seed).normal(0, 0.6, (len(labels), 4))).astype("float32"), labels


def identity():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, kernel_initializer="identity")])


@pytest.mark.parametrize(("trained", "classes"), [((0, 1), 2), ((0, 1, 2), 3), ((0, 2), 3), ((0, 1, 3), 4)])
def test_on_any_keras_model_it_equals_scikit_learn(trained, classes):
    train, validation = clusters(np.resize([0, *trained], 70), 0), clusters(np.arange(50) % classes, 1)
    probe, logs = kmae.LogisticProbe(train, validation), {}
    probe.set_model(identity())
    probe.on_epoch_end(0, logs)
    expected = LogisticRegression(tol=1e-8, max_iter=1000, class_weight="balanced").fit(*train)
    assert logs["val_balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(validation[1], expected.predict(validation[0]))
    )
    found = numpy(probe.best_classifier()(validation[0]))
    assert found.shape == (50, classes)
    np.testing.assert_allclose(found[:, trained], expected.predict_proba(validation[0]), atol=1e-4)


def test_the_best_epoch_becomes_the_classifier_though_later_ones_are_ruined(tmp_path):
    keras.utils.set_random_seed(0)
    embedder, (images, labels) = kmae.Embedder(tiny_vit(depth=1)), dark_and_bright(classes=3)
    probe, seen = kmae.LogisticProbe((images, labels), dark_and_bright(30, 3, seed=1)), []

    def ruin(epoch, logs):
        seen.append(logs["val_balanced_accuracy"])
        embedder.batch_norm.set_weights([0 * weight for weight in embedder.batch_norm.get_weights()])

    embedder.compile(keras.optimizers.SGD(0.0))
    # Listed first on purpose: it must still see the probe's scores.
    embedder.fit(
        images, labels, epochs=2, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=ruin), probe], verbose=0
    )
    assert seen[0] > 0.9 > 0.5 > seen[1]
    assert probe.best_epoch == 1
    probe.best_classifier().save(tmp_path / "model.keras")
    images, labels = dark_and_bright(30, 3, seed=1)
    predicted = keras.saving.load_model(tmp_path / "model.keras").predict(images, verbose=0).argmax(axis=1)
    assert balanced_accuracy_score(labels, predicted) == pytest.approx(seen[0])


def test_grades_are_judged_by_quadratic_kappa():
    criterion, labels = Criterion(LabelSpace(("0", "1", "2"), "grades", None), False), np.array([0, 0, 1, 1, 2, 2])
    near_misses, far_miss = np.eye(3)[[0, 1, 1, 1, 1, 2]], np.eye(3)[[2, 0, 1, 1, 2, 2]]
    assert criterion.judge(near_misses, labels).rank > criterion.judge(far_miss, labels).rank


@pytest.mark.parametrize(("wrong", "message"), [(-1, "-1 marks an image without a label"), (0.5, "the label 0.5")])
def test_the_probe_and_calibration_refuse_what_is_no_class(wrong, message):
    good, bad = clusters(np.arange(8) % 2, 0), (np.ones((3, 4), "float32"), np.array([0, 1, wrong]))
    for train, validation in [(good, bad), (bad, good)]:
        (probe := kmae.LogisticProbe(train, validation)).set_model(identity())
        with pytest.raises(kmae.InputError, match=message):
            probe.on_epoch_end(0)
    with pytest.raises(kmae.InputError, match=message):
        kmae.calibrate(kmae.Classifier(identity(), 2, augmentation=None), bad, [1, 1])


def test_calibration_undoes_balancing_and_overconfidence_but_keeps_decisions():
    rng = np.random.default_rng(0)
    labels = (rng.random(4000) < 0.1).astype(int)
    inputs = np.c_[rng.normal(2 * labels - 1), np.zeros((4000, 3))].astype("float32")
    classifier = kmae.Classifier(identity(), 2, augmentation=None)
    classifier.head.set_weights([np.array([[10.0], [0], [0], [0]]), np.zeros(1)])  # the truth under equal classes is 2
    before = numpy(classifier(inputs))
    kmae.calibrate(classifier, (inputs, labels), [0.9, 0.1])
    after, truth = numpy(classifier(inputs)), expit(2 * inputs[:, 0] + np.log(1 / 9))
    assert np.abs(after[:, 1] - truth).max() < 0.05
    assert after[:, 1].mean() == pytest.approx(labels.mean(), abs=0.01)
    assert log_loss(labels, after) < log_loss(labels, before) / 2
    np.testing.assert_array_equal(classifier.decide(after), before.argmax(axis=1))


def test_a_probe_that_never_ran_says_so():
    with pytest.raises(kmae.InputError, match="No epoch"):
        kmae.LogisticProbe(None, None).best_classifier()


def test_grades_are_scored_each_epoch_as_the_calibrated_classifier_will_decide():
    rng, space = np.random.default_rng(0), LabelSpace(tuple("0123"), "grades", None)
    labels = rng.choice(4, 600, p=[0.7, 0.1, 0.1, 0.1])
    inputs = (np.eye(4)[labels] + rng.normal(size=(600, 4))).astype("float32")
    classifier = kmae.Classifier(identity(), space.classes, ordered=True, augmentation=None)
    classifier.head.set_weights([np.eye(4) * 0.1, np.zeros(4)])
    best, logs = kmae.BestEpoch((inputs, labels), calibrated=True), {}
    best.set_model(classifier)
    best.on_epoch_end(0, logs)
    kmae.calibrate(classifier, (inputs, labels), np.bincount(labels))
    decisions = classifier.decide(numpy(classifier(inputs)))
    assert logs["val_quadratic_kappa"] == pytest.approx(cohen_kappa_score(labels, decisions, weights="quadratic"))
    assert (decisions[labels == 3] == 3).mean() > 0.2


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("sensitivity", [0.5, 0.95, 1])
def test_the_threshold_finds_the_chosen_share_of_the_validation_positives(sensitivity, positive):
    labels = np.arange(200) % 2
    inputs = np.random.default_rng(0).normal(labels[:, None], size=(200, 4)).astype("float32")
    classifier = kmae.Classifier(identity(), 2, augmentation=None)
    classifier.head.set_weights([np.full((4, 1), 0.3), np.zeros(1)])
    kmae.set_sensitivity(classifier, (inputs, labels), sensitivity, positive)
    assert recall_score(labels, classifier.decide(numpy(classifier(inputs))), pos_label=positive) == sensitivity
