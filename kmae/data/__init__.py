"""From a built dataset to uint8 batches."""

from kmae.data.image_data import ImageData, load_dataset
from kmae.data.phantoms import write_phantoms

__all__ = ["ImageData", "load_dataset", "write_phantoms"]
