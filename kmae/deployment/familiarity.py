"""How far an image lies from the training images in the embedding, and which of them are nearest."""

import numpy as np
from sklearn.covariance import ledoit_wolf
from sklearn.metrics.pairwise import cosine_similarity

from kmae.runs.training_sample import TrainingSample

_FAMILIAR_SHARE = 0.99


class Familiarity:
    def __init__(self, sample: TrainingSample) -> None:
        self.sample, self._centre = sample, sample.features.mean(axis=0)
        # Fine-tuning leaves little but the class in the widest directions. Whitening lets the others be heard.
        variances, directions = np.linalg.eigh(ledoit_wolf(sample.features.astype(float))[0])
        self._whitening = (directions / np.sqrt(variances.clip(1e-6))).astype("float32")
        self._limit = np.quantile(self._mahalanobis(sample.validation_features), _FAMILIAR_SHARE, method="higher")

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The Mahalanobis distance, in units that put 99% of the validation images at or under 1."""
        return self._mahalanobis(features) / self._limit

    def nearest(self, features: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For one image: positions in the sample, nearest first, and their cosine similarities."""
        similarities = cosine_similarity(self.sample.features - self._centre, [features - self._centre])[:, 0]
        order = np.argsort(-similarities, kind="stable")[:count]
        return order, similarities[order]

    def _mahalanobis(self, features: np.ndarray) -> np.ndarray:
        # Not a matrix product: BLAS's threads would spin on, against the model's.
        return np.linalg.norm(np.einsum("nw,wv->nv", features - self._centre, self._whitening), axis=1)
