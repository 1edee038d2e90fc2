"""Fitness functions for the selectors: cross-validated error as a function of a feature mask.

`folds` holds the fold of each sample. The error, in [0, 1], is the mean over the folds (Yue et al.,
equation 3) or, if `balanced`, one minus the unweighted average recall.
"""

import itertools

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import StandardScaler

from edge_ser.typing import Array, BoolArray, FloatArray, IntArray

QUERY_BATCH_SIZE = 96  # A batch's distances fit in the CPU cache.


class OutOfFoldScorer:
    """Scores out-of-fold predictions. `classes` and `folds` are encoded as indices from 0."""

    def __init__(self, labels: Array, folds: Array, balanced: bool) -> None:
        self.classes = np.unique(labels, return_inverse=True)[1]
        self.folds = np.unique(folds, return_inverse=True)[1]
        if not self.folds.any():
            raise ValueError(f"folds must contain at least two folds, got {np.unique(folds)}")
        self._strata = self.classes if balanced else self.folds

    def compute_error(self, predictions: IntArray) -> float:
        """Return the error of `predictions`, shape (..., sample_count), averaged over its rows."""
        errors = np.atleast_2d(predictions != self.classes).mean(axis=0)
        return float(np.mean(np.bincount(self._strata, errors) / np.bincount(self._strata)))


class KnnFitness:
    """The error of Euclidean k-nearest neighbours, on features standardised over all samples."""

    def __init__(
        self,
        features: FloatArray,
        labels: Array,
        folds: Array,
        *,
        balanced: bool = False,
        neighbor_count: int = 5,
    ) -> None:
        order = np.argsort(folds, kind="stable")
        sorted_labels, sorted_folds = np.asarray(labels)[order], np.asarray(folds)[order]
        self._scorer = OutOfFoldScorer(sorted_labels, sorted_folds, balanced)
        X_scaled = StandardScaler().fit_transform(features)[order]
        self._columns = np.ascontiguousarray(X_scaled.T, np.float32)
        fold_sizes = np.bincount(self._scorer.folds)
        self._fold_edges = [0, *fold_sizes.cumsum().tolist()]
        self._neighbor_count = min(neighbor_count, len(order) - int(fold_sizes.max()))

    def __call__(self, mask: BoolArray) -> float:
        classes = self._scorer.classes
        sample_count, class_count = len(classes), int(classes.max()) + 1
        flat_indices = classes[self._find_neighbors(mask)] + class_count * np.arange(sample_count)
        votes = np.bincount(flat_indices.ravel(), minlength=sample_count * class_count)
        # A tie goes to the lowest class index, as in scikit-learn.
        return self._scorer.compute_error(votes.reshape(-1, class_count).argmax(axis=1))

    def compute_neighbor_error(self, mask: BoolArray) -> float:
        """Return the fraction of neighbours with another label, which is smoother than the vote."""
        return self._scorer.compute_error(self._scorer.classes[self._find_neighbors(mask)])

    def _find_neighbors(self, mask: BoolArray) -> IntArray:
        """Return the nearest samples in other folds, shape (neighbor_count, sample_count)."""
        columns = self._columns[mask]
        feature_count, sample_count = columns.shape
        # (q, 1) . (-2 r, |r|^2) ranks the references r as |q - r|^2 does, in one matrix product.
        queries = np.vstack([columns, np.ones(sample_count, np.float32)]).T
        references = np.empty((feature_count + 1, 2 * sample_count), np.float32)
        np.multiply(columns, -2, out=references[:-1, :sample_count])
        np.einsum("ij,ij->j", columns, columns, out=references[-1, :sample_count])
        # With the references stored twice, the complement of any fold is a contiguous slice.
        references[:, sample_count:] = references[:, :sample_count]
        neighbors = np.empty((self._neighbor_count, sample_count), np.intp)
        for start, end in itertools.pairwise(self._fold_edges):
            for batch_start in range(start, end, QUERY_BATCH_SIZE):
                batch = slice(batch_start, min(batch_start + QUERY_BATCH_SIZE, end))
                distances = queries[batch] @ references[:, end : start + sample_count]
                neighbors[:, batch] = end + _pop_smallest(distances, self._neighbor_count)
        neighbors %= sample_count
        return neighbors


def _pop_smallest(distances: FloatArray, k: int) -> IntArray:
    """Return the indices of each row's `k` minima, shape (k, row_count), and set those to inf."""
    indices = np.empty((k, len(distances)), np.intp)
    rows = np.arange(len(distances))
    for columns in indices:  # For a small k, several times as fast as argpartition.
        distances.argmin(axis=1, out=columns)
        distances[rows, columns] = np.inf
    return indices


class ForestFitness:
    """The error of a Gini random forest. Every mask is evaluated with the same `seed`."""

    def __init__(
        self,
        features: FloatArray,
        labels: Array,
        folds: Array,
        *,
        balanced: bool = False,
        tree_count: int = 100,
        seed: int = 0,
    ) -> None:
        self._features = features
        self._scorer = OutOfFoldScorer(labels, folds, balanced)
        self._forest = RandomForestClassifier(tree_count, criterion="gini", random_state=seed)

    def __call__(self, mask: BoolArray) -> float:
        X, y = self._features[:, mask], self._scorer.classes
        predictions = cross_val_predict(self._forest, X, y, cv=PredefinedSplit(self._scorer.folds))
        return self._scorer.compute_error(predictions)
