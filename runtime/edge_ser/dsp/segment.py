"""A normalised speech segment, with a cache of its analyses."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray

Analysis = TypeVar("Analysis")


class Segment:
    """`samples` are at 16 kHz, normalised to zero mean and an RMS of 1.

    `start` and `end` are in seconds from the start of the stream. `end` includes the segmenter's
    hangover, so `end - start` may exceed `duration_seconds`.
    """

    def __init__(self, samples: FloatArray, start: float = 0.0, end: float | None = None) -> None:
        normalised = samples - np.float32(np.add.reduce(samples) / len(samples))
        normalised *= (float(normalised @ normalised) / len(samples) + 1e-30) ** -0.5
        self.samples: FloatArray = normalised
        self.duration_seconds = len(samples) / SAMPLE_RATE
        self.start = round(start, 3)
        self.end = round(end or start + self.duration_seconds, 3)
        self._analyses: dict[object, Any] = {}

    def compute_once(self, analyse: Callable[["Segment"], Analysis]) -> Analysis:
        """Return `analyse(self)`, cached so that the detector and feature groups can reuse it."""
        if analyse not in self._analyses:
            self._analyses[analyse] = analyse(self)
        result: Analysis = self._analyses[analyse]
        return result
