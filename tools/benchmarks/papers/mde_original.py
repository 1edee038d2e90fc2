"""Multivariate differential evolution (MDE), exactly as in the pseudocode of Yue et al. (2023).

It converges prematurely, so training uses `edge_ser_train.search.mde`. Algorithm 3 and the notation
are in `edge_ser_train.search.de_operators`; docs/papers.md lists our assumptions.
"""

from contextlib import suppress

import numpy as np
from numpy.random import Generator

from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.search.de_operators import (
    Strategy,
    assign_strategies,
    crossover,
    initialize_population,
    mutate_poor,
    sample_exemplars,
    scale_difference,
)
from edge_ser_train.search.objective import (
    BudgetExhaustedError,
    MaskFitness,
    Objective,
    SearchResult,
    ensure_nonempty,
)

MAX_STALLED_GENERATIONS = 10  # section 4.2


def mde_original(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Figure 4: minimise `fitness` over masks. See `Selector` for the parameters."""
    objective = Objective(fitness, budget)
    masks = initialize_population(dimensions, population, initial, rng)
    elite_size = population // 2
    with suppress(BudgetExhaustedError):
        errors = objective.evaluate_all(masks, "initial")
        best_error, stalled_generations = errors.min(), 0
        while True:
            order = np.argsort(errors, kind="stable")
            masks, errors = masks[order], errors[order]
            if stalled_generations < MAX_STALLED_GENERATIONS:
                update_worse_half(masks, errors, objective, rng)
                stalled_generations = 0 if errors.min() < best_error else stalled_generations + 1
            else:
                elite = apply_jump(masks[:elite_size], rng)
                masks[:elite_size] = [ensure_nonempty(mask, rng) for mask in elite]
                errors[:elite_size] = objective.evaluate_all(masks[:elite_size], "jump")
                stalled_generations = 0
            best_error = min(best_error, errors.min())
    return objective.get_result()


def update_worse_half(
    masks: BoolArray, errors: FloatArray, objective: Objective, rng: Generator
) -> None:
    """Section 4.1: run one generation of a sorted population, in place."""
    elite_size = len(masks) // 2
    elite = masks[:elite_size]
    for k, strategy in assign_strategies(len(masks)):
        if strategy is Strategy.WORST:
            z = mutate_worst(elite, rng)
        elif strategy is Strategy.SUB_WORST:
            z = mutate_sub_worst(masks[k], elite, rng)
        else:
            z = mutate_poor(masks[k], elite, errors[:elite_size], rng)
        z = ensure_nonempty(z, rng)
        error = objective.evaluate(z, strategy)
        if error < errors[k]:
            masks[k], errors[k] = z, error


def mutate_worst(elite: BoolArray, rng: Generator) -> BoolArray:
    """Algorithm 1: take each bit from the best individual, or else from one of two exemplars."""
    a = elite[0]
    b, c = elite[sample_exemplars(elite, 2, rng)]
    z = a + scale_difference(b, c, rng)
    from_best = z > rng.random(len(a))
    trial: BoolArray = np.where(from_best, a, np.where(rng.random(len(a)) > 0.5, b, c))
    return trial


def mutate_sub_worst(x: BoolArray, elite: BoolArray, rng: Generator) -> BoolArray:
    """Algorithm 2: cross the mutant of algorithm 1 with the parent `x`."""
    return crossover(x, mutate_worst(elite, rng), rng)


def apply_jump(elite: BoolArray, rng: Generator) -> BoolArray:
    """Equation 4: flip each bit of the i-th best individual with probability 2 i / nPop."""
    probabilities = np.arange(1, len(elite) + 1) / len(elite)
    return elite ^ (rng.random(elite.shape) <= probabilities[:, None])
