"""Input validation and parameter conversion that the estimators share."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edge_ser.typing import Array, FloatArray, IntArray

Splits = list[tuple[IntArray, IntArray]]
FLOAT_DTYPES = ["float64", "float32"]


class FloatTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer whose output has the precision of its input."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = FLOAT_DTYPES
        return tags


def validate_features(
    estimator: Any, X: Any, *, reset: bool = False, copy: bool = False
) -> FloatArray:
    """Return `X` as finite floats. Unless `reset`, it must match the fitted `estimator`."""
    if not reset:
        check_is_fitted(estimator)
    features: FloatArray = validate_data(estimator, X, reset=reset, dtype=FLOAT_DTYPES, copy=copy)
    return features


def validate_classes(estimator: Any, X: Any, y: Any) -> tuple[FloatArray, Array]:
    """Return `X` as finite floats and `y` as class labels, for `estimator.fit`."""
    X, y = validate_data(estimator, X, y, dtype=FLOAT_DTYPES, ensure_min_samples=2)
    check_classification_targets(y)
    return X, y


def draw_splits(cv: Any, X: Any, y: Any, groups: Any, *, classifier: bool) -> Splits:
    """Draw the splits once for all candidates. An integer `cv` puts each group in one fold."""
    splitter = check_cv(cv, y, classifier=classifier)
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        is_stratified = isinstance(splitter, StratifiedKFold)
        splitter = (StratifiedGroupKFold if is_stratified else GroupKFold)(splitter.n_splits)
    return list(splitter.split(X, y, groups))


def make_rng(random_state: Any) -> np.random.Generator:
    """Return a numpy `Generator` seeded from a scikit-learn `random_state`."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
