"""Two virtual devices against one, in a process of their own: devices are fixed once anything is computed."""

import sys

import kmae  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pandas as pd
import pytest

from kmae import devices, evaluation
from kmae.data.batches import EvenBatches, batches_behind
from tests.support import finish, shrink_micro, start, tiny_vit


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
        assert "2 devices" in evaluation.read_results(two.path).info.hardware
        for name in ("history.csv", "predictions.csv"):
            tables = [pd.read_csv(run.path / name).filter(regex="loss|probability") for run in (one, two)]
            pd.testing.assert_frame_equal(*tables, atol=1e-4, rtol=0)
        # The probe is solved, not trained, and magnifies rounding: its probabilities are compared above.
        trained = [
            [run.starting_point(), run.classifier().backbone if experiment == "triplet" else run.classifier()]
            for run in (one, two)
        ]
        for first, second in zip(*trained, strict=True):
            for ours, theirs in zip(first.weights, second.weights, strict=True):
                np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4, err_msg=ours.path)


@pytest.mark.slow
def test_two_devices_give_the_losses_weights_and_predictions_of_one(phantom_dataset, tmp_path):
    finish(start("tests.test_devices", phantom_dataset.path, tmp_path))


def test_hosts_read_different_images_and_together_each_once(phantom_dataset):
    source = batches_behind(kmae.load_dataset(phantom_dataset.path).pretraining(32))
    shares = [list(EvenBatches(source, 4, (index, 2))) for index in range(2)]
    assert {len(images) for share in shares for images, _, _ in share} == {16}
    read = [image.tobytes() for share in shares for images, _, weights in share for image in images[weights > 0]]
    assert sorted(read) == sorted(image.tobytes() for batch in source for image in batch)


def test_accumulated_pieces_give_the_update_of_the_whole_batch(phantom_dataset):
    data, weights = kmae.load_dataset(phantom_dataset.path, image_size=8), []
    for pieces in (1, 4):
        keras.utils.set_random_seed(0)
        model = kmae.Classifier(tiny_vit(size=8, depth=1), 2, augmentation=None)
        model.compile(kmae.AdamW(0.01, epsilon=1e-4, gradient_accumulation_steps=pieces if pieces > 1 else None))
        model.fit(EvenBatches(batches_behind(data.train(32)), pieces=pieces).for_backend(), epochs=2, verbose=0)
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
    compare_runs(*sys.argv[1:])
