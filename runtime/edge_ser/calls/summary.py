"""Per-channel statistics of a call. All means are weighted by speech duration."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import pairwise
from math import inf
from operator import mul
from types import MappingProxyType
from typing import Any, NamedTuple

from edge_ser.calls.config import ReportConfig
from edge_ser.calls.records import Call, CallScores, ChannelScores, Flag, Status
from edge_ser.results import UNCERTAIN, Event
from edge_ser.tracking.priority import SegmentNegativity, compute_priority

MIN_TURN_PAUSE_SECONDS = 1.5
MIN_TREND = 0.15
# The limits for the flags `short`, `noisy` and `clipped`. Fractions are of the talk time.
MIN_TALK_SECONDS = 3.0
MAX_NOISY_FRACTION = 0.5
MAX_CLIPPED_FRACTION = 0.25


class Direction(StrEnum):
    """The sign of a channel's trend."""

    STEADY = "steady"
    WORSENING = "worsening"
    IMPROVING = "improving"


class ChannelSummary(NamedTuple):
    """A row of calls.csv. docs/scoring-calls.md defines the columns."""

    status: Status
    reason: str = ""
    channel: int | None = None
    speaker: str = ""
    duration: float | None = None
    talk_time: float | None = None
    turns: int | None = None
    label_fractions: Mapping[str, float] = MappingProxyType({})
    priority: float | None = None
    worth_hearing: bool | None = None
    negativity: float | None = None
    quarter_negativities: tuple[float | None, ...] = (None,) * 4
    trend: float | None = None
    worst_start: float | None = None
    worst_end: float | None = None
    worst_negativity: float | None = None
    arousal: float | None = None
    valence: float | None = None
    flag: str = ""

    @property
    def direction(self) -> Direction | None:
        if self.trend is None:
            return None
        if abs(self.trend) < MIN_TREND:
            return Direction.STEADY
        return Direction.WORSENING if self.trend > 0 else Direction.IMPROVING


class CallSummary(NamedTuple):
    call: Call
    channels: list[ChannelSummary]

    @property
    def top_channel(self) -> ChannelSummary:
        """The channel by which the call is ranked."""
        return min(self.channels, key=_get_rank_key)


def summarise_call(scores: CallScores, config: ReportConfig) -> list[ChannelSummary]:
    """Return a summary per channel, or a single one with the reason why none was scored."""
    if scores.failure is not None:
        return [ChannelSummary(Status.FAILED, scores.failure)]
    summaries = [_summarise_channel(channel, scores, config) for channel in scores.channels]
    if not summaries:
        summaries = [ChannelSummary(Status.NOT_SCORED, duration=scores.duration_seconds or None)]
    return [_add_flags(summary, scores.flags) for summary in summaries]


def rank_calls(summaries: Sequence[CallSummary]) -> list[CallSummary]:
    """Sort calls by descending priority, followed by those without speech and then failures."""
    return sorted(summaries, key=lambda summary: _get_rank_key(summary.top_channel))


def _get_rank_key(summary: ChannelSummary) -> tuple[bool, bool, float]:
    status = summary.status
    return status is Status.FAILED, status is not Status.OK, -(summary.priority or 0)


def _summarise_channel(
    channel_scores: ChannelScores, call_scores: CallScores, config: ReportConfig
) -> ChannelSummary:
    channel, segments = channel_scores.channel, channel_scores.segments
    speaker, duration = config.get_speaker(channel, call_scores.mixed), call_scores.duration_seconds
    if channel_scores.duplicate_of is not None:
        reason = f"the same signal as channel {channel_scores.duplicate_of}"
        return ChannelSummary(Status.DUPLICATE, reason, channel, speaker, duration)
    if not segments:
        reason = "no speech was found"
        return ChannelSummary(Status.NO_SPEECH, reason, channel, speaker, duration, 0.0, 0)

    durations = [segment.end - segment.start for segment in segments]
    talk_time = sum(durations)
    pauses = (after.start - before.end for before, after in pairwise(segments))
    label_seconds = dict.fromkeys((*config.labels, UNCERTAIN), 0.0)
    for segment, seconds in zip(segments, durations, strict=True):
        label_seconds[segment.label] = label_seconds.get(segment.label, 0.0) + seconds
    fractions = {label: round(seconds / talk_time, 4) for label, seconds in label_seconds.items()}
    summary = ChannelSummary(
        Status.OK,
        channel=channel,
        speaker=speaker,
        duration=duration,
        talk_time=round(talk_time, 3),
        turns=1 + sum(pause >= MIN_TURN_PAUSE_SECONDS for pause in pauses),
        label_fractions=fractions,
        arousal=_average([segment.arousal for segment in segments], durations),
        valence=_average([segment.valence for segment in segments], durations),
    )
    summary = _add_flags(summary, _find_quality_flags(channel_scores, talk_time))
    return (
        _add_negativity(summary, segments, duration, config) if config.ranking.can_rank else summary
    )


def _average(values: list[Any], weights: list[float]) -> float | None:
    """Return the weighted mean, or None if the model does not predict these `values`."""
    return None if None in values else round(sum(map(mul, values, weights)) / sum(weights), 4)


def _add_flags(summary: ChannelSummary, flags: Mapping[str, str]) -> ChannelSummary:
    if not flags:
        return summary
    names, reasons = [*summary.flag.split(), *flags], [summary.reason, *flags.values()]
    return summary._replace(flag=" ".join(names), reason="; ".join(filter(None, reasons)))


def _find_quality_flags(scores: ChannelScores, talk_time: float) -> dict[str, str]:
    flags: dict[str, str] = {}
    if (fraction := scores.noisy_seconds / talk_time) >= MAX_NOISY_FRACTION:
        flags[Flag.NOISY] = f"{fraction:.0%} of the speech is barely louder than the noise"
    if (fraction := scores.clipped_seconds / talk_time) >= MAX_CLIPPED_FRACTION:
        flags[Flag.CLIPPED] = f"{fraction:.0%} of the speech is clipped"
    if talk_time < MIN_TALK_SECONDS:
        flags[Flag.SHORT] = f"less than {MIN_TALK_SECONDS:g} s of speech"
    return flags


def _add_negativity(
    summary: ChannelSummary, events: list[Event], duration: float, config: ReportConfig
) -> ChannelSummary:
    compute_negativity = config.ranking.compute_negativity
    segments = [SegmentNegativity(e.start, e.end, compute_negativity(e)) for e in events]
    edges = [duration * index / 4 for index in range(4)] + [inf]
    quarters = [_integrate_negativity(segments, *span) for span in pairwise(edges)]
    first_half, second_half = _pool_integrals(*quarters[:2]), _pool_integrals(*quarters[2:])
    trend = None
    if first_half is not None and second_half is not None:
        trend = round(second_half - first_half, 4)
    priority, worst_segment = compute_priority(segments)
    return summary._replace(
        priority=priority,
        worth_hearing=priority >= config.ranking.threshold,
        negativity=_pool_integrals(*quarters),
        quarter_negativities=tuple(map(_pool_integrals, quarters)),
        trend=trend,
        worst_start=worst_segment.start,
        worst_end=worst_segment.end,
        worst_negativity=round(worst_segment.negativity, 4),
    )


def _integrate_negativity(
    segments: Sequence[SegmentNegativity], start: float, end: float
) -> tuple[float, float]:
    """Return the integral of negativity from `start` to `end`, and the seconds of speech there."""
    integral = speech_seconds = 0.0
    for segment_start, segment_end, negativity in segments:
        if segment_end > start and segment_start < end:
            overlap_seconds = min(segment_end, end) - max(segment_start, start)
            integral += overlap_seconds * negativity
            speech_seconds += overlap_seconds
    return integral, speech_seconds


def _pool_integrals(*integrals: tuple[float, float]) -> float | None:
    """Return the mean negativity over results of `_integrate_negativity`, or None if silent."""
    integral, speech_seconds = map(sum, zip(*integrals, strict=True))
    return round(integral / speech_seconds, 4) if speech_seconds else None
