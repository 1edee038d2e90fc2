import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from edge_ser_train.search.ridge_fitness import RidgeFitness, compute_importances

RNG = np.random.default_rng(0)
FEATURE_COUNT = 12
X = RNG.standard_normal((80, FEATURE_COUNT)) @ RNG.standard_normal((FEATURE_COUNT, FEATURE_COUNT))
Y = X @ RNG.standard_normal((FEATURE_COUNT, 2)) + RNG.standard_normal((80, 2))
MATRICES = (X.T @ X + 30 * np.eye(FEATURE_COUNT), X.T @ Y)
ALL_FEATURES = np.ones(FEATURE_COUNT, bool)


def compute_expected_fit(mask):
    """Return the decrease in scikit-learn's ridge objective that the features of `mask` give."""
    if not mask.any():
        return 0
    ridge = Ridge(30, fit_intercept=False).fit(X[:, mask], Y)
    loss = np.square(Y - ridge.predict(X[:, mask])).sum() + 30 * np.square(ridge.coef_).sum()
    return np.square(Y).sum() - loss


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2**FEATURE_COUNT - 1), min_size=8, max_size=8))
def test_fitness_matches_ridge_regression_for_any_sequence_of_masks(codes):
    fitness, full_fit = RidgeFitness(*MATRICES), compute_expected_fit(ALL_FEATURES)
    for code in codes:
        mask = (code >> np.arange(FEATURE_COUNT)) % 2 == 1
        assert fitness(mask) == pytest.approx(compute_expected_fit(mask) / full_fit, abs=1e-9)


def test_ranking_and_importances_match_exhaustive_elimination():
    mask, removed, losses_by_step = ALL_FEATURES.copy(), [], []
    while mask.any():
        subsets = mask & ~np.eye(FEATURE_COUNT, dtype=bool)
        losses = compute_expected_fit(mask) - np.array(list(map(compute_expected_fit, subsets)))
        losses_by_step.append(losses)
        removed.append(np.where(mask, losses, np.inf).argmin())
        mask[removed[-1]] = False
    assert RidgeFitness(*MATRICES).rank_features().tolist() == removed[::-1]
    expected = losses_by_step[0] / losses_by_step[0].sum()
    np.testing.assert_allclose(compute_importances(*MATRICES), expected, atol=1e-9)
