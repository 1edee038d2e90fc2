import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser_train.search import TUNERS
from edge_ser_train.search.im_bfoa import (
    Colony,
    accept_by_metropolis,
    apply_annealing,
    apply_chaotic_disturbance,
    apply_gaussian_mutation,
    compute_swarming,
    im_bfoa,
    migrate_colony,
    reproduce_colony,
    run_chemotaxis,
    scale_to_budget,
    tumble_and_swim,
)
from edge_ser_train.search.objective import Objective
from tools.benchmarks.papers.multimodal import PROBLEMS, count_successes

pytestmark = pytest.mark.desktop

BOUNDS = np.array([[-1.0, 2.0], [-2.0, 3.0]])
OPERATORS = {
    "initial",
    "chemotaxis",
    "swarming",
    "gaussian_mutation",
    "chaotic_disturbance",
    "reproduction",
    "migration",
}
SEEDS = st.integers(0, 2**32)


def compute_quadratic(point):
    return 10 * float(np.square(point - 0.7).sum())


def compute_constant(point):
    return 0.0


def make_colony(positions, fitness, seed=0):
    positions = np.array(positions, float)
    energies = np.array([fitness(position) for position in positions])
    rng = np.random.default_rng(seed)
    logistic_states = np.full(positions.shape, 0.3)
    return Colony(Objective(fitness, 10**6), BOUNDS, rng, positions, energies, logistic_states)


@pytest.mark.parametrize("name", TUNERS)
@given(st.integers(1, 150), st.integers(1, 3), SEEDS)
def test_tuner_respects_budget_and_bounds_and_returns_best_evaluated(
    name, budget, dimensions, seed
):
    evaluated = []

    def compute_fitness(point):
        evaluated.append(point)
        return compute_quadratic(point)

    bounds = np.tile([-1.0, 0.9], (dimensions, 1))
    result = TUNERS[name](compute_fitness, bounds, budget=budget, rng=np.random.default_rng(seed))
    assert len(evaluated) <= len(result.history) <= budget
    assert -1 <= np.min(evaluated) <= np.max(evaluated) <= 0.9
    assert (
        result.fitness == compute_quadratic(result.best) == min(map(compute_quadratic, evaluated))
    )


@pytest.mark.parametrize("name", TUNERS)
def test_tuner_minimises_quadratic(name):
    result = TUNERS[name](compute_quadratic, BOUNDS, budget=1000, rng=np.random.default_rng(0))
    assert result.best == pytest.approx([0.7, 0.7], abs=0.15)


@pytest.mark.parametrize("name", TUNERS)
@pytest.mark.parametrize("budget", [1, 2, 60])
def test_tuner_evaluates_initial_point_first_and_retains_it_on_tie(name, budget):
    def tune(fitness, initial):
        rng = np.random.default_rng(0)
        return TUNERS[name](fitness, BOUNDS, budget=budget, rng=rng, initial=np.array(initial))

    assert tune(compute_quadratic, [0.7, 0.7]).history[0] == 0
    assert tune(compute_constant, [1.5, -1]).best.tolist() == [1.5, -1]
    assert tune(compute_constant, [9, 0]).best.tolist() == [2, 0]


def test_grid_is_finest_within_budget():
    assert len(TUNERS["grid"](compute_constant, BOUNDS, budget=60, rng=None).history) == 8 * 7


@pytest.mark.parametrize("fitness", [compute_quadratic, compute_constant, np.sum])
def test_im_bfoa_applies_every_operator_in_sixty_evaluations(fitness):
    for seed in range(100):
        result = im_bfoa(fitness, BOUNDS, budget=60, rng=np.random.default_rng(seed))
        assert set(result.operator_counts) == OPERATORS


@given(st.integers(7, 300), SEEDS)
def test_im_bfoa_applies_every_operator_from_budget_seven(budget, seed):
    result = im_bfoa(compute_quadratic, BOUNDS, budget=budget, rng=np.random.default_rng(seed))
    assert set(result.operator_counts) == OPERATORS


def test_scale_to_budget_reaches_paper_settings():
    assert scale_to_budget(17_500) == scale_to_budget(10**6) == (100, 10)


def test_bfoa_omits_only_annealing_operators():
    result = TUNERS["bfoa"](compute_quadratic, BOUNDS, budget=60, rng=np.random.default_rng(0))
    assert OPERATORS - set(result.operator_counts) == {"gaussian_mutation", "chaotic_disturbance"}


def test_swimming_continues_only_while_energy_decreases():
    def measure_displacement(fitness):
        colony = make_colony([[0.5, 0.5], [2, 3]], fitness)
        tumble_and_swim(colony, 0, max_swim_steps=4)
        return np.linalg.norm(colony.positions[0] - 0.5)

    assert measure_displacement(lambda point: 10 * np.linalg.norm(point - 0.5)) == pytest.approx(
        0.2
    )
    assert measure_displacement(lambda point: -10 * np.linalg.norm(point - 0.5)) == pytest.approx(
        1.0
    )


def test_chemotaxis_stops_after_ten_steps():
    colony = make_colony([[0.5, 0.5], [1, 1]], compute_constant)
    run_chemotaxis(colony, budget=1000)
    assert 2 * 10 <= colony.objective.operator_counts["chemotaxis"] <= 2 * 10 * 5


def test_swarming_attracts_on_constant_fitness():
    distances = []
    for seed in range(100):
        colony = make_colony([[0.5, -0.5], [0.5, 2]], compute_constant, seed)
        tumble_and_swim(colony, 0, max_swim_steps=4)
        distances.append(np.linalg.norm(colony.positions[0] - colony.positions[1]))
    assert np.mean(distances) < 2.5 - 0.1


def test_swarming_repels_at_short_range_and_is_bounded():
    adjacent, near, far = (
        compute_swarming(np.array([x, 0]), np.zeros((100, 2))) for x in (0.01, 0.6, 5)
    )
    assert -0.1 < near < min(adjacent, far)


def test_gaussian_mutation_is_centred_on_bacterium():
    colony = make_colony([[0.5, 1]], compute_constant)
    trials = np.array([apply_gaussian_mutation(colony, 0, 0.5) for _ in range(3000)])
    assert trials.mean(axis=0) == pytest.approx([0.5, 1], abs=0.01)
    assert trials.std(axis=0) == pytest.approx([0.1, 0.1], abs=0.01)


def test_chaotic_disturbance_follows_logistic_map():
    colony = make_colony([[0, 0]], compute_constant)
    assert apply_chaotic_disturbance(colony, 0, 1) == pytest.approx([-1 + 3 * 0.84, -2 + 5 * 0.84])
    assert apply_chaotic_disturbance(colony, 0, 0.5)[0] == pytest.approx((-1 + 3 * 0.5376) / 2)


@pytest.mark.parametrize(("delta_f", "temperature"), [(-1e6, 1), (5, 10), (2, 1)])
def test_metropolis_accepts_at_boltzmann_rate(delta_f, temperature):
    rng = np.random.default_rng(0)
    rate = np.mean([accept_by_metropolis(delta_f, temperature, rng) for _ in range(5000)])
    assert rate == pytest.approx(np.exp(-max(delta_f, 0) / temperature), abs=0.02)


def test_annealing_mutates_better_half_and_disturbs_worse():
    colony = make_colony([[2, 0], [0, 0]], lambda point: 1e-6 * point[0])
    apply_annealing(colony, 10)
    assert colony.positions[0] == pytest.approx([1.52, 2.2])
    assert 0 < np.linalg.norm(colony.positions[1]) < 0.8


def test_annealing_rejects_large_energy_increase():
    colony = make_colony([[0.7, 0.7], [0.7, 0.7]], lambda point: 1e6 * compute_quadratic(point))
    apply_annealing(colony, 10)
    assert (colony.positions == 0.7).all()


def test_temperature_decreases_at_each_reproduction(monkeypatch):
    temperatures = []
    monkeypatch.setitem(
        im_bfoa.__globals__,
        "apply_annealing",
        lambda colony, temperature: temperatures.append(temperature),
    )
    im_bfoa(compute_quadratic, BOUNDS, budget=2000, rng=np.random.default_rng(0))
    assert temperatures == pytest.approx(10 * 0.9 ** np.arange(20))


def test_reproduction_duplicates_better_half():
    colony = make_colony([[2, 0], [0, 0], [1, 0], [-1, 0]], np.sum)
    reproduce_colony(colony)
    assert colony.positions[:, 0].tolist() == colony.energies.tolist() == [-1, -1, 0, 0]


def test_migration_moves_fifth_of_colony_across_bounds():
    colony = make_colony(np.zeros((3000, 2)), compute_quadratic)
    migrate_colony(colony)
    migrated = colony.positions[colony.positions.any(axis=1)]
    assert len(migrated) / 3000 == pytest.approx(0.2, abs=0.02)
    assert np.c_[migrated.min(axis=0), migrated.max(axis=0)] == pytest.approx(BOUNDS, abs=0.05)


def test_im_bfoa_beats_bfoa_on_multimodal_functions():
    im_bfoa_count, bfoa_count = (
        sum(
            count_successes(tuner, problem, budget=2000, run_count=20)
            for problem in PROBLEMS.values()
        )
        for tuner in ("im-bfoa", "bfoa")
    )
    assert im_bfoa_count > bfoa_count
