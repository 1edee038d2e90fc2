"""Echo suppression: replaces the far end's echo on the near-end channel with comfort noise.

An echo's level envelope follows the far end's after a fixed delay. Unlike the waveform, the
envelope survives codecs and jitter, and it distinguishes an echo from quiet double talk.
Levels are in dB, and times are in frames of about 10 ms.
"""

import numpy as np

from edge_ser.calls.channels.windows import Window
from edge_ser.typing import BoolArray, FloatArray

MAX_DELAY_FRAMES = 80
MIN_RETURN_LOSS_DB = 9
_DELTA_FRAMES = 3
_ACTIVE_RANGE_DB = 25
_MIN_ACTIVE_FRAMES = 30
_MIN_CORRELATION = 0.4
# The correlation times the square root of the frame count. Unrelated speech stays below this.
_MIN_Z_SCORE = 6.5
# Near-end speech exceeds the predicted echo by the margin for at least this many frames.
_NEAR_END_MARGIN_DB = 9
_MIN_NEAR_END_FRAMES = 4
_DECAY_DB_PER_FRAME = 1.5
_GUARD_FRAMES = 10


def suppress_echo(window: Window, channel: int) -> FloatArray:
    """Return the core samples of `channel`, with comfort noise in frames that hold only echo."""
    samples: FloatArray = window.samples[channel, window.core]
    if len(window.samples) == 1 or window.powers.shape[1] <= _MIN_ACTIVE_FRAMES:
        return samples
    levels_db = 10 * np.log10(window.powers + np.roll(window.powers, 1, axis=1))
    near_end_db = levels_db[channel]
    estimates = [_estimate_echo(far, near_end_db) for far in np.delete(levels_db, channel, axis=0)]
    echoes_db = [estimate for estimate in estimates if estimate is not None]
    if not echoes_db:
        return samples
    frame_mask = _find_echo_frames(near_end_db, np.max(echoes_db, axis=0))[window.core_frames]
    sample_mask = np.zeros(len(samples), bool)
    sample_mask[: len(frame_mask) * window.hop_length] = np.repeat(frame_mask, window.hop_length)
    return np.where(sample_mask, _make_comfort_noise(window, channel), samples)


def limit_decay(levels_db: FloatArray, db_per_frame: float) -> FloatArray:
    """Return the peak envelope of `levels_db` that falls by at most `db_per_frame`."""
    ramp = db_per_frame * np.arange(len(levels_db))
    envelope_db: FloatArray = np.maximum.accumulate(levels_db + ramp) - ramp
    return envelope_db


def _estimate_echo(far_end_db: FloatArray, near_end_db: FloatArray) -> FloatArray | None:
    """Return the echo's predicted level in each frame, or None if there is no echo."""
    far_active = far_end_db > np.sort(far_end_db)[-_MIN_ACTIVE_FRAMES] - _ACTIVE_RANGE_DB
    # Frames with near-end speech carry no information about the echo path.
    near_quiet = near_end_db < _compute_running_max(far_end_db) - MIN_RETURN_LOSS_DB
    far_deltas = _compute_deltas(far_end_db) * far_active
    near_deltas = _compute_deltas(near_end_db) * near_quiet
    far_energies = _compute_cross_correlation(far_deltas**2, near_quiet)
    near_energies = _compute_cross_correlation(far_active, near_deltas**2)
    products = _compute_cross_correlation(far_deltas, near_deltas)
    correlations = products / np.sqrt(far_energies * near_energies + 1)
    z_scores = correlations * np.sqrt(_compute_cross_correlation(far_active, near_quiet))
    delay = int(z_scores.argmax())
    if z_scores[delay] < _MIN_Z_SCORE or correlations[delay] < _MIN_CORRELATION:
        return None
    usable = far_active & np.roll(near_quiet, -delay)
    losses_db = (far_end_db - np.roll(near_end_db, -delay))[usable]
    return_loss_db = np.sort(losses_db)[len(losses_db) // 2]
    if return_loss_db < MIN_RETURN_LOSS_DB:
        return None
    delayed_db = np.concatenate((np.full(delay, far_end_db[0]), far_end_db, far_end_db[-1:]))
    # Advance by one frame, which is the resolution of the delay.
    envelope_db = limit_decay(delayed_db, _DECAY_DB_PER_FRAME)[1 : len(far_end_db) + 1]
    echo_db: FloatArray = envelope_db - return_loss_db
    return echo_db


def _find_echo_frames(near_end_db: FloatArray, echo_db: FloatArray) -> BoolArray:
    """Return a mask of the frames that have echo and are not adjacent to near-end speech."""
    floor_db = np.sort(near_end_db)[len(near_end_db) // 10]
    exceeds_echo = near_end_db > np.maximum(echo_db, floor_db) + _NEAR_END_MARGIN_DB
    run_counts = np.convolve(exceeds_echo, np.ones(_MIN_NEAR_END_FRAMES), "same")
    is_speech = run_counts == _MIN_NEAR_END_FRAMES
    is_guarded = np.convolve(is_speech, np.ones(2 * _GUARD_FRAMES + 1), "same") > 0
    is_echo: BoolArray = (echo_db > floor_db - _NEAR_END_MARGIN_DB) & ~is_guarded
    return is_echo


def _make_comfort_noise(window: Window, channel: int) -> FloatArray:
    """Tile a quiet 0.1 s of the channel, aligned so that mains hum keeps its phase."""
    period = max(window.sample_rate // 10, 1)
    frame_count = -(-period // window.hop_length)
    powers = np.convolve(window.powers[channel], np.ones(frame_count), "valid")
    # Use the 4th percentile, because the minimum on a real line is a lost packet.
    start = int(powers.argsort(kind="stable")[len(powers) // 25]) * window.hop_length
    noise = np.roll(window.samples[channel, start : start + period], start - window.core.start)
    core_length = window.core.stop - window.core.start
    return np.tile(noise, core_length // period + 1)[:core_length]


def _compute_deltas(levels_db: FloatArray) -> FloatArray:
    """Return level differences, clipped so that no single onset dominates a correlation."""
    deltas: FloatArray = np.clip(levels_db - np.roll(levels_db, _DELTA_FRAMES), -6, 6)
    return deltas


def _compute_running_max(levels_db: FloatArray) -> FloatArray:
    """Return the maximum over at least the last MAX_DELAY_FRAMES frames."""
    maxima, span = levels_db.copy(), 1
    while span < MAX_DELAY_FRAMES:
        maxima[span:] = np.maximum(maxima[span:], maxima[:-span])
        span *= 2
    return maxima


def _compute_cross_correlation(
    far_end: FloatArray | BoolArray, near_end: FloatArray | BoolArray
) -> FloatArray:
    """Return the sum of `far_end[t] * near_end[t + delay]` for each delay."""
    padded = np.concatenate((near_end.astype(np.float32), np.zeros(MAX_DELAY_FRAMES, np.float32)))
    sums: FloatArray = np.correlate(padded, far_end.astype(np.float32), "valid")
    return sums
