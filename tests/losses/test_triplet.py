import importlib.util
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kmae
from kmae.losses import TripletSemiHardLoss
from kmae.losses.addons import load_addons_loss
from tests.support import ON_TENSORFLOW, needs_tensorflow, numpy, value_and_gradient

METRICS = ["L2", "squared-L2", "angular"]


@st.composite
def batches(draw, sizes=(2, 5, 16)):
    """Random embeddings, or ones with copies, on a grid full of ties, or all collapsed to one point."""
    size, rng = draw(st.sampled_from(sizes)), np.random.default_rng(draw(st.integers(0, 10**6)))
    labels = rng.integers(draw(st.sampled_from([2, 3, 1, 8])), size=size)
    embeddings = rng.normal(size=(size, 4))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    kinds = {
        "random": embeddings,
        "grid": rng.integers(-1, 2, size=(size, 4)) / 2,
        "copies": np.round(embeddings * 8)[rng.integers(max(size // 2, 1), size=size)] / 8,
        "collapsed": np.full((size, 4), 0.5),
    }
    return labels, kinds[draw(st.sampled_from(list(kinds)))].astype("float32")


def slow_loss(labels, embeddings, margin, squared, grade_margin=0.0):
    distance = ((embeddings[:, None].astype(float) - embeddings) ** 2).sum(axis=2) ** (1 if squared else 0.5)
    losses = []
    for anchor, label in enumerate(labels):
        negatives = [
            distance[anchor, other] - grade_margin * (abs(label - theirs) - 1)
            for other, theirs in enumerate(labels)
            if theirs != label
        ]
        for positive in np.flatnonzero(labels == label):
            if positive != anchor:
                beyond = [far for far in negatives if far > distance[anchor, positive]]
                mined = min(beyond) if beyond else max(negatives, default=0)
                losses.append(max(0, margin + distance[anchor, positive] - mined))
    return np.mean(losses) if losses else 0


@pytest.fixture(scope="module")
def addons():
    if not ON_TENSORFLOW or not (
        importlib.util.find_spec("tensorflow_addons") or os.environ.get("KMAE_REQUIRE_ADDONS")
    ):
        pytest.skip("needs TensorFlow Addons, which exists for Python 3.11 only")
    return load_addons_loss()


@pytest.mark.parametrize("metric", METRICS)
@given(batch=batches(sizes=(2, 5, 16, 64)), margin=st.sampled_from([1.0, 0.25]))
def test_equals_addons_in_value_and_gradient(addons, metric, batch, margin):
    labels, embeddings = batch
    labels[1] = labels[0]  # without a positive pair, Addons gives NaN
    if metric == "angular":
        embeddings[:, 0] += 2  # a zero vector has no angle
    ours = value_and_gradient(lambda x: TripletSemiHardLoss(margin, metric)(labels, x), embeddings)
    theirs = value_and_gradient(lambda x: addons(labels, x, margin, metric), embeddings)
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)


def test_is_zero_where_addons_is_nan(addons):
    labels, embeddings = np.arange(4), np.eye(4, dtype="float32")
    assert np.isnan(addons(labels, embeddings))
    assert numpy(TripletSemiHardLoss()(labels, embeddings)) == 0


@pytest.mark.parametrize("squared", [False, True])
@given(batch=batches(sizes=(1, 12)))
def test_equals_the_definition_and_is_finite(squared, batch):
    labels, embeddings = batch
    loss = TripletSemiHardLoss(0.7, "squared-L2" if squared else "L2")
    value, gradient = value_and_gradient(lambda x: loss(labels, x), embeddings)
    assert value == pytest.approx(slow_loss(labels, embeddings, 0.7, squared), abs=1e-5)
    assert np.isfinite(gradient).all()


def test_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    labels, embeddings, direction = np.arange(12) % 3, rng.normal(size=(12, 4)), rng.normal(size=(12, 4))
    _, gradient = value_and_gradient(lambda x: TripletSemiHardLoss()(labels, x), embeddings.astype("float32"))
    ahead, behind = (slow_loss(labels, embeddings + step * direction, 1, False) for step in (1e-6, -1e-6))
    assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-6, abs=1e-4)


def test_margin_grows_with_the_distance_between_grades():
    labels, embeddings = np.arange(12) % 4, np.random.default_rng(1).normal(size=(12, 4)).astype("float32")
    value = numpy(TripletSemiHardLoss(grade_margin=0.3)(labels, embeddings))
    assert value == pytest.approx(slow_loss(labels, embeddings, 1, False, grade_margin=0.3), abs=1e-5)
    assert value != pytest.approx(slow_loss(labels, embeddings, 1, False), abs=1e-3)


def test_nan_embeddings_are_not_hidden():
    assert np.isnan(numpy(TripletSemiHardLoss()(np.arange(4) % 2, np.full((4, 2), np.nan, "float32"))))


@needs_tensorflow
def test_no_tensor_is_cubic_in_the_batch():
    import tensorflow as tf

    def gradient(labels, embeddings):
        return tf.gradients(TripletSemiHardLoss()(labels, embeddings), embeddings)

    traced = tf.function(gradient).get_concrete_function(tf.TensorSpec([512], "int32"), tf.TensorSpec([512, 8]))
    shapes = [output.shape for op in traced.graph.get_operations() for output in op.outputs]
    assert 512**2 <= max(shape.num_elements() or 0 for shape in shapes) <= 2 * 512**2


def test_unknown_metric_is_named():
    with pytest.raises(kmae.InputError, match="'l1'"):
        TripletSemiHardLoss(distance_metric="l1")
