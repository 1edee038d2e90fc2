"""Baselines for MDE: random search, and the algorithms in table 1 of Yue et al. (2023).

DE, SCA and BBO_PSO move real positions in [0, 1], and select the features above `THRESHOLD`.
"""

from contextlib import suppress

import numpy as np
from numpy.random import Generator

from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.search.de_operators import crossover, scale_difference, select_by_roulette
from edge_ser_train.search.objective import (
    BudgetExhaustedError,
    MaskFitness,
    Objective,
    SearchResult,
    ensure_nonempty,
    initialize_masks,
)
from edge_ser_train.search.tuner_baselines import Swarm

THRESHOLD = 0.5
SCA_AMPLITUDE = 2.0
KEEP_RATE = 0.2  # KeepRate
MUTATION_PROBABILITY = 0.1  # pMutation
INERTIA = 0.9  # w
LEARNING_FACTOR = 2.0  # c1 and c2


def search_random_masks(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Evaluate only the initial population: a random search when `population` equals `budget`."""
    objective = Objective(fitness, budget)
    with suppress(BudgetExhaustedError):
        objective.evaluate_all(initialize_masks(dimensions, population, initial, rng), "random")
    return objective.get_result()


def de(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by classic differential evolution, DE/rand/1/bin."""
    objective = Objective(fitness, budget)
    positions = initialize_positions(dimensions, population, initial, rng)
    with suppress(BudgetExhaustedError):
        errors = evaluate_positions(positions, objective, "initial", rng)
        while True:
            for k in range(population):
                a, b, c = rng.choice(np.delete(positions, k, axis=0), 3, replace=False)
                mutant = np.clip(a + scale_difference(b, c, rng), 0, 1)
                trial = crossover(positions[k], mutant, rng)
                error = objective.evaluate(to_mask(trial, rng), "mutation")
                if error < errors[k]:
                    positions[k], errors[k] = trial, error
    return objective.get_result()


def sca(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by the sine cosine algorithm, with a linearly decreasing amplitude."""
    objective = Objective(fitness, budget)
    positions = initialize_positions(dimensions, population, initial, rng)
    with suppress(BudgetExhaustedError):
        errors = evaluate_positions(positions, objective, "initial", rng)
        best_position, best_error = positions[errors.argmin()], errors.min()
        while True:
            amplitude = SCA_AMPLITUDE * objective.remaining_budget / budget
            angle = rng.uniform(0, 2 * np.pi, positions.shape)
            sinusoid = np.where(rng.random(positions.shape) < 0.5, np.sin(angle), np.cos(angle))
            distance = np.abs(rng.uniform(0, 2, positions.shape) * best_position - positions)
            positions = np.clip(positions + amplitude * sinusoid * distance, 0, 1)
            errors = evaluate_positions(positions, objective, "sine_cosine", rng)
            if errors.min() < best_error:
                best_position, best_error = positions[errors.argmin()], errors.min()
    return objective.get_result()


def bbo_pso(
    fitness: MaskFitness,
    dimensions: int,
    *,
    budget: int,
    rng: Generator,
    population: int = 20,
    initial: BoolArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by biogeography-based optimisation, with PSO steps for the worse half."""
    objective = Objective(fitness, budget)
    habitats = initialize_positions(dimensions, population, initial, rng)
    swarm = Swarm(habitats, INERTIA, LEARNING_FACTOR)
    with suppress(BudgetExhaustedError):
        errors = evaluate_positions(habitats, objective, "initial", rng)
        while True:
            swarm.update_personal_bests(habitats, errors)
            non_elite = np.argsort(errors, kind="stable")[round(KEEP_RATE * population) :]
            offspring = mutate_habitats(migrate_species(habitats, errors, rng), rng)
            habitats[non_elite] = offspring[non_elite]
            errors[non_elite] = evaluate_positions(habitats[non_elite], objective, "migration", rng)
            swarm.update_personal_bests(habitats, errors)
            worse = np.argsort(errors, kind="stable")[population // 2 :]
            swarm.velocities[worse] = swarm.compute_velocities(habitats, rng)[worse].clip(-1, 1)
            habitats[worse] = np.clip(habitats[worse] + swarm.velocities[worse], 0, 1)
            errors[worse] = evaluate_positions(habitats[worse], objective, "swarm", rng)
    return objective.get_result()


def migrate_species(habitats: FloatArray, errors: FloatArray, rng: Generator) -> FloatArray:
    """Copy coordinates between habitats. Immigration rises with the error, and emigration falls."""
    immigration_rates = (errors < errors[:, None]).mean(axis=1, keepdims=True)
    sources = select_by_roulette(errors, habitats.size, rng).reshape(habitats.shape)
    immigrants = np.take_along_axis(habitats, sources, axis=0)
    return np.where(rng.random(habitats.shape) < immigration_rates, immigrants, habitats)


def mutate_habitats(habitats: FloatArray, rng: Generator) -> FloatArray:
    is_mutated = rng.random(habitats.shape) < MUTATION_PROBABILITY
    return np.where(is_mutated, rng.random(habitats.shape), habitats)


def initialize_positions(
    dimensions: int, population: int, initial: BoolArray | None, rng: Generator
) -> FloatArray:
    """Return uniform positions that threshold to MDE's initial masks for the same seed."""
    masks = initialize_masks(dimensions, population, initial, rng)
    return THRESHOLD * (masks + rng.random(masks.shape))


def to_mask(position: FloatArray, rng: Generator) -> BoolArray:
    return ensure_nonempty(position > THRESHOLD, rng)


def evaluate_positions(
    positions: FloatArray, objective: Objective, operator: str, rng: Generator
) -> FloatArray:
    return np.array([objective.evaluate(to_mask(row, rng), operator) for row in positions])
