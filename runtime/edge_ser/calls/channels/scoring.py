"""Scores one call, from its files to each channel's events."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import permutations

from edge_ser.audio import AmbiguousFormatError, AudioError
from edge_ser.calls.channels.duplicates import DuplicateTracker, is_duplicate
from edge_ser.calls.channels.reader import CallReader
from edge_ser.calls.channels.segmentation import ChannelSegmenter
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.records import CallDirection, CallPaths, CallScores, ChannelScores, Flag
from edge_ser.diarization.diarizer import DiarizationFlag, Diarizer
from edge_ser.diarization.opening import Opening
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer
from edge_ser.results import Event

_MIXED_FAILURE = (
    "its speakers are mixed, so one of them cannot be scored alone; "
    "--first-speaker tells two voices apart"
)


class ChannelScorer:
    """Collects the events of one speaker, whose speech `segmenter` detects."""

    def __init__(self, recognizer: Recognizer, segmenter: ChannelSegmenter) -> None:
        self._recognizer, self._segmenter = recognizer, segmenter
        self._events: list[tuple[Event, float]] = []

    def add_segment(self, segment: Segment, source_start: float) -> None:
        """Score `segment`: all or part of the segmenter's segment at `source_start` seconds."""
        (event,) = self._recognizer.predict_segments([segment])
        probabilities = {label: round(value, 6) for label, value in event.probabilities.items()}
        event = replace(event, confidence=round(event.confidence, 6), probabilities=probabilities)
        self._events.append((event, source_start))

    def build_scores(self, channel: int, original: int | None = None) -> ChannelScores:
        """Return the scores without retracted segments. The segmenter must have been flushed."""
        events = []
        noisy_seconds = clipped_seconds = 0.0
        for event, source_start in self._events:
            if source_start in self._segmenter.retracted_starts:
                continue
            events.append(event)
            quality = self._segmenter.qualities[source_start]
            if quality.is_noisy:
                noisy_seconds += event.end - event.start
            if quality.is_clipped:
                clipped_seconds += event.end - event.start
        # A channel with any event is not a duplicate, however much of it repeats `original`.
        duplicate_of = None if events else original
        return ChannelScores(
            channel, events, round(noisy_seconds, 3), round(clipped_seconds, 3), duplicate_of
        )


def score_call(
    paths: CallPaths,
    recognizer: Recognizer,
    config: ScoringConfig,
    direction: CallDirection = CallDirection.INBOUND,
) -> CallScores:
    """Score the channels that `config` selects. Unreadable audio sets the result's `failure`."""
    if direction is CallDirection.INTERNAL and config.single_speaker:
        return CallScores(mixed=True, flags={Flag.INTERNAL_CALL: "it is between two extensions"})
    try:
        with ExitStack() as stack:
            reader = CallReader(paths, config.raw_format, stack)
            return _score_open_call(reader, recognizer, config, direction)
    except AudioError as error:
        cause = error.cause if len(paths) == 1 else f"{error.path.name}: {error.cause}"
        if isinstance(error, AmbiguousFormatError):
            cause += ". State its form with --raw-format, such as s16,16000,2"
        return CallScores(failure=cause)
    except SerError:
        raise
    except Exception as error:  # A decoder's exception on one file must not stop the batch.
        return CallScores(failure=f"could not be scored: {error!r}")


def _score_open_call(
    reader: CallReader,
    recognizer: Recognizer,
    config: ScoringConfig,
    direction: CallDirection,
) -> CallScores:
    if reader.side_mismatch:
        return CallScores(mixed=True, flags={Flag.UNRELATED_SIDES: reader.side_mismatch})
    source = reader.single_source
    should_diarize = source is not None and config.first_speaker is not None
    channel_count = 2 if should_diarize else reader.channel_count
    is_one_named_speaker = channel_count == len(config.channel_names) == 1
    is_mixed = source is not None and not is_one_named_speaker
    if is_mixed and config.single_speaker and not should_diarize:
        return CallScores(failure=_MIXED_FAILURE)
    if config.channel is not None and config.channel >= channel_count:
        failure = f"has no channel {config.channel}: it has {channel_count}, counted from 0"
        return CallScores(failure=failure)
    if source is not None and config.first_speaker is not None:
        opening = config.get_expected_opening(direction is CallDirection.OUTBOUND)
        return _score_speakers(reader, source.channel, recognizer, opening, config.channel)
    channels = _score_channels(reader, recognizer, config)
    return CallScores(reader.duration_seconds, is_mixed, channels, flags=reader.get_flags())


def _score_speakers(
    reader: CallReader,
    row: int,
    recognizer: Recognizer,
    opening: Opening,
    target_speaker: int | None,
) -> CallScores:
    """Diarize one row of the call, and report each speaker as a channel."""
    segmenter = reader.segmenters[row]
    diarizer = Diarizer(opening, target_speaker)
    scorers = [ChannelScorer(recognizer, segmenter) for _ in range(2)]
    segments = segmenter.iter_segments(reader.iter_windows())
    for speaker, segment, source_start in diarizer.diarize(
        segments, segmenter.retracted_starts, segmenter.find_lead_in_sounds
    ):
        scorers[speaker].add_segment(segment, source_start)
    flags = reader.get_flags() | diarizer.flags
    if diarizer.flags and not diarizer.succeeded:
        channels = [scorers[0].build_scores(reader.channels[row])] if target_speaker is None else []
        return CallScores(reader.duration_seconds, mixed=True, channels=channels, flags=flags)
    speakers = (0, 1) if target_speaker is None else (target_speaker,)
    channels = [scorers[speaker].build_scores(speaker) for speaker in speakers]
    is_unnamed = DiarizationFlag.FIRST_SPEAKER in flags
    return CallScores(reader.duration_seconds, is_unnamed, channels, flags=flags, diarized=True)


def _score_channels(
    reader: CallReader, recognizer: Recognizer, config: ScoringConfig
) -> list[ChannelScores]:
    source, row_count = reader.single_source, len(reader.channels)
    original_rows: dict[int, int] = {}
    if source and config.channel is None:
        original_rows = dict.fromkeys(source.duplicates, source.channel)
    rows = [row for row, channel in enumerate(reader.channels) if config.channel in (None, channel)]
    segmenters = reader.segmenters
    scorers = {row: ChannelScorer(recognizer, segmenters[row]) for row in rows}
    tracker = DuplicateTracker(row_count)
    for window in reader.iter_windows():
        if config.single_speaker:
            # Audio on both channels at once, such as an announcement, is not the selected speaker.
            pairs = permutations(range(row_count), 2)
            skipped = {
                row for row, other in pairs if row in rows and is_duplicate(window, other, row)
            }
        elif config.channel is None and not source:
            skipped = tracker.update(window)
        else:
            skipped = set(original_rows)
        for row in rows:
            for segment in segmenters[row].feed(window, skip=row in skipped):
                scorers[row].add_segment(segment, segment.start)
    channels = []
    for row in rows:
        for segment in segmenters[row].flush():
            scorers[row].add_segment(segment, segment.start)
        original_row = original_rows.get(row, tracker.find_original(row))
        original = None if original_row is None else reader.channels[original_row]
        channels.append(scorers[row].build_scores(reader.channels[row], original))
    return channels
