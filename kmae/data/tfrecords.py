"""A built dataset through TensorFlow's own reader, with no Python in the graph."""

import json
import os
from typing import Any

from kmae.data.batches import WORKERS, tf_options
from kmae.data.image_data import BATCH_SIZE
from tfrecords_builder import InputError

_SHUFFLED_BYTES = 2**28


def tfrecord_dataset(
    path: str | os.PathLike[str],
    split: str,
    batch_size: int = BATCH_SIZE,
    images_only: bool = False,
    shuffle: bool | None = None,
    seed: int = 0,
    counted: bool = True,
) -> Any:
    """A `tf.data.Dataset` of a split's labelled records, as uint8 (images, labels) at their stored size.

    Args:
        path: A folder, or an address that `tf.io.gfile` reads, such as gs://bucket/dataset.
        images_only: Gives every record's image, labelled or not, for pretraining.
        shuffle: By default, only the training split is shuffled.
        counted: States the number of batches, which kmae's schedule needs. Pass False where workers share the files.
    """
    import tensorflow as tf

    folder = os.path.expanduser(path)  # noqa: PTH111  # a Path would spoil gs://
    try:
        with tf.io.gfile.GFile(tf.io.gfile.join(folder, "summary.json")) as file:
            summary = json.load(file)
    except (tf.errors.OpError, ValueError) as error:
        raise InputError(f"{path} is not a dataset ({error}). Build one with python -m tfrecords_builder.") from None
    counts = summary["splits"].get(split, {"images": 0, "unlabelled": 0})
    if not (count := counts["images"] - (0 if images_only else counts["unlabelled"])):
        remedy = "Pass images_only=True." if counts["images"] else f"Its splits are {', '.join(summary['splits'])}."
        raise InputError(f"{path} has no {'' if images_only else 'labelled '}{split} images. {remedy}")

    size, channels = summary["preprocessing"]["size"], summary["preprocessing"]["channels"]
    features = {"image": tf.io.FixedLenFeature((), tf.string)}
    if not images_only:
        shape = (len(summary["classes"]),) if summary["task"] == "multilabel" else ()
        features["label"] = tf.io.FixedLenFeature(shape, tf.int64)

    def decode(record: dict[str, Any]) -> Any:
        image = tf.ensure_shape(tf.io.decode_png(record["image"], channels), (size, size, channels))
        return image if images_only else (image, tf.cast(record["label"], tf.int32))

    shards = [tf.io.gfile.join(folder, shard["file"]) for shard in summary["shards"] if shard["split"] == split]
    files = tf.data.Dataset.from_tensor_slices(shards)
    if split == "train" if shuffle is None else shuffle:
        records = tf.data.TFRecordDataset(files.shuffle(len(shards), seed), num_parallel_reads=min(len(shards), 8))
        records = records.shuffle(min(counts["images"], _SHUFFLED_BYTES // (size * size * channels)), seed)
    else:
        records = tf.data.TFRecordDataset(files)
    records = records.map(lambda record: tf.io.parse_single_example(record, features))
    if not images_only:
        records = records.filter(lambda record: tf.reduce_any(record["label"] >= 0))
    if counted:
        records = records.apply(tf.data.experimental.assert_cardinality(count))
    return records.map(decode, num_parallel_calls=WORKERS).batch(batch_size).prefetch(2).with_options(tf_options())
