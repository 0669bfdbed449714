import shutil

import numpy as np
import pytest
from PIL import Image

import kmae
from kmae.data import store
from kmae.data.batches import batches_behind
from tests.support import needs_tensorflow
from tfrecords_builder import BuildOptions, build


@pytest.fixture(params=[store.CACHE_LIMIT, 0], ids=["in memory", "streamed"])
def data(request, phantom_dataset, monkeypatch):
    monkeypatch.setattr(store, "CACHE_LIMIT", request.param)
    return kmae.load_dataset(phantom_dataset.path)


@pytest.fixture(params=["arrays", pytest.param("tf.data", marks=needs_tensorflow)])
def pipeline(request):
    return lambda feed: batches_behind(feed) if request.param == "arrays" else feed


def as_set(images):
    return {np.asarray(image).tobytes() for image in images}


def test_batches_are_the_files_with_their_labels(data, pipeline, phantom_folder):
    batches = list(pipeline(data.validation(batch_size=7)))
    images, labels = (np.concatenate(part) for part in zip(*batches, strict=True))
    paths = data.dataset.index["path"][data.labelled_rows("validation")]
    assert images.dtype == np.uint8
    np.testing.assert_array_equal(images, [data.dataset.preprocessing.load(phantom_folder / path) for path in paths])
    assert [data.classes[label] for label in labels] == [path.split("/")[0] for path in paths]


def test_pretraining_sees_training_and_unlabelled_images_in_a_new_order_each_epoch(data, pipeline):
    feed = pipeline(data.pretraining(batch_size=16))
    first, second = np.concatenate(list(feed)), np.concatenate(list(feed))
    index = data.dataset.index
    assert len(first) == len(as_set(first))
    assert as_set(first) == as_set(second) == as_set(data.dataset.read(np.flatnonzero(index["split"] == "train")))
    assert as_set(data.dataset.read(np.flatnonzero(index["path"].str.startswith("unlabelled")))) <= as_set(first)
    assert (first != second).any()
    np.testing.assert_array_equal(np.concatenate(list(pipeline(data.pretraining(batch_size=16)))), first)


def test_a_label_fraction_limits_labels_but_not_pretraining_or_validation(data, pipeline):
    few = data.with_label_fraction(0.01)
    batches = list(pipeline(few.train(batch_size=8, balanced=True, min_steps=5)))
    assert [np.bincount(labels).tolist() for _, labels in batches] == [[4, 4]] * 5
    assert len(as_set(np.concatenate([images for images, _ in batches]))) == 4
    assert len(few.rows("train")) == len(data.rows("train"))
    assert few.class_counts("validation") == data.class_counts("validation")


def test_the_pool_loses_resized_copies_of_held_out_images(data, phantom_folder, tmp_path):
    other = kmae.write_phantoms(tmp_path / "other", labelled=0, unlabelled=20, seed=5)
    leaked = data.dataset.index["path"][[*data.rows("test")[:3], *data.rows("validation")[:2]]]
    for number, path in enumerate(leaked):
        Image.open(phantom_folder / path).resize((128, 128)).save(other / "unlabelled" / f"copy{number}.png")
    pool = build(BuildOptions(other, tmp_path / "pool", image_size=48, channels=3, only_split="train"))
    pooled = data.with_pool([pool])
    added = pooled.rows("train")[len(data.rows("train")) :] - len(data.dataset)
    assert len(added) == 20
    assert not pool.index["path"][added].str.contains("copy").any()
    assert "left out 5" in pooled.notes[0]
    assert len(as_set(np.concatenate(list(pooled.pretraining())))) == len(data.rows("train")) + 20
    assert len(pooled.store.identities(pooled.rows("train"))) == len(pooled.rows("train"))
    assert pooled.class_counts("train") == data.class_counts("train")


def test_each_labelled_image_is_tested_in_exactly_one_fold(data):
    folds = [data.with_fold(fold, 3) for fold in range(3)]
    tested = np.concatenate([fold.labelled_rows("test") for fold in folds])
    assert sorted(tested) == np.flatnonzero(data.labels >= 0).tolist()
    assert all(min(fold.class_counts("validation").values()) > 0 for fold in folds)
    with pytest.raises(kmae.InputError, match="100 folds"):
        data.with_fold(0, 100)


def test_an_image_folder_gives_what_its_dataset_gives(phantom_folder, phantom_dataset):
    from_folder, built = kmae.load_dataset(phantom_folder, image_size=32), kmae.load_dataset(phantom_dataset.path)
    for ours, theirs in zip(from_folder.test(), built.test(), strict=True):
        np.testing.assert_array_equal(ours[0], theirs[0])


def test_a_missing_split_and_options_that_would_do_nothing_are_refused(phantom_folder, phantom_dataset):
    with pytest.raises(kmae.InputError, match="no validation images"):
        kmae.load_dataset(phantom_folder / "unlabelled", 16, only_split="train").pretraining_validation()
    with pytest.raises(kmae.InputError, match="--resplit=True would do nothing"):
        kmae.load_dataset(phantom_dataset.path, resplit=True)


def test_a_truncated_shard_is_named_on_opening(phantom_dataset, tmp_path):
    shard = next(shutil.copytree(phantom_dataset.path, tmp_path / "cut").glob("*-train.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(kmae.InputError, match=shard.name):
        kmae.load_dataset(tmp_path / "cut")


def test_equal_patient_ids_elsewhere_are_left_out_unless_the_user_says_they_differ(tmp_path):
    here, there = (
        kmae.load_dataset(kmae.write_phantoms(tmp_path / str(seed), 40, 0, seed), 16, patient_pattern=r"\d+")
        for seed in (1, 2)
    )
    seen = there.store.identities(np.arange(40))
    cautious = here.with_unseen_held_out(seen, "it saw")
    assert len(cautious.rows("test")) == 0 < len(here.rows("test"))
    assert "--nomatch_patients" in cautious.notes[-1]
    np.testing.assert_array_equal(here.with_unseen_held_out(seen, "it saw", match_patients=False).splits, here.splits)
