"""One model's training set: a row for each segment, with its targets, weight and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from edge_ser.corpus.clips import Clip
from edge_ser.typing import BoolArray, FloatArray, IntArray
from edge_ser_train.data.extraction import FeatureTable
from edge_ser_train.estimators.projection import Head, normalise_weights
from edge_ser_train.training.folds import assign_corpus_folds, assign_speaker_folds
from edge_ser_train.training.targets import compute_dimension_targets, compute_soft_labels

CLEAN_WEIGHT = 2.5
FULL_WEIGHT_SECONDS = 1.0
# The weight of a clip whose label got no votes. A unanimous clip has weight 1.
MIN_AGREEMENT_WEIGHT = 0.25
# Ordinary speech's fraction of the total weight. Its targets are constant, so it penalises the
# directions in which voices and microphones vary.
ORDINARY_WEIGHT_FRACTION = 0.5
# Centring a corpus with fewer labels would remove most of its information.
MIN_LABELS_TO_CENTRE = 3


@dataclass(frozen=True)
class Dataset:
    """Per-row columns. `row_indices` index a feature matrix that all folds share."""

    row_indices: IntArray
    clip_indices: IntArray
    corpus_indices: IntArray
    # -1 for a clip that has only ratings.
    classes: IntArray
    soft_labels: FloatArray
    dimensions: FloatArray
    weights: FloatArray
    # By corpus if possible, and otherwise equal to `speaker_folds`.
    folds: IntArray
    speaker_folds: IntArray
    is_clean: BoolArray
    is_ordinary: BoolArray
    confounders: BoolArray
    # Whether the row's class is validated. Ordinary speech's is only if no other clip is neutral.
    is_labelled: BoolArray

    def __getitem__(self, rows: BoolArray | IntArray) -> "Dataset":
        return Dataset(*(column[rows] for column in vars(self).values()))

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def label_count(self) -> int:
        return int(self.soft_labels.shape[1])

    @property
    def has_corpus_folds(self) -> bool:
        return not np.array_equal(self.folds, self.speaker_folds)

    def use_speaker_folds(self) -> "Dataset":
        """Return a copy whose `folds` are the speaker folds."""
        return replace(self, folds=self.speaker_folds)

    def compute_sample_weight(
        self, *, balance_classes: bool = True, ordinary_fraction: float = ORDINARY_WEIGHT_FRACTION
    ) -> FloatArray:
        """Return weights that sum to 1, of which unlabelled speech has `ordinary_fraction`."""
        unlabelled = self.is_ordinary & ~self.is_labelled
        weights = self.weights * (ordinary_fraction / (self.weights[unlabelled].sum() or 1))
        classes = self.classes[~unlabelled] + 1
        groups = classes if balance_classes else np.zeros_like(classes)
        balanced = normalise_by_class(self.weights[~unlabelled], groups)
        weights[~unlabelled] = balanced * (1 - ordinary_fraction)
        return weights / float(weights.sum())

    def build_label_head(self) -> Head:
        """Return one-hot targets, and uniform targets for unlabelled ordinary speech."""
        targets = (self.classes[:, None] == np.arange(self.label_count)).astype(np.float32)
        targets[~self.is_labelled] = 1 / max(self.label_count, 1)
        return Head(targets, self.compute_sample_weight() * (self.classes >= 0))

    def centre_by_corpus(self, values: FloatArray, weights: FloatArray) -> None:
        """Shift rows of `values`, in place, to the labelled corpora's mean in every corpus.

        A model then learns only from differences within a corpus, and cannot use a language or a
        studio to rule out a label. Unlabelled ordinary speech counts as one more corpus.
        Nothing changes unless there are two labelled corpora to compare.
        """
        corpora = np.unique(self.corpus_indices)
        masks = [self.is_labelled & (self.corpus_indices == corpus) for corpus in corpora]
        masks = [mask for mask in masks if len(set(self.classes[mask])) >= MIN_LABELS_TO_CENTRE]
        if len(masks) < 2:
            return
        pooled_mean = normalise_weights(weights * np.any(masks, axis=0)) @ values
        for mask in [*masks, self.is_ordinary & ~self.is_labelled]:
            shift = pooled_mean - normalise_weights(weights * mask) @ values
            np.add(values, shift, out=values, where=mask[:, None])

    def build_heads(self, has_ordinary_prior: bool = False) -> list[Head]:
        """Return the heads in score order: labels, any linear copy and confounders, dimensions."""
        heads = [self.build_label_head()] if self.label_count else []
        if heads and has_ordinary_prior:
            heads.append(Head(self.soft_labels.copy(), heads[0].weights, is_linear=True))
            for head in heads:
                self.centre_by_corpus(head.targets, head.weights)
            targets = self.confounders.astype(np.float32)
            heads.append(Head(targets, self.compute_sample_weight() * self.is_ordinary, True))
        for targets in self.dimensions.T:
            weights = self.compute_sample_weight() * ~np.isnan(targets)
            heads.append(Head(np.nan_to_num(targets)[:, None], weights, has_ordinary_prior))
        return heads

    def select_scorable(self) -> "Dataset":
        """Return the rows that can validate a search: labelled ones, or else rated ones."""
        if self.is_labelled.any():
            return self[self.is_labelled]
        return self[~np.isnan(self.dimensions[:, 0])]

    def split(self) -> list[tuple[BoolArray, BoolArray]]:
        """Return each fold's training and validation masks. Unseen classes are not validated."""
        splits = []
        for fold in np.unique(self.folds):
            train_mask = self.folds != fold
            validation_mask = ~train_mask & np.isin(self.classes, self.classes[train_mask])
            if validation_mask.any():
                splits.append((train_mask, validation_mask))
        return splits

    def subsample(self, max_row_count: int, rng: Generator) -> "Dataset":
        """Return at most `max_row_count` rows, sampled by weight without replacement."""
        if len(self) <= max_row_count:
            return self
        order = np.argsort(rng.exponential(size=len(self)) / self.compute_sample_weight())
        return replace(self[np.sort(order[:max_row_count])], weights=np.ones(max_row_count))


def normalise_by_class(weights: FloatArray, classes: IntArray) -> FloatArray:
    """Scale `weights` so that they sum to 1 and every class has the same total."""
    balanced: FloatArray = weights / np.bincount(classes, weights)[classes]
    return balanced / float(balanced.sum() or 1)


def build_dataset(
    clips: Sequence[Clip], table: FeatureTable, train_mask: BoolArray, labels: Sequence[str]
) -> tuple[Dataset, list[str]]:
    """Return the dataset of the clips in `train_mask`, and the names of its dimensions.

    Augmentation 0 of `table` must be the clean audio.
    """
    row_indices = np.flatnonzero(train_mask[table.clip_indices])
    source_indices, clip_indices = np.unique(table.clip_indices[row_indices], return_inverse=True)
    clips = [clips[index] for index in source_indices]
    classes = np.array([labels.index(clip.label) if clip.label else -1 for clip in clips])
    is_ordinary = np.array([clip.ordinary for clip in clips])
    is_labelled = (classes >= 0) & ~(is_ordinary & np.isin(classes, classes[~is_ordinary]))
    speaker_folds = assign_speaker_folds(clips, classes)
    corpus_folds = assign_corpus_folds(clips, classes, is_labelled)
    soft_labels = compute_soft_labels(clips, labels)
    dimension_names, dimensions = compute_dimension_targets(clips, labels, soft_labels)

    # A corpus weighs the square root of its size: a small one still adds voices and microphones.
    corpus_indices = np.unique([clip.corpus for clip in clips], return_inverse=True)[1]
    weights = np.where(is_ordinary, 1, np.bincount(corpus_indices)[corpus_indices] ** -0.5)
    agreement = (soft_labels * (classes[:, None] == np.arange(len(labels)))).sum(axis=1)
    weights *= np.where(classes < 0, 1, np.interp(agreement, (0, 1), (MIN_AGREEMENT_WEIGHT, 1)))
    duration_weights = np.minimum(table.duration_seconds[row_indices] / FULL_WEIGHT_SECONDS, 1) ** 2
    is_clean = table.augmentation_indices[row_indices] == 0
    dataset = Dataset(
        row_indices=row_indices,
        clip_indices=clip_indices,
        corpus_indices=corpus_indices[clip_indices],
        classes=classes[clip_indices],
        soft_labels=soft_labels[clip_indices],
        dimensions=dimensions[clip_indices],
        weights=weights[clip_indices] * duration_weights * np.where(is_clean, CLEAN_WEIGHT, 1),
        folds=(speaker_folds if corpus_folds is None else corpus_folds)[clip_indices],
        speaker_folds=speaker_folds[clip_indices],
        is_clean=is_clean,
        is_ordinary=is_ordinary[clip_indices],
        confounders=table.confounders[row_indices],
        is_labelled=is_labelled[clip_indices],
    )
    return dataset, dimension_names
