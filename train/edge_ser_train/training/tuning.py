"""Hyperparameter tuning for both SVMs, on the inner folds."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from edge_ser.typing import FloatArray
from edge_ser_train.estimators.projection import DEFAULT_COMPONENT_COUNT, MAX_COMPONENT_COUNT
from edge_ser_train.estimators.svm import FixedSizeLSSVM
from edge_ser_train.search import TUNERS, SearchResult
from edge_ser_train.training.classifier import compute_scores, fit_classifier
from edge_ser_train.training.config import TrainingConfig
from edge_ser_train.training.inner_folds import (
    InnerFold,
    build_validation_head,
    compute_explained_variance,
    compute_held_out_score,
)

PARAM_BOUNDS = {
    "classify__C": (0.1, 100.0),
    "classify__gamma": (0.03, 3.0),
    "project__components": (20, MAX_COMPONENT_COUNT),
    "project__discriminant_weight": (0.2, 3.0),
    "project__copy_penalty": (0.3, 30.0),
    "project__ridge": (0.1, 10.0),
}
# The fitness subtracts this many points for each squared decade between a parameter and its untuned
# value. Among many candidates some gain by chance, and a distant one has the most to lose.
DISTANCE_PENALTY = 0.25
# The search fits smaller models than the final one. An SVC's time is quadratic in its rows.
SEARCH_VECTOR_COUNT = 300
SEARCH_ROW_COUNT = 2000
SVC_SEARCH_ROW_COUNT = 800


class CandidateScore(NamedTuple):
    """`fitness` is what the search maximises, and `held_out` is the UAR that it reports."""

    fitness: float
    held_out: float


class Tuning(NamedTuple):
    params: dict[str, float]
    score_before: float
    score_after: float
    result: SearchResult


class FoldScorer:
    """Fits a candidate on a sample of one fold, and scores it on the validation side.

    For speed, it works in the subspace of the principal axes and of the discriminants at the
    corners of PARAM_BOUNDS. Discriminants for values in between lie close to that subspace.
    """

    def __init__(self, X: FloatArray, fold: InnerFold, row_count: int, rng: Generator) -> None:
        train, validation = fold.train, fold.validation_sample
        axes = train.moments.principal_components[1]
        corners = product(PARAM_BOUNDS["project__copy_penalty"], PARAM_BOUNDS["project__ridge"])
        discriminants = [train.moments.compute_discriminants(*pair) for pair in [*corners, ()]]
        basis = linalg.qr(np.hstack([axes, *discriminants]), mode="economic")[0]
        data = train.build_training_data(X, train.dataset.subsample(row_count, rng))
        self._X_validation = train.transform(X, validation) @ basis
        self._label_count = validation.label_count
        self._head = build_validation_head(validation)
        self._data = data._replace(X=data.X @ basis, moments=data.moments.project(basis))

    def __call__(self, candidate: Pipeline) -> CandidateScore:
        """The fitness averages UAR with the explained variance, which has less noise."""
        fit_classifier(candidate, self._data)
        scores = compute_scores(candidate, self._X_validation, self._label_count)
        scores = scores[:, : self._head.targets.shape[1]]
        held_out = compute_held_out_score(scores, self._head)
        explained_variance = compute_explained_variance(scores, self._head)
        return CandidateScore((held_out + explained_variance) / 2, held_out)


def tune_classifier(
    classifier: Pipeline,
    X: FloatArray,
    folds: Sequence[InnerFold],
    config: TrainingConfig,
    rng: Generator,
) -> Tuning:
    """Search on a log scale, starting from the settings of `classifier`."""
    candidate, row_count = clone(classifier), SVC_SEARCH_ROW_COUNT
    if isinstance(candidate["classify"], FixedSizeLSSVM):
        candidate.set_params(classify__vector_count=SEARCH_VECTOR_COUNT)
        row_count = SEARCH_ROW_COUNT
    scorers = [FoldScorer(X, fold, row_count, rng) for fold in folds]

    def to_params(point: FloatArray) -> dict[str, float]:
        values = (float(f"{value:.3g}") for value in 10**point)
        params = dict(zip(PARAM_BOUNDS, values, strict=True))
        return params | {"project__components": round(params["project__components"])}

    def score_point(point: FloatArray) -> CandidateScore:
        candidate.set_params(**to_params(point))
        return CandidateScore(*np.mean([scorer(candidate) for scorer in scorers], axis=0).tolist())

    initial = np.log10([classifier.get_params()[name] for name in PARAM_BOUNDS])
    bounds = dict(PARAM_BOUNDS)
    if config.max_cost < 1:
        # The cost table assumes this many components.
        bounds["project__components"] = (bounds["project__components"][0], DEFAULT_COMPONENT_COUNT)

    def compute_fitness(point: FloatArray) -> float:
        penalty = DISTANCE_PENALTY * float(np.square(point - initial).sum())
        return penalty - 100 * score_point(point).fitness

    log_bounds, tuner = np.log10(list(bounds.values())), TUNERS[config.tuner]
    result = tuner(
        compute_fitness, log_bounds, budget=config.tuner_budget, rng=rng, initial=initial
    )
    before, after = score_point(initial).held_out, score_point(result.best).held_out
    return Tuning(to_params(result.best), before, after, result)
