"""Detects channels with the same waveform, as when one microphone is saved as stereo."""

import numpy as np

from edge_ser.calls.channels.echo import MIN_RETURN_LOSS_DB
from edge_ser.calls.channels.windows import Window

_MIN_CORRELATION = 0.95
# A weaker duplicate is an echo, and the louder channel must be scored.
_MIN_POWER_RATIO = 10 ** (-MIN_RETURN_LOSS_DB / 10)
_BLOCK_FRAMES = 50
# A block's residual may reach these fractions of its power and of the loudest block's, summed.
_MAX_RESIDUAL_RATIO = 0.25
_MAX_RESIDUAL_PEAK_RATIO = 10 ** (-35 / 10)
_MIN_DUPLICATED_FRACTION = 0.95


class DuplicateTracker:
    """Accumulates how much of each channel's energy duplicates each lower-numbered channel."""

    def __init__(self, channel_count: int) -> None:
        self._total_energies = [0.0] * channel_count
        self._duplicated_energies = [[0.0] * channel for channel in range(channel_count)]

    def update(self, window: Window) -> set[int]:
        """Accumulate `window`, and return the channels that are duplicates in it."""
        duplicates = set()
        for channel in range(1, len(self._total_energies)):
            energy = float(window.powers[channel, window.core_frames].sum())
            self._total_energies[channel] += energy
            for original in range(channel):
                if is_duplicate(window, original, channel):
                    self._duplicated_energies[channel][original] += energy
                    duplicates.add(channel)
                    break
        return duplicates

    def find_original(self, channel: int) -> int | None:
        """Return the channel that nearly all of `channel` duplicates, if there is one."""
        for original, energy in enumerate(self._duplicated_energies[channel]):
            if energy > self._total_energies[channel] * _MIN_DUPLICATED_FRACTION:
                return original
        return None


def is_duplicate(window: Window, original: int, channel: int) -> bool:
    """Return whether `channel` equals `original` up to gain, polarity and codec noise."""
    reference, candidate = window.frames[original].ravel(), window.frames[channel].ravel()
    reference_energy, candidate_energy = float(reference @ reference), float(candidate @ candidate)
    product = float(reference @ candidate)
    min_energy, max_energy = sorted((reference_energy, candidate_energy))
    if min_energy <= max_energy * _MIN_POWER_RATIO:
        return False
    if product**2 < _MIN_CORRELATION**2 * reference_energy * candidate_energy:
        return False
    # Test each block, so that loud music on both channels does not mask a few words on one.
    gain = np.float32(product / reference_energy)
    residual = window.frames[channel] - window.frames[original] * gain
    block_starts = np.arange(0, len(residual), _BLOCK_FRAMES)
    residual_energies = np.add.reduceat(np.einsum("fs,fs->f", residual, residual), block_starts)
    energies = np.add.reduceat(window.powers[channel], block_starts)
    limits = energies * _MAX_RESIDUAL_RATIO + energies.max() * _MAX_RESIDUAL_PEAK_RATIO
    return bool((residual_energies < limits).all())
