"""Measures of chaos in a time series, from the distances between its delay vectors.

Distances use the maximum norm, and rates are in nats per sample. Time and memory are quadratic in
the length of the series.
"""

import math

import numpy as np

from edge_ser.typing import FloatArray

MIN_DISTANCE = 1e-7  # keeps logarithms finite


class Attractor:
    """A delay embedding of `series`: vectors of `dimension` samples, `delay` samples apart.

    Vectors within `theiler_window` samples of each other are correlated in time, so they never
    count as neighbours (Theiler, 1986).
    """

    def __init__(self, series: FloatArray, dimension: int, delay: int, theiler_window: int) -> None:
        differences = np.subtract.outer(series, series)
        np.abs(differences, out=differences)
        # Stopping one delay early gives every vector a next coordinate, which the entropy needs.
        count = len(series) - dimension * delay
        distances = np.maximum(differences[:count, :count], MIN_DISTANCE)
        for shift in range(delay, dimension * delay, delay):
            np.maximum(distances, differences[shift:, shift:][:count, :count], out=distances)
        valid_pairs = np.tri(count, k=-theiler_window - 1, dtype=bool)
        self._sorted_distances = np.sort(distances[valid_pairs])
        distances[~(valid_pairs | valid_pairs.T)] = np.inf
        self._distances = distances
        self._next_differences = differences[-count:, -count:]
        self._delay = delay

    def _get_radius(self, fraction: float) -> float:
        """Return the radius r at which the correlation sum C(r) reaches `fraction`."""
        return float(self._sorted_distances[int(fraction * len(self._sorted_distances))])

    def estimate_correlation_dimension(self, min_fraction: float, max_fraction: float) -> float:
        """Return the slope of log C(r) on log r between two values of C (Grassberger-Procaccia)."""
        log_ratio = math.log(self._get_radius(max_fraction) / self._get_radius(min_fraction))
        # An exactly periodic series has equal radii, since its attractor is a finite set of points.
        return math.log(max_fraction / min_fraction) / log_ratio if log_ratio > 0.01 else 0.0

    def estimate_kolmogorov_entropy(self, fraction: float) -> float:
        """Return the lower bound K2: the rate at which the closest `fraction` of pairs diverge."""
        radius = self._get_radius(fraction)
        is_close = self._distances <= radius
        remaining_count = int(np.count_nonzero(self._next_differences[is_close] <= radius))
        return math.log(np.count_nonzero(is_close) / max(1, remaining_count)) / self._delay

    def estimate_lyapunov_exponent(self, steps: range) -> float:
        """Return the largest exponent, from nearest neighbours' divergence (Rosenstein)."""
        start_count = len(self._distances) - steps[-1]
        neighbours = self._distances[:start_count, :start_count].argmin(axis=1)
        offsets = np.array(steps)[:, None]
        divergence = self._distances[np.arange(start_count) + offsets, neighbours + offsets]
        times = offsets[:, 0] - offsets.mean()
        return float(times @ np.log(divergence).mean(axis=1) / (times @ times))
