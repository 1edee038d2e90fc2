"""Metrics and cross-validation splits."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from edge_ser import SerError
from edge_ser.model.loading import load_model
from edge_ser_train.evaluation.comparison import format_verdict
from edge_ser_train.evaluation.metrics import compute_calibration_error, compute_uar
from edge_ser_train.evaluation.splits import Holdout, Protocol, check_training_clips, make_splits
from edge_ser_train.training.dataset import build_dataset


@pytest.mark.parametrize("labels", [[0, 1, 2], ["angry", "neutral", "sad"]])
def test_uar_matches_balanced_accuracy(labels):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.choice(labels, (2, 200), p=[0.7, 0.2, 0.1])
    for weights in (None, rng.random(200)):
        expected = balanced_accuracy_score(y_true, y_pred, sample_weight=weights)
        assert compute_uar(y_true, y_pred, weights) == pytest.approx(expected)


def test_calibration_error_matches_definition():
    confidences, is_correct = np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 0, 1, 1], bool)
    assert compute_calibration_error(confidences, is_correct) == pytest.approx(0.45)


def test_outer_and_inner_folds_have_disjoint_speakers(make_corpus):
    clips, table = make_corpus()
    speakers, cv = np.array([clip.speaker for clip in clips]), make_splits(Protocol.SPEAKERS, clips)
    assert cv.holdout is Holdout.UNSEEN_SPEAKERS
    assert (sum(split.test_mask for split in cv.splits) == 1).all()
    for split in cv.splits:
        assert not set(speakers[split.train_mask]) & set(speakers[split.test_mask])
        dataset, _ = build_dataset(clips, table, split.train_mask, ["angry", "neutral", "sad"])
        row_speakers = speakers[table.clip_indices[dataset.row_indices]]
        for train_mask, validation_mask in dataset.split():
            assert not set(row_speakers[train_mask]) & set(row_speakers[validation_mask])


@pytest.mark.parametrize(
    "get_changes",
    [
        lambda index: {"speaker": None},
        lambda index: {"speaker": "own/one"},
        lambda index: {"fold": index % 2},
    ],
)
def test_holdout_is_unseen_clips_unless_speakers_are_disjoint(make_corpus, get_changes):
    clips = [replace(clip, **get_changes(index)) for index, clip in enumerate(make_corpus()[0])]
    assert make_splits(Protocol.SPEAKERS, clips).holdout is Holdout.UNSEEN_CLIPS


def test_corpus_protocol_excludes_test_and_test_only_corpora(make_corpus):
    names = ["ravdess", "nemo", "tess", "librispeech"]
    clips = [
        replace(clip, corpus=name, speaker=f"{name}/{clip.speaker}", ordinary=name == "librispeech")
        for name in names
        for clip in make_corpus(("angry", "neutral", "surprised"))[0]
    ]
    corpora = np.array([clip.corpus for clip in clips])
    cv = make_splits(Protocol.CORPUS, clips, ["tess"])
    assert cv.holdout is Holdout.UNSEEN_CORPUS
    assert [split.name for split in cv.splits] == names[:3]
    for split in cv.splits:
        assert set(corpora[split.train_mask]) == set(names) - {split.name, "tess"}
        assert split.labels == ("angry", "neutral")


def test_check_training_clips_rejects_insufficient_data(make_corpus):
    with pytest.raises(SerError, match="'angry' has 4"):
        check_training_clips(make_corpus(speaker_count=2, take_count=2)[0])
    with pytest.raises(SerError, match="the clips have 1"):
        check_training_clips(make_corpus(("angry",))[0])


def make_measure(kind, before, after, margin=5):
    return {
        "name": "rate",
        "kind": kind,
        "unit": "%",
        "higher_is_better": kind == "answer_recall",
        "values": [before, after],
        "differences": [after - before],
        "intervals": [[after - before - margin, after - before + margin]],
    }


@pytest.mark.parametrize(
    ("measures", "expected"),
    [
        ([("answer_recall", 50, 60), ("false_alarm_rate", 10, 12)], "helped"),
        ([("answer_recall", 50, 60), ("false_alarm_rate", 30, 25)], "helped"),
        ([("answer_recall", 50, 90), ("false_alarm_rate", 1, 19)], "raised the recall, but also"),
        ([("answer_recall", 50, 90)], "raised the recall at an unknown cost"),
        ([("answer_recall", 50, 53)], "did not clearly help"),
        ([("answer_recall", 50, 50)], "did not help"),
        ([("error_rate", 50, 40)], "helped"),
        ([("error_rate", 50, 47)], "did not clearly help"),
        ([("error_rate", 50, 60)], "did not help"),
        ([("false_alarm_rate", 50, 10)], "set the baseline"),
    ],
)
def test_verdict_follows_interval_and_false_alarms(measures, expected):
    comparison = {"measures": [make_measure(*measure) for measure in measures]}
    verdict = format_verdict(comparison, load_model().info, 0.1, "other clips")
    assert verdict.startswith(f"Adapting {expected}")
    assert all(f"from {before}.0% to {after}.0%" in verdict for _, before, after in measures)
