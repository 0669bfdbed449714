"""A run's classifier, opened up between its ViT and its head."""

import keras

from kmae.models import Classifier, Embedder
from kmae.models.backbones.transformer import Tensor
from kmae.runtime import hardware

_LARGEST_BATCH = 64
_CPU_BATCH_VALUES = 2**19  # tokens times width: a batch whose activations stay in the cache is the fastest


class Readout(keras.Model):
    """Pixels, or (pixels, the patches to look at) -> the class probabilities and the ViT's features, in one pass."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.classifier, self.built = classifier, True
        vit = classifier.vit
        if vit.compute_dtype == "float32":  # on a CPU, XLA is the faster in float32 and oneDNN in bfloat16
            self.jit_compile = True
        fitting = max(2, _CPU_BATCH_VALUES // (vit.patch_count * vit.width))
        self.batch_size = _LARGEST_BATCH if hardware.gpu() else min(fitting, _LARGEST_BATCH)

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        images, visible = inputs if isinstance(inputs, tuple | list) else (inputs, None)
        features = self.classifier.vit(images, visible=visible)
        encoder = self.classifier.backbone
        embeddings = encoder.project(features) if isinstance(encoder, Embedder) else features
        return self.classifier.probabilities(embeddings), features
