"""The fit of a ridge regression as a function of its feature mask, from second moments alone.

A ridge regression on a subset of the features is the projection of the full regression onto that
subset. The fit that it loses therefore measures its distance from the full model, and a search
that minimises this loss approaches the full model instead of fitting the noise of validation folds.
"""

import math

import numpy as np
from scipy import linalg

from edge_ser.typing import BoolArray, FloatArray, IntArray

# Each step of backward elimination removes this fraction of the remaining features.
ELIMINATION_FRACTION = 0.05


class RidgeFitness:
    """Maps a mask to the fraction of the full regression's fit that it retains, from 0 to 1.

    `system` is the penalised covariance of the features, and `cross_covariance` their covariance
    with the targets. Their augmented matrix is kept pivoted on a recent mask (the sweep operator),
    so a mask that differs from that one in d features needs only a d by d solve.
    """

    def __init__(self, system: FloatArray, cross_covariance: FloatArray) -> None:
        self._inverse = inverse = linalg.inv(system, assume_a="pos")
        self._coefficients = coefficients = inverse @ cross_covariance
        fit = cross_covariance.T @ coefficients
        self._matrix = np.block([[inverse, -coefficients], [coefficients.T, -fit]])
        self._targets, self._full_fit = slice(len(system), None), float(np.trace(fit)) or 1.0
        self._pivoted_mask, self._solve_cost = np.ones(len(system), bool), 0

    def __call__(self, mask: BoolArray) -> float:
        changed, matrix = np.flatnonzero(mask != self._pivoted_mask), self._matrix
        # Pivot once the solves since the last pivot have cost about as much as a pivot does.
        self._solve_cost += len(changed) ** 3
        if self._solve_cost > len(changed) * len(matrix) ** 2 > 0:
            self._pivot_features(changed)
            return self._get_pivoted_fit() / self._full_fit
        block = matrix.take(changed[:, None] * len(matrix) + changed)
        solution = np.linalg.solve(block, matrix[changed, self._targets])
        change = float(np.vdot(matrix[self._targets, changed].T, solution))
        return (self._get_pivoted_fit() + change) / self._full_fit

    def _get_pivoted_fit(self) -> float:
        return -float(np.trace(self._matrix[self._targets, self._targets]))

    def _pivot_features(self, indices: IntArray) -> None:
        """Add or remove the features at `indices`, by a principal pivot transform."""
        matrix = self._matrix
        inverse = linalg.inv(matrix[np.ix_(indices, indices)])
        rows, columns = inverse @ matrix[indices], matrix.take(indices, axis=1)
        matrix -= columns @ rows
        matrix[indices], matrix[:, indices] = -rows, columns @ inverse
        matrix[np.ix_(indices, indices)] = inverse
        self._pivoted_mask[indices] ^= True
        self._solve_cost = 0

    def rank_features(self) -> IntArray:
        """Return the features' indices, most important first, by backward elimination."""
        inverse, coefficients = self._inverse, self._coefficients
        ranking = np.arange(len(inverse))
        while count := len(inverse):
            order = np.argsort(-_compute_removal_losses(inverse, coefficients), kind="stable")
            ranking[:count] = ranking[order]
            kept, removed = np.split(order, [count - math.ceil(ELIMINATION_FRACTION * count)])
            kept_rows, removed_rows = inverse[kept], inverse[removed]
            gain = kept_rows.take(removed, 1) @ linalg.inv(removed_rows.take(removed, 1))
            coefficients = coefficients[kept] - gain @ coefficients[removed]
            inverse = kept_rows.take(kept, 1) - gain @ removed_rows.take(kept, 1)
        return ranking


def compute_importances(system: FloatArray, cross_covariance: FloatArray) -> FloatArray:
    """Return the fit that is lost by removing each feature alone, as a fraction of their sum."""
    inverse = linalg.inv(system, assume_a="pos")
    losses = _compute_removal_losses(inverse, inverse @ cross_covariance)
    return losses / float(losses.sum() or 1)


def _compute_removal_losses(inverse: FloatArray, coefficients: FloatArray) -> FloatArray:
    losses: FloatArray = np.square(coefficients).sum(axis=1) / inverse.diagonal()
    return losses
