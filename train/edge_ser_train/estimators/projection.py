"""The linear projection that precedes the SVM's kernel.

It stacks the leading principal components, partially whitened, and the targets' ridge
discriminants. Both depend only on second moments, which a search computes once for each fold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import linalg, sparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from edge_ser.typing import Array, BoolArray, FloatArray, IntArray
from edge_ser_train.estimators.validation import (
    FloatTransformer,
    validate_classes,
    validate_features,
)

BATCH_ROW_COUNT = 8192
DEFAULT_COMPONENT_COUNT = 100
MAX_COMPONENT_COUNT = 240
SUBSPACE_OVERSAMPLING = 20
SUBSPACE_ITERATION_COUNT = 3
# The linear heads' ridge at `linear_penalty=1`, chosen by recall at a fixed false-alarm rate on
# left-out corpora. The tuner maximises UAR, and would choose penalties that lower that recall.
LINEAR_HEAD_RIDGE = 0.3


class Head(NamedTuple):
    """One task: targets, shape (row_count, score_count), and weights, shape (row_count,)."""

    targets: FloatArray
    weights: FloatArray
    # Whether the SVM fits it without the kernel. A linear function keeps growing with the strength
    # of an emotion, where a kernel saturates, and returns to the mean on unfamiliar voices.
    is_linear: bool = False

    @classmethod
    def from_classes(cls, y: Array) -> "Head":
        """Return one-hot targets, in the order of the sorted classes, with unit weights."""
        return cls((y[:, None] == np.unique(y)).astype(np.float32), np.ones(len(y)))


def quantise_columns(matrix: FloatArray) -> tuple[Array, FloatArray]:
    """Return `matrix` as int8, and the scale of each column."""
    scale = (np.abs(matrix).max(axis=0) / 127 + 1e-30).astype(np.float32)
    return np.round(matrix / scale).astype(np.int8), scale


def compute_covariances(
    X: FloatArray, targets: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the weighted covariance of `X`, its covariance with `targets`, and its mean."""
    mean, root_weights = weights @ X, np.sqrt(weights)[:, None]
    covariance = np.zeros((len(mean), len(mean)), mean.dtype)
    cross_covariance = np.zeros((len(mean), targets.shape[1]), mean.dtype)
    for start in range(0, len(X), BATCH_ROW_COUNT):
        batch = slice(start, start + BATCH_ROW_COUNT)
        centred = X[batch] - mean
        centred *= root_weights[batch]
        covariance += centred.T @ centred
        cross_covariance += centred.T @ (targets[batch] * root_weights[batch])
    return covariance, cross_covariance, mean


def solve_ridge(covariance: FloatArray, ridge: float, cross_covariance: FloatArray) -> FloatArray:
    """Solve (covariance + ridge * I) x = cross_covariance by Cholesky factorisation."""
    system = covariance.copy()
    system.flat[:: len(system) + 1] += ridge
    factor = linalg.cho_factor(system.T, overwrite_a=True)
    solution: FloatArray = linalg.cho_solve(factor, cross_covariance)
    return solution


def normalise_weights(weights: FloatArray) -> FloatArray:
    """Scale `weights` to sum to 1, as float32. All-zero weights stay zero."""
    return (weights / (weights.sum() or 1)).astype(np.float32)


@dataclass(frozen=True)
class Moments:
    """Second moments of standardised rows."""

    covariance: FloatArray
    # Variation among the augmentations of one clip reflects the channel, not the emotion.
    within_clip_covariance: FloatArray
    cross_covariance: FloatArray
    # Whether each column of `cross_covariance` belongs to a linear head.
    is_linear: BoolArray

    @classmethod
    def from_rows(
        cls, X: FloatArray, heads: Sequence[Head], weights: FloatArray, clip_indices: IntArray
    ) -> "Moments":
        """Compute the moments of `X`. A clip's segments and augmentations share a clip index."""
        targets = np.hstack([_fill_missing_targets(head) for head in heads])
        weights = normalise_weights(weights)
        covariance, cross_covariance, _ = compute_covariances(X, targets, weights)
        clip_indices = np.unique(clip_indices, return_inverse=True)[1]
        clip_weights = np.bincount(clip_indices, weights).astype(np.float32)
        averaging = sparse.csr_array(
            (weights / clip_weights[clip_indices], (clip_indices, np.arange(len(X))))
        )
        between_clips = compute_covariances(averaging @ X, averaging @ targets, clip_weights)[0]
        is_linear = np.concatenate([[head.is_linear] * head.targets.shape[1] for head in heads])
        return cls(covariance, covariance - between_clips, cross_covariance, is_linear)

    @classmethod
    def from_classes(cls, X: FloatArray, y: Array) -> "Moments":
        """Compute the moments of unweighted rows, each of which is its own clip."""
        head = Head.from_classes(y)
        return cls.from_rows(X, [head], head.weights, np.arange(len(X)))

    def select_columns(self, columns: IntArray) -> "Moments":
        return Moments(
            self.covariance[columns].take(columns, axis=1),
            self.within_clip_covariance[columns].take(columns, axis=1),
            self.cross_covariance[columns],
            self.is_linear,
        )

    def project(self, basis: FloatArray) -> "Moments":
        """Return the moments in the coordinates of `basis`, whose columns are orthonormal."""
        return Moments(
            basis.T @ self.covariance @ basis,
            basis.T @ self.within_clip_covariance @ basis,
            basis.T @ self.cross_covariance,
            self.is_linear,
        )

    def build_system(self, copy_penalty: float = 1.0, ridge: float = 1.0) -> FloatArray:
        """Return the penalised covariance, which is the matrix of the ridge discriminants."""
        system = self.covariance + copy_penalty * self.within_clip_covariance
        system.flat[:: len(system) + 1] += ridge
        return system

    def compute_discriminants(
        self, copy_penalty: float = 1.0, ridge: float = 1.0, linear_penalty: float = 1.0
    ) -> FloatArray:
        """Return ridge coefficients, a column for each score."""
        coefficients = solve_ridge(self.build_system(copy_penalty, ridge), 0, self.cross_covariance)
        if self.is_linear.any():
            system = self.build_system(linear_penalty, linear_penalty * LINEAR_HEAD_RIDGE)
            linear_covariance = self.cross_covariance[:, self.is_linear]
            coefficients[:, self.is_linear] = solve_ridge(system, 0, linear_covariance)
        return coefficients

    @cached_property
    def principal_components(self) -> tuple[FloatArray, FloatArray]:
        """The leading variances, and their orthonormal axes as columns, by subspace iteration."""
        size = len(self.covariance)
        shape = (size, min(size, MAX_COMPONENT_COUNT + SUBSPACE_OVERSAMPLING))
        basis = np.random.default_rng(0).standard_normal(shape, np.float32)
        for _ in range(SUBSPACE_ITERATION_COUNT):
            basis = linalg.qr(self.covariance @ basis, mode="economic")[0]
        variances, rotation = np.linalg.eigh(basis.T @ self.covariance @ basis)
        leading = slice(None, -MAX_COMPONENT_COUNT - 1, -1)
        return np.maximum(variances[leading], 0), basis @ rotation[:, leading]


class DiscriminantProjection(ClassNamePrefixFeaturesOutMixin, FloatTransformer):  # type: ignore[misc]
    """Project standardised features onto principal components and class discriminants.

    The output has unit total variance, so `gamma="scale"` is 1 for a kernel that follows it.

    Parameters
    ----------
    components : float, default=100
        The number of principal components, at most 240. It is rounded, so that it can be tuned.
    discriminant_weight : float, default=1.0
        The scale of the discriminants, relative to the components.
    copy_penalty : float, default=1.0
        The discriminants' penalty on variance within a clip. It applies only with `moments`.
    ridge : float, default=1.0
        The discriminants' penalty on their squared norm.
    linear_penalty : float, default=1.0
        The scale of both penalties for the linear heads of `moments`, in place of the two above.

    Attributes
    ----------
    projection_ : int8 array of shape (n_features, n_outputs)
    projection_scale_ : array of shape (n_outputs,)
        The quantised matrix, and the scale of each of its columns.
    """

    def __init__(
        self,
        components: float = DEFAULT_COMPONENT_COUNT,
        discriminant_weight: float = 1.0,
        copy_penalty: float = 1.0,
        ridge: float = 1.0,
        linear_penalty: float = 1.0,
    ) -> None:
        self.components = components
        self.discriminant_weight = discriminant_weight
        self.copy_penalty = copy_penalty
        self.ridge = ridge
        self.linear_penalty = linear_penalty

    def fit(self, X: Any, y: Any, moments: Moments | None = None) -> Self:
        """Fit to the classes `y`, or to precomputed `moments`, which may be weighted."""
        X, y = validate_classes(self, X, y)
        moments = moments or Moments.from_classes(X, y)
        variances, axes = (
            array[..., : max(1, round(self.components))] for array in moments.principal_components
        )
        # No axis is amplified: with few rows, a low variance is one that was underestimated.
        whitening = np.maximum(variances, 1) ** -0.25
        discriminants = moments.compute_discriminants(
            self.copy_penalty, self.ridge, self.linear_penalty
        )
        discriminant_variance = abs(np.vdot(discriminants, moments.covariance @ discriminants))
        blocks = (
            axes * whitening / np.sqrt(variances @ whitening**2 + 1e-12),
            discriminants * self.discriminant_weight / np.sqrt(discriminant_variance + 1e-12),
        )
        projection = np.hstack(blocks) / np.hypot(1, self.discriminant_weight)
        # Quantising here lets the classifier compensate for the rounding.
        self.projection_, self.projection_scale_ = quantise_columns(projection)
        return self

    def transform(self, X: Any) -> FloatArray:
        points: FloatArray = validate_features(self, X) @ (
            self.projection_ * self.projection_scale_
        )
        return points

    @property
    def _n_features_out(self) -> int:
        return len(self.projection_scale_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _fill_missing_targets(head: Head) -> FloatArray:
    """Give zero-weight rows the mean target, so that they do not affect the discriminants."""
    mean = normalise_weights(head.weights) @ head.targets
    return np.where(head.weights[:, None] > 0, head.targets, mean)
