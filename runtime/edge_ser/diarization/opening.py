"""Analysis of a call's opening turns, from which the speakers get their names.

An organisation answers with a greeting of a few seconds. A person answers with a word, and the
caller's reply is much longer. An organisation's caller may also say hello before the greeting, so
a brief first turn identifies its speaker only if a person is known to answer.
"""

from typing import NamedTuple

import numpy as np

from edge_ser.diarization.assignment import SpeakerAssignment
from edge_ser.diarization.clustering import Embeddings, find_runs
from edge_ser.typing import FloatArray

# The opening ends with the turn in which either speaker reaches this much speech.
GREETING_STEPS = 28
MAX_BRIEF_FRACTION = 0.5
# The first turn must be this similar to its speaker's later speech, interpolated by step count,
# and exceed its similarity to the other speaker by the margin.
FIRST_TURN_STEPS, MIN_FIRST_TURN_SIMILARITIES = (12, GREETING_STEPS), (0.4, 0.6)
FIRST_TURN_MARGIN = 0.08
# Short speech that no pause ends may be the next turn's first words, in a different tone.
SHORT_TURN_STEPS, SHORT_TURN_MARGIN = 25, 0.35
MIN_REFERENCE_STEPS = 8
# Clicks and coughs are voiced for fewer steps.
MIN_WORD_STEPS = 3
MIN_LEAD_IN_SIMILARITY = 0.7


class Opening(NamedTuple):
    """The first turn's speaker, and whether the other speaker says far more in the opening.

    `is_brief` is None for a first turn that is neither brief nor long enough to be a greeting.
    In an expected opening, None means that the first turn may have any length.
    """

    first_speaker: int
    is_brief: bool | None


def analyse_opening(
    embeddings: Embeddings, assignment: SpeakerAssignment, voiced_fractions: FloatArray
) -> tuple[Opening, bool]:
    """Return the opening, and whether its first turn matches that speaker's later speech.

    A recorded greeting does not match. `voiced_fractions` has a value for each of the first steps.
    """
    posteriors = assignment.compute_posteriors()
    step_speakers = posteriors.argmax(axis=1)
    first_speaker, is_match, first_turn_steps, step_counts = None, False, 0, [0, 0]
    for start, end in zip(*find_runs(step_speakers), strict=True):
        speaker = int(step_speakers[start])
        is_word = end > len(voiced_fractions) or voiced_fractions[start:end].sum() >= MIN_WORD_STEPS
        if first_speaker is None:
            is_match = _matches_later_speech(embeddings, posteriors, speaker, start, end)
            # A mostly unvoiced turn that matches the speaker may still be a word.
            if not (is_word or is_match):
                continue
            first_speaker, is_match = speaker, is_match and bool(is_word)
            first_turn_steps = end - start
            # The last segment is not counted if it may be the start of the reply.
            last_start = embeddings.segment_starts[embeddings.segment_starts < end][-1]
            if last_start > start and not _is_complete(embeddings, last_start, end):
                end = last_start
        elif not is_word:
            continue
        step_counts[speaker] += end - start
        if step_counts[speaker] >= GREETING_STEPS:
            break
    speaker = first_speaker or 0
    if step_counts[speaker] < MAX_BRIEF_FRACTION * step_counts[1 - speaker]:
        return Opening(speaker, is_brief=True), is_match
    # After an exchange of hellos, either speaker may be the first to speak at length.
    is_greeting = first_turn_steps >= MAX_BRIEF_FRACTION * GREETING_STEPS
    return Opening(speaker, False if is_greeting else None), is_match


def is_spoken_by(
    outputs: FloatArray, speaker: int, embeddings: Embeddings, assignment: SpeakerAssignment
) -> bool:
    """Return whether the network `outputs` of a further segment match `speaker`."""
    if len(outputs) < MIN_WORD_STEPS:
        return False
    centroid = Embeddings([outputs]).compute_centroids(np.ones((len(outputs), 1), bool))[0]
    similarities = embeddings.compute_centroids(assignment.compute_posteriors()) @ centroid
    threshold = max(MIN_LEAD_IN_SIMILARITY, similarities[1 - speaker] + FIRST_TURN_MARGIN)
    return bool(similarities[speaker] > threshold)


def _is_complete(embeddings: Embeddings, start: int, end: int) -> bool:
    return bool(end - start >= SHORT_TURN_STEPS or embeddings.has_pause(end, end))


def _matches_later_speech(
    embeddings: Embeddings, posteriors: FloatArray, speaker: int, start: int, end: int
) -> bool:
    step_indices = np.arange(len(posteriors))[:, None]
    later_masks = (posteriors[:, [speaker, 1 - speaker]] > 0.5) & (step_indices >= end)
    if later_masks[:, 0].sum() < MIN_REFERENCE_STEPS:
        return False
    masks = np.hstack(((step_indices >= start) & (step_indices < end), later_masks))
    centroids = embeddings.whiten(later_masks).compute_centroids(masks)
    same_similarity, other_similarity = centroids[1:] @ centroids[0]
    min_similarity = np.interp(end - start, FIRST_TURN_STEPS, MIN_FIRST_TURN_SIMILARITIES)
    margin = FIRST_TURN_MARGIN if _is_complete(embeddings, start, end) else SHORT_TURN_MARGIN
    return bool(same_similarity > max(min_similarity, other_similarity + margin))
