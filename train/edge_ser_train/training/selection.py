"""Feature selection: a search over the groups that cost time, then one over single features."""

import numpy as np
from numpy.random import Generator
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut

from edge_ser.errors import SerError
from edge_ser.model.header import ClassifierKind
from edge_ser.typing import FloatArray, IntArray
from edge_ser_train.estimators.mde_selector import MDESelector, NoFeasibleSubsetError
from edge_ser_train.estimators.projection import normalise_weights
from edge_ser_train.search import SELECTORS
from edge_ser_train.search.selector_baselines import search_random_masks
from edge_ser_train.training.config import SelectorKind, TrainingConfig
from edge_ser_train.training.costs import build_group_masks, load_cost_model
from edge_ser_train.training.inner_folds import (
    InnerFold,
    Preprocessing,
    build_validation_head,
    compute_held_out_score,
)

MAX_FITNESS_ROWS = 1200
# Dropping a tenth of the prediction time, or of the features, is worth 1% of the ridge fit.
SIZE_PENALTY = 0.1
# The groups are few and slow to evaluate, so their search gets this fraction of the budget.
GROUP_BUDGET_FRACTION = 0.1
# A kNN model stores complete rows, so more features leave room for fewer rows.
MAX_KNN_FEATURES = 800
CURVE_POINT_COUNT = 7


def select_features(
    X: FloatArray, whole: Preprocessing, config: TrainingConfig, rng: Generator
) -> Preprocessing:
    """Return `whole` with the steps "select_groups", if time counts, and "select".

    With `max_features`, neither size nor time is penalised, so only the limits apply.
    """
    cost_model = load_cost_model(config.feature_set, config.max_cost)
    size_penalty = 0.0 if config.max_features else SIZE_PENALTY
    if cost_model and (size_penalty or config.max_cost < 1):
        groups = _create_selector(
            config, round(GROUP_BUDGET_FRACTION * config.selector_budget), rng
        )
        switches = build_group_masks(config.feature_set)
        groups.set_params(switches=switches, cost=cost_model, max_cost=config.max_cost)
        try:
            _fit_selector(groups.set_params(size_penalty=size_penalty), X, whole, rng)
        except NoFeasibleSubsetError as error:
            raise SerError(f"no subset met --max-cost {config.max_cost}: raise it") from error
        whole = whole.add_selector("select_groups", groups)
    selector = _create_selector(config, config.selector_budget, rng)
    max_features = config.max_features or X.shape[1] // 2
    if config.classifier == ClassifierKind.KNN:
        # The ridge criterion favours features that cancel each other, which mislead a distance.
        selector.set_params(criterion="cv")
        max_features = min(max_features, MAX_KNN_FEATURES)
    # The selector's penalty applies to the fraction of its own input.
    size_penalty *= len(whole.columns) / X.shape[1]
    selector.set_params(max_features=max_features, size_penalty=size_penalty)
    return whole.add_selector("select", _fit_selector(selector, X, whole, rng))


def _create_selector(config: TrainingConfig, budget: int, rng: Generator) -> MDESelector:
    selector = MDESelector(
        criterion="ridge", budget=max(1, budget), random_state=int(rng.integers(2**32))
    )
    if config.selector == SelectorKind.RANDOM:
        selector.set_params(search=search_random_masks, init="random", population=selector.budget)
    else:
        selector.set_params(search=SELECTORS[config.selector])
    return selector


def _fit_selector(
    selector: MDESelector, X: FloatArray, preprocessing: Preprocessing, rng: Generator
) -> MDESelector:
    """The ridge criterion reads only the moments, and kNN's only a sample of the rows."""
    sample = preprocessing.dataset.select_scorable().subsample(MAX_FITNESS_ROWS, rng)
    groups = sample.folds if len(set(sample.folds)) > 1 else np.arange(len(sample)) % 2
    rows = preprocessing.transform(X, sample)
    selector.set_params(cv=LeaveOneGroupOut())
    return selector.fit(rows, sample.classes, groups, preprocessing.moments)


def repeat_selection(
    X: FloatArray, fold: InnerFold, whole: Preprocessing, rng: Generator
) -> InnerFold:
    """Select as many features as `whole` has, by the ranking of the fold's own training side.

    The mask of `whole` was fitted to the validation rows too, so it would inflate their scores, and
    reward too little regularisation. The few groups are shared.
    """
    train = fold.train
    for name, selector in whole.steps[1:]:
        if selector.switches is None:
            selector = clone(selector).set_params(budget=1, max_features=len(whole.columns))
            _fit_selector(selector, X, train, rng)
        train = train.add_selector(name, selector)
    return fold._replace(train=train)


def score_subsets(X: FloatArray, fold: InnerFold, masked: Preprocessing) -> dict[int, float]:
    """Return a ridge regression's held-out score by feature count, for the fold's ranking.

    `fold` has every feature, and `masked` is its training side after `repeat_selection`.
    """
    steps, columns = dict(masked.steps), fold.train.columns
    ranked = columns[steps["select_groups"].support_] if "select_groups" in steps else columns
    ranked = ranked[steps["select"].ranking_]
    counts = [len(columns) >> shift for shift in range(1, CURVE_POINT_COUNT)]
    subsets = {count: ranked[:count] for count in counts if 0 < count <= len(ranked)}
    subsets |= {len(masked.columns): masked.columns, len(columns): columns}
    train_head = fold.train.dataset.build_heads(fold.train.has_ordinary_prior)[0]
    intercept = normalise_weights(train_head.weights) @ train_head.targets
    rows = fold.train.transform(X, fold.validation_sample)
    head = build_validation_head(fold.validation_sample)

    def score_columns(indices: IntArray) -> float:
        discriminants = fold.train.moments.select_columns(indices).compute_discriminants()
        scores = rows.take(indices, axis=1) @ discriminants[:, : len(intercept)] + intercept
        return compute_held_out_score(scores, head)

    return {count: score_columns(subsets[count]) for count in sorted(subsets)}
