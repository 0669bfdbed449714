"""Image files and label files to an audited TFRecord dataset. Needs no TensorFlow."""

from tfrecords_builder.building import build
from tfrecords_builder.counting import count_labels
from tfrecords_builder.errors import InputError, OtherKey
from tfrecords_builder.images.opening import read_image
from tfrecords_builder.images.picture import UnreadableImage
from tfrecords_builder.images.preprocessing import Preprocessing, resize, with_channels
from tfrecords_builder.labels.task import is_labelled
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.parallel import map_in_batches
from tfrecords_builder.progress import progress_bar
from tfrecords_builder.sources.discovery import is_input
from tfrecords_builder.sources.files import find_images, is_image, walk
from tfrecords_builder.sources.medmnist import read_medmnist
from tfrecords_builder.splitting.identities import Identities
from tfrecords_builder.splitting.patients import patient_in
from tfrecords_builder.storage.dataset import Dataset
from tfrecords_builder.storage.layout import is_dataset
from tfrecords_builder.storage.manifest import as_text
from tfrecords_builder.storage.records import frame
from tfrecords_builder.storage.verifying import verify

__all__ = [
    "BuildOptions",
    "Dataset",
    "Identities",
    "InputError",
    "OtherKey",
    "Preprocessing",
    "UnreadableImage",
    "as_text",
    "build",
    "count_labels",
    "find_images",
    "frame",
    "is_dataset",
    "is_image",
    "is_input",
    "is_labelled",
    "map_in_batches",
    "patient_in",
    "progress_bar",
    "read_image",
    "read_medmnist",
    "resize",
    "verify",
    "walk",
    "with_channels",
]
