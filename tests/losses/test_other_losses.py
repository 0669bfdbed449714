import math

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine
from sklearn.metrics import log_loss

from kmae.losses import CrossEntropy, InfoNCE, MaskedBinaryCrossEntropy
from tests.support import numpy, value_and_gradient

generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(rng=generators, size=st.sampled_from([1, 7]), temperature=st.sampled_from([0.07, 1.0]))
def test_info_nce_equals_the_papers_formula(rng, size, temperature):
    originals, reconstructions = rng.normal(size=(2, size, 5)).astype("float32")

    def affinity(a, b):
        return math.exp((1 - cosine(a, b)) / temperature)

    expected = [
        -math.log(affinity(original, own) / sum(affinity(original, other) for other in reconstructions))
        for original, own in zip(originals, reconstructions, strict=True)
    ]
    assert numpy(InfoNCE(temperature)(originals, reconstructions)) == pytest.approx(np.mean(expected), abs=1e-4)


@given(rng=generators)
def test_cross_entropy_equals_scikit_learns_and_keras_with_smoothing(rng):
    labels, probabilities = rng.integers(3, size=9), rng.dirichlet([5, 5, 5], size=9).astype("float32")
    expected = log_loss(labels, probabilities, labels=range(3))
    assert numpy(CrossEntropy()(labels, probabilities)) == pytest.approx(expected, abs=1e-5)
    smoothed = keras.losses.CategoricalCrossentropy(label_smoothing=0.2)(np.eye(3)[labels], probabilities)
    assert numpy(CrossEntropy(0.2)(labels, probabilities)) == pytest.approx(numpy(smoothed), abs=1e-5)


@given(rng=generators)
def test_unknown_findings_add_no_loss_and_no_gradient(rng):
    labels, probabilities = rng.integers(-1, 2, size=(8, 4)), rng.uniform(0.1, 0.9, (8, 4)).astype("float32")
    value, gradient = value_and_gradient(lambda p: MaskedBinaryCrossEntropy()(labels, p), probabilities)
    known = labels >= 0
    expected = log_loss(labels[known], probabilities[known], labels=[0, 1], normalize=False) / labels.size
    assert value == pytest.approx(expected, abs=1e-5)
    np.testing.assert_array_equal(gradient != 0, known)
