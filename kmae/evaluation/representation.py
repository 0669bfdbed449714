"""How much fine-tuning changed an embedding, and whether it collapsed."""

import numpy as np
from scipy.stats import entropy

from kmae.evaluation.metrics import ratio


def linear_cka(first: np.ndarray, second: np.ndarray) -> float:
    """1 where two embeddings of the same images differ only by rotation and scale; near 0 where unrelated."""
    first, second = _centred(first), _centred(second)
    norm = np.linalg.norm
    return float(ratio(norm(first.T @ second) ** 2, np.asarray(norm(first.T @ first) * norm(second.T @ second))))


def effective_rank(features: np.ndarray) -> float:
    """How many directions the features spread over: the exponential of the singular values' entropy."""
    singular_values = np.linalg.svd(_centred(features), compute_uv=False)
    return float(np.exp(entropy(singular_values))) if singular_values.any() else 0.0


def _centred(features: np.ndarray) -> np.ndarray:
    return features - features.mean(axis=0, dtype=float)
