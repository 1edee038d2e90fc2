"""Differential evolution (DE) operators, common to both variants of MDE and to the baselines.

Table and algorithm numbers and one-letter names are those of Yue, Hu, Chu and Pan, Applied Sciences
13(22) 12410, 2023. `elite` is the better half of the population, sorted by increasing error.
"""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from edge_ser.typing import Array, BoolArray, FloatArray, IntArray
from edge_ser_train.search.objective import initialize_masks

BETA_RANGE = (0.2, 0.8)  # table 1, beta_min and beta_max
CROSSOVER_PROBABILITY = 0.2  # table 1, pCR
MIN_POPULATION = 10  # algorithm 3 requires five members of the elite


class Strategy(StrEnum):
    """MDE's mutation strategies. The values are keys of `SearchResult.operator_counts`."""

    WORST = "worst_mutation"  # algorithm 1
    SUB_WORST = "sub_worst_mutation"  # algorithm 2
    POOR = "poor_mutation"  # algorithm 3


def initialize_population(
    dimensions: int, population: int, initial: BoolArray | None, rng: Generator
) -> BoolArray:
    """Return MDE's initial masks, shape (population, dimensions)."""
    if population < MIN_POPULATION:
        raise ValueError(f"population must be at least {MIN_POPULATION} for MDE, got {population}")
    return initialize_masks(dimensions, population, initial, rng)


def assign_strategies(population: int) -> Iterator[tuple[int, Strategy]]:
    """Yield (rank, strategy) for the worse half, worst first, with one strategy for each third."""
    strategies = list(Strategy)
    ranks = range(population - 1, population // 2 - 1, -1)
    for index, rank in enumerate(ranks):
        yield rank, strategies[3 * index // len(ranks)]


def sample_exemplars(elite: BoolArray, exemplar_count: int, rng: Generator) -> IntArray:
    """Algorithm 1, lines 7 to 11: return distinct indices into `elite`, excluding the best."""
    return 1 + rng.permutation(len(elite) - 1)[:exemplar_count]


def scale_difference(b: Array, c: Array, rng: Generator) -> FloatArray:
    """Algorithm 1, line 12: return beta .* (b - c), with beta drawn for each dimension."""
    difference: FloatArray = np.subtract(b, c, dtype=float)
    return rng.uniform(*BETA_RANGE, len(b)) * difference


def crossover(x: Array, y: Array, rng: Generator) -> Array:
    """Algorithm 2, lines 22 to 31: binomial crossover of the parent `x` with the mutant `y`."""
    from_mutant = rng.random(len(x)) <= CROSSOVER_PROBABILITY
    from_mutant[rng.integers(len(x))] = True  # j0
    return np.where(from_mutant, y, x)


def select_by_roulette(errors: FloatArray, sample_count: int, rng: Generator) -> IntArray:
    """Sample indices in favour of low `errors`. Weights are ranks, so the scale is irrelevant."""
    weights = (errors >= errors[:, None]).sum(axis=1)
    return rng.choice(len(errors), sample_count, p=weights / weights.sum())


def mutate_poor(x: BoolArray, elite: BoolArray, errors: FloatArray, rng: Generator) -> BoolArray:
    """Algorithm 3: mix the best individual with four exemplars, and cross with the parent `x`."""
    dimensions = len(x)
    exemplars = sample_exemplars(elite, 4, rng)
    a = elite[0]
    b, c, d, e = elite[exemplars]
    y = a + scale_difference(b, c, rng) + scale_difference(d, e, rng)
    from_best = (y > rng.random(dimensions)) & (rng.random(dimensions) > 0.75)
    donors = exemplars[select_by_roulette(errors[exemplars], dimensions, rng)]
    return crossover(x, np.where(from_best, a, elite[donors, np.arange(dimensions)]), rng)
