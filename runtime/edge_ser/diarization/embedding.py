"""A small network that computes a speaker embedding for each 80 ms step of speech.

Embeddings of one speaker, summed over several steps, have a high cosine similarity. An embedding's
norm is its reliability, so pauses and noise contribute little to the sum.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np

from edge_ser.dsp import framing
from edge_ser.io.files import compute_checksum
from edge_ser.io.npz import BUNDLED_DIRECTORY, load_arrays
from edge_ser.typing import Array, FloatArray

WEIGHTS_PATH = BUNDLED_DIRECTORY / "voices.npz"
# 40 ms frames and 64 bands resolve the harmonics, and so the pitch.
FRAME_LENGTH, HOP_LENGTH = 640, 320
BAND_COUNT = 64
BAND_RANGE_HZ = (90.0, 3800.0)
FRAMES_PER_STEP = 4
STEP_LENGTH = FRAMES_PER_STEP * HOP_LENGTH
STEP_SECONDS = STEP_LENGTH / framing.SAMPLE_RATE
_WINDOW = np.hanning(FRAME_LENGTH).astype(np.float32)
_MIN_POWER_RATIO = 3e-5  # -45 dB
_CONTEXT_FRAMES = 15


def compute_mel_powers(samples: FloatArray) -> FloatArray:
    """Return the mel spectrogram, shape (len(samples) // HOP_LENGTH, BAND_COUNT)."""
    padded = np.zeros(len(samples) + FRAME_LENGTH - HOP_LENGTH, np.float32)
    padded[HOP_LENGTH // 2 : -HOP_LENGTH // 2] = framing.apply_pre_emphasis(samples)
    frames = framing.split_frames(padded, FRAME_LENGTH, HOP_LENGTH)
    powers = framing.compute_power_spectrum(frames, _WINDOW, FRAME_LENGTH)
    filterbank = framing.get_mel_filterbank(BAND_COUNT, FRAME_LENGTH, *BAND_RANGE_HZ)
    bin_count = FRAME_LENGTH // 4  # The filters are zero above 4 kHz.
    return powers[:, :bin_count] @ filterbank[:bin_count]


def compute_network_inputs(mel_powers: FloatArray) -> FloatArray:
    """Return gain-invariant inputs, shape (frame_count, BAND_COUNT + 1).

    They are each frame's log spectral shape, and its log power relative to the 0.3 s either side.
    """
    powers = mel_powers.mean(axis=1) + np.float32(1e-12)
    context_powers = np.convolve(powers, np.ones(2 * _CONTEXT_FRAMES + 1, np.float32))
    context_powers = context_powers[_CONTEXT_FRAMES:-_CONTEXT_FRAMES]
    inputs = np.empty((len(mel_powers), BAND_COUNT + 1), np.float32)
    inputs[:, :BAND_COUNT] = np.log(mel_powers / powers[:, None] + _MIN_POWER_RATIO) / 3 + 0.8
    inputs[:, BAND_COUNT] = np.log(powers / context_powers + _MIN_POWER_RATIO) / 2 + 2.5
    return inputs


class EmbeddingNetwork:
    """Dense ReLU layers. A layer with n times the preceding width stacks n consecutive rows."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self._layers = [
            (weights[f"weights{index}"].astype(np.float32, copy=False), weights[f"bias{index}"])
            for index in range(len(weights) // 2)
        ]
        self.checksum = compute_checksum(self._layers[-1][0].tobytes())

    def forward(self, inputs: FloatArray) -> FloatArray:
        """Map FRAMES_PER_STEP rows of `compute_network_inputs` to each output row."""
        activations = inputs
        for index, (weights, bias) in enumerate(self._layers):
            if index > 0:
                np.maximum(activations, 0, out=activations)
            activations = activations.reshape(-1, len(weights)) @ weights
            activations += bias
        return activations

    def compute_outputs(self, samples: FloatArray) -> FloatArray:
        """Return a row per complete step: the embedding, then the logit of overlapped speech."""
        length = len(samples) // STEP_LENGTH * STEP_LENGTH
        return self.forward(compute_network_inputs(compute_mel_powers(samples[:length])))


@cache
def load_embedding_network() -> EmbeddingNetwork:
    return EmbeddingNetwork(load_arrays(WEIGHTS_PATH))
