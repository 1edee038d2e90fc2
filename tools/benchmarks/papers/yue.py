"""The experiment of Yue et al.: repeated feature selection, scored on ten shuffled folds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from edge_ser.errors import SerError
from edge_ser.typing import BoolArray, IntArray
from edge_ser_train.progress import track_progress
from edge_ser_train.search import SELECTORS, SearchResult, Selector
from edge_ser_train.search.fitness import ForestFitness, KnnFitness
from edge_ser_train.search.objective import MaskFitness
from tools.benchmarks.papers.experiment import Dataset, Run, format_table, run_cached
from tools.benchmarks.papers.mde_original import mde_original
from tools.benchmarks.timing import time_call

FOLD_COUNT = 10
TREE_COUNT = 100
# In this experiment "mde" is the published algorithm, and "mended-mde" is the library's variant.
METHODS: dict[str, Selector] = {**SELECTORS, "mde": mde_original, "mended-mde": SELECTORS["mde"]}

Results = dict[str, dict[str, list[Run]]]  # Keyed by corpus, then by method.


@dataclass(frozen=True)
class Config:
    """The defaults are the paper's. The best mask is always rescored with `TREE_COUNT` trees."""

    classifier: str = "knn"
    budget: int = 2000
    search_trees: int = TREE_COUNT


def run_experiment(
    datasets: Sequence[Dataset],
    methods: Sequence[str],
    run_count: int,
    config: Config,
    output_directory: Path,
) -> Results:
    for dataset in datasets:
        if len(dataset.labels) < FOLD_COUNT:
            raise SerError(
                f"{dataset.name}: {FOLD_COUNT} folds require at least {FOLD_COUNT} clips "
                f"with speech, got {len(dataset.labels)}"
            )
    results: Results = {dataset.name: {method: [] for method in methods} for dataset in datasets}
    jobs = list(product(methods, datasets, range(run_count)))
    for method, dataset, seed in track_progress(jobs, len(jobs), "Runs"):
        run = run_cached(run_method, dataset, config, method, seed, output_directory)
        results[dataset.name][method].append(run)
    return results


def run_method(dataset: Dataset, config: Config, method: str, seed: int) -> Run:
    """Run one search. `seed` fixes the folds and the initial masks for every method."""

    def build_fitness(folds: IntArray, tree_count: int = TREE_COUNT) -> MaskFitness:
        X, y = dataset.features, dataset.labels
        if config.classifier == "knn":
            return KnnFitness(X, y, folds)
        return ForestFitness(X, y, folds, tree_count=tree_count, seed=seed)

    def run_search() -> SearchResult:
        fitness = build_fitness(search_folds, config.search_trees)
        return METHODS[method](fitness, feature_count, budget=config.budget, rng=rng)

    rng = np.random.default_rng(seed)
    sample_count, feature_count = dataset.features.shape
    search_folds = draw_shuffled_folds(sample_count, rng)
    # The paper reports only "error". The others measure how much the search overfits its folds.
    evaluation_folds = {"error": search_folds, "reshuffled": draw_shuffled_folds(sample_count, rng)}
    if dataset.speakers is not None and len(set(dataset.speakers)) > 1:
        speaker_indices = np.unique(dataset.speakers, return_inverse=True)[1]
        evaluation_folds["by_speaker"] = speaker_indices % FOLD_COUNT
    result, cpu_seconds = time_call(run_search)
    run: Run = {
        "seconds": cpu_seconds,
        "mask": result.best.tolist(),
        "history": [dataset.compute_overall_error(error) for error in result.history],
    }
    full_mask = np.ones(feature_count, bool)
    for key, folds in evaluation_folds.items():
        fitness = build_fitness(folds)
        run[key] = dataset.compute_overall_error(fitness(result.best))
        run[f"{key}_unselected"] = dataset.compute_overall_error(fitness(full_mask))
    return run


def draw_shuffled_folds(sample_count: int, rng: np.random.Generator) -> IntArray:
    return rng.permutation(sample_count) % FOLD_COUNT


def compare_fitness_speed(dataset: Dataset, budget: int) -> str:
    """Time the same MDE search over `KnnFitness` and over `cross_val_score`. Return Markdown."""
    folds = draw_shuffled_folds(len(dataset.labels), np.random.default_rng(0))
    knn_fitness = KnnFitness(dataset.features, dataset.labels, folds)
    X_scaled, cv = StandardScaler().fit_transform(dataset.features), PredefinedSplit(folds)
    reference_errors: list[tuple[BoolArray, float]] = []

    def compute_reference_error(mask: BoolArray) -> float:
        scores = cross_val_score(KNeighborsClassifier(), X_scaled[:, mask], dataset.labels, cv=cv)
        error = float(1 - scores.mean())
        reference_errors.append((mask, error))
        return error

    def time_search(fitness: MaskFitness) -> list[str]:
        def run_search() -> SearchResult:
            # Without rounding, floating-point error breaks ties and the two searches diverge.
            return mde_original(
                lambda mask: round(fitness(mask), 10),
                X_scaled.shape[1],
                budget=budget,
                rng=np.random.default_rng(0),
            )

        (result, cpu_seconds), wall_seconds = time_call(
            lambda: time_call(run_search), clock=time.perf_counter
        )
        return [f"{result.fitness:.4f}", f"{wall_seconds:.2f}", f"{cpu_seconds:.2f}"]

    rows = [
        ["KnnFitness", *time_search(knn_fitness)],
        ["cross_val_score", *time_search(compute_reference_error)],
    ]
    differences = np.array([abs(knn_fitness(mask) - error) for mask, error in reference_errors])
    return format_table(["fitness", "best error", "seconds", "CPU seconds"], rows) + (
        f"\nThe two agree on {np.sum(differences < 1e-9)} of {len(differences)} distinct masks, "
        f"and differ by at most {differences.max():.4f}.\n"
    )
