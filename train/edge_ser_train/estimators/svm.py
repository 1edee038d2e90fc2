"""A fixed-size least-squares SVM with an RBF kernel, whose size does not grow with the corpus."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from edge_ser.typing import Array, FloatArray
from edge_ser_train.estimators.projection import (
    Head,
    compute_covariances,
    normalise_weights,
    quantise_columns,
    solve_ridge,
)
from edge_ser_train.estimators.validation import make_rng, validate_classes, validate_features

MAX_VECTOR_COUNT = 1200
# Bounds the coefficients for any C and gamma, so that float32 back ends agree.
RIDGE_PER_VECTOR = 2e-8
# Keeps products of kernel values clear of subnormal numbers, which are very slow.
MIN_LOG_KERNEL = -20


def to_sigma(gamma: float) -> float:
    """Return the kernel's width, for which `gamma` is 1 / (2 sigma^2)."""
    return float((2 * gamma) ** -0.5)


def compute_rbf_kernel(points: FloatArray, vectors: FloatArray, width: float) -> FloatArray:
    """Return exp(-|p - v|^2 / (2 width^2)), shape (point_count, vector_count)."""
    # (p, |p|^2, 1) . (2 v, -1, -|v|^2) gives every exponent in one matrix product.
    point_norms, vector_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (points, vectors))
    left = np.column_stack([points, point_norms, np.ones_like(point_norms)])
    right = np.column_stack([2 * vectors, -np.ones_like(vector_norms), -vector_norms])
    kernel: FloatArray = left @ (right.T / (2 * width**2))
    np.maximum(kernel, MIN_LOG_KERNEL, out=kernel)
    return np.exp(kernel, out=kernel)


class FixedSizeLSSVM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A one-vs-rest least-squares SVM, which minimises |f|^2 + C * (sum of squared errors).

    Parameters
    ----------
    C : float, default=1.0
        The weight of the squared errors against the function's norm.
    gamma : float or "scale", default="scale"
        The coefficient of the RBF kernel, as in `sklearn.svm.SVC`.
    vector_count : int, default=1200
        The maximum number of support vectors, which are a sample of the rows.
    random_state : int or RandomState, default=0
        Seeds that sample.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    vectors_ : int8 array of shape (n_vectors, n_features)
    vectors_scale_ : array of shape (n_features,)
        The quantised support vectors, and the scale of each feature.
    widths_ : array of shape (1,)
        The kernel's sigma.
    coefficients_ : array of shape (n_vectors, n_scores)
    linear_coefficients_ : array of shape (n_features, n_scores)
    intercept_ : array of shape (n_scores,)
    """

    def __init__(
        self,
        C: float = 1.0,
        gamma: float | Literal["scale"] = "scale",
        vector_count: int = MAX_VECTOR_COUNT,
        random_state: Any = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.vector_count = vector_count
        self.random_state = random_state

    def fit(self, X: Any, y: Any, heads: Sequence[Head] | None = None) -> Self:
        """Fit the classes `y`, or several weighted `heads`, of which the first scores them.

        With linear heads, `X` must end with a discriminant for each score, as the output of
        DiscriminantProjection does. Such a head only rescales its own discriminants.
        """
        X, y = validate_classes(self, X, y)
        self.classes_, heads = np.unique(y), heads or [Head.from_classes(y)]
        gamma = 1 / (X.shape[1] * X.var() or 1) if self.gamma == "scale" else self.gamma
        if not min(self.C, gamma) > 0:
            raise ValueError(f"C and gamma must be positive, got {self.C} and {self.gamma}")
        self.widths_ = np.array([to_sigma(gamma)], np.float32)
        # The smallest exponential keys give a weighted sample without replacement.
        keys = make_rng(self.random_state).exponential(size=len(X)) / (heads[0].weights + 1e-30)
        self.vectors_, self.vectors_scale_ = quantise_columns(
            X[keys.argsort()[: self.vector_count]]
        )
        self._fit_coefficients(X, heads)
        return self

    def _fit_coefficients(self, X: FloatArray, heads: Sequence[Head]) -> None:
        vectors, width = self.vectors_ * self.vectors_scale_, float(self.widths_[0])
        kernel = compute_rbf_kernel(X, vectors, width)
        gram = compute_rbf_kernel(vectors.astype(float), vectors.astype(float), width)
        score_count = sum(head.targets.shape[1] for head in heads)
        self.coefficients_ = np.zeros((len(vectors), score_count), np.float32)
        self.linear_coefficients_ = np.zeros((X.shape[1], score_count), np.float32)
        self.intercept_, scores = np.zeros(score_count, np.float32), np.array([-1])
        # Consecutive heads of one kind with equal weights share a linear system.
        for _, group in groupby(heads, lambda head: (head.is_linear, head.weights.tobytes())):
            group_heads = list(group)
            head, targets = group_heads[0], np.hstack([head.targets for head in group_heads])
            scores = scores[-1] + 1 + np.arange(targets.shape[1])
            inputs = X[:, scores - score_count] if head.is_linear else kernel
            weights = normalise_weights(head.weights)
            covariance, cross_covariance, mean = compute_covariances(inputs, targets, weights)
            if head.is_linear:
                slope = cross_covariance.trace() / (covariance.trace() or 1)
                self.linear_coefficients_[scores - score_count, scores] = slope
                mean_scores = slope * mean
            else:
                system = covariance + gram / (self.C * head.weights.sum() or 1)
                ridge = RIDGE_PER_VECTOR * len(vectors)
                self.coefficients_[:, scores] = solve_ridge(system, ridge, cross_covariance)
                mean_scores = mean.astype(float) @ self.coefficients_[:, scores]
            self.intercept_[scores] = weights @ targets - mean_scores

    def compute_scores(self, X: Any) -> FloatArray:
        """Return the scores of every head, shape (n_samples, n_scores)."""
        points = validate_features(self, X)
        vectors = (self.vectors_ * self.vectors_scale_).astype(points.dtype)
        kernel = compute_rbf_kernel(points, vectors, float(self.widths_[0]))
        scores: FloatArray = kernel @ self.coefficients_ + points @ self.linear_coefficients_
        scores += self.intercept_
        return scores

    def decision_function(self, X: Any) -> FloatArray:
        """Return a score for each class or, with two classes, the margin of the second."""
        scores = self.compute_scores(X)[:, : len(self.classes_)]
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        scores = self.compute_scores(X)[:, : len(self.classes_)]
        labels: Array = self.classes_[scores.argmax(axis=1)]
        return labels
