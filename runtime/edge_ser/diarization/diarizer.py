"""Splits a stream of speech segments by speaker, in bounded memory. No embedding is stored."""

from collections.abc import Callable, Container, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from edge_ser.diarization.assignment import SpeakerAssignment, assign_speakers
from edge_ser.diarization.clustering import Embeddings, find_runs
from edge_ser.diarization.embedding import (
    FRAMES_PER_STEP,
    HOP_LENGTH,
    STEP_LENGTH,
    STEP_SECONDS,
    load_embedding_network,
)
from edge_ser.diarization.opening import Opening, analyse_opening, is_spoken_by
from edge_ser.dsp.pitch import track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.typing import Array, FloatArray, IntArray

# Speech is clustered in blocks. Each later block is clustered together with reference segments
# from the first, whose labels it must reproduce.
BLOCK_SECONDS = 480.0
REFERENCE_SEGMENTS_PER_SPEAKER = 15
MIN_REFERENCE_AGREEMENT = 0.8
OPENING_SEGMENT_COUNT = 4
MIN_TARGET_POSTERIOR = 0.8
MAX_OVERLAP_LOGIT = 0.0
OVERLAP_SMOOTHING_STEPS = 5
MIN_SUBSEGMENT_STEPS = 4
UNASSIGNED = -1


class DiarizationFlag(StrEnum):
    ONE_VOICE = "one_voice"
    FIRST_SPEAKER = "first_speaker"
    THIRD_VOICE = "third_voice"


_FLAG_REASONS = {
    DiarizationFlag.ONE_VOICE: "it has one voice, or voices that cannot be told apart",
    DiarizationFlag.FIRST_SPEAKER: "its opening does not show which voice is whose",
    DiarizationFlag.THIRD_VOICE: "it has a third voice, or one that changes greatly",
}


class SpeakerSegment(NamedTuple):
    """One speaker's part of the input segment that starts at `source_start` seconds."""

    speaker: int
    segment: Segment
    source_start: float


class Diarizer:
    """Labels speech with speaker 0 or 1, giving the first turn to `expected.first_speaker`.

    With `target_speaker`, it yields only that speaker's confident, non-overlapped speech, and
    nothing if the opening differs from `expected`. Otherwise it yields both speakers; if they
    cannot be distinguished, `succeeded` stays False and all speech has the label 0. `flags` maps
    each DiarizationFlag raised to its reason.
    """

    def __init__(self, expected: Opening, target_speaker: int | None = None) -> None:
        self._expected, self._target_speaker = expected, target_speaker
        self._network = load_embedding_network()
        self._reference_outputs: list[FloatArray] = []
        self._reference_labels: IntArray = np.empty(0, int)
        self.succeeded = False
        self.flags: dict[str, str] = {}

    def diarize(
        self,
        segments: Iterable[Segment],
        retracted_starts: Container[float],
        find_lead_in_sounds: Callable[[], Iterable[Segment]],
    ) -> Iterator[SpeakerSegment]:
        """Split one recording's `segments` by speaker.

        `retracted_starts` collects the start times of background segments as `segments` is read.
        `find_lead_in_sounds` returns what the speech detector rejected before the first segment.
        """
        for block in _group_into_blocks(segments):
            # Background would otherwise take the first turn, or the place of a speaker.
            block[:] = [segment for segment in block if segment.start not in retracted_starts]
            if not block:
                continue
            outputs = [self._network.compute_outputs(segment.samples) for segment in block]
            if not (self.succeeded or self.flags):
                labels = self._diarize_first_block(block, outputs, find_lead_in_sounds)
            else:
                labels = self._diarize_later_block(outputs)
            if labels is None:
                default_label = 0 if self._target_speaker is None else UNASSIGNED
                labels = np.full(sum(map(len, outputs)), default_label)
            for segment, step_labels in zip(block, _split_like(labels, outputs), strict=True):
                yield from _split_segment(segment, step_labels)
            block.clear()  # Release its audio before the next block is read.

    def _diarize_first_block(
        self,
        block: list[Segment],
        outputs: list[FloatArray],
        find_lead_in_sounds: Callable[[], Iterable[Segment]],
    ) -> IntArray | None:
        embeddings = Embeddings(outputs)
        if (assignment := assign_speakers(embeddings)) is None:
            self._add_flag(DiarizationFlag.ONE_VOICE)
            return None
        voiced = [_compute_voiced_fractions(segment) for segment in block[:OPENING_SEGMENT_COUNT]]
        opening, is_match = analyse_opening(embeddings, assignment, np.concatenate(voiced))
        # A first turn that the speech detector missed would swap the labels.
        has_missed_turn = any(
            is_spoken_by(
                self._network.compute_outputs(sound.samples),
                1 - opening.first_speaker,
                embeddings,
                assignment,
            )
            for sound in find_lead_in_sounds()
        )
        if (
            has_missed_turn
            or not is_match
            or self._expected.is_brief not in (None, opening.is_brief)
        ):
            self._add_flag(DiarizationFlag.FIRST_SPEAKER)
            if self._target_speaker is not None:
                return None
        if opening.first_speaker != self._expected.first_speaker:
            assignment = assignment.swap_speakers()
        labels = self._assign_steps(embeddings, assignment)
        starts, ends = find_runs(labels)
        # The call has speech, so an empty result must not be reported as silence.
        if (labels[starts[ends - starts >= MIN_SUBSEGMENT_STEPS]] == UNASSIGNED).all():
            self._add_flag(DiarizationFlag.ONE_VOICE)
            return None
        self.succeeded = True
        self._select_references(outputs, assignment.compute_posteriors(confident_only=True))
        return labels

    def _diarize_later_block(self, outputs: list[FloatArray]) -> IntArray | None:
        if not self.succeeded:
            return None
        embeddings = Embeddings(self._reference_outputs + outputs)
        reference_steps = len(self._reference_labels)
        if (assignment := assign_speakers(embeddings)) is not None:
            for candidate in (assignment, assignment.swap_speakers()):
                labels = candidate.compute_posteriors()[:reference_steps].argmax(axis=1)
                if np.mean(labels == self._reference_labels) > MIN_REFERENCE_AGREEMENT:
                    return self._assign_steps(embeddings, candidate)[reference_steps:]
        self._add_flag(DiarizationFlag.THIRD_VOICE)
        return np.full(len(embeddings.vectors) - reference_steps, UNASSIGNED)

    def _assign_steps(self, embeddings: Embeddings, assignment: SpeakerAssignment) -> IntArray:
        if assignment.has_third_voice:
            self._add_flag(DiarizationFlag.THIRD_VOICE)
        if self._target_speaker is None:
            labels: IntArray = assignment.compute_posteriors().argmax(axis=1)
            return labels
        kernel = np.ones(OVERLAP_SMOOTHING_STEPS) / OVERLAP_SMOOTHING_STEPS
        overlap_logits = np.convolve(embeddings.overlap_logits, kernel, "same")
        posteriors = assignment.compute_posteriors(confident_only=True)[:, self._target_speaker]
        is_target = (posteriors > MIN_TARGET_POSTERIOR) & (overlap_logits < MAX_OVERLAP_LOGIT)
        return np.where(is_target, self._target_speaker, UNASSIGNED)

    def _select_references(self, outputs: list[FloatArray], posteriors: FloatArray) -> None:
        """Retain the segments that contain the most speech of each speaker."""
        segment_posteriors = _split_like(posteriors, outputs)
        totals = np.array([steps.sum(axis=0) for steps in segment_posteriors])
        ranking = np.argsort(-totals, axis=0, kind="stable")
        indices = np.unique(ranking[:REFERENCE_SEGMENTS_PER_SPEAKER])
        self._reference_outputs = [outputs[index] for index in indices]
        labels = [segment_posteriors[index].argmax(axis=1) for index in indices]
        self._reference_labels = np.concatenate(labels)

    def _add_flag(self, flag: DiarizationFlag) -> None:
        self.flags[flag] = _FLAG_REASONS[flag]


def _group_into_blocks(segments: Iterable[Segment]) -> Iterator[list[Segment]]:
    block: list[Segment] = []
    duration_seconds = 0.0
    for segment in segments:
        if len(segment.samples) >= STEP_LENGTH:
            block.append(segment)
            duration_seconds += segment.duration_seconds
        if duration_seconds >= BLOCK_SECONDS:
            yield block
            block, duration_seconds = [], 0.0
    if block:
        yield block


def _split_like(step_values: Array, outputs: list[FloatArray]) -> list[Array]:
    return np.split(step_values, np.cumsum([len(steps) for steps in outputs[:-1]], dtype=int))


def _split_segment(segment: Segment, labels: IntArray) -> Iterator[SpeakerSegment]:
    for start, end in zip(*find_runs(labels), strict=True):
        speaker = int(labels[start])
        if speaker == UNASSIGNED:
            continue
        if end - start == len(labels):
            yield SpeakerSegment(speaker, segment, segment.start)
        elif end - start >= MIN_SUBSEGMENT_STEPS:
            end_sample = end * STEP_LENGTH if end < len(labels) else len(segment.samples)
            samples = segment.samples[start * STEP_LENGTH : end_sample]
            subsegment = Segment(samples, segment.start + int(start) * STEP_SECONDS)
            yield SpeakerSegment(speaker, subsegment, segment.start)


def _compute_voiced_fractions(segment: Segment) -> FloatArray:
    step_count = len(segment.samples) // STEP_LENGTH
    voiced = np.append(track_pitch(segment.samples, HOP_LENGTH).voiced, False)
    fractions: FloatArray = voiced[: step_count * FRAMES_PER_STEP].reshape(step_count, -1).mean(1)
    return fractions
