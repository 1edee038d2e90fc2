"""Clustering of speaker embeddings.

Agglomerative clustering merges chunks of about a second, and a hidden Markov model (HMM) then
resegments at the resolution of one 80 ms step. A speaker who starts to shout may have two clusters.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from edge_ser.typing import BoolArray, FloatArray, IntArray

CHUNK_STEPS = 12
MAX_CLUSTERS = 8
MIN_CLUSTER_STEPS = 15
# The mean cosine similarity above which two clusters merge, and the same for two large clusters.
MERGE_THRESHOLD = 0.3
LARGE_MERGE_THRESHOLD = 0.58
LARGE_CLUSTER_STEPS = 25
# In a sum of this many embeddings, speaker and phonetic content have equal variance.
EQUAL_VARIANCE_STEPS = 5
# The HMM's log likelihood per unit of similarity, and the similarity of its unknown-speaker state.
LOG_LIKELIHOOD_SCALE = 4.0
UNKNOWN_SIMILARITY = 0.15
# The probability that the HMM redraws its state within a segment, and between segments.
CHANGE_PROBABILITY = 0.01
PAUSE_CHANGE_PROBABILITY = 0.7
_SCAN_PASSES = 5
_BOUNDARY_TOLERANCE_STEPS = 2


class Embeddings:
    """The embedding network's outputs for consecutive segments, with a row per step."""

    def __init__(self, segment_outputs: Sequence[FloatArray]) -> None:
        outputs = np.concatenate(segment_outputs)
        norms = np.linalg.norm(outputs[:, :-1], axis=1)
        self.segment_starts: IntArray = np.cumsum([0, *map(len, segment_outputs[:-1])])
        self.overlap_logits: FloatArray = outputs[:, -1]
        self.norms: FloatArray = norms / norms.mean()
        self.vectors: FloatArray = outputs[:, :-1] / norms.mean()

    def compute_centroids(self, memberships: FloatArray | BoolArray) -> FloatArray:
        """Return a centroid for each column of `memberships`, shape (step_count, group_count).

        Centroids are scaled to correct for finite duration, so the dot product of two estimates
        the cosine similarity that unlimited speech would give.
        """
        attenuation = 1 + EQUAL_VARIANCE_STEPS / np.maximum(memberships.sum(axis=0), 1)
        directions = _normalise_rows(memberships.T @ self.vectors)
        centroids: FloatArray = directions * np.sqrt(attenuation)[:, None]
        return centroids

    def has_pause(self, starts: IntArray | int, ends: IntArray | int) -> BoolArray:
        """Return whether a segment begins between each pair of step indices, or next to it."""
        first = np.searchsorted(self.segment_starts, starts - _BOUNDARY_TOLERANCE_STEPS)
        last = np.searchsorted(self.segment_starts, ends + _BOUNDARY_TOLERANCE_STEPS, "right")
        return np.asarray(first < last)

    def whiten(self, memberships: BoolArray) -> Self:
        """Return a copy after within-class covariance normalisation, with a class per column.

        This attenuates the directions in which one voice varies with its words and its tone.
        """
        groups = [self.vectors[mask] for mask in memberships.T if mask.any()]
        residuals = np.vstack([group - group.mean(axis=0) for group in groups])
        covariance = residuals.T @ residuals
        covariance += (covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
        whitened = copy(self)
        whitened.vectors = self.vectors @ np.linalg.inv(np.linalg.cholesky(covariance)).T
        return whitened


def cluster_embeddings(embeddings: Embeddings) -> FloatArray:
    """Return posteriors, shape (step_count, cluster_count), without the unknown-speaker state."""
    posteriors = compute_posteriors(embeddings, _cluster_chunks(embeddings))
    posteriors = posteriors[:, posteriors.sum(axis=0) > MIN_CLUSTER_STEPS / 2]
    return compute_posteriors(embeddings, posteriors.T @ embeddings.vectors)


def compute_posteriors(embeddings: Embeddings, centroids: FloatArray) -> FloatArray:
    """Run forward-backward with a state for each centroid and one for an unknown speaker."""
    similarities = embeddings.vectors @ _normalise_rows(centroids).T
    scores = np.column_stack((similarities, UNKNOWN_SIMILARITY * embeddings.norms))
    scores -= scores.max(axis=1, keepdims=True)
    likelihoods = np.exp(np.maximum(LOG_LIKELIHOOD_SCALE * scores, -20))
    step_count, state_count = scores.shape
    change = np.full((step_count, 1, 1), CHANGE_PROBABILITY, np.float32)
    change[embeddings.segment_starts] = PAUSE_CHANGE_PROBABILITY
    transitions = (1 - change) * np.eye(state_count, dtype=np.float32) + change / state_count
    forward = _scan_products(transitions * likelihoods[:, None])
    backward = _scan_products((np.roll(transitions, -1, axis=0) * likelihoods[:, None])[::-1])[::-1]
    joint = forward / likelihoods * backward
    posteriors: FloatArray = joint[:, :-1] / joint.sum(axis=1, keepdims=True)
    return posteriors


def find_runs(labels: IntArray) -> tuple[IntArray, IntArray]:
    """Return the start index and the exclusive end index of each run of equal labels."""
    boundaries = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return np.append(0, boundaries), np.append(boundaries, len(labels))


def _normalise_rows(vectors: FloatArray) -> FloatArray:
    norms: FloatArray = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / (norms + np.float32(1e-9))


def _cluster_chunks(embeddings: Embeddings) -> FloatArray:
    """Return the centroids of the largest clusters under average linkage."""
    step_count = len(embeddings.vectors)
    segment_lengths = np.diff(embeddings.segment_starts, append=step_count).tolist()
    chunk_starts = []
    for start, length in zip(embeddings.segment_starts.tolist(), segment_lengths, strict=True):
        chunk_count = max(round(length / CHUNK_STEPS), 1)
        chunk_starts += [start + index * length // chunk_count for index in range(chunk_count)]
    sizes = np.diff(chunk_starts, append=step_count).astype(np.float32)
    means = _normalise_rows(np.add.reduceat(embeddings.vectors, chunk_starts))
    linkage = means @ means.T
    np.fill_diagonal(linkage, -1)
    while True:
        target, source = divmod(int(linkage.argmax()), len(linkage))
        if not linkage[target, source] > MERGE_THRESHOLD:
            break
        sizes[target] += sizes[source]
        means[target] += (means[source] - means[target]) * (sizes[source] / sizes[target])
        sizes[source] = means[source] = 0
        similarities = means @ means[target]
        if sizes[target] >= LARGE_CLUSTER_STEPS:
            is_large = sizes >= LARGE_CLUSTER_STEPS
            similarities[is_large & (similarities < LARGE_MERGE_THRESHOLD)] = -1
        linkage[target] = linkage[:, target] = similarities
        linkage[source] = linkage[:, source] = linkage[target, target] = -1
    largest = np.argsort(-sizes, kind="stable")[:MAX_CLUSTERS]
    return means[largest[sizes[largest] >= MIN_CLUSTER_STEPS]]


def _scan_products(matrices: FloatArray) -> FloatArray:
    """Return state distributions from each step's product of the last 32 matrices, in place."""
    for span in 2 ** np.arange(_SCAN_PASSES):
        matrices[span:] = matrices[:-span] @ matrices[span:]
        matrices /= np.einsum("tij->t", matrices)[:, None, None]
    distributions: FloatArray = np.einsum("tij->tj", matrices)
    return distributions
