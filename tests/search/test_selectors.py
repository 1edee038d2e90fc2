import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser_train.search import SELECTORS
from edge_ser_train.search.de_operators import Strategy, mutate_poor, select_by_roulette
from edge_ser_train.search.fitness import KnnFitness
from edge_ser_train.search.mde import mde, mutate_best, sample_neighbor
from edge_ser_train.search.objective import Objective
from edge_ser_train.search.selector_baselines import migrate_species, mutate_habitats
from tools.benchmarks.papers.mde_original import (
    apply_jump,
    mde_original,
    mutate_sub_worst,
    mutate_worst,
    update_worse_half,
)

pytestmark = pytest.mark.desktop

ALL_SELECTORS = {**SELECTORS, "mde-original": mde_original}
BIT_COUNT = 40_000  # An observed fraction is then within 0.01 of its probability.
ONES, ZEROS = np.ones(BIT_COUNT, bool), np.zeros(BIT_COUNT, bool)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_elite(best, exemplar):
    return np.array([best] + [exemplar] * 9)


def to_approx(value):
    return pytest.approx(value, abs=0.01)


@pytest.mark.parametrize("name", ALL_SELECTORS)
@given(st.integers(1, 30), st.integers(1, 200), st.integers(10, 25), st.integers(0, 2**32))
def test_selector_respects_budget_and_returns_best_evaluated(
    name, dimensions, budget, population, seed
):
    weights = np.random.default_rng(seed).normal(size=dimensions)
    evaluated = []

    def compute_fitness(mask):
        assert mask.any()
        evaluated.append(mask)
        return weights @ mask

    result = ALL_SELECTORS[name](
        compute_fitness,
        dimensions,
        budget=budget,
        rng=np.random.default_rng(seed),
        population=population,
    )
    assert (
        len(evaluated)
        == len({mask.tobytes() for mask in evaluated})
        <= budget
        == len(result.history)
    )
    assert result.fitness == weights @ result.best == min(weights @ mask for mask in evaluated)
    assert list(result.history) == sorted(result.history, reverse=True)


@pytest.mark.parametrize("name", ALL_SELECTORS)
def test_selector_terminates_with_one_dimension(name, rng):
    assert ALL_SELECTORS[name](lambda mask: 0.0, 1, budget=500, rng=rng).best.tolist() == [True]


@pytest.mark.parametrize("name", ALL_SELECTORS)
def test_selector_is_deterministic_for_seed(name):
    first, second = (
        ALL_SELECTORS[name](np.mean, 40, budget=200, rng=np.random.default_rng(3)) for _ in range(2)
    )
    assert first.history == second.history
    assert np.array_equal(first.best, second.best)


@pytest.mark.parametrize("name", ALL_SELECTORS)
def test_selector_evaluates_initial_masks_first(name, rng):
    target = rng.random(100) < 0.2
    result = ALL_SELECTORS[name](
        lambda mask: np.sum(mask != target), 100, budget=50, rng=rng, initial=target[None]
    )
    assert result.history[0] == 0


@pytest.mark.parametrize("name", ALL_SELECTORS)
def test_selector_beats_random_search(name, rng):
    target = np.arange(60) % 4 == 0
    result = ALL_SELECTORS[name](lambda mask: np.sum(mask != target), 60, budget=2000, rng=rng)
    assert result.fitness < ((rng.random((2000, 60)) < 0.5) != target).sum(axis=1).min()


def test_mde_never_returns_nan_mask(rng):
    result = mde(lambda mask: np.nan if mask[0] else mask.sum(), 12, budget=200, rng=rng)
    assert not result.best[0]


def test_mde_rejects_invalid_budget_and_population(rng):
    with pytest.raises(ValueError, match="budget must be at least 1, got 0"):
        mde(np.mean, 5, budget=0, rng=rng)
    with pytest.raises(ValueError, match="population must be at least 10 for MDE, got 9"):
        mde(np.mean, 5, budget=50, rng=rng, population=9)


@pytest.mark.parametrize("seed", range(3))
def test_mde_selects_informative_features(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(400) % 2
    features = rng.normal(size=(400, 40))
    features[:, :5] += 1.1 * labels[:, None]
    error = KnnFitness(features, labels, rng.permutation(400) % 5)
    best = mde(lambda mask: error(mask) + 0.2 * mask.mean(), 40, budget=1000, rng=rng).best
    assert best[:5].all()
    assert best[5:].mean() < 0.4


def test_mde_rarely_repeats_masks(rng):
    evaluated, target = [], np.arange(30) % 3 == 0
    mde(lambda mask: evaluated.append(mask) or np.sum(mask != target), 30, budget=1000, rng=rng)
    assert len(evaluated) >= 990


@pytest.mark.parametrize("strategy", Strategy)
@pytest.mark.parametrize("density", [0.1, 0.5, 0.9])
def test_mutate_best_preserves_mask_density(rng, strategy, density):
    masks = rng.random((20, BIT_COUNT)) < density
    trial = mutate_best(strategy, masks, np.arange(20.0), rng)
    assert (trial != masks[0]).mean() > 0.005
    assert trial.mean() == to_approx(density)


def test_sample_neighbor_removes_adds_and_swaps_equally_often(rng):
    mask = np.arange(200) < 5
    sizes = [sample_neighbor(mask, rng).sum() for _ in range(3000)]
    assert np.bincount(sizes)[4:] / 3000 == pytest.approx([1 / 3] * 3, abs=0.03)


def test_mde_nearly_solves_knapsack_and_beats_original():
    def compute_optimality_ratio(selector, seed):
        rng = np.random.default_rng(seed)
        gains, costs = rng.random(30), rng.integers(1, 20, 30)
        max_cost = costs.sum() // 3
        optimum = np.zeros(max_cost + 1)  # by dynamic programming
        for gain, cost in zip(gains, costs, strict=True):
            optimum[cost:] = np.maximum(optimum[cost:], optimum[:-cost] + gain)

        def compute_fitness(mask):
            return costs @ mask if costs @ mask > max_cost else -gains @ mask

        return -selector(compute_fitness, 30, budget=400, rng=rng).fitness / optimum[-1]

    mde_ratio, original_ratio = (
        np.mean([compute_optimality_ratio(selector, seed) for seed in range(10)])
        for selector in (mde, mde_original)
    )
    assert mde_ratio > max(0.9, original_ratio)


def test_mde_beats_other_selectors_in_high_dimensions(rng):
    gains = rng.normal(size=2000)
    initial = gains + 2 * rng.normal(size=(20, 2000)) > 0
    results = {
        name: selector(lambda mask: -gains @ mask, 2000, budget=400, rng=rng, initial=initial)
        for name, selector in ALL_SELECTORS.items()
    }
    assert min(results, key=lambda name: results[name].fitness) == "mde"
    assert results["mde"].fitness < results["mde"].history[19]


def test_mutate_worst_copies_best_where_exemplars_cancel(rng):
    assert mutate_worst(make_elite(ONES, ZEROS), rng).all()


def test_mutate_worst_fills_missing_bits_from_exemplars(rng):
    assert mutate_worst(make_elite(ZEROS, ONES), rng).all()


def test_mutate_worst_follows_scaled_difference(rng):
    # With b = 1 and c = 0, z is beta: half the bits come from a, and half of the rest from b.
    # With the two swapped, none come from a.
    densities = [mutate_worst(np.array([ZEROS, ONES, ZEROS]), rng).mean() for _ in range(20)]
    assert [min(densities), max(densities)] == to_approx([0.25, 0.5])


def test_mutate_sub_worst_takes_fifth_of_mutant(rng):
    assert mutate_sub_worst(ZEROS, make_elite(ONES, ZEROS), rng).mean() == to_approx(0.2)


def test_crossover_always_takes_a_mutant_bit(rng):
    assert all(mutate_sub_worst(ZEROS[:1], make_elite([True], [True]), rng) for _ in range(30))


def test_mutate_poor_takes_quarter_of_mutant_from_best(rng):
    trial = mutate_poor(ZEROS, make_elite(ONES, ZEROS), np.arange(10.0), rng)
    assert trial.mean() == to_approx(0.2 * 0.25)


def test_mutate_poor_takes_other_bits_by_roulette(rng):
    def measure_inheritance(rank):
        elite = np.zeros((5, BIT_COUNT), bool)
        elite[rank] = True
        return np.mean([mutate_poor(ZEROS, elite, np.arange(5.0), rng) for _ in range(10)])

    assert measure_inheritance(1) > 3 * measure_inheritance(4) > 0


def test_roulette_weights_by_rank_with_equal_ties(rng):
    indices = select_by_roulette(np.array([0.3, -2.0, 0.3, np.inf]), BIT_COUNT, rng)
    assert np.bincount(indices) / BIT_COUNT == to_approx(np.array([3, 4, 3, 1]) / 11)


def test_update_worse_half_applies_one_strategy_per_third(rng):
    masks = np.vstack([make_elite(ONES, ZEROS), np.zeros((10, BIT_COUNT), bool)])
    update_worse_half(masks, np.arange(20.0), Objective(lambda mask: -1.0, 10), rng)
    assert masks.mean(axis=1) == to_approx([1] + [0] * 9 + [0.05] * 3 + [0.2] * 3 + [1] * 4)


def test_update_worse_half_retains_parent_on_tie(rng):
    masks = rng.random((20, 50)) < 0.5
    expected = masks.copy()
    update_worse_half(masks, np.zeros(20), Objective(lambda mask: 0.0, 10), rng)
    assert np.array_equal(masks, expected)


def test_jump_probability_increases_with_rank(rng):
    assert apply_jump(make_elite(ZEROS, ZEROS), rng).mean(axis=1) == to_approx(
        np.arange(1, 11) / 10
    )


def test_jump_occurs_after_ten_stalled_generations(rng):
    def count_jumps(fitness, budget):
        return mde_original(fitness, 2000, budget=budget, rng=rng).operator_counts.get("jump", 0)

    assert count_jumps(lambda mask: 1.0, 20 + 100) == 0
    assert count_jumps(lambda mask: 1.0, 20 + 100 + 50) == 10
    decreasing_errors = iter(range(0, -200, -1))
    assert count_jumps(lambda mask: next(decreasing_errors), 20 + 100 + 50) == 0


def test_jump_alone_restores_feature_absent_from_population(rng):
    initial = np.tile([True, False], (20, 1))
    result = mde_original(lambda mask: -float(mask[1]), 2, budget=130, rng=rng, initial=initial)
    assert (result.history[119], result.fitness) == (0, -1)


def test_migrate_species_copies_from_better_habitats(rng):
    habitats = migrate_species(np.array([ONES, ZEROS], float), np.array([0.1, 0.9]), rng)
    assert habitats.mean(axis=1) == to_approx([1, 1 / 2 * 2 / 3])


def test_mutate_habitats_changes_tenth_of_coordinates(rng):
    assert np.mean(mutate_habitats(np.zeros((1, BIT_COUNT)), rng) > 0) == to_approx(0.1)
