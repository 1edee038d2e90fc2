"""Assignment of clusters to two speakers.

Similar clusters go to the same speaker, and clusters that take turns go to different speakers.
The second rule keeps a customer's shouting with their calm speech, and a second agent with the
first. Similarity is the dot product of two rows of `Embeddings.compute_centroids`.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from edge_ser.diarization.clustering import Embeddings, cluster_embeddings, find_runs
from edge_ser.typing import BoolArray, FloatArray, IntArray

SAME_SPEAKER_SIMILARITY = 0.8
# Affinity is zero at this similarity. Below it the slope is lower, since tone may have changed.
ZERO_AFFINITY_SIMILARITY = 0.5
NEGATIVE_AFFINITY_SLOPE = 0.25
TURN_TAKING_WEIGHT = 0.4
MIN_TURN_STEPS = 6
MIN_CONFIDENT_AFFINITY = 0.03
THIRD_VOICE_SIMILARITY = 0.25
MIN_THIRD_VOICE_STEPS = 36


class SpeakerAssignment(NamedTuple):
    """Each cluster's speaker (0 or 1), and whether that assignment is confident."""

    cluster_posteriors: FloatArray
    cluster_speakers: IntArray
    is_confident: BoolArray
    has_third_voice: bool

    def compute_posteriors(self, *, confident_only: bool = False) -> FloatArray:
        """Return speaker posteriors, shape (step_count, 2). A row may sum to less than 1."""
        posteriors = self.cluster_posteriors
        if confident_only:
            posteriors = posteriors * self.is_confident
        speaker_posteriors: FloatArray = posteriors @ np.eye(2)[self.cluster_speakers]
        return speaker_posteriors

    def swap_speakers(self) -> "SpeakerAssignment":
        return self._replace(cluster_speakers=1 - self.cluster_speakers)


def assign_speakers(embeddings: Embeddings) -> SpeakerAssignment | None:
    """Return the best bipartition of the clusters, or None without two distinct speakers."""
    posteriors = cluster_embeddings(embeddings)
    cluster_count = posteriors.shape[1]
    if cluster_count < 2:
        return None
    centroids, sizes = embeddings.compute_centroids(posteriors), posteriors.sum(axis=0)
    similarities = centroids @ centroids.T
    excess = similarities - ZERO_AFFINITY_SIMILARITY
    turn_taking = _compute_turn_taking(embeddings, posteriors)
    affinities = np.maximum(excess, NEGATIVE_AFFINITY_SLOPE * excess)
    affinities = affinities - TURN_TAKING_WEIGHT * turn_taking
    np.fill_diagonal(affinities, 0)

    # Every split into two non-empty groups, as signs, with the first cluster positive.
    splits = np.array(list(product((1, -1), repeat=cluster_count)))[1 : 2 ** (cluster_count - 1)]
    signed_sizes = splits * sizes
    signs = splits[(signed_sizes @ affinities * signed_sizes).sum(axis=1).argmax()]
    support = signs * (affinities @ (signs * sizes))
    is_confident = support > MIN_CONFIDENT_AFFINITY * (sizes.sum() - sizes)

    is_large = sizes >= MIN_THIRD_VOICE_STEPS
    large_pairs_within_speaker = (signs == signs[:, None]) & is_large & is_large[:, None]
    has_dissimilar_pair = (similarities[large_pairs_within_speaker] < THIRD_VOICE_SIMILARITY).any()
    has_third_voice = bool(has_dissimilar_pair or (is_large & ~is_confident).any())
    assignment = SpeakerAssignment(posteriors, (1 - signs) // 2, is_confident, has_third_voice)
    speaker_centroids = embeddings.compute_centroids(assignment.compute_posteriors())
    if speaker_centroids[0] @ speaker_centroids[1] >= SAME_SPEAKER_SIMILARITY:
        return None
    # If the two voices are similar, even a speaker's main cluster has little support.
    speaker_similarities = (centroids * speaker_centroids[assignment.cluster_speakers]).sum(axis=1)
    is_confident |= speaker_similarities >= SAME_SPEAKER_SIMILARITY
    return assignment._replace(is_confident=is_confident)


def _compute_turn_taking(embeddings: Embeddings, posteriors: FloatArray) -> FloatArray:
    """Return the normalised count of turn changes between each pair of clusters, from 0 to 1.

    A change without a pause is not counted, because it is often one speaker's change of tone.
    """
    labels = np.where(posteriors.max(axis=1) > 0.5, posteriors.argmax(axis=1), -1)
    starts, ends = find_runs(labels)
    is_turn = (ends - starts >= MIN_TURN_STEPS) & (labels[starts] >= 0)
    starts, ends = starts[is_turn], ends[is_turn]
    counts = np.zeros((posteriors.shape[1], posteriors.shape[1]))
    has_pause = embeddings.has_pause(ends[:-1], starts[1:])
    np.add.at(counts, (labels[starts[:-1]], labels[starts[1:]]), has_pause)
    counts = counts + counts.T
    np.fill_diagonal(counts, 0)
    # The pseudo-count of 2 discounts pairs with only one or two changes.
    scales = np.sqrt(counts.sum(axis=1) + 2)
    fractions: FloatArray = counts / scales / scales[:, None]
    return fractions
