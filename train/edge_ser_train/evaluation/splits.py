"""The outer cross-validation splits, and the kind of generalisation that they measure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum

import numpy as np

from edge_ser.corpus.clips import Clip
from edge_ser.errors import SerError
from edge_ser.model.enrolment import MAX_LABEL_COUNT
from edge_ser.typing import Array, BoolArray, IntArray
from edge_ser_train.data.named import NAMED_CORPORA
from edge_ser_train.training.folds import assign_group_folds, get_group

SHARED_EMOTIONS = ("angry", "disgust", "fearful", "happy", "neutral", "sad")
SPEAKER_FOLD_COUNT = 5
SHUFFLED_FOLD_COUNT = 10
MAX_FOLD_COUNT = 200
MIN_CLIPS_PER_LABEL = 5
MIN_RATED_CLIPS = 10


class Protocol(StrEnum):
    """The requested way to split: the choices of `--protocol`."""

    SPEAKERS = "speakers"
    CORPUS = "corpus"
    SHUFFLED = "shuffled"


class Holdout(Enum):
    """How the test clips relate to the training data. A value is report.json's `protocol`."""

    UNSEEN_SPEAKERS = "unseen speakers"
    UNSEEN_CORPUS = "unseen corpus"
    UNSEEN_CLIPS = "held-out clips, of voices perhaps heard"
    SHUFFLED = "shuffled folds, with speakers on both sides"
    UNKNOWN_SPEAKERS = "clips of unknown speakers"
    TRAINING_SPEAKERS = "speakers that the model was trained on"
    TRAINING_SPEAKERS_OF_ANY_MODEL = "speakers that a model was trained on"


@dataclass(frozen=True)
class Split:
    """Masks over clips. If there are `labels`, the forced choice is restricted to them."""

    name: str
    train_mask: BoolArray
    test_mask: BoolArray
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class CrossValidation:
    holdout: Holdout
    splits: list[Split]
    # The clips that the exported model is trained on.
    final_train_mask: BoolArray


def check_training_clips(clips: Sequence[Clip]) -> None:
    """Raise SerError unless there are enough clips and labels to train a new model."""
    counts = Counter(clip.label for clip in clips if clip.label)
    if not counts and len(clips) < MIN_RATED_CLIPS:
        raise SerError(f"training needs at least {MIN_RATED_CLIPS} rated clips, got {len(clips)}")
    if counts and not 2 <= len(counts) <= MAX_LABEL_COUNT:
        raise SerError(
            f"training needs 2 to {MAX_LABEL_COUNT} labels, and the clips have {len(counts)}"
        )
    if rare_labels := ", ".join(
        f"{label!r} has {count}" for label, count in counts.items() if count < MIN_CLIPS_PER_LABEL
    ):
        raise SerError(
            f"each label needs at least {MIN_CLIPS_PER_LABEL} clips, but {rare_labels}. "
            "Add clips, or name the labels to keep with --labels"
        )


def make_splits(
    protocol: str,
    clips: Sequence[Clip],
    test_only_corpora: Sequence[str] = (),
    min_label_count: int = 2,
) -> CrossValidation:
    """Split `clips`. Under Protocol.CORPUS, no model trains on `test_only_corpora`."""
    labels = np.array([clip.label for clip in clips])
    if protocol == Protocol.CORPUS:
        cross_validation = _split_by_corpus(clips, labels, test_only_corpora)
    elif protocol == Protocol.SHUFFLED:
        digests = np.array([clip.digest for clip in clips])
        folds = assign_group_folds(digests, labels, SHUFFLED_FOLD_COUNT)
        cross_validation = _split_by_fold(Holdout.SHUFFLED, folds)
    else:
        cross_validation = _split_by_speaker(clips, labels)
    for split in cross_validation.splits:
        if any(labels) and len(set(labels[split.train_mask]) - {""}) < min_label_count:
            raise SerError(
                f"without {split.name}, fewer than {min_label_count} labels remain for training: "
                "each label needs clips from more speakers"
            )
    return cross_validation


def _split_by_fold(holdout: Holdout, folds: IntArray) -> CrossValidation:
    if len(fold_ids := np.unique(folds)) > MAX_FOLD_COUNT:
        raise SerError(f"there are {len(fold_ids)} folds, and the limit is {MAX_FOLD_COUNT}")
    splits = [Split(f"fold {fold}", folds != fold, folds == fold) for fold in fold_ids]
    return CrossValidation(holdout, splits, np.ones(len(folds), bool))


def _split_by_speaker(clips: Sequence[Clip], labels: Array) -> CrossValidation:
    groups = np.array([get_group(clip) for clip in clips])
    if len(set(groups)) < 2:
        groups = np.array([clip.digest for clip in clips])
    folds = assign_group_folds(groups, labels, SPEAKER_FOLD_COUNT)
    # A manifest's folds always apply. A public corpus's apply only if it is the sole corpus.
    is_single_corpus = len({clip.corpus for clip in clips if not clip.ordinary}) == 1
    for index, clip in enumerate(clips):
        if clip.fold is not None and (is_single_corpus or clip.corpus not in NAMED_CORPORA):
            folds[index] = clip.fold
    if len(set(folds)) < 2:
        folds = assign_group_folds(groups, labels, SPEAKER_FOLD_COUNT)
    speaker_folds = {
        (clip.speaker, fold) for clip, fold in zip(clips, folds, strict=True) if not clip.ordinary
    }
    speakers = {speaker for speaker, _ in speaker_folds}
    is_disjoint = all(speakers) and len(speaker_folds) == len(speakers)
    return _split_by_fold(Holdout.UNSEEN_SPEAKERS if is_disjoint else Holdout.UNSEEN_CLIPS, folds)


def _split_by_corpus(
    clips: Sequence[Clip], labels: Array, test_only_corpora: Sequence[str]
) -> CrossValidation:
    corpora = np.array([clip.corpus for clip in clips])
    groups = np.array([get_group(clip) for clip in clips])
    is_trainable, splits = ~np.isin(corpora, test_only_corpora), []
    for name in dict.fromkeys(clip.corpus for clip in clips if not clip.ordinary):
        in_corpus = corpora == name
        train_mask = is_trainable & ~np.isin(groups, groups[in_corpus])
        shared_labels = set(labels[in_corpus]) & set(labels[train_mask]) - {""}
        if name in NAMED_CORPORA:
            shared_labels &= set(SHARED_EMOTIONS)
        if any(labels[in_corpus]) and len(shared_labels) < 2:
            raise SerError(f"{name}: fewer than two of its labels occur in the other corpora")
        test_mask = in_corpus & np.isin(labels, [*shared_labels, ""])
        splits.append(Split(name, train_mask, test_mask, tuple(sorted(map(str, shared_labels)))))
    return CrossValidation(Holdout.UNSEEN_CORPUS, splits, is_trainable)
