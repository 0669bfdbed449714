import numpy as np
from keras import ops
from scipy.ndimage import map_coordinates

from kmae import Augmentation
from kmae.models.augmentation import resample
from tests.support import needs_tensorflow, numpy, pixels


def test_resampling_equals_scipys():
    images = pixels(3, channels=3).astype("float32")
    rows, columns = np.random.default_rng(0).uniform(-3, 19, (2, 3, 16, 16)).astype("float32")
    found = numpy(resample(*map(ops.convert_to_tensor, (images, rows, columns))))
    for index, channel in np.ndindex(3, 3):
        expected = map_coordinates(images[index, ..., channel], [rows[index], columns[index]], order=1, mode="nearest")
        np.testing.assert_allclose(found[index, ..., channel], expected, atol=1e-3)


def test_changes_each_image_differently_and_only_in_training():
    layer, images = Augmentation.from_preset("auto", 1), pixels(1).repeat(4, axis=0)
    np.testing.assert_array_equal(numpy(layer(images)), images)
    changed = np.concatenate([numpy(layer(images, training=True)) for _ in range(2)])
    assert len(np.unique(changed, axis=0)) == 8
    assert 0 <= changed.min() < changed.max() <= 255


def test_with_flips_alone_each_image_is_itself_or_its_mirror():
    images = pixels(32)
    changed = numpy(Augmentation(stretch=1)(images, training=True))
    same, mirrored = (
        np.isclose(changed, other, atol=1e-2).all(axis=(1, 2, 3)) for other in (images, images[:, :, ::-1])
    )
    assert (same ^ mirrored).all()
    assert 0 < same.sum() < 32


@needs_tensorflow
def test_compiles_under_xla():
    import tensorflow as tf

    layer = Augmentation.from_preset("fundus", 3)
    changed = tf.function(lambda images: layer(images, training=True), jit_compile=True)(pixels(channels=3))
    assert changed.shape == (8, 16, 16, 3)
    assert (numpy(changed) != pixels(channels=3)).mean() > 0.9
