"""Baselines for Im-BFOA: particle swarm optimisation (PSO), grid search and random search."""

import itertools
import math
from contextlib import suppress

import numpy as np
from numpy.random import Generator

from edge_ser.typing import FloatArray
from edge_ser_train.search.objective import (
    BudgetExhaustedError,
    Objective,
    PointFitness,
    SearchResult,
    clip_to_bounds,
    initialize_points,
)

# Bao et al. use 200 particles for 100 iterations. They omit the weights, so these are standard.
MAX_PARTICLES = 200
INERTIA = 0.729
LEARNING_FACTOR = 1.494


class Swarm:
    """The velocity and the personal best of each particle."""

    def __init__(self, positions: FloatArray, inertia: float, learning_factor: float) -> None:
        self.velocities = np.zeros_like(positions)
        self._best_positions = positions.copy()
        self._best_errors = np.full(len(positions), np.inf)
        self._inertia, self._learning_factor = inertia, learning_factor

    def update_personal_bests(self, positions: FloatArray, errors: FloatArray) -> None:
        improved = errors < self._best_errors
        self._best_positions[improved] = positions[improved]
        self._best_errors[improved] = errors[improved]

    def compute_velocities(self, positions: FloatArray, rng: Generator) -> FloatArray:
        """Return w v + c (r1 (personal best - x) + r2 (global best - x))."""
        global_best = self._best_positions[self._best_errors.argmin()]
        cognitive = rng.random(positions.shape) * (self._best_positions - positions)
        social: FloatArray = rng.random(positions.shape) * (global_best - positions)
        return self._inertia * self.velocities + self._learning_factor * (cognitive + social)


def pso(
    fitness: PointFitness,
    bounds: FloatArray,
    *,
    budget: int,
    rng: Generator,
    initial: FloatArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by PSO, with the paper's 2:1 ratio of particles to iterations."""
    objective = Objective(fitness, budget)
    positions = initialize_points(bounds, min(MAX_PARTICLES, math.isqrt(2 * budget)), initial, rng)
    swarm = Swarm(positions, INERTIA, LEARNING_FACTOR)
    with suppress(BudgetExhaustedError):
        errors = objective.evaluate_all(positions, "initial")
        while True:
            swarm.update_personal_bests(positions, errors)
            swarm.velocities = swarm.compute_velocities(positions, rng)
            positions = clip_to_bounds(positions + swarm.velocities, bounds)
            errors = objective.evaluate_all(positions, "swarm")
    return objective.get_result()


def search_grid(
    fitness: PointFitness,
    bounds: FloatArray,
    *,
    budget: int,
    rng: Generator,
    initial: FloatArray | None = None,
) -> SearchResult:
    """Evaluate the cell centres of the finest grid that fits in `budget`."""
    objective = Objective(fitness, budget)
    if initial is not None:
        objective.evaluate(clip_to_bounds(initial, bounds), "initial")
    shape = np.ones(len(bounds), dtype=int)
    while shape.prod() // shape.min() * (shape.min() + 1) <= objective.remaining_budget:
        shape[shape.argmin()] += 1
    centres = [
        low + (high - low) * (np.arange(cell_count) + 0.5) / cell_count
        for (low, high), cell_count in zip(bounds, shape, strict=True)
    ]
    with suppress(BudgetExhaustedError):
        objective.evaluate_all(np.array(list(itertools.product(*centres))), "grid")
    return objective.get_result()


def search_random_points(
    fitness: PointFitness,
    bounds: FloatArray,
    *,
    budget: int,
    rng: Generator,
    initial: FloatArray | None = None,
) -> SearchResult:
    """Evaluate `budget` uniform points."""
    objective = Objective(fitness, budget)
    objective.evaluate_all(initialize_points(bounds, budget, initial, rng), "random")
    return objective.get_result()
