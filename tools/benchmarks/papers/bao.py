"""The experiment of Bao et al.: five features, and 75 training clips for each of four emotions."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.random import Generator
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.metrics import confusion_matrix
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import StratifiedKFold
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from edge_ser.errors import SerError
from edge_ser.typing import Array, BoolArray, FloatArray, IntArray
from edge_ser_train.progress import track_progress
from edge_ser_train.search import TUNERS, SearchResult
from tools.benchmarks.papers.experiment import Dataset, Run, run_cached
from tools.benchmarks.timing import time_call

EMOTIONS = ("angry", "happy", "neutral", "sad")
TRAIN_CLIPS_PER_EMOTION = 75
SELECTED_FEATURE_COUNT = 5
FOLD_COUNT = 3
LOG_BOUNDS = np.log10([[0.1, 100], [0.01, 1000]])  # C, and the RBF width sigma

Results = dict[str, list[Run]]  # Keyed by method.


@dataclass(frozen=True)
class Config:
    """The default budget is that of the paper's PSO: 200 particles for 100 iterations."""

    budget: int = 20_000


def run_experiment(
    dataset: Dataset, methods: Sequence[str], run_count: int, config: Config, output_directory: Path
) -> Results:
    for emotion in EMOTIONS:
        clip_count = np.sum(dataset.labels == emotion)
        if clip_count <= TRAIN_CLIPS_PER_EMOTION:
            raise SerError(
                f"{dataset.name}: requires more than {TRAIN_CLIPS_PER_EMOTION} {emotion} clips, "
                f"got {clip_count}"
            )
    results: Results = {method: [] for method in methods}
    jobs = list(product(range(run_count), methods))
    for seed, method in track_progress(jobs, len(jobs), "Runs"):
        run = run_cached(run_method, dataset, config, method, seed, output_directory)
        results[method].append(run)
    return results


def run_method(dataset: Dataset, config: Config, method: str, seed: int) -> Run:
    """Train and test one method. `seed` fixes the split for every method."""
    rng = np.random.default_rng(seed)
    X, y = dataset.features.astype(float), np.searchsorted(EMOTIONS, dataset.labels)
    train_mask = draw_train_mask(y, rng)
    y_train, y_test = y[train_mask], y[~train_mask]
    # With balanced classes, the F statistic is proportional to the Fisher discriminant ratio.
    reduction = make_pipeline(SelectKBest(f_classif, k=SELECTED_FEATURE_COUNT), StandardScaler())
    X_train = reduction.fit_transform(X[train_mask], y_train)
    X_test = reduction.transform(X[~train_mask])
    run: Run = {"features": reduction[0].get_support(indices=True).tolist()}

    def fit_predict() -> Array:
        if method in BASELINES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # The paper limits iterations.
                return BASELINES[method](X_train, y_train, X_test, seed)
        result = tune_svm(method, X_train, y_train, config.budget, rng)
        run["cross_validated"] = -result.fitness
        return np.asarray(build_svm(result.best).fit(X_train, y_train).predict(X_test))

    predictions, run["seconds"] = time_call(fit_predict)
    counts = confusion_matrix(y_test, predictions)
    totals = counts.sum(axis=1) + [np.sum(dataset.silent == emotion) for emotion in EMOTIONS]
    run["confusion"] = (100 * counts / totals[:, None]).tolist()
    return run


def draw_train_mask(y: IntArray, rng: Generator) -> BoolArray:
    train_mask = np.zeros(len(y), bool)
    for class_index in range(len(EMOTIONS)):
        indices = np.flatnonzero(y == class_index)
        train_mask[rng.choice(indices, TRAIN_CLIPS_PER_EMOTION, replace=False)] = True
    return train_mask


def build_svm(point: FloatArray) -> SVC:
    C, sigma = 10**point
    return SVC(C=C, gamma=1 / (2 * sigma**2))


def tune_svm(tuner: str, X: FloatArray, y: IntArray, budget: int, rng: Generator) -> SearchResult:
    """Minimise the negated cross-validation accuracy, in percentage points."""
    splitter = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=int(rng.integers(2**31)))
    splits = list(splitter.split(X, y))

    def compute_fitness(point: FloatArray) -> float:
        is_correct = [
            build_svm(point).fit(X[train], y[train]).predict(X[test]) == y[test]
            for train, test in splits
        ]
        return -100 * float(np.concatenate(is_correct).mean())

    return TUNERS[tuner](compute_fitness, LOG_BOUNDS, budget=budget, rng=rng)


def fit_predict_svm(X_train: FloatArray, y_train: IntArray, X_test: FloatArray, seed: int) -> Array:
    """Use an untuned SVM: C = 1, and gamma = 1 / 5 on five standardised features."""
    return np.asarray(SVC(random_state=seed).fit(X_train, y_train).predict(X_test))


def fit_predict_mlp(X_train: FloatArray, y_train: IntArray, X_test: FloatArray, seed: int) -> Array:
    """Use 15 tanh units and linear outputs. L-BFGS replaces the paper's Levenberg-Marquardt."""
    model = MLPRegressor(
        hidden_layer_sizes=(15,), activation="tanh", solver="lbfgs", max_iter=100, random_state=seed
    )
    model.fit(X_train, np.eye(len(EMOTIONS))[y_train])
    return np.asarray(model.predict(X_test).argmax(axis=1))


def fit_predict_gmm(X_train: FloatArray, y_train: IntArray, X_test: FloatArray, seed: int) -> Array:
    """Use eight Gaussians for each emotion: diagonal, since each has about nine training clips."""
    model = GaussianMixture(8, covariance_type="diag", max_iter=40, random_state=seed)
    log_likelihoods = [
        model.fit(X_train[y_train == class_index]).score_samples(X_test)
        for class_index in range(len(EMOTIONS))
    ]
    return np.asarray(np.argmax(log_likelihoods, axis=0))


BASELINES = {"svm": fit_predict_svm, "network": fit_predict_mlp, "gmm": fit_predict_gmm}
METHODS = (*TUNERS, *BASELINES)
