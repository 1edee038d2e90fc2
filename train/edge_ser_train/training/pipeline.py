"""The training pipeline for one model: select features, tune, calibrate and fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.random import Generator
from sklearn.pipeline import Pipeline

from edge_ser.corpus.clips import Clip
from edge_ser.errors import SerError
from edge_ser.features.registry import FeatureSet
from edge_ser.model.decision import calibrate_false_alarms
from edge_ser.model.header import ClassifierKind, ModelInfo
from edge_ser.results import NEUTRAL
from edge_ser.typing import BoolArray, FloatArray, IntArray
from edge_ser_train.data.extraction import FeatureTable
from edge_ser_train.estimators.svm import to_sigma
from edge_ser_train.search import SearchResult
from edge_ser_train.search.ridge_fitness import compute_importances
from edge_ser_train.training.calibration import (
    OutOfFoldScores,
    add_circumplex_valence,
    calibrate_scores,
)
from edge_ser_train.training.classifier import EmotionClassifier, create_classifier, fit_classifier
from edge_ser_train.training.config import SelectorKind, TrainingConfig, TunerKind
from edge_ser_train.training.costs import get_vector_count
from edge_ser_train.training.dataset import Dataset, build_dataset
from edge_ser_train.training.inner_folds import InnerFold, Preprocessing, prepare_inner_folds
from edge_ser_train.training.selection import repeat_selection, score_subsets, select_features
from edge_ser_train.training.tuning import tune_classifier

# A few sentences estimate a speaker's mean noisily, so a profile removes only part of the offset.
ENROLMENT_GAIN = 0.5
MAX_TRAINING_HASHES = 20_000
TRAINING_HASH_DIGITS = 10


class Stage(StrEnum):
    SCALING = "Scaling the folds"
    SELECTION = "Selecting features"
    TUNING = "Tuning"
    FITTING = "Calibrating and fitting"


@dataclass(frozen=True)
class SearchRecord:
    """`summary` is stored in the header, and `details` only in the report."""

    summary: dict[str, Any]
    details: dict[str, Any]
    result: SearchResult


@dataclass(frozen=True)
class FittedModel:
    classifier: EmotionClassifier
    header: ModelInfo
    # By the keys of `header.searches`.
    searches: dict[str, SearchRecord]


def list_stages(config: TrainingConfig) -> list[Stage]:
    is_tunable = config.classifier in (ClassifierKind.SVM, ClassifierKind.SVC)
    is_skipped = {
        Stage.SELECTION: config.selector == SelectorKind.NONE,
        Stage.TUNING: config.tuner == TunerKind.NONE or not is_tunable,
    }
    return [stage for stage in Stage if not is_skipped.get(stage)]


def fit_model(
    clips: Sequence[Clip],
    table: FeatureTable,
    train_mask: BoolArray,
    config: TrainingConfig,
    on_stage_end: Callable[[Stage], object] = lambda stage: None,
) -> FittedModel:
    """Train a model. Clips outside `train_mask` have no influence on it."""
    config.check_feasible()
    X, is_svm = table.features, config.classifier == ClassifierKind.SVM
    clip_indices = np.unique(table.clip_indices[train_mask[table.clip_indices]])
    train_clips = [clips[index] for index in clip_indices]
    labels = sorted({clip.label for clip in train_clips} - {""})
    if not is_svm and not all(clip.label for clip in train_clips):
        raise SerError(
            f"--classifier {config.classifier} needs a label for every clip: "
            "only svm trains on ratings alone"
        )
    insufficient_data_error = SerError(
        "a fold has too little speech to train two labels: "
        "add clips, with several speakers for each label"
    )
    if not train_clips or len(labels) == 1:
        raise insufficient_data_error
    dataset, dimensions = build_dataset(clips, table, train_mask, labels)
    if not dataset.select_scorable().split():
        raise insufficient_data_error

    has_ordinary_prior = is_svm and bool(dataset.is_ordinary.any())
    rng, searches = np.random.default_rng(config.seed), {}
    whole = Preprocessing.fit(X, dataset, has_ordinary_prior)
    folds = prepare_inner_folds(X, dataset, has_ordinary_prior, rng)
    on_stage_end(Stage.SCALING)
    if Stage.SELECTION in list_stages(config):
        whole, folds, searches["selection"] = _run_selection(X, whole, folds, config, rng)
        on_stage_end(Stage.SELECTION)

    vector_count = get_vector_count(config.max_cost)
    steps = create_classifier(config.classifier, len(labels), vector_count, config.seed)
    if has_ordinary_prior:
        steps.set_params(project__linear_penalty=config.linear_penalty)
    if Stage.TUNING in list_stages(config):
        searches["tuning"] = _run_tuning(steps, X, folds, config, rng)
        on_stage_end(Stage.TUNING)

    out_of_fold = by_speaker = OutOfFoldScores.from_folds(steps, X, dataset, folds)
    if has_ordinary_prior and dataset.has_corpus_folds:
        # A bias needs every label on both sides of a split, which corpus folds do not ensure.
        folds = prepare_inner_folds(X, dataset.use_speaker_folds(), has_ordinary_prior, rng)
        folds = [repeat_selection(X, fold, whole, rng) for fold in folds]
        by_speaker = OutOfFoldScores.from_folds(steps, X, dataset, folds)
    calibration = calibrate_scores(dataset, out_of_fold, by_speaker if has_ordinary_prior else None)
    has_rated_valence = any(clip.valence is not None for clip in train_clips)
    if has_ordinary_prior and "valence" in dimensions and not has_rated_valence:
        add_circumplex_valence(calibration.matrix, labels)
    fit_classifier(steps, whole.build_training_data(X))
    on_stage_end(Stage.FITTING)

    hashes = sorted({clip.digest[:TRAINING_HASH_DIGITS] for clip in train_clips})
    header = ModelInfo(
        name="",
        labels=labels,
        # The false-alarm rate already maps weak evidence to neutral.
        threshold=0.0 if has_ordinary_prior else calibration.even_threshold,
        classifier=ClassifierKind(config.classifier),
        feature_set=config.feature_set,
        feature_names=list(FeatureSet(config.feature_set).names),
        columns=whole.columns.tolist(),
        neutral_mean=_compute_neutral_mean(X, dataset, labels, whole.columns),
        enrolment_gain=ENROLMENT_GAIN,
        corpora=sorted({clip.corpus for clip in train_clips}),
        licence="",
        training_hashes=hashes[:MAX_TRAINING_HASHES],
        dimensions=dimensions if is_svm else [],
        has_ordinary_prior=has_ordinary_prior,
        even_threshold=calibration.even_threshold,
        searches={name: record.summary for name, record in searches.items()},
    )
    if calibration.ordinary_speech:
        header = calibrate_false_alarms(header, *calibration.ordinary_speech)
    pipeline = Pipeline([*whole.steps, *steps.steps])
    classifier = EmotionClassifier(
        pipeline, calibration.matrix, calibration.bias, header.layout, calibration.score_floor
    )
    return FittedModel(classifier, header, searches)


def _summarise_scores(dataset: Dataset, before: float, after: float) -> dict[str, Any]:
    return {
        "metric": "UAR" if dataset.label_count else "explained variance",
        "score_before": round(100 * before, 2),
        "score_after": round(100 * after, 2),
    }


def _run_selection(
    X: FloatArray,
    whole: Preprocessing,
    folds: Sequence[InnerFold],
    config: TrainingConfig,
    rng: Generator,
) -> tuple[Preprocessing, list[InnerFold], SearchRecord]:
    """Return `whole` and `folds` with their selectors, and the record of the search."""
    whole = select_features(X, whole, config, rng)
    masked_folds = [repeat_selection(X, fold, whole, rng) for fold in folds]
    curves = [
        score_subsets(X, fold, masked.train)
        for fold, masked in zip(folds, masked_folds, strict=True)
        if masked.is_scorable
    ]
    curve = {count: float(np.mean([scores[count] for scores in curves])) for count in curves[0]}
    feature_count, moments = len(whole.columns), whole.moments
    summary = {"method": str(config.selector), "feature_count": feature_count}
    summary |= _summarise_scores(whole.dataset, curve[X.shape[1]], curve[feature_count])
    importances = compute_importances(moments.build_system(), moments.cross_covariance)
    details = {
        "importances": importances.astype(float).round(7).tolist(),
        "ranking_curve": [[count, round(100 * score, 2)] for count, score in curve.items()],
    }
    return whole, masked_folds, SearchRecord(summary, details, dict(whole.steps)["select"].result_)


def _run_tuning(
    steps: Pipeline,
    X: FloatArray,
    folds: Sequence[InnerFold],
    config: TrainingConfig,
    rng: Generator,
) -> SearchRecord:
    """Set the best parameters on `steps`, and return the record of the search."""
    folds = [fold for fold in folds if fold.is_scorable]
    tuning = tune_classifier(steps, X, folds, config, rng)
    steps.set_params(**tuning.params)
    params = {name.partition("__")[2]: value for name, value in tuning.params.items()}
    params = {"C": params.pop("C"), "sigma": round(to_sigma(params.pop("gamma")), 3), **params}
    scores = _summarise_scores(folds[0].train.dataset, tuning.score_before, tuning.score_after)
    return SearchRecord(
        {"method": str(config.tuner), "params": params, **scores}, {}, tuning.result
    )


def _compute_neutral_mean(
    X: FloatArray, dataset: Dataset, labels: Sequence[str], columns: IntArray
) -> list[float]:
    """Return the mean of the clean neutral rows, or an empty list if there are none."""
    if NEUTRAL not in labels:
        return []
    is_neutral = dataset.classes == labels.index(NEUTRAL)
    neutral = dataset[dataset.is_clean & dataset.is_labelled & is_neutral]
    total = neutral.weights @ X[np.ix_(neutral.row_indices, columns)]
    return (total / neutral.weights.sum()).round(5).tolist() if total.any() else []
