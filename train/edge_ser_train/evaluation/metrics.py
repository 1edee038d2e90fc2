"""Evaluation metrics. Reported rates are in percent, and a clip without speech is an error."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.corpus.clips import Clip
from edge_ser.results import DIMENSIONS, NEUTRAL, UNCERTAIN
from edge_ser.typing import Array, BoolArray, FloatArray, IntArray
from edge_ser_train.evaluation.predictions import CLEAN_CONDITION, HeldOutPredictions
from edge_ser_train.training.folds import get_group

NO_SPEECH = "no speech"
BOOTSTRAP_SAMPLE_COUNT = 1000
CALIBRATION_BIN_COUNT = 10


def predict_classes(probabilities: FloatArray) -> IntArray:
    """Return each row's argmax, or label_count for an all-zero row, which means no speech."""
    classes: IntArray = np.column_stack((probabilities, ~probabilities.any(axis=1))).argmax(axis=1)
    return classes


def compute_uar(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: FloatArray | None = None
) -> float:
    """Return the unweighted average recall, from 0 to 1, over the classes that have weight."""
    classes = np.unique(y_true, return_inverse=True)[1]
    weights = np.ones(len(classes)) if sample_weight is None else sample_weight
    totals = np.bincount(classes, weights)
    correct_totals = np.bincount(classes, weights * (np.asarray(y_true) == np.asarray(y_pred)))
    return float(np.mean(correct_totals[totals > 0] / totals[totals > 0]))


def compute_calibration_error(confidences: FloatArray, is_correct: BoolArray) -> float:
    """Return the expected calibration error, over bins of equal width."""
    bins = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))


def compute_concordance(
    y_true: FloatArray, y_pred: FloatArray, sample_weight: FloatArray | None = None
) -> float:
    """Return Lin's concordance correlation coefficient."""
    covariance = np.cov(y_true, y_pred, bias=True, aweights=sample_weight)
    bias = np.average(y_true - y_pred, weights=sample_weight)
    return float(2 * covariance[0, 1] / (covariance.trace() + bias**2 + 1e-12))


def iter_bootstrap_weights(clips: Sequence[Clip], seed: int = 0) -> Iterator[FloatArray]:
    """Yield clip weights that resample speakers or recordings, or clips if there is only one."""
    groups, group_indices = np.unique([get_group(clip) for clip in clips], return_inverse=True)
    if len(groups) == 1:
        group_indices = np.arange(len(clips))
    rng, group_count = np.random.default_rng(seed), group_indices.max() + 1
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        draws = rng.integers(group_count, size=group_count)
        yield np.bincount(draws, minlength=group_count)[group_indices].astype(float)


def compute_interval(bootstrap_values: FloatArray, digits: int) -> list[float]:
    """Return the 95% percentile interval."""
    return [round(float(bound), digits) for bound in np.percentile(bootstrap_values, [2.5, 97.5])]


def get_labelled_mask(held_out: HeldOutPredictions) -> BoolArray:
    """Mark the test clips whose labels are scored: ordinary speech only if there are no others."""
    is_labelled: BoolArray = held_out.test_mask & [bool(clip.label) for clip in held_out.clips]
    is_acted: BoolArray = is_labelled & [not clip.ordinary for clip in held_out.clips]
    return is_acted if is_acted.any() else is_labelled


def get_rating_pairs(held_out: HeldOutPredictions, dimension: str) -> FloatArray:
    """Return each clip's rating and prediction, shape (clip_count, 2); NaN if missing."""
    pairs = zip(held_out.clips, held_out.predictions[CLEAN_CONDITION], strict=True)
    return np.array([[getattr(item, dimension, None) for item in pair] for pair in pairs], float)


def compute_metrics(held_out: HeldOutPredictions, average_over_corpora: bool) -> dict[str, Any]:
    """Return report.json's metrics. Those for labels are absent if no test clip has a label."""
    metrics = {}
    if len(indices := np.flatnonzero(get_labelled_mask(held_out))):
        metrics = _compute_label_metrics(held_out, indices, average_over_corpora)
    is_ordinary = held_out.test_mask & [clip.ordinary for clip in held_out.clips]
    predictions = [held_out.predictions[CLEAN_CONDITION][i] for i in np.flatnonzero(is_ordinary)]
    counts = Counter(prediction.label if prediction else NO_SPEECH for prediction in predictions)
    concordances = {}
    for dimension in DIMENSIONS:
        pairs = get_rating_pairs(held_out, dimension)
        if len(complete_pairs := pairs[~np.isnan(pairs).any(axis=1)]):
            concordances[dimension] = round(compute_concordance(*complete_pairs.T), 3)
    return {
        **metrics,
        "prior": held_out.prior,
        "ordinary_speech": {
            label: _to_percent(count / len(predictions)) for label, count in counts.most_common()
        },
        "concordance": concordances,
        "recall_curve": compute_recall_curve(held_out),
    }


def compute_recall_curve(held_out: HeldOutPredictions) -> list[dict[str, Any]]:
    """Return each emotion's recall, and the false alarms on any ordinary clips, for each rate."""
    true_labels = np.array([clip.label for clip in held_out.clips])[held_out.test_mask]
    is_ordinary = np.array([clip.ordinary for clip in held_out.clips])[held_out.test_mask]
    emotions = sorted(set(true_labels.tolist()) & set(held_out.labels) - {NEUTRAL})
    points = []
    for rate, labels in held_out.labels_by_rate.items():
        predicted = np.array([label or NO_SPEECH for label in labels])[held_out.test_mask]
        is_alarm = ~np.isin(predicted[is_ordinary], (NEUTRAL, UNCERTAIN, NO_SPEECH))
        recalls = {name: np.mean(predicted[true_labels == name] == name) for name in emotions}
        points.append(
            {
                "requested_rate": _to_percent(rate),
                "measured_rate": _to_percent(is_alarm.mean()) if is_ordinary.any() else None,
                "recall": {name: _to_percent(recall) for name, recall in recalls.items()},
            }
        )
    return points


def _to_percent(fraction: Any) -> float:
    return round(100 * float(fraction), 2)


def _summarise_clips(
    held_out: HeldOutPredictions, condition: str, indices: IntArray
) -> dict[str, Any]:
    """Score the forced choice (UAR and accuracy) and the thresholded predictions (the rest)."""
    true_labels = [held_out.clips[index].label for index in indices]
    y_true = np.array([held_out.labels.index(label) for label in true_labels])
    y_pred = predict_classes(held_out.forced_choice[condition][indices])
    predictions = [held_out.predictions[condition][index] for index in indices]
    answers = np.array([item.label if item else UNCERTAIN for item in predictions])
    confidences = np.array([item.confidence if item else 0 for item in predictions])
    is_top_label = np.array(
        [
            item is not None and item.probabilities.get(label) == item.confidence
            for item, label in zip(predictions, true_labels, strict=True)
        ]
    )
    is_answered = answers != UNCERTAIN
    is_correct = (answers == true_labels)[is_answered]
    return {
        "clips": len(indices),
        "uar": _to_percent(compute_uar(y_true, y_pred)),
        "accuracy": _to_percent(np.mean(y_true == y_pred)),
        "no_speech": predictions.count(None),
        "calibration_error": round(compute_calibration_error(confidences, is_top_label), 4),
        "answered": _to_percent(is_answered.mean()),
        "accuracy_when_answered": _to_percent(is_correct.mean()) if len(is_correct) else None,
    }


def _compute_label_metrics(
    held_out: HeldOutPredictions, indices: IntArray, average_over_corpora: bool
) -> dict[str, Any]:
    clips, labels = [held_out.clips[index] for index in indices], held_out.labels
    y_true = np.array([labels.index(clip.label) for clip in clips])
    corpora = np.array([clip.corpus for clip in clips])
    subsets = [np.arange(len(clips))]
    if average_over_corpora:
        subsets = [np.flatnonzero(corpora == name) for name in np.unique(corpora)]

    def summarise_condition(condition: str) -> dict[str, Any]:
        y_pred = predict_classes(held_out.forced_choice[condition][indices])
        uar = np.mean([compute_uar(y_true[subset], y_pred[subset]) for subset in subsets])
        return _summarise_clips(held_out, condition, indices) | {"uar": _to_percent(uar)}

    def summarise_groups(groups: Array) -> dict[str, Any]:
        return {
            str(name): _summarise_clips(held_out, CLEAN_CONDITION, indices[groups == name])
            for name in np.unique(groups)
            if name
        }

    y_pred = predict_classes(held_out.forced_choice[CLEAN_CONDITION][indices])
    bootstrap_uars = np.zeros(BOOTSTRAP_SAMPLE_COUNT)
    for seed, subset in enumerate(subsets):
        bootstrap_uars += [
            100 * compute_uar(y_true[subset], y_pred[subset], weights)
            for weights in iter_bootstrap_weights([clips[index] for index in subset], seed)
        ]
    confusion = np.zeros((len(labels), len(labels) + 1), int)
    np.add.at(confusion, (y_true, y_pred), 1)
    conditions = {name: summarise_condition(name) for name in held_out.forced_choice}
    by_speaker = summarise_groups(np.array([clip.speaker or "" for clip in clips]))
    return {
        **conditions[CLEAN_CONDITION],
        "uar_interval": compute_interval(bootstrap_uars / len(subsets), 2),
        "labels": labels,
        "confusion": confusion.tolist(),
        "conditions": conditions,
        "by_corpus": summarise_groups(corpora),
        "by_speaker": dict(sorted(by_speaker.items(), key=lambda item: item[1]["uar"])),
    }
