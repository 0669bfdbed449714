import kmae  # isort: skip  # starts Keras quietly

import numpy as np
import pandas as pd
import pytest

from tests.support import needs_tensorflow, tiny_vit
from tfrecords_builder import BuildOptions, build

tf = pytest.importorskip("tensorflow")


def joined(dataset):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *dataset)


def test_it_gives_the_labelled_records_or_every_image(phantom_dataset):
    path, is_train = phantom_dataset.path, (phantom_dataset.index["split"] == "train").to_numpy()
    rows = np.flatnonzero(is_train & (phantom_dataset.labels >= 0))
    images, labels = joined(batches := kmae.tfrecord_dataset(path, "train", batch_size=7, shuffle=False))
    assert len(rows) < is_train.sum() and len(batches) == -(-len(rows) // 7)
    np.testing.assert_array_equal(images, phantom_dataset.read(rows), strict=True)
    np.testing.assert_array_equal(labels, phantom_dataset.labels[rows])
    pretraining, everything = kmae.tfrecord_dataset(path, "train", images_only=True), np.flatnonzero(is_train)
    first, second = joined(pretraining), joined(pretraining)
    assert sorted(map(bytes, first)) == sorted(map(bytes, phantom_dataset.read(everything)))
    assert (first != second).any()


def test_colour_and_findings_come_out_as_stored(phantom_folder, tmp_path):
    paths = sorted(path.relative_to(phantom_folder).as_posix() for path in phantom_folder.glob("normal/*"))
    marks = {"a": np.resize([1, 0, -1], len(paths)), "b": np.resize([0, 1], len(paths))}
    pd.DataFrame({"file": paths, **marks}).to_csv(table := tmp_path / "labels.csv", index=False)
    options = BuildOptions(phantom_folder, tmp_path / "dataset", 16, labels=table, label_column=("a", "b"), channels=3)
    data = kmae.ImageData.of(build(options))
    images, labels = joined(kmae.tfrecord_dataset(tmp_path / "dataset", "test"))
    np.testing.assert_array_equal(images, data.store.read(data.labelled_rows("test")))
    np.testing.assert_array_equal(labels, data.labels[data.labelled_rows("test")])


def test_it_reads_another_file_system_with_no_python_in_its_graph(phantom_dataset):
    for path in phantom_dataset.path.iterdir():
        with tf.io.gfile.GFile(f"ram://bucket/{path.name}", "wb") as file:
            file.write(path.read_bytes())
    dataset = kmae.tfrecord_dataset("ram://bucket", "test")
    graph = str(
        tf.function(lambda: next(iter(kmae.tfrecord_dataset("ram://bucket", "train"))))
        .get_concrete_function()
        .graph.as_graph_def()
    )
    assert "TFRecordDataset" in graph and "PyFunc" not in graph
    assert len(joined(dataset)[1]) == phantom_dataset.summary["splits"]["test"]["images"]


@needs_tensorflow
@pytest.mark.lengthy
def test_our_models_train_from_it_on_their_schedule(phantom_dataset):
    vit, path = tiny_vit(size=32, patch_size=8, depth=1), phantom_dataset.path
    for model, images_only in [(kmae.MaskedAutoencoder(vit, decoder_depth=1), True), (kmae.Classifier(vit, 2), False)]:
        model.compile(kmae.AdamW(3e-3))
        losses = model.fit(kmae.tfrecord_dataset(path, "train", 30, images_only), epochs=4, verbose=0).history["loss"]
        assert losses[-1] < losses[0]
        assert float(model.optimizer.scheduled_share()) == pytest.approx(0, abs=1e-6)


def test_a_wrong_folder_or_split_is_named(phantom_dataset, tmp_path):
    with pytest.raises(kmae.InputError, match="is not a dataset"):
        kmae.tfrecord_dataset(tmp_path, "train")
    with pytest.raises(kmae.InputError, match=r"no labelled val images\. Its splits are train, validation, test"):
        kmae.tfrecord_dataset(phantom_dataset.path, "val")
