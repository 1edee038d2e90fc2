"""Grouped folds, in which no speaker, recording or corpus is split."""

from collections.abc import Sequence

import numpy as np

from edge_ser.corpus.clips import Clip
from edge_ser.typing import Array, BoolArray, IntArray

INNER_FOLD_COUNT = 3
MIN_CORPUS_CLIPS = 300
MIN_SHARED_CLASSES = 3
# A model that is fitted on much less data than the final one is a poor estimate of it.
MIN_TRAIN_FRACTION = 0.2


def get_group(clip: Clip) -> str:
    """Return the clip's cross-validation group: its speaker, or else its recording."""
    return clip.speaker or str(clip.path)


def assign_group_folds(groups: Array, classes: Array, fold_count: int) -> IntArray:
    """Assign groups to folds round-robin in class order, which stratifies one-clip groups."""
    _, first_indices, group_indices = np.unique(groups, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(classes[first_indices], kind="stable"))
    folds: IntArray = ranks[group_indices] % fold_count
    return folds


def assign_speaker_folds(clips: Sequence[Clip], classes: IntArray) -> IntArray:
    """Group by speaker, or by clip if a training side would otherwise have too few classes."""
    groups = np.array([get_group(clip) for clip in clips])
    folds = assign_group_folds(groups, classes, INNER_FOLD_COUNT)
    min_class_count = min(2, len(set(classes)))
    if all(len(set(classes[folds != fold])) >= min_class_count for fold in range(INNER_FOLD_COUNT)):
        return folds
    return assign_group_folds(np.array([clip.digest for clip in clips]), classes, INNER_FOLD_COUNT)


def assign_corpus_folds(
    clips: Sequence[Clip], classes: IntArray, is_labelled: BoolArray
) -> IntArray | None:
    """Make each labelled corpus a fold, and distribute the other clips over those folds.

    Return None unless every such corpus is large enough and can be predicted from the others.
    """
    corpora = np.unique([clip.corpus for clip in clips], return_inverse=True)[1]
    groups = np.array([get_group(clip) for clip in clips])
    labelled_corpora = np.unique(corpora[is_labelled])
    has_shared_speakers = len(set(zip(groups, corpora, strict=True))) > len(set(groups))
    if len(labelled_corpora) < 2 or has_shared_speakers:
        return None
    for corpus in labelled_corpora:
        test_mask = corpora == corpus
        train_mask = is_labelled & ~test_mask
        if (
            test_mask.sum() < MIN_CORPUS_CLIPS
            or train_mask.sum() < MIN_TRAIN_FRACTION * is_labelled.sum()
            or len(set(classes[test_mask]) & set(classes[train_mask])) < MIN_SHARED_CLASSES
        ):
            return None
    other_folds = labelled_corpora[assign_group_folds(groups, classes, len(labelled_corpora))]
    return np.where(np.isin(corpora, labelled_corpora), corpora, other_folds)
