"""The audio loop: from a source, through the recognizer, to the outputs."""

import logging
import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TypeVar

from edge_ser.audio.downmix import Downmixer
from edge_ser.errors import SerError
from edge_ser.listen.health import InputMonitor
from edge_ser.listen.levels import LEVEL_INTERVAL_SECONDS, Level, LevelTracker
from edge_ser.listen.output import Output
from edge_ser.listen.source import Block, Outage, Source
from edge_ser.recognizer import Recognizer
from edge_ser.results import CallEvent, CallResult, Event, StateChange
from edge_ser.tracking.state import DEFAULT_IDLE_SECONDS, IDLE
from edge_ser.tracking.tracker import CallTracker

logger = logging.getLogger(__name__)

# After a signal, buffered audio is still scored for this long.
DRAIN_SECONDS = 0.3
LOSS_LOG_INTERVAL_SECONDS = 60.0

_AnyEvent = TypeVar("_AnyEvent", bound=Event)


class Timeline:
    """Keeps stream time continuous across gaps and changes of sample rate."""

    def __init__(self, recognizer: Recognizer, idle_seconds: float = DEFAULT_IDLE_SECONDS) -> None:
        self._create_tracker = partial(
            CallTracker, recognizer, idle_seconds=idle_seconds, single_speaker=False
        )
        self._tracker: CallTracker | None = None
        self._downmixer = Downmixer()
        self._sample_rate = 1
        self._offset_seconds = 0.0
        self._frame_count = 0

    @property
    def now(self) -> float:
        return self._offset_seconds + self._frame_count / self._sample_rate

    def feed_block(
        self, block: Block, interval_seconds: float | None = None
    ) -> Iterator[list[CallResult] | None]:
        """Yield the block's results, and None at each multiple of `interval_seconds`."""
        if self._tracker is None or block.sample_rate != self._sample_rate:
            yield [*self.flush(), StateChange(self.now, IDLE)]
            self._offset_seconds = self.now + block.lost_seconds
            self._frame_count, self._sample_rate = 0, block.sample_rate
            self._tracker = self._create_tracker(block.sample_rate)
        elif lost_frames := round(block.lost_seconds * block.sample_rate):
            yield self._shift_events(self._tracker.skip(lost_frames))
            self._frame_count += lost_frames
        samples = self._downmixer.downmix(block.samples, block.sample_rate)
        interval = round(interval_seconds * block.sample_rate) if interval_seconds else 0
        while len(samples):
            chunk_length = interval - self._frame_count % interval if interval else len(samples)
            chunk, samples = samples[:chunk_length], samples[chunk_length:]
            self._frame_count += len(chunk)
            yield self._shift_events(self._tracker.feed(chunk))
            if interval and self._frame_count % interval == 0:
                yield None

    def predict_provisional(self) -> Event | None:
        event = self._tracker.current() if self._tracker else None
        return self._shift_event(event) if event else None

    def reset_state(self) -> None:
        if self._tracker:
            self._tracker.reset_state()

    def flush(self) -> list[CallResult]:
        tracker, self._tracker = self._tracker, None
        return self._shift_events(tracker.flush()) if tracker else []

    def _shift_events(self, results: list[CallResult]) -> list[CallResult]:
        return [self._shift_event(r) if isinstance(r, CallEvent) else r for r in results]

    def _shift_event(self, event: _AnyEvent) -> _AnyEvent:
        start, end = (round(self._offset_seconds + edge, 3) for edge in (event.start, event.end))
        return replace(event, start=start, end=end)


class LossLogger:
    """Accumulates lost audio, and logs it at most once a minute."""

    def __init__(self) -> None:
        self._total_seconds = self._logged_seconds = 0.0
        self._gap_count = 0
        self._last_log_time = -math.inf

    def add_loss(self, lost_seconds: float) -> None:
        if lost_seconds > 0:
            self._total_seconds += lost_seconds
            self._gap_count += 1
        if time.monotonic() - self._last_log_time >= LOSS_LOG_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        if unlogged_seconds := self._total_seconds - self._logged_seconds:
            message = "dropped %.2f s of audio (since the start: %.2f s, gaps: %d)"
            logger.warning(message, unlogged_seconds, self._total_seconds, self._gap_count)
            self._logged_seconds, self._last_log_time = self._total_seconds, time.monotonic()


class Listener:
    """Scores a source's blocks, and emits events, levels and state changes to the outputs."""

    def __init__(
        self, recognizer: Recognizer, outputs: Sequence[Output], idle_seconds: float
    ) -> None:
        self._outputs = outputs
        self._timeline = Timeline(recognizer, idle_seconds)
        self._levels = LevelTracker(self._timeline.predict_provisional)
        needs_levels = any(output.needs_levels for output in outputs)
        self._level_interval = LEVEL_INTERVAL_SECONDS if needs_levels else None
        self._monitor = InputMonitor()
        self._losses = LossLogger()
        self._emitted_state = IDLE
        self._is_online: bool | None = None
        self._stop_time = math.inf

    def install_signal_handlers(self) -> None:
        """Make SIGTERM and SIGINT end `run` cleanly. A repeated signal terminates the process."""

        def on_signal(signal_number: int, _frame: object) -> None:
            self._stop_time = time.monotonic() + DRAIN_SECONDS
            signal.signal(signal_number, signal.SIG_DFL)

        signal.signal(signal.SIGINT, on_signal)
        signal.signal(signal.SIGTERM, on_signal)

    def run(self, source: Source) -> None:
        try:
            with closing(source):
                for item in source:
                    if isinstance(item, Block):
                        self._process_block(item)
                    elif item is not None:
                        self._handle_outage(item)
                    for output in self._outputs:
                        output.on_tick(self._monitor.level_db if self._is_online else -math.inf)
                    if time.monotonic() >= self._stop_time:
                        break
                else:
                    if not self._timeline.now:
                        raise SerError("the input ended with no audio. Check its source")
            self._emit_results(self._timeline.flush(), time.time())
            self._emit_level(self._levels.finish_speech(self._timeline.now), time.time())
        finally:
            self._losses.flush()

    def _process_block(self, block: Block) -> None:
        self._set_online(True)
        self._losses.add_loss(block.lost_seconds)
        if fault := self._monitor.check_block(block):
            logger.warning(fault.value)
        for results in self._timeline.feed_block(block, self._level_interval):
            if results is None:
                self._emit_level(self._levels.update_level(self._timeline.now), block.capture_time)
            else:
                self._emit_results(results, block.capture_time)

    def _handle_outage(self, outage: Outage) -> None:
        if self._is_online is False:
            return
        logger.warning("waiting for audio: %s", outage.message)
        if outage.loses_audio:
            self._emit_results(self._timeline.flush(), time.time())
        self._emit_level(self._levels.finish_speech(self._timeline.now), time.time())
        self._timeline.reset_state()
        self._emit_state(IDLE, time.time())
        self._set_online(False)

    def _emit_results(self, results: list[CallResult], timestamp: float) -> None:
        for result in results:
            if isinstance(result, CallEvent):
                self._levels.add_event(result)
                for output in self._outputs:
                    output.on_event(result, result.state, timestamp)
            self._emit_state(result.state, timestamp)

    def _emit_level(self, level: Level | None, timestamp: float) -> None:
        if level:
            for output in self._outputs:
                output.on_level(level, timestamp)

    def _emit_state(self, state: str, timestamp: float) -> None:
        if state != self._emitted_state:
            self._emitted_state = state
            for output in self._outputs:
                output.on_state(state, timestamp)

    def _set_online(self, is_online: bool) -> None:
        if is_online != self._is_online:
            self._is_online = is_online
            for output in self._outputs:
                output.on_availability(is_online)
