import logging

import numpy as np
import pytest
from scipy.signal import resample_poly

from edge_ser import Event, Recognizer
from edge_ser.listen.loop import LossLogger, Timeline
from edge_ser.listen.source import Block

YEAR_SECONDS = 365 * 86400


@pytest.mark.parametrize("sample_rate", [16000, 48000])
@pytest.mark.parametrize("gap_seconds", [2.5, YEAR_SECONDS])
def test_timeline_keeps_time_across_gap_and_rate_change(clips, gap_seconds, sample_rate):
    samples = (clips[0][:48000] / 32768).astype(np.float32)[:, None]
    timeline = Timeline(Recognizer())
    blocks = [
        Block(samples, 16000, 0.0),
        Block(resample_poly(samples, sample_rate, 16000), sample_rate, 0.0, gap_seconds),
    ]
    results = [item for block in blocks for batch in timeline.feed_block(block) for item in batch]
    events = [result for result in results + timeline.flush() if isinstance(result, Event)]
    assert timeline.now == pytest.approx(6 + gap_seconds, abs=1e-6)
    reference = [event for event in events if event.start < 3][-1]
    shifted_times = (events[-1].start - 3 - gap_seconds, events[-1].end - 3 - gap_seconds)
    assert shifted_times == pytest.approx((reference.start, reference.end), abs=0.1)


def test_loss_logger_counts_every_gap_and_rate_limits_messages(caplog):
    losses = LossLogger()
    with caplog.at_level(logging.WARNING):
        for lost_seconds in [0, 0.5, 0, 0.25, 0.25]:
            losses.add_loss(lost_seconds)
        losses.flush()
    assert caplog.messages == [
        "dropped 0.50 s of audio (since the start: 0.50 s, gaps: 1)",
        "dropped 0.50 s of audio (since the start: 1.00 s, gaps: 3)",
    ]
