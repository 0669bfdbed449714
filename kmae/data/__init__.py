"""From a built dataset to uint8 batches."""

from kmae.data.image_data import ImageData, load_dataset
