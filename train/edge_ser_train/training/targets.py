"""Each clip's training targets: soft labels, arousal and valence."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from edge_ser.corpus.clips import Clip
from edge_ser.results import CIRCUMPLEX_COORDINATES, DIMENSIONS, NEUTRAL
from edge_ser.typing import FloatArray

# The change in arousal for weak (intensity -1) or strong (intensity 1) acting.
AROUSAL_PER_INTENSITY = 0.4
# The unit of vocal effort: about the level of a shout over the speaker's neutral voice.
EFFORT_UNIT_DB = 15.0
AROUSAL_PER_EFFORT = 0.3


def compute_soft_labels(clips: Sequence[Clip], labels: Sequence[str]) -> FloatArray:
    """Return vote fractions, or else one-hot labels, shape (clip_count, label_count).

    An acted clip without votes takes the mean of its label's voted clips, if there are any.
    Otherwise its corpus would seem the more emotional, and the model would learn the microphone.
    """
    soft_labels = np.zeros((len(clips), len(labels)), np.float32)
    for row, clip in zip(soft_labels, clips, strict=True):
        for label, vote_count in clip.votes:
            if vote_count and label in labels:
                row[labels.index(label)] = vote_count
        if clip.label and not row.any():
            row[labels.index(clip.label)] = 1
        row /= row.sum() or 1
    has_votes = np.array([bool(clip.votes) for clip in clips])
    acted_labels = np.array(["" if clip.ordinary else clip.label for clip in clips])
    for label in set(acted_labels[has_votes]) - {""}:
        has_label = acted_labels == label
        soft_labels[has_label & ~has_votes] = soft_labels[has_label & has_votes].mean(axis=0)
    return soft_labels


def compute_vocal_effort(clips: Sequence[Clip]) -> FloatArray:
    """Return levels over each speaker's neutral median, in EFFORT_UNIT_DB; NaN if unknown."""
    neutral_levels = defaultdict(list)
    for clip in clips:
        if clip.label == NEUTRAL and clip.level_db is not None:
            neutral_levels[clip.speaker].append(clip.level_db)
    medians = {speaker: np.median(levels) for speaker, levels in neutral_levels.items()}
    levels_db = np.array([clip.level_db for clip in clips], np.float32)
    baselines_db = [medians.get(clip.speaker, np.nan) for clip in clips]
    effort: FloatArray = (levels_db - baselines_db) / EFFORT_UNIT_DB
    return effort


def _compute_residual_effort(clips: Sequence[Clip], soft_labels: FloatArray) -> FloatArray:
    """Return the effort that a regression on the soft labels leaves unexplained; 0 if unknown."""
    effort = compute_vocal_effort(clips)
    has_effort = ~np.isnan(effort)
    coefficients = np.linalg.lstsq(soft_labels[has_effort], effort[has_effort], rcond=None)[0]
    residuals: FloatArray = np.nan_to_num(effort - soft_labels @ coefficients)
    return residuals


def get_ratings(clips: Sequence[Clip]) -> FloatArray:
    """Return ratings, shape (clip_count, len(DIMENSIONS)); NaN if missing."""
    return np.array([(clip.arousal, clip.valence) for clip in clips], np.float32)


def compute_dimension_targets(
    clips: Sequence[Clip], labels: Sequence[str], soft_labels: FloatArray
) -> tuple[list[str], FloatArray]:
    """Return the names of the trainable dimensions, and a column for each; NaN if unknown.

    An unrated dimension is derived from circumplex coordinates, if every label has them.
    """
    targets = get_ratings(clips)
    if labels and set(labels) <= set(CIRCUMPLEX_COORDINATES):
        coordinates = np.array([CIRCUMPLEX_COORDINATES[label] for label in labels], np.float32)
        derived = soft_labels @ coordinates
        arousal = derived[:, DIMENSIONS.index("arousal")]
        arousal += AROUSAL_PER_INTENSITY * np.array([clip.intensity for clip in clips])
        arousal += AROUSAL_PER_EFFORT * _compute_residual_effort(clips, soft_labels)
        derived[~soft_labels.any(axis=1)] = np.nan
        is_unrated = np.isnan(targets).all(axis=0)
        targets[:, is_unrated] = derived[:, is_unrated].clip(-1, 1)
    columns = np.flatnonzero(~np.isnan(targets).all(axis=0))
    return [DIMENSIONS[column] for column in columns], targets[:, columns]
