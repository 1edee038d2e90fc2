"""Downmixing to mono, with correction of inverted polarity."""

import numpy as np

from edge_ser.typing import FloatArray

HALF_LIFE_SECONDS = 10.0
# Inverting an uncorrelated channel gives a power ratio near 1, so it is never inverted.
MIN_POWER_GAIN = 3.0


class Downmixer:
    """Averages the channels of a stream, inverting any that would cancel the others."""

    def __init__(self) -> None:
        self._weights = np.ones(0, np.float32)
        self._covariance = np.zeros((0, 0))

    def downmix(self, samples: FloatArray, sample_rate: int) -> FloatArray:
        """Reduce the next block from (frame_count, channel_count) to (frame_count,)."""
        frame_count, channel_count = samples.shape
        if channel_count == 1 or not frame_count:
            return samples[:, 0]
        if channel_count != len(self._weights):
            self._weights = np.full(channel_count, 1 / channel_count, np.float32)
            self._covariance = np.zeros((channel_count, channel_count))
        with np.errstate(all="ignore"):  # non-finite samples are replaced downstream
            channels = np.ascontiguousarray(samples.T)
            centred = channels - channels.mean(axis=1, keepdims=True)
            if np.isfinite(scatter := centred @ centred.T).all():
                self._covariance *= 0.5 ** (frame_count / sample_rate / HALF_LIFE_SECONDS)
                self._covariance += scatter
                self._update_polarities()
            return samples @ self._weights

    def _update_polarities(self) -> None:
        for channel in reversed(range(len(self._weights))):
            inverted = self._weights.copy()
            inverted[channel] *= -1
            current_power = abs(self._compute_power(self._weights))
            if self._compute_power(inverted) > MIN_POWER_GAIN * current_power:
                self._weights = inverted

    def _compute_power(self, weights: FloatArray) -> float:
        return float(weights @ self._covariance @ weights)
