"""Rejection of speech far below the foreground speaker's level, such as a television."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


@dataclass(frozen=True)
class BackgroundConfig:
    """Background lies below the foreground's median and lower quartile by both margins."""

    below_median_db: float = 20.0
    # This margin protects the quieter speakers of a conversation.
    below_lower_quartile_db: float = 17.0
    # A shout is louder than its speaker's calm voice, so both margins widen by this much.
    shout_margin_db: float = 18.0
    # They widen over this range of vocal effort, above that of 99% of ordinary sentences.
    min_shout_effort: float = 7.8
    shout_effort_range: float = 1.5
    # A short foreground is weak evidence of a speaker's level. With this bonus, 95% of shouts get
    # the full margin. It applies up to `burst_seconds`, and fades to 0 at `sustained_seconds`.
    burst_effort_bonus: float = 4.8
    burst_seconds: float = 3.0
    sustained_seconds: float = 8.0
    # The live window is short, so that a quiet speaker is soon accepted after a loud one.
    live_window_seconds: float = 45.0
    offline_window_seconds: float = 300.0

    @cached_property
    def median_ratio(self) -> float:
        return 10 ** (-self.below_median_db / 10)

    @cached_property
    def lower_quartile_ratio(self) -> float:
        return 10 ** (-self.below_lower_quartile_db / 10)

    def compute_shout_ratio(self, effort: float, duration_seconds: float) -> float:
        """Return the threshold's factor for a foreground of this mean effort and total duration."""
        fade_seconds = self.sustained_seconds - self.burst_seconds
        burst_weight = _clip_to_unit((self.sustained_seconds - duration_seconds) / fade_seconds)
        excess_effort = effort + self.burst_effort_bonus * burst_weight - self.min_shout_effort
        margin_db = self.shout_margin_db * _clip_to_unit(excess_effort / self.shout_effort_range)
        return 10 ** (-margin_db / 10)


BACKGROUND_CONFIG = BackgroundConfig()


class _SegmentLevel(NamedTuple):
    # First, so that instances sort by power.
    power: float
    duration_seconds: float
    start: float
    effort: float


class BackgroundGate:
    """Tracks the foreground level of one channel's segments, in time order.

    The foreground is the recent speech within `below_median_db` of the loudest. Unless the gate
    is `live`, later speech can reclassify accepted segments as background. `retracted_starts`
    collects their start times.
    """

    def __init__(self, live: bool, config: BackgroundConfig = BACKGROUND_CONFIG) -> None:
        self.retracted_starts: set[float] = set()
        self._live = live
        self._config = config
        self._window_seconds = config.live_window_seconds if live else config.offline_window_seconds
        self._levels: deque[_SegmentLevel] = deque()

    def is_background(self, start: float, power: float) -> bool:
        return power < self._compute_threshold(start, power)

    def add_foreground(
        self, start: float, duration_seconds: float, power: float, effort: float
    ) -> None:
        while self._levels and self._levels[0].start < start - self._window_seconds:
            self._levels.popleft()
        self._levels.append(_SegmentLevel(power, duration_seconds, start, effort))
        if not self._live and (
            threshold := self._compute_threshold(start, min(self._levels).power)
        ):
            self.retracted_starts.update(
                level.start for level in self._levels if level.power < threshold
            )

    def _compute_threshold(self, time: float, power: float) -> float:
        """Return the background threshold at `time`, or 0 early if `power` must exceed it."""
        median_ratio = self._config.median_ratio
        if not self._levels or power >= max(self._levels).power * median_ratio:
            return 0.0
        recent = sorted(
            level for level in self._levels if level.start >= time - self._window_seconds
        )
        if not recent:
            return 0.0
        foreground = [level for level in recent if level.power >= recent[-1].power * median_ratio]
        duration_seconds = sum(level.duration_seconds for level in foreground)
        effort = sum(level.effort * level.duration_seconds for level in foreground)
        return self._config.compute_shout_ratio(effort / duration_seconds, duration_seconds) * min(
            _compute_power_quantile(foreground, 0.5) * median_ratio,
            _compute_power_quantile(foreground, 0.25) * self._config.lower_quartile_ratio,
        )


def _clip_to_unit(value: float) -> float:
    return min(max(value, 0.0), 1.0)


def _compute_power_quantile(sorted_levels: list[_SegmentLevel], quantile: float) -> float:
    """Return the duration-weighted quantile of the power."""
    remaining_seconds = quantile * sum(level.duration_seconds for level in sorted_levels)
    for level in sorted_levels:
        remaining_seconds -= level.duration_seconds
        if remaining_seconds <= 0:
            break
    return level.power
