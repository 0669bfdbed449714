import numpy as np
import pytest
from scipy.stats import ortho_group

from kmae.evaluation.representation import effective_rank, linear_cka

FEATURES, OTHER = np.random.default_rng(0).normal(size=(2, 60, 8))


def test_cka_equals_its_definition_by_gram_matrices():
    centring = np.eye(60) - 1 / 60

    def hsic(x, y):
        return np.trace(x @ x.T @ centring @ y @ y.T @ centring)

    changed = FEATURES[:, :5] + OTHER[:, :5] + 3
    expected = hsic(FEATURES, changed) / np.sqrt(hsic(FEATURES, FEATURES) * hsic(changed, changed))
    assert linear_cka(FEATURES, changed) == pytest.approx(expected)


def test_cka_ignores_rotation_scale_and_shift():
    assert linear_cka(FEATURES, 5 * FEATURES @ ortho_group.rvs(8, random_state=0) + 2) == pytest.approx(1)


@pytest.mark.parametrize("directions", [0, 1, 3])
def test_effective_rank_counts_directions_of_equal_spread(directions):
    axes = np.diag(np.arange(8) < directions).astype(float)
    assert effective_rank(np.concatenate([axes, -axes]) + 7) == pytest.approx(directions)
