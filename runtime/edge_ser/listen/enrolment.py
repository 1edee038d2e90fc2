"""Collecting speech for a profile: from the microphone, from files, and from calls."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from edge_ser.audio import AmbiguousFormatError, find_audio
from edge_ser.audio.downmix import Downmixer
from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.inputs.discovery import find_calls
from edge_ser.corpus.audio import read_clip_channels
from edge_ser.corpus.clips import Clip
from edge_ser.corpus.directories import list_directory_clips
from edge_ser.corpus.manifest import list_manifest_clips
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.listen.health import InputMonitor
from edge_ser.listen.source import Outage, Source
from edge_ser.model.enrolment import Enrolment
from edge_ser.model.profile import Profile
from edge_ser.recognizer import Recognizer
from edge_ser.results import NEUTRAL, Event
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import SegmentStream, detect_speech

SENTENCES = (
    "The next bus leaves from the corner at twenty past nine.",
    "There are two chairs and a table in the room upstairs.",
    "The library opens on weekdays and closes in the evening.",
    "A new page was added to the back of the folder.",
    "The road follows the river as far as the old bridge.",
)
# Every emotion gets the same sentences, so that the words cannot identify it.
EMOTION_SENTENCES = (
    "They told me about it this morning, and now it is really happening.",
    "I have just seen what was left on the table in the kitchen.",
    "So that is what we are going to be doing for the whole weekend.",
)
# More speech would not improve a baseline, so further recordings are not read.
MAX_ORDINARY_SECONDS = 3600
# A sentence is complete once its finished segments add up to this duration.
MIN_SENTENCE_SECONDS = 1.5
SENTENCE_TIMEOUT_SECONDS = 30.0
_ACTIVITY_STEPS_PER_SECOND = 10

Notify = Callable[[str], None]


def load_existing_profile(path: Path) -> Profile | None:
    """Return the profile at `path`, or None if it is absent or empty. Reject any other file."""
    # `ser-enrol --out *.wav` would otherwise overwrite the first recording.
    if not path.exists():
        return None
    message = f"{path}: exists and is not a profile. Choose another --out"
    if not path.is_file():
        raise SerError(message)
    try:
        return Profile.load(path) if path.stat().st_size else None
    except SerError as error:
        raise SerError(message) from error


def list_neutral_clips(input_path: Path) -> list[Clip]:
    """Return a file, or all the audio under a directory, as neutral clips."""
    if not (paths := find_audio(input_path) if input_path.is_dir() else [input_path]):
        raise SerError(f"{input_path}: contains no audio files")
    return [Clip(path, NEUTRAL, None, input_path.name) for path in sorted(paths)]


def list_labelled_clips(source: Path, notify: Notify) -> list[Clip]:
    """Return the clips of a manifest, or of a directory that has a subdirectory for each label."""
    if source.is_dir():
        clips, skipped = list_directory_clips(source.name, source, sorted(find_audio(source)))
    else:
        clips, skipped = list_manifest_clips(source.name, source)
    if not clips:
        raise SerError(
            f"{source}: contains no labelled clips. Give a manifest, or a directory with a "
            "subdirectory for each label, such as happy/ and neutral/"
        )
    for path, reason in skipped:
        notify(f"Left out {path}: {reason}")
    return clips


def add_clips(
    enrolment: Enrolment, clips: Iterable[Clip], config: ScoringConfig, notify: Notify
) -> None:
    """Enrol `clips`. `config` supplies the channel and the raw format for those without one."""
    for clip in clips:
        channel = config.channel if clip.channel is None else clip.channel
        clip = replace(clip, channel=channel, raw_format=clip.raw_format or config.raw_format)
        try:
            frames, sample_rate = read_clip_channels(clip)
        except AmbiguousFormatError as error:
            raise SerError(f"{error}. Specify --raw-format, such as s16,16000,1") from error
        if frames.shape[1] > 1 and _has_separate_speakers(frames, sample_rate):
            raise SerError(_describe_separate_speakers(clip.path))
        samples = Downmixer().downmix(frames, sample_rate)
        name = str(clip.path) if clip.start is None else f"{clip.path} at {clip.start:g} s"
        if not enrolment.add_recording(samples, sample_rate, clip.label, name, clip.ratings):
            notify(f"Left out {name}: no speech was detected")


class SegmentRecorder(Recognizer):
    """A recognizer that keeps each segment's full feature vector, keyed by its boundaries."""

    def __init__(self, model: str | None) -> None:
        super().__init__(model)
        self._extract_features = self._create_feature_set().extract
        self.records: dict[tuple[float, float], tuple[FloatArray, float]] = {}

    def predict_segments(self, segments: Iterable[Segment]) -> list[Event]:
        segments = list(segments)
        for segment in segments:
            record = self._extract_features(segment), segment.duration_seconds
            self.records[segment.start, segment.end] = record
        return super().predict_segments(segments)


def add_ordinary_recordings(
    enrolment: Enrolment, inputs: Sequence[Path], config: ScoringConfig, notify: Notify
) -> None:
    """Add the speech that ser-score would score, but only the customer's if a side is named so."""
    is_call = any(config.find_side(name) is not None for name in ("customer", "agent"))
    if is_call and config.channel is None:
        config = replace(config, channel=config.customer_channel, single_speaker=True)
    calls, _ = find_calls(inputs, config.side_words)
    # If the limit is reached, a shuffled order still represents every day and every caller.
    random.Random(0).shuffle(calls)
    recorder = SegmentRecorder(config.model)
    for call in calls:
        if enrolment.ordinary_seconds >= MAX_ORDINARY_SECONDS:
            break
        recorder.records.clear()
        scores = score_call(call.paths, recorder, config, call.direction)
        speakers = [channel.segments for channel in scores.channels if channel.segments]
        if len(speakers) > 1:
            raise SerError(_describe_separate_speakers(call.path))
        if not speakers or (scores.mixed and config.single_speaker):
            reason = scores.failure or "; ".join(scores.flags.values()) or "no speech was detected"
            notify(f"Left out {call.name}: {reason}")
            continue
        for event in speakers[0]:
            enrolment.add_ordinary_features(*recorder.records[event.start, event.end])


def _describe_separate_speakers(path: Path) -> str:
    return f"{path}: its channels contain different speakers. Choose one with --channel"


def _has_separate_speakers(samples: FloatArray, sample_rate: int) -> bool:
    """Check whether each of two channels has speech while the other has none, as in a call."""
    active_steps = [_find_active_steps(channel, sample_rate) for channel in samples.T]
    min_step_count = MIN_SENTENCE_SECONDS * _ACTIVITY_STEPS_PER_SECOND
    return any(
        min(len(first - second), len(second - first)) >= min_step_count
        for first, second in combinations(active_steps, 2)
    )


def _find_active_steps(samples: FloatArray, sample_rate: int) -> set[int]:
    steps: set[int] = set()
    for segment in detect_speech(samples, sample_rate):
        start_step = round(segment.start * _ACTIVITY_STEPS_PER_SECOND)
        steps.update(range(start_step, round(segment.end * _ACTIVITY_STEPS_PER_SECOND)))
    return steps


def record_sentences(
    enrolment: Enrolment, source: Source, emotions: Sequence[str], prompt: Notify
) -> None:
    """Prompt for neutral sentences, and for sentences in each of `emotions`. Closes `source`."""
    labels = list(dict.fromkeys([NEUTRAL, *emotions]))
    sentences = EMOTION_SENTENCES if emotions else SENTENCES
    with closing(source):
        blocks = _iter_mono_blocks(source, prompt)
        _, sample_rate = next(blocks)  # wait until the microphone is open
        prompt("Speak from where you usually do. The next sentence appears when you pause.")
        stream = SegmentStream(sample_rate)
        for label in labels:
            manner = "in your everyday voice" if label == NEUTRAL else f"and sound clearly {label}"
            prompt(f"\n{label.upper()}: read each sentence aloud, {manner}.")
            for index, sentence in enumerate(sentences):
                prompt(f"{index + 1} of {len(sentences)}: {sentence}")
                samples = _record_sentence(blocks, stream, sample_rate)
                enrolment.add_recording(samples, sample_rate, label, f"sentence {index + 1}")


def _record_sentence(
    blocks: Iterator[tuple[FloatArray, int]], stream: SegmentStream, sample_rate: int
) -> FloatArray:
    chunks: list[FloatArray] = []
    frame_count, speech_seconds = 0, 0.0
    while speech_seconds < MIN_SENTENCE_SECONDS:
        if frame_count > SENTENCE_TIMEOUT_SECONDS * sample_rate:
            raise SerError(
                f"no sentence was detected in {SENTENCE_TIMEOUT_SECONDS:.0f} s. "
                "Run ser-listen with the same --device, and watch its level meter"
            )
        chunks.append(next(blocks)[0])
        frame_count += len(chunks[-1])
        speech_seconds += sum(segment.duration_seconds for segment in stream.feed(chunks[-1]))
    return np.concatenate(chunks)


def record_ordinary_speech(
    enrolment: Enrolment, source: Source, duration_seconds: float, prompt: Notify
) -> None:
    """Listen for `duration_seconds`, or until Ctrl-C or MAX_ORDINARY_SECONDS of speech."""
    with closing(source), suppress(KeyboardInterrupt):
        blocks = _iter_mono_blocks(source, prompt)
        _, sample_rate = next(blocks)
        prompt(f"Listening for {duration_seconds / 60:g} min. Talk as usual. Ctrl-C ends it early.")
        stream, frame_count = SegmentStream(sample_rate), 0
        for samples, _ in blocks:
            enrolment.add_ordinary_segments(stream.feed(samples))
            frame_count += len(samples)
            is_full = enrolment.ordinary_seconds >= MAX_ORDINARY_SECONDS
            if is_full or frame_count >= duration_seconds * sample_rate:
                break
        enrolment.add_ordinary_segments(stream.flush())


def _iter_mono_blocks(source: Source, prompt: Notify) -> Iterator[tuple[FloatArray, int]]:
    monitor, downmixer = InputMonitor(), Downmixer()
    for item in source:
        if isinstance(item, Outage):
            raise SerError(item.message)
        if item is not None:
            if fault := monitor.check_block(item):
                prompt(f"Warning: {fault.value}.")
            yield downmixer.downmix(item.samples, item.sample_rate), item.sample_rate
