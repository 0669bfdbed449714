"""Image files and label files to an audited TFRecord dataset. Needs no TensorFlow."""

from tfrecords_builder.building import build
from tfrecords_builder.counting import count_labels
from tfrecords_builder.dataset import Dataset
from tfrecords_builder.errors import InputError
from tfrecords_builder.identities import Identities
from tfrecords_builder.images import read_image
from tfrecords_builder.layout import is_dataset
from tfrecords_builder.manifest import as_text
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.preprocessing import Preprocessing, resize
from tfrecords_builder.sources.files import find_images
from tfrecords_builder.verifying import verify

__all__ = [
    "BuildOptions",
    "Dataset",
    "Identities",
    "InputError",
    "Preprocessing",
    "as_text",
    "build",
    "count_labels",
    "find_images",
    "is_dataset",
    "read_image",
    "resize",
    "verify",
]
