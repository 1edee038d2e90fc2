"""The bacterial foraging optimisation algorithm (BFOA), and its improved variant Im-BFOA.

Step and equation numbers and symbols are those of Bao, Xi and Xu, "Practical Speech Emotion
Recognition Based on Im-BFOA", Journal of Applied Sciences; docs/papers.md lists our assumptions.
The step size suits bounds a few units wide, such as log10 of C and sigma. The temperatures suit a
fitness in percentage points.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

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

MAX_COLONY_SIZE = 100  # S
MAX_CHEMOTACTIC_STEPS = 10  # N_c
MAX_SWIM_STEPS = 4  # N_s
MAX_REPRODUCTIONS = 10  # N_re
MIGRATION_COUNT = 2  # N_ed
MIGRATION_PROBABILITY = 0.2  # P_ed
STEP_SIZE = 0.2  # C(i)
INITIAL_TEMPERATURE = 10.0
GROUND_TEMPERATURE = 1.0  # T_g
COOLING_FACTOR = 0.9  # c
# Passino's cell-to-cell signal, J_cc.
SIGNAL_DEPTH = 0.1
ATTRACTANT_WIDTH = 0.2
REPELLENT_WIDTH = 10.0


def im_bfoa(
    fitness: PointFitness,
    bounds: FloatArray,
    *,
    budget: int,
    rng: Generator,
    initial: FloatArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by Im-BFOA. See `Tuner`. Every operator runs if `budget` is at least 7."""
    return run_foraging(Objective(fitness, budget), bounds, initial, rng, use_annealing=True)


def bfoa(
    fitness: PointFitness,
    bounds: FloatArray,
    *,
    budget: int,
    rng: Generator,
    initial: FloatArray | None = None,
) -> SearchResult:
    """Minimise `fitness` by BFOA: Im-BFOA without Gaussian mutation or chaotic disturbance."""
    return run_foraging(Objective(fitness, budget), bounds, initial, rng, use_annealing=False)


@dataclass
class Colony:
    """The state of the search. Each array has one row for each bacterium."""

    objective: Objective
    bounds: FloatArray
    rng: Generator
    positions: FloatArray  # theta
    energies: FloatArray  # J, without J_cc
    logistic_states: FloatArray

    def move_bacterium(self, i: int, position: FloatArray, operator: str) -> None:
        self.positions[i] = clip_to_bounds(position, self.bounds)
        self.energies[i] = self.objective.evaluate(self.positions[i], operator)


def run_foraging(
    objective: Objective,
    bounds: FloatArray,
    initial: FloatArray | None,
    rng: Generator,
    *,
    use_annealing: bool,
) -> SearchResult:
    """Steps 1 to 7. The remaining budget is divided equally among the remaining generations."""
    colony_size, reproduction_count = scale_to_budget(objective.remaining_budget)
    temperature = INITIAL_TEMPERATURE
    with suppress(BudgetExhaustedError):
        positions = initialize_points(bounds, colony_size, initial, rng)
        energies = objective.evaluate_all(positions, "initial")
        colony = Colony(objective, bounds, rng, positions, energies, rng.random(positions.shape))
        for remaining_generations in range(MIGRATION_COUNT * reproduction_count, 0, -1):
            generation_budget = objective.remaining_budget // remaining_generations
            if use_annealing:
                run_chemotaxis(colony, generation_budget - colony_size)
                apply_annealing(colony, temperature)
                temperature *= COOLING_FACTOR
            else:
                run_chemotaxis(colony, generation_budget)
            reproduce_colony(colony)
            if (remaining_generations - 1) % reproduction_count == 0:
                migrate_colony(colony)
            if temperature <= GROUND_TEMPERATURE:
                break
    return objective.get_result()


def scale_to_budget(budget: int) -> tuple[int, int]:
    """Step 1: return S, which is even, and N_re. They reach the paper's at a budget of 17,500."""
    colony_size = min(MAX_COLONY_SIZE, 2 * max(1, round(0.375 * math.sqrt(budget))))
    # One tumble, one mutation and half a swim for each bacterium. On a small budget, more
    # generations give a lower fitness than longer swims do.
    generation_budget = 5 * colony_size // 2
    reproduction_count = budget // (MIGRATION_COUNT * generation_budget)
    return colony_size, min(MAX_REPRODUCTIONS, max(1, reproduction_count))


def run_chemotaxis(colony: Colony, budget: int) -> None:
    """Steps 3 and 4, within `budget` evaluations, except that each bacterium tumbles once."""
    colony_size = len(colony.positions)
    reserved_budget = colony.objective.remaining_budget - max(budget, colony_size)
    for _ in range(MAX_CHEMOTACTIC_STEPS):
        for i in range(colony_size):
            available_budget = colony.objective.remaining_budget - reserved_budget
            if available_budget == 0:
                return
            swim_budget = max(0, available_budget - (colony_size - i))
            tumble_and_swim(colony, i, min(MAX_SWIM_STEPS, swim_budget))


def tumble_and_swim(colony: Colony, i: int, max_swim_steps: int) -> None:
    """Equation 2: step in a random direction, and repeat the step while J + J_cc decreases."""
    delta = colony.rng.uniform(-1, 1, len(colony.bounds))
    step = STEP_SIZE * delta / np.linalg.norm(delta)
    best_energy = compute_total_energy(colony, i)  # J_best
    for _ in range(1 + max_swim_steps):
        colony.move_bacterium(i, colony.positions[i] + step, "chemotaxis")
        energy = compute_total_energy(colony, i)
        if energy >= best_energy:
            break
        best_energy = energy


def compute_total_energy(colony: Colony, i: int) -> float:
    """Equation 1: return J + J_cc. It only controls swimming; the result is chosen on J alone."""
    colony.objective.operator_counts["swarming"] += 1
    other_positions = np.delete(colony.positions, i, axis=0)
    return float(colony.energies[i]) + compute_swarming(colony.positions[i], other_positions)


def compute_swarming(position: FloatArray, other_positions: FloatArray) -> float:
    """Return J_cc, short-range repulsion minus long-range attraction, within ±SIGNAL_DEPTH."""
    squared_distances = np.square(other_positions - position).sum(axis=1)
    repulsion = np.exp(-REPELLENT_WIDTH * squared_distances)
    attraction = np.exp(-ATTRACTANT_WIDTH * squared_distances)
    return SIGNAL_DEPTH * float((repulsion - attraction).mean())


def apply_annealing(colony: Colony, temperature: float) -> None:
    """Step 5: mutate the better half and disturb the worse, in proportion to `temperature`."""
    scale = temperature / INITIAL_TEMPERATURE
    for rank, i in enumerate(np.argsort(colony.energies, kind="stable")):
        if rank < len(colony.positions) // 2:
            operator, trial = "gaussian_mutation", apply_gaussian_mutation(colony, i, scale)
        else:
            operator, trial = "chaotic_disturbance", apply_chaotic_disturbance(colony, i, scale)
        trial = clip_to_bounds(trial, colony.bounds)
        energy = colony.objective.evaluate(trial, operator)
        if accept_by_metropolis(energy - float(colony.energies[i]), temperature, colony.rng):
            colony.positions[i], colony.energies[i] = trial, energy


def apply_gaussian_mutation(colony: Colony, i: int, scale: float) -> FloatArray:
    """Step 5: return a trial from a normal distribution centred on bacterium `i`."""
    return colony.rng.normal(colony.positions[i, :], scale * STEP_SIZE)


def apply_chaotic_disturbance(colony: Colony, i: int, scale: float) -> FloatArray:
    """Step 5: advance the logistic map, and return a trial `scale` of the way to its point."""
    colony.logistic_states[i] = 4 * colony.logistic_states[i] * (1 - colony.logistic_states[i])
    low, high = colony.bounds.T
    target = low + colony.logistic_states[i] * (high - low)
    trial: FloatArray = colony.positions[i] + scale * (target - colony.positions[i])
    return trial


def accept_by_metropolis(delta_f: float, temperature: float, rng: Generator) -> bool:
    """Step 5: return whether min{1, exp(-delta_f / T)} > rand()."""
    return delta_f <= 0 or math.exp(-delta_f / temperature) > rng.random()


def reproduce_colony(colony: Colony) -> None:
    """Step 5: replace the colony with two copies of its lower-energy half."""
    colony.objective.operator_counts["reproduction"] += 1
    parents = np.argsort(colony.energies, kind="stable")[: len(colony.energies) // 2].repeat(2)
    colony.positions, colony.energies = colony.positions[parents], colony.energies[parents]


def migrate_colony(colony: Colony) -> None:
    """Step 7: move each bacterium to a uniform point with probability P_ed, and at least one."""
    draws = colony.rng.random(len(colony.positions))
    for i in np.flatnonzero(draws <= max(MIGRATION_PROBABILITY, draws.min())):
        position = colony.rng.uniform(colony.bounds[:, 0], colony.bounds[:, 1], len(colony.bounds))
        colony.move_bacterium(int(i), position, "migration")
