import keras
import numpy as np
import pytest

import kmae
from kmae.runtime.fusion import fused
from tests.support import dark_and_bright, needs_tensorflow, numpy, tiny_vit, value_and_gradient


def trained(optimizer):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, bias_initializer="ones")])
    model.compile(optimizer, "mse")
    rng = np.random.default_rng(0)
    model.fit(rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), batch_size=4, shuffle=False, verbose=0)
    return model


def test_equals_keras_adamw_under_its_cosine_schedule():
    ours = kmae.AdamW(0.1, kernel_decay=0.5, warmup=0.2)
    ours.schedule(10)

    def rate(step):
        return keras.ops.where(step < 2, 0.05 * (step + 1), keras.optimizers.schedules.CosineDecay(0.1, 8)(step - 2))

    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return rate(keras.ops.cast(step, "float32"))

    theirs = keras.optimizers.AdamW(Schedule(), weight_decay=0.5, beta_2=0.95, epsilon=1e-8)
    theirs.exclude_from_weight_decay(var_names=["bias"])
    for found, expected in zip(trained(ours).get_weights(), trained(theirs).get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_fit_lays_the_schedule_over_its_epochs_each_time():
    model, shares = kmae.Classifier(tiny_vit(depth=1), 2), []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: shares.append(float(model.optimizer.scheduled_share()))
    )
    model.compile(kmae.AdamW(warmup=0.25))
    for _ in range(2):
        model.fit(*dark_and_bright(), batch_size=16, epochs=4, callbacks=[watch], verbose=0)
    assert shares == pytest.approx([1, 0.75, 0.25, 0] * 2, abs=1e-6)


def test_lower_layers_learn_more_slowly_also_after_reloading(tmp_path):
    model = kmae.Classifier(tiny_vit(), 2)
    model.compile(kmae.AdamW(0.01, kernel_decay=0, epsilon=1e-14, layer_decay=0.5))
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    vit = model.backbone
    layers = [model.head, vit.blocks[1].qkv, vit.blocks[0].qkv, vit.embedding.projection]
    before = [numpy(layer.kernel) for layer in layers]
    model.train_on_batch(*dark_and_bright())
    steps = [np.abs(numpy(layer.kernel) - old).max() for layer, old in zip(layers, before, strict=True)]
    assert steps == pytest.approx([0.01, 0.005, 0.0025, 0.00125], rel=1e-3)


@needs_tensorflow
def test_a_fused_function_keeps_its_value_and_gradient():
    import tensorflow as tf

    def function(x, y):
        return keras.ops.sum(keras.ops.tanh(x) * y**2)

    x = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
    found = value_and_gradient(tf.function(lambda x: 3 * fused(function)(x, x + 1)), x)
    expected = value_and_gradient(lambda x: 3 * function(x, x + 1), x)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
