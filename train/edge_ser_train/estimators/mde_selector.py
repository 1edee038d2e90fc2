"""Multivariate differential evolution (MDE) as a scikit-learn feature selector."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.random import Generator
from sklearn.base import BaseEstimator, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from edge_ser.typing import Array, BoolArray, IntArray
from edge_ser_train.estimators.projection import Moments
from edge_ser_train.estimators.validation import FLOAT_DTYPES, Splits, draw_splits, make_rng
from edge_ser_train.search import Selector
from edge_ser_train.search.fitness import KnnFitness
from edge_ser_train.search.mde import mde
from edge_ser_train.search.objective import BudgetExhaustedError, MaskFitness
from edge_ser_train.search.ridge_fitness import RidgeFitness

# Exceeds the fitness of any subset within the limits. It is multiplied by 1 + the excess, so that
# infeasible subsets rank by it.
INFEASIBLE_PENALTY = 1e12
# For diversity, the initial subsets' cost limits range from max_cost down to this fraction of it.
MIN_INITIAL_COST_FRACTION = 0.9
# Under a cost limit most proposals are infeasible, so each unit of the budget allows this many.
MAX_PROPOSALS_PER_EVALUATION = 20


class NoFeasibleSubsetError(ValueError):
    """No evaluated subset was within the limits and had a finite score."""


class MDESelector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    """Select the subset of features with the best score, by MDE (Yue et al., 2023).

    The initial population is nested subsets of `ranking_`. With `switches`, it is random subsets
    that cost nearly `max_cost`.

    Parameters
    ----------
    estimator : estimator, optional
        Scores each subset. The default is 5 nearest neighbours on standardised features.
    criterion : {"cv", "ridge"}, default="cv"
        "cv" cross-validates `estimator`. "ridge" scores the fraction of a ridge classifier's fit
        that a subset retains, which is fast enough for thousands of features. It expects
        standardised features, and needs `size_penalty` or a limit, since it prefers every feature.
    scoring : str or callable, optional
        As in `cross_val_score`. If `estimator` is also None, the score is the fraction of
        neighbours with the correct label, which is fast and has less variance than accuracy.
    cv : int, splitter or iterable of splits, default=5
        With an integer, each of the `groups` passed to `fit` stays within one fold.
    budget : int, default=2000
        Maximum number of subsets to score. Subsets over a limit do not count.
    population : int, default=20
        Number of individuals, at least 10.
    size_penalty : float, default=0.0
        `size_penalty * cost(mask)` is subtracted from each subset's score.
    max_features : int, optional
        Upper limit on the number of selected features.
    init : {"ranking", "random"}, default="ranking"
        "random" replaces the nested initial subsets with random ones of the same sizes.
    random_state : int or RandomState, optional
        Seeds the search.
    switches : bool array of shape (n_groups, n_features), optional
        Feature groups to search over instead of single features. A feature is selected only if
        every group that contains it is enabled.
    cost : callable, optional
        Maps a mask to its cost as a fraction of the total. The default is `mask.mean()`.
    max_cost : float, default=1.0
        Upper limit on the cost of the selected features.
    subset_score : callable, optional
        Maps a mask to a score to maximise. Overrides `estimator`, `scoring` and `cv`.
    search : callable, default=mde
        The algorithm: any value of `edge_ser_train.search.SELECTORS`.

    Attributes
    ----------
    support_ : bool array of shape (n_features,)
        The selected features.
    ranking_ : int array of shape (n_features,)
        Feature indices, best first: by correlation with the target for the "cv" criterion, and by
        backward elimination for "ridge". It is absent with `switches`.
    best_score_ : float
        Their penalised score. It is optimistically biased, because the search maximised it.
    history_ : array of shape (n_proposals,)
        The running maximum of the penalised score.
    result_ : SearchResult
        The underlying result, including `operator_counts`.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        estimator: Any = None,
        *,
        criterion: Literal["cv", "ridge"] = "cv",
        scoring: Any = None,
        cv: Any = 5,
        budget: int = 2000,
        population: int = 20,
        size_penalty: float = 0.0,
        max_features: int | None = None,
        init: Literal["ranking", "random"] = "ranking",
        random_state: Any = None,
        switches: Any = None,
        cost: Callable[[BoolArray], float] | None = None,
        max_cost: float = 1.0,
        subset_score: MaskFitness | None = None,
        search: Selector = mde,
    ) -> None:
        self.estimator = estimator
        self.criterion = criterion
        self.scoring = scoring
        self.cv = cv
        self.budget = budget
        self.population = population
        self.size_penalty = size_penalty
        self.max_features = max_features
        self.init = init
        self.random_state = random_state
        self.switches = switches
        self.cost = cost
        self.max_cost = max_cost
        self.subset_score = subset_score
        self.search = search

    def fit(self, X: Any, y: Any, groups: Any = None, moments: Moments | None = None) -> Self:
        """Run the search, and return self. Raise `ValueError` if no subset is within the limits.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        groups : array-like of shape (n_samples,), optional
            Group labels for the splitter, such as speaker ids.
        moments : Moments, optional
            Precomputed moments for the "ridge" criterion, which may be weighted.
        """
        if self.criterion not in ("cv", "ridge") or self.init not in ("ranking", "random"):
            raise ValueError(f"invalid criterion={self.criterion!r} or init={self.init!r}")
        allow_nan = get_tags(self).input_tags.allow_nan
        X, y = validate_data(self, X, y, ensure_min_samples=2, ensure_all_finite=not allow_nan)
        classifier = self.estimator is None or is_classifier(self.estimator)
        if classifier:
            check_classification_targets(y)
        score_subset = self.subset_score
        if self.criterion == "ridge":
            moments = moments or Moments.from_classes(X, y)
            ridge = RidgeFitness(moments.build_system(), moments.cross_covariance)
            score_subset, rank_features = score_subset or ridge, ridge.rank_features
        else:
            rank_features = partial(_rank_by_correlation, X, y, classifier=classifier)
        score_subset = score_subset or self._build_scorer(
            X, y, draw_splits(self.cv, X, y, groups, classifier=classifier)
        )
        rng = make_rng(self.random_state)
        if self.switches is None:
            self.ranking_ = rank_features()
            initial = self._build_nested_masks(rng)
        else:
            initial = self._sample_population(X.shape[1], rng)
        proposal_budget = self.budget
        if self._compute_excess(np.ones(X.shape[1], bool)):
            proposal_budget *= MAX_PROPOSALS_PER_EVALUATION
        self.result_ = self.search(
            self._build_fitness(score_subset),
            initial.shape[1],
            budget=proposal_budget,
            rng=rng,
            population=self.population,
            initial=initial,
        )
        if not -np.inf < self.result_.fitness < INFEASIBLE_PENALTY:
            raise NoFeasibleSubsetError(
                f"no feature subset within max_cost={self.max_cost} and "
                f"max_features={self.max_features} had a finite score"
            )
        self.support_ = self._decode_genes(self.result_.best)
        self.best_score_ = -self.result_.fitness
        self.history_ = -np.array(self.result_.history)
        return self

    def _build_fitness(self, score_subset: MaskFitness) -> MaskFitness:
        evaluation_counter = count(1)

        @cache  # Different genes can decode to the same mask.
        def compute_fitness(mask_bytes: bytes) -> float:
            mask = np.frombuffer(mask_bytes, bool)
            if not mask.any():
                return np.inf
            if excess := self._compute_excess(mask):
                return INFEASIBLE_PENALTY * (1 + excess)
            if next(evaluation_counter) > self.budget:
                raise BudgetExhaustedError
            return self.size_penalty * self._compute_cost(mask) - score_subset(mask)

        return lambda genes: compute_fitness(self._decode_genes(genes).tobytes())

    def _decode_genes(self, genes: BoolArray) -> BoolArray:
        """Return the feature mask for `genes`, which has one bit for each switch."""
        if self.switches is None:
            return genes
        disabled_groups = np.asarray(self.switches, bool)[~genes]
        return ~np.asarray(disabled_groups.any(axis=0))

    def _compute_cost(self, mask: BoolArray) -> float:
        return self.cost(mask) if self.cost else float(mask.mean())

    def _compute_excess(self, mask: BoolArray) -> float:
        """Return the fraction by which `mask` exceeds the limits, or 0 if it is within them."""
        excess_count = 0 if self.max_features is None else int(mask.sum()) - self.max_features
        return max(0, self._compute_cost(mask) - self.max_cost, excess_count / len(mask))

    def _build_nested_masks(self, rng: Generator) -> BoolArray:
        """Return prefixes of `ranking_`, from the longest within the limits down to one feature."""
        ranks = self.ranking_.argsort()
        sizes = range(1, len(ranks) + 1)
        max_size = bisect_right(sizes, 0.0, key=lambda size: self._compute_excess(ranks < size))
        masks: BoolArray = ranks < np.linspace(max_size, 1, self.population).round()[:, None]
        return rng.permuted(masks, axis=1) if self.init == "random" else masks

    def _sample_population(self, feature_count: int, rng: Generator) -> BoolArray:
        shape = np.shape(self.switches)
        if shape[1:] != (feature_count,):
            raise ValueError(f"switches has shape {shape}, expected (n_groups, {feature_count})")
        fractions = np.linspace(1, MIN_INITIAL_COST_FRACTION, self.population)[: self.budget]
        return np.array([self._sample_genes(limit, rng) for limit in self.max_cost * fractions])

    def _sample_genes(self, max_cost: float, rng: Generator) -> BoolArray:
        """Disable random switches until within `max_cost`, then re-enable those that still fit."""
        genes = np.ones(len(self.switches), bool)
        for index in rng.permutation(len(genes)):
            if self._compute_cost(self._decode_genes(genes)) <= max_cost:
                break
            genes[index] = False
            if not self._decode_genes(genes).any():
                genes[index] = True
        for index in rng.permutation(np.flatnonzero(~genes)):
            genes[index] = True
            if self._compute_cost(self._decode_genes(genes)) > max_cost:
                genes[index] = False
        return genes

    def _build_scorer(self, X: Array, y: Array, splits: Splits) -> MaskFitness:
        estimator, scoring = self.estimator, self.scoring
        if estimator is None:
            if scoring is None and (folds := _to_fold_indices(splits, len(y))) is not None:
                knn = KnnFitness(X, y, folds)
                return lambda mask: 1 - knn.compute_neighbor_error(mask)
            scoring = scoring or _score_true_class_probability
            estimator, X = KNeighborsClassifier(), StandardScaler().fit_transform(X)
        return lambda mask: cross_val_score(
            estimator, X[:, mask], y, cv=splits, scoring=scoring
        ).mean()

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = FLOAT_DTYPES
        if self.estimator is not None:
            tags.input_tags.allow_nan = get_tags(self.estimator).input_tags.allow_nan
        return tags


def _score_true_class_probability(estimator: Any, X: Array, y: Array) -> float:
    return float(estimator.predict_proba(X)[y[:, None] == estimator.classes_].sum() / len(y))


def _rank_by_correlation(X: Array, y: Array, *, classifier: bool) -> IntArray:
    """Return the features' indices in order of decreasing correlation with `y`."""
    targets = y[:, None] == np.unique(y) if classifier else y[:, None]
    X_scaled = np.nan_to_num(StandardScaler().fit_transform(X))
    targets_scaled = np.nan_to_num(StandardScaler().fit_transform(targets))
    relevance = np.square(targets_scaled.T @ X_scaled).sum(axis=0)
    return np.argsort(-relevance, kind="stable")


def _to_fold_indices(splits: Splits, sample_count: int) -> IntArray | None:
    """Return each sample's fold, or None if `splits` is not a k-fold partition."""
    folds = np.full(sample_count, -1)
    for fold, (_, test_indices) in enumerate(splits):
        folds[test_indices] = fold
    is_partition = folds.min() >= 0 and all(
        np.array_equal(np.sort(train_indices), np.flatnonzero(folds != fold))
        for fold, (train_indices, _) in enumerate(splits)
    )
    return folds if is_partition else None
