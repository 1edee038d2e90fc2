"""Measure the effect of MDE and Im-BFOA on the UAR of held-out speakers.

    python -m tools.benchmarks.searches CORPUS... [--rows default none] [--seeds 3] [--folds 2]

Each seed is tested on the next --folds folds of train-ser. The rows of one fold share the stages
that they have in common, and skip calibration: a clip's label has the highest mean score.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from edge_ser.cli.common import run_command  # Limits BLAS to one thread, so it precedes numpy.

# isort: split
import numpy as np
from sklearn.pipeline import Pipeline

from edge_ser.corpus.clips import Clip
from edge_ser.typing import BoolArray
from edge_ser_train.augment.augmentations import (
    CLEAN,
    DEFAULT_AUGMENTATION_COUNT,
    build_training_augmentations,
)
from edge_ser_train.data.extraction import FeatureTable, average_by_clip, extract_features
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.estimators.svm import MAX_VECTOR_COUNT
from edge_ser_train.evaluation.metrics import compute_uar
from edge_ser_train.evaluation.splits import Protocol, make_splits
from edge_ser_train.training.classifier import compute_scores, create_classifier, fit_classifier
from edge_ser_train.training.config import TrainingConfig
from edge_ser_train.training.dataset import build_dataset
from edge_ser_train.training.inner_folds import Preprocessing, prepare_inner_folds
from edge_ser_train.training.selection import repeat_selection, select_features
from edge_ser_train.training.tuning import tune_classifier


def build_rows(default: TrainingConfig, size: int) -> dict[str, TrainingConfig]:
    """With a budget of 1, a selector returns its first mask: the ranking's, or a random one."""
    untuned, svc = replace(default, tuner="none"), replace(default, classifier="svc")
    sized = replace(untuned, max_features=size)
    return {
        "default": default,
        "every-feature": replace(default, selector="none"),
        "no-search": replace(untuned, selector="none"),
        "sized": sized,
        "sized-ranking": replace(sized, selector_budget=1),
        "sized-random": replace(sized, selector="random", selector_budget=1),
        "untuned": untuned,
        "random-tuner": replace(default, tuner="random"),
        "svc": svc,
        "svc-untuned": replace(svc, tuner="none"),
        "svc-random-tuner": replace(svc, tuner="random"),
    }


def fit_rows(
    clips: Sequence[Clip],
    table: FeatureTable,
    train_mask: BoolArray,
    rows: Mapping[str, TrainingConfig],
    seed: int,
) -> Iterator[tuple[str, Pipeline]]:
    """Yield each row's name, and the Pipeline that `fit_model` gives it."""
    X, labels = table.features, sorted({clip.label for clip in clips})
    dataset, _ = build_dataset(clips, table, train_mask, labels)
    initial_rng = np.random.default_rng(seed)
    scaled = Preprocessing.fit(X, dataset, False)
    scaled_folds = prepare_inner_folds(X, dataset, False, initial_rng)
    selections = {}
    for name, config in rows.items():
        key = (config.selector, config.selector_budget, config.max_features)
        if key not in selections:
            whole, folds, rng = scaled, scaled_folds, deepcopy(initial_rng)
            if config.selector != "none":
                whole = select_features(X, whole, config, rng)
                folds = [repeat_selection(X, fold, whole, rng) for fold in folds]
            selections[key] = whole, folds, rng
        whole, folds, rng = selections[key]
        steps = create_classifier(config.classifier, len(labels), MAX_VECTOR_COUNT, seed)
        if config.tuner != "none":
            steps.set_params(**tune_classifier(steps, X, folds, config, deepcopy(rng)).params)
        fit_classifier(steps, whole.build_training_data(X))
        yield name, Pipeline([*whole.steps, *steps.steps])


def measure_rows(
    clips: Sequence[Clip],
    table: FeatureTable,
    rows: Mapping[str, TrainingConfig],
    seed_count: int,
    fold_count: int,
) -> None:
    """Print each row's mean feature count, and its UAR over the seeds and for each seed."""
    splits = make_splits(Protocol.SPEAKERS, clips).splits
    labels, classes = np.unique([clip.label for clip in clips], return_inverse=True)
    clean = table[table.augmentation_indices == 0]
    uars: dict[str, list[float]] = {name: [] for name in rows}
    feature_counts: dict[str, list[int]] = {name: [] for name in rows}
    for seed in range(seed_count):
        predictions = {name: np.full(len(clips), -1) for name in rows}
        is_tested = np.zeros(len(clips), bool)
        for index in range(seed * fold_count, (seed + 1) * fold_count):
            split = splits[index % len(splits)]
            is_tested |= split.test_mask
            for name, pipeline in fit_rows(clips, table, split.train_mask, rows, seed):
                scores = compute_scores(pipeline, clean.features, len(labels))[:, : len(labels)]
                means, has_speech = average_by_clip(replace(clean, features=scores), len(clips))
                is_predicted = split.test_mask & has_speech
                predictions[name][is_predicted] = means[is_predicted].argmax(axis=1)
                feature_counts[name].append(pipeline["project"].n_features_in_)
        for name in rows:
            uars[name].append(100 * compute_uar(classes[is_tested], predictions[name][is_tested]))
    for name in rows:
        summary = f"{np.mean(feature_counts[name]):5.0f} features, UAR {np.mean(uars[name]):.1f}"
        print(f"  {name:<17}{summary}:", *(f"{uar:.1f}" for uar in uars[name]), flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    row_names = list(build_rows(TrainingConfig(), 1))
    parser.add_argument("corpora", nargs="+", help="corpus names or paths, as for train-ser")
    parser.add_argument("--rows", nargs="+", choices=row_names, default=row_names)
    parser.add_argument("--features", default=TrainingConfig.feature_set, help="feature set")
    parser.add_argument("--size", type=int, default=320, help="--max-features of the sized rows")
    parser.add_argument(
        "--copies", type=int, default=DEFAULT_AUGMENTATION_COUNT, help="augmentations of each clip"
    )
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--folds", type=int, default=2, help="test folds for each seed")
    parser.add_argument("--budget", type=int, help="evaluations (default: as for train-ser)")
    options = parser.parse_args(arguments)
    default = TrainingConfig(options.features)
    if options.budget is not None:
        default = replace(default, selector_budget=options.budget, tuner_budget=options.budget)
    rows = build_rows(default, options.size)
    augmentations = [CLEAN, *build_training_augmentations(options.copies)]
    for corpus in load_corpora(options.corpora):
        print(corpus.name)
        table = extract_features(corpus.clips, options.features, augmentations)
        selected_rows = {name: rows[name] for name in options.rows}
        measure_rows(corpus.clips, table, selected_rows, options.seeds, options.folds)
    return 0


if __name__ == "__main__":
    sys.exit(run_command("searches", main))
