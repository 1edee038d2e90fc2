"""Multivariate differential evolution (MDE) for feature selection, after Yue et al. (2023).

The published algorithm (`mde_original` in tools/benchmarks/papers) converges prematurely. This
variant differs from it in four ways:

- Algorithm 1 moves from the best mask towards one exemplar, so it removes features as often as it
  adds them. The original retains nearly every feature of the best mask, so masks only grow.
- Algorithms 2 and 3 cross their mutant with the best mask instead of the parent.
- Every trial takes a random walk to an unevaluated mask. This replaces the jump (equation 4) as
  the way to flip a bit on which the whole population agrees.
- A trial that ties with its parent replaces it, so the search can cross plateaus.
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

MAX_WALK_STEPS = 20  # With few dimensions, every nearby mask may already be evaluated.


def mde(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Minimise `fitness` over masks by MDE. See `Selector` for the parameters."""
    objective = Objective(fitness, budget)
    masks = initialize_population(dimensions, population, initial, rng)
    with suppress(BudgetExhaustedError):
        errors = objective.evaluate_all(masks, "initial")
        while True:
            order = np.argsort(errors, kind="stable")
            masks, errors = masks[order], errors[order]
            for k, strategy in assign_strategies(population):
                z = walk_to_unevaluated(mutate_best(strategy, masks, errors, rng), objective, rng)
                error = objective.evaluate(z, strategy)
                if error <= errors[k]:
                    masks[k], errors[k] = z, error
    return objective.get_result()


def mutate_best(
    strategy: Strategy, masks: BoolArray, errors: FloatArray, rng: Generator
) -> BoolArray:
    """Algorithm 1, 2 or 3, with the best mask as both the base vector and the parent."""
    elite_size = len(masks) // 2
    a, elite = masks[errors.argmin()], masks[:elite_size]
    if strategy is Strategy.POOR:
        return mutate_poor(a, elite, errors[:elite_size], rng)
    [b] = elite[sample_exemplars(elite, 1, rng)]
    z: BoolArray = a + scale_difference(b, a, rng) > rng.random(len(a))
    return z if strategy is Strategy.WORST else crossover(a, z, rng)


def walk_to_unevaluated(mask: BoolArray, objective: Objective, rng: Generator) -> BoolArray:
    """Take one random step from `mask`, and more while the result is already evaluated."""
    for _ in range(MAX_WALK_STEPS):
        mask = sample_neighbor(mask, rng)
        if not objective.is_cached(mask):
            break
    return mask


def sample_neighbor(mask: BoolArray, rng: Generator) -> BoolArray:
    """Remove, add or swap one feature, each with probability 1/3 at any mask size."""
    selected, unselected = np.flatnonzero(mask), np.flatnonzero(~mask)
    moves = ([selected], [unselected], [selected, unselected])
    neighbor = mask.copy()
    for indices in moves[rng.integers(len(moves))]:
        if len(indices):
            neighbor[rng.choice(indices)] ^= True
    return ensure_nonempty(neighbor, rng)
