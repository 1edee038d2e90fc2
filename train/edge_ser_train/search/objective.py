"""What all searches have in common: the budgeted objective, and sampling of initial candidates."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from edge_ser.typing import Array, BoolArray, FloatArray

MaskFitness = Callable[[BoolArray], float]
PointFitness = Callable[[FloatArray], float]


@dataclass(frozen=True)
class SearchResult:
    """The outcome of a search.

    Attributes
    ----------
    best : array of shape (dimensions,)
        The mask or point with the lowest fitness.
    fitness : float
        The fitness of `best`.
    history : tuple of float
        The running minimum of the fitness after each evaluation.
    operator_counts : dict of str to int
        The number of times that each operator was applied.
    """

    best: Array
    fitness: float
    history: tuple[float, ...]
    operator_counts: dict[str, int]


class BudgetExhaustedError(Exception):
    """Raised by the first evaluation over the budget. A search suppresses it to exit its loops."""


class Objective:
    """A memoised fitness function that allows `budget` evaluations and records the best candidate.

    Cache hits count against the budget, as in the papers, so a converged search still terminates.
    """

    def __init__(self, fitness: Callable[[Array], float], budget: int) -> None:
        if budget < 1:
            raise ValueError(f"budget must be at least 1, got {budget}")
        self.remaining_budget = budget
        self.operator_counts: Counter[str] = Counter()
        self._fitness = fitness
        self._cache: dict[bytes, float] = {}
        self._history: list[float] = []
        self._best: Array = np.empty(0)

    def evaluate(self, candidate: Array, operator: str) -> float:
        """Return the fitness of a candidate that `operator` proposed, with NaN mapped to inf."""
        if not self.remaining_budget:
            raise BudgetExhaustedError
        self.remaining_budget -= 1
        self.operator_counts[str(operator)] += 1
        key = candidate.tobytes()
        if key not in self._cache:
            value = float(self._fitness(candidate.copy()))
            self._cache[key] = math.inf if math.isnan(value) else value
        value = self._cache[key]
        if not self._history or value < self._history[-1]:
            self._best = candidate.copy()
            self._history.append(value)
        else:
            self._history.append(self._history[-1])
        return value

    def evaluate_all(self, candidates: Array, operator: str) -> FloatArray:
        return np.array([self.evaluate(candidate, operator) for candidate in candidates])

    def is_cached(self, candidate: Array) -> bool:
        return candidate.tobytes() in self._cache

    def get_result(self) -> SearchResult:
        history = tuple(self._history)
        return SearchResult(self._best, history[-1], history, dict(self.operator_counts))


def ensure_nonempty(mask: BoolArray, rng: Generator) -> BoolArray:
    """Return `mask`, or a mask of one random feature if `mask` is empty."""
    return mask if mask.any() else np.arange(len(mask)) == rng.integers(len(mask))


def initialize_masks(
    dimensions: int, population: int, initial: BoolArray | None, rng: Generator
) -> BoolArray:
    """Return the rows of `initial`, then Bernoulli(0.5) masks: shape (population, dimensions)."""
    masks = rng.random((population, dimensions)) < 0.5
    if initial is not None:
        masks[: len(initial)] = initial[:population]
    return np.array([ensure_nonempty(mask, rng) for mask in masks])


def initialize_points(
    bounds: FloatArray, point_count: int, initial: FloatArray | None, rng: Generator
) -> FloatArray:
    """Return `initial`, then uniform points within `bounds`: shape (point_count, dimensions)."""
    points = rng.uniform(bounds[:, 0], bounds[:, 1], (point_count, len(bounds)))
    if initial is not None:
        points[0] = clip_to_bounds(initial, bounds)
    return points


def clip_to_bounds(points: FloatArray, bounds: FloatArray) -> FloatArray:
    return np.clip(points, bounds[:, 0], bounds[:, 1])
