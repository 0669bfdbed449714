"""Keras models, written once in `keras.ops` for TensorFlow and JAX."""

from kmae.models.augmentation import Augmentation
from kmae.models.backbones.vit import ViT
from kmae.models.classifier import Classifier
from kmae.models.contrastive import ContrastivePairs
from kmae.models.embedder import Embedder
from kmae.models.mae import MaskedAutoencoder
from kmae.models.task import copy_model
