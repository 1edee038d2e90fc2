"""The tuners' success rates on standard two-dimensional test functions with many local minima."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edge_ser.typing import FloatArray
from edge_ser_train.search import TUNERS
from tools.benchmarks.papers.experiment import format_table

# Each domain is scaled to about the size of the SVM's search space, which the step size assumes.
BOUNDS = np.array([[-2.0, 2.0], [-2.0, 2.0]])


def compute_rastrigin(x: FloatArray) -> float:
    return float(np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)))


def compute_ackley(x: FloatArray) -> float:
    radial_term = 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2)))
    return float(20 + np.exp(1) - radial_term - np.exp(np.mean(np.cos(2 * np.pi * x))))


def compute_schwefel(x: FloatArray) -> float:
    return float(np.sum(418.9829 - x * np.sin(np.sqrt(np.abs(x)))))


class Problem(NamedTuple):
    function: Callable[[FloatArray], float]  # The global minimum is 0.
    domain_half_width: float
    success_threshold: float  # Just below the second-lowest local minimum.


PROBLEMS = {
    "Rastrigin": Problem(compute_rastrigin, 5.12, 0.99),
    "Ackley": Problem(compute_ackley, 32.768, 2.57),
    "Schwefel": Problem(compute_schwefel, 500, 118),
}


def count_successes(tuner: str, problem: Problem, budget: int, run_count: int) -> int:
    """Count the runs that end below every point outside the basin of the global minimum."""

    def compute_fitness(point: FloatArray) -> float:
        return problem.function(point * problem.domain_half_width / BOUNDS[:, 1])

    results = (
        TUNERS[tuner](compute_fitness, BOUNDS, budget=budget, rng=np.random.default_rng(seed))
        for seed in range(run_count)
    )
    return sum(result.fitness < problem.success_threshold for result in results)


def compare_tuners(budget: int, run_count: int) -> str:
    # Grid search is omitted: its result depends only on whether a grid point is at the optimum.
    tuners = [tuner for tuner in TUNERS if tuner != "grid"]
    rows = [
        [name, *(count_successes(tuner, problem, budget, run_count) for tuner in tuners)]
        for name, problem in PROBLEMS.items()
    ]
    table = format_table(["function", *tuners], rows)
    return f"Runs of {run_count} that found the optimum.\n\n{table}"
