"""The Python API with what users bring: arrays, pipelines, optimizers, callbacks and layers."""

import kmae  # isort: skip  # starts Keras quietly

import keras
import numpy as np
import pytest

from tests.support import dark_and_bright, needs_tensorflow, tiny_vit


class Negative(keras.Layer):
    """Swaps dark and bright, in NumPy, which no compiler can follow."""

    def call(self, images, training=False):
        if keras.backend.backend() != "tensorflow":
            return 255 - np.asarray(images)
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(lambda x: 255 - x, [images], images.dtype), images.shape)


def test_arrays_with_a_keras_optimizer_and_callbacks(tmp_path):
    keras.utils.set_random_seed(0)
    train, validation = dark_and_bright(), dark_and_bright(seed=1)
    embedder = kmae.Embedder(tiny_vit(depth=1))
    embedder.compile(keras.optimizers.SGD(0.01))
    stop = keras.callbacks.EarlyStopping("val_accuracy", mode="max", patience=1)
    probe, log = kmae.LogisticProbe(train, validation), keras.callbacks.CSVLogger(tmp_path / "log.csv")
    history = embedder.fit(*train, epochs=20, callbacks=[stop, log, probe], verbose=0)
    assert len(history.epoch) < 20 and "val_auc" in (tmp_path / "log.csv").read_text()
    assert (probe.best_classifier().predict(validation[0], verbose=0).argmax(axis=1) == validation[1]).all()


def test_a_pipeline_of_unknown_length_with_the_loss_and_probe_on_a_plain_keras_model(tmp_path):
    tf = pytest.importorskip("tensorflow")
    keras.utils.set_random_seed(0)
    images, labels = dark_and_bright(classes=3, count=60)
    pipeline = tf.data.Dataset.from_tensor_slices((images, labels)).filter(lambda x, y: y >= 0).shuffle(60).batch(24)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), keras.layers.Dense(8)]
    model = keras.Sequential([keras.Input(images.shape[1:]), *layers])
    model.compile("adam", kmae.losses.TripletSemiHardLoss())
    model.fit(pipeline, epochs=2, callbacks=[probe := kmae.LogisticProbe(pipeline, pipeline)], verbose=0)
    probe.best_classifier().save(tmp_path / "model.keras")
    assert (keras.saving.load_model(tmp_path / "model.keras").predict(images, verbose=0).argmax(axis=1) == labels).all()


@pytest.mark.lengthy
def test_a_layer_that_cannot_compile_augments_a_compiled_step_and_stays_out_of_the_saved_model(tmp_path):
    keras.utils.set_random_seed(0)
    images, labels = dark_and_bright()
    classifier = kmae.Classifier(tiny_vit(depth=1), 2, augmentation=Negative())
    classifier.compile(keras.optimizers.Adam(0.01), jit_compile=True)
    for _ in range(2):  # a second fit must not augment twice
        classifier.fit(images, labels, batch_size=16, epochs=4, verbose=0)
    assert classifier.jit_compile
    classifier.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.predict(images, verbose=0).argmax(axis=1) == 1 - labels).all()


def batches_of(images, labels):
    return ((images, labels) for _ in range(9))


@pytest.mark.parametrize("form", ["arrays", "validation", "generator", pytest.param("tf.data", marks=needs_tensorflow)])
def test_labels_from_1_are_refused_before_they_change_a_weight(form):
    (images, labels), model = dark_and_bright(8, classes=4), kmae.Classifier(tiny_vit(depth=1), 4)
    model.compile()
    before, arguments = model.get_weights(), {"x": images, "y": labels + 1}
    if form == "validation":
        arguments = {"x": images, "y": labels, "validation_data": (images, labels + 1)}
    elif form == "generator":
        arguments = {"x": batches_of(images, labels + 1), "shuffle": False}
    elif form == "tf.data":
        arguments = {"x": pytest.importorskip("tensorflow").data.Dataset.from_tensors((images, labels + 1))}
    with pytest.raises(kmae.InputError, match=r"has the label 4\. Give each image a whole number from 0 to 3"):
        model.fit(**arguments, verbose=0)
    assert all(np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True))


def test_an_embedder_refuses_unlabelled_records_and_findings_must_be_marks():
    images, labels = dark_and_bright(8)
    findings = kmae.Classifier(tiny_vit(depth=1), 2, multilabel=True)
    for model, wrong in [(kmae.Embedder(tiny_vit(depth=1)), labels - 1), (findings, np.c_[labels, labels * 2])]:
        model.compile()
        with pytest.raises(kmae.InputError, match="has the label"):
            model.fit(images, wrong, verbose=0)


def pretrain_with(layer):
    """The losses of a frozen autoencoder without the layer and with it, on the same masks."""
    import tensorflow as tf

    images = np.tile(np.arange(16, dtype="uint8")[:, None, None] * 16, (20, 1, 16, 3))
    pipeline = tf.data.Dataset.from_tensor_slices(images).filter(lambda x: True).batch(10, drop_remainder=True)
    for augmentation in (None, layer):
        keras.utils.set_random_seed(0)
        mae = kmae.MaskedAutoencoder(tiny_vit(channels=3, depth=1), decoder_depth=1, augmentation=augmentation)
        mae.compile(keras.optimizers.SGD(0.0), jit_compile=augmentation is not None)
        yield mae.fit(pipeline, epochs=2, verbose=0).history["loss"]


@needs_tensorflow
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("library", ["keras", "keras_cv"])
@pytest.mark.lengthy
def test_a_rotation_of_another_library_reaches_pretraining(library):
    layers = pytest.importorskip(library, reason="KerasCV needs Colab's Keras", exc_type=ImportError).layers
    plain, rotated = pretrain_with(layers.RandomRotation((0.2, 0.3)))
    assert np.isfinite(rotated).all() and np.abs(np.subtract(plain, rotated)).min() > 0.01


def test_a_dataset_shows_its_counts_and_examples(phantom_dataset):
    data = kmae.load_dataset(phantom_dataset.path)
    shown = data._repr_html_()
    assert shown.count("<img") == 3 and "no patient id" in shown
    assert f"<td>{phantom_dataset.summary['splits']['train']['labels']['opacity']}</td>" in shown


@pytest.mark.parametrize("task", [lambda vit: vit, kmae.MaskedAutoencoder, kmae.Embedder, kmae.ContrastivePairs])
def test_a_summary_names_every_layers_output_shape(task, capsys):
    task(tiny_vit(class_token=True)).summary()
    printed = capsys.readouterr().out
    assert "(None, " in printed and "?" not in printed and "unbuilt" not in printed
