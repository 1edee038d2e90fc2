"""Im-BFOA as a scikit-learn hyperparameter search."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning

# The documented base class for custom searches, although it has no public import path.
from sklearn.model_selection._search import BaseSearchCV

from edge_ser.typing import FloatArray
from edge_ser_train.estimators.validation import draw_splits, make_rng
from edge_ser_train.search import Tuner
from edge_ser_train.search.im_bfoa import im_bfoa


class ImBFOASearchCV(BaseSearchCV):  # type: ignore[misc]
    """Tune positive real hyperparameters on a log scale, by Im-BFOA (Bao et al.).

    The first candidate is the estimator's current parameters, if all are numbers within the bounds.

    Parameters
    ----------
    estimator : estimator
        The estimator to tune.
    param_bounds : dict of str to (float, float)
        Lower and upper bound of each parameter, such as `{"C": (0.1, 100), "gamma": (1e-4, 1)}`.
    budget : int, default=60
        Maximum number of candidates to evaluate.
    scoring : str or callable, optional
        A single metric. The annealing schedule assumes a range of about 0 to 1, as for accuracy.
    cv : int, splitter or iterable of splits, default=3
        With an integer, each of the `groups` passed to `fit` stays within one fold.
    refit : bool, default=True
        Whether to fit `best_estimator_` on all of the data.
    n_jobs : int, optional
        Number of folds of one candidate to fit in parallel.
    error_score : float or "raise", default=nan
        The score of a failed fit, as in `GridSearchCV`.
    random_state : int or RandomState, optional
        Seeds the search.
    search : callable, default=im_bfoa
        The algorithm: any value of `edge_ser_train.search.TUNERS`.

    Attributes
    ----------
    best_estimator_, best_params_, best_score_, cv_results_
        As in `GridSearchCV`, whose other attributes and methods are also available.
    result_ : SearchResult
        The underlying result: `best` is log10 of the parameters, and `fitness` is -100 * score.
    """

    cv: Any
    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Any,
        param_bounds: Mapping[str, tuple[float, float]],
        *,
        budget: int = 60,
        scoring: Any = None,
        cv: Any = 3,
        refit: bool = True,
        n_jobs: int | None = None,
        error_score: float | str = np.nan,
        random_state: Any = None,
        search: Tuner = im_bfoa,
    ) -> None:
        super().__init__(
            estimator,
            scoring=scoring,
            cv=cv,
            refit=refit,
            n_jobs=n_jobs,
            error_score=error_score,
            return_train_score=False,
        )
        self.param_bounds = param_bounds
        self.budget = budget
        self.random_state = random_state
        self.search = search

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, **params: Any) -> Self:
        """Run the search, and return self.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Group labels for the splitter. With metadata routing enabled, they also reach every
            step of `estimator` that requests them, as `MDESelector` does by default.
        **params : dict
            Passed to the estimator's `fit`.
        """
        original_cv = self.cv
        if groups is not None and get_config()["enable_metadata_routing"]:
            params["groups"] = groups
        # With an integer cv, the base class ignores groups. It also reshuffles an unseeded
        # splitter for every candidate.
        self.cv = draw_splits(self.cv, X, y, groups, classifier=is_classifier(self.estimator))
        try:
            super().fit(X, y, **params)
        finally:
            self.cv = original_cv
        return self

    def get_metadata_routing(self) -> Any:
        """Return the base class's routing, with this search as a consumer of `groups`."""
        return super().get_metadata_routing().add_self_request(self)

    def _run_search(self, evaluate_candidates: Callable[..., dict[str, Any]]) -> None:
        failures: list[ValueError] = []

        def compute_fitness(point: FloatArray) -> float:
            candidate = dict(zip(self.param_bounds, (10**point).tolist(), strict=True))
            try:
                results = evaluate_candidates([candidate])
            except ValueError as error:
                # The base class raises when all fits of a batch fail, and a batch is one candidate.
                if self.error_score == "raise":
                    raise
                failures.append(error)
                return np.nan
            if "mean_test_score" not in results:
                raise ValueError(f"scoring must be a single metric, got {self.scoring!r}")
            return -100 * float(results["mean_test_score"][-1])

        self.result_ = self.search(
            compute_fitness,
            _to_log_bounds(self.param_bounds),
            budget=self.budget,
            rng=make_rng(self.random_state),
            initial=self._get_initial_point(),
        )
        if failures and not np.isfinite(self.result_.fitness):
            raise failures[0]
        if failures:
            message = f"{len(failures)} candidates failed to fit. First error: {failures[0]}"
            warnings.warn(message, FitFailedWarning, stacklevel=2)

    def _get_initial_point(self) -> FloatArray | None:
        values = [self.estimator.get_params().get(name) for name in self.param_bounds]
        for value, (low, high) in zip(values, self.param_bounds.values(), strict=True):
            if not (isinstance(value, Real) and low <= float(value) <= high):
                return None
        return np.log10(np.array(values, float))


def _to_log_bounds(param_bounds: Mapping[str, tuple[float, float]]) -> FloatArray:
    if not param_bounds:
        raise ValueError("param_bounds must not be empty")
    for name, bounds in param_bounds.items():
        if len(bounds) != 2 or not 0 < bounds[0] <= bounds[1] < np.inf:
            raise ValueError(
                f"param_bounds[{name!r}] must be (low, high) with 0 < low <= high, got {bounds}"
            )
    return np.log10(np.array(list(param_bounds.values()), float))
