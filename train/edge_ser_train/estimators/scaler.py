"""Standardisation that limits the influence of outliers."""

from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import _check_sample_weight

from edge_ser.model.classifiers import MAX_Z_SCORE
from edge_ser.typing import FloatArray
from edge_ser_train.estimators.validation import FloatTransformer, validate_features


class ClippedScaler(OneToOneFeatureMixin, FloatTransformer):  # type: ignore[misc]
    """Standardise each feature, and clip it to four standard deviations, as the runtime does.

    Attributes
    ----------
    mean_, scale_ : array of shape (n_features,)
        The weighted mean and standard deviation.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X = validate_features(self, X, reset=True)
        weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        weights = (weights / weights.sum()).astype(X.dtype)
        self.mean_ = weights @ X
        centred = X - self.mean_
        deviation = np.sqrt(weights @ np.square(centred, out=centred))
        # The floor avoids amplifying the rounding errors of a constant column.
        self.scale_ = np.maximum(deviation, 1e-4 * np.abs(self.mean_) + 1e-6)
        return self

    def transform(self, X: Any) -> FloatArray:
        X_scaled: FloatArray = validate_features(self, X, copy=True)
        X_scaled -= self.mean_
        X_scaled /= self.scale_
        return np.clip(X_scaled, -MAX_Z_SCORE, MAX_Z_SCORE, out=X_scaled)
