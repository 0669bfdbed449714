"""Two virtual devices against one, in a process of their own: devices are fixed once anything is computed."""

import sys

import kmae  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pandas as pd
import pytest

from kmae import evaluation
from kmae.data.batches import EvenBatches, batches_behind
from kmae.runtime import devices
from tests.support import ON_TENSORFLOW, dark_and_bright, finish, numpy, shrink_micro, start, tiny_vit


def compare_runs(dataset, folder):
    patch = pytest.MonkeyPatch()
    shrink_micro(patch)
    patch.setattr(evaluation, "write_run_report", lambda *_: None)
    # `mae` and `mae_bce` are made of these stages, and `imagenet` is `bce` from other weights.
    for experiment in ("triplet", "contrastive", "bce"):
        shared = {"data": dataset, "backbone": "vit_micro", "epochs": 2, "batch_size": 32, "precision": "float32"}
        shared["pretrain_epochs"] = None if experiment == "bce" else 2
        one, two = (
            kmae.run_experiment(
                kmae.TrainOptions(experiment, output=f"{folder}/{experiment}-{count}", **shared),
                machines=kmae.Machines(devices=count),
            )
            for count in (1, 2)
        )
        tolerance = 5e-3 if experiment == "contrastive" else 1e-4  # its projection head magnifies rounding
        assert "2 devices" in evaluation.read_results(two.path).info.hardware
        for name in ("history.csv", "predictions.csv"):
            tables = [pd.read_csv(run.path / name).filter(regex="loss|probability") for run in (one, two)]
            pd.testing.assert_frame_equal(*tables, atol=tolerance, rtol=0)
        # The probe is solved, not trained, and magnifies rounding: its probabilities are compared above.
        trained = [
            [run.starting_point(), run.classifier().backbone if experiment == "triplet" else run.classifier()]
            for run in (one, two)
        ]
        for first, second in zip(*trained, strict=True):
            for ours, theirs in zip(first.weights, second.weights, strict=True):
                np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=tolerance, err_msg=ours.path)


@pytest.mark.slow
def test_two_devices_give_the_losses_weights_and_predictions_of_one(phantom_dataset, tmp_path):
    finish(start("tests.runtime.test_devices", "compare_runs", phantom_dataset.path, tmp_path))


def overflow_on_the_second_device():
    """The first device's images weigh nothing, so only the second's gradients overflow."""
    images, labels = dark_and_bright(8)
    with kmae.all_devices():
        model = kmae.Classifier(tiny_vit(depth=1, precision="mixed_float16"), 2, augmentation=None)
        model.compile(keras.optimizers.LossScaleOptimizer(kmae.AdamW(), initial_scale=2.0**30))
        model.fit(
            images, labels, sample_weight=np.repeat([0.0, 1.0], 4), batch_size=8, epochs=30, shuffle=False, verbose=0
        )
        assert all(np.isfinite(weight).all() for weight in model.get_weights())
        assert 0 < int(numpy(model.optimizer.iterations)) < 30
        wrong_on_the_second = ((images, labels + np.repeat([0, 1], 4)) for _ in range(9))
        with pytest.raises(kmae.InputError, match="has the label 2"):
            model.fit(wrong_on_the_second, steps_per_epoch=1, shuffle=False, verbose=0)


@pytest.mark.slow
def test_an_overflow_on_the_second_of_two_devices_skips_the_step():
    finish(start("tests.runtime.test_devices", "overflow_on_the_second_device"))


@pytest.mark.skipif(ON_TENSORFLOW, reason="needs the JAX backend")
@pytest.mark.parametrize(("coordinator", "bound"), [("first:9876", None), ("127.0.0.1:9876", "127.0.0.1:9876")])
def test_a_coordinator_that_is_given_by_name_listens_on_all_addresses(coordinator, bound, monkeypatch):
    import jax

    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **settings: calls.append(settings))
    kmae.join_hosts(2, coordinator, 0)
    assert calls == [{"coordinator_bind_address": bound}]
    monkeypatch.setattr(jax, "__version_info__", (0, 7, 2))
    with pytest.raises(kmae.InputError, match=r"JAX 0\.8\.2"):
        kmae.join_hosts(2, coordinator, 0)


def test_hosts_read_different_images_and_together_each_once(phantom_dataset):
    source = batches_behind(kmae.load_dataset(phantom_dataset.path).pretraining(32))
    shares = [list(EvenBatches(source, 4, (index, 2))) for index in range(2)]
    assert {len(images) for share in shares for images, _, _ in share} == {16}
    read = [image.tobytes() for share in shares for images, _, weights in share for image in images[weights > 0]]
    assert sorted(read) == sorted(image.tobytes() for batch in source for image in batch)


@pytest.mark.lengthy
def test_accumulated_parts_give_the_update_of_the_whole_batch(phantom_dataset):
    data, weights = kmae.load_dataset(phantom_dataset.path, image_size=8), []
    for parts in (1, 4):
        keras.utils.set_random_seed(0)
        model = kmae.Classifier(tiny_vit(size=8, depth=1), 2, augmentation=None)
        model.compile(kmae.AdamW(0.01, epsilon=1e-4, gradient_accumulation_steps=parts if parts > 1 else None))
        model.fit(EvenBatches(batches_behind(data.train(32)), micro_batches=parts).for_backend(), epochs=2, verbose=0)
        weights.append(model.get_weights())
    for ours, theirs in zip(*weights, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("kind", [kmae.MaskedAutoencoder, kmae.ContrastivePairs])
def test_an_image_that_only_fills_a_batch_adds_nothing_to_the_loss(kind):
    model, rng = kind(tiny_vit(depth=1)), np.random.default_rng(0)
    outputs = {name: rng.random((6, 16), "float32") for name in ("original", "reconstruction")}
    outputs = (
        rng.random(6, "float32") if kind is kmae.MaskedAutoencoder else outputs | {"error": rng.random(6, "float32")}
    )
    filled = model.compute_loss(y_pred=outputs, sample_weight=np.array([1.5] * 4 + [0] * 2, "float32"))
    assert float(filled) == pytest.approx(
        float(model.compute_loss(y_pred=keras.tree.map_structure(lambda x: x[:4], outputs)))
    )


if __name__ == "__main__":
    devices.split_cpu(2)
    globals()[sys.argv[1]](*sys.argv[2:])
