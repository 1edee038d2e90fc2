"""The forward pass, from samples to hidden states of shape (frames, hidden_size).

Weights are used as stored. Folding or reordering them would give each process a private copy.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_ser.dsp import framing
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE
from edge_ser.features.whisper.checkpoints import Checkpoint, load_tensors
from edge_ser.typing import FloatArray

MEL_BAND_COUNT = 80
MIN_POWER = 1e-10
MIN_POWER_RATIO = 1e-8  # a dynamic range of 80 dB
LAYER_NORM_EPSILON = 1e-5

HANN_WINDOW = np.hanning(FRAME_LENGTH + 1)[:-1].astype(np.float32)
# erf(x / sqrt 2) as tanh of an odd polynomial, highest power first. This minimax fit bounds the
# error of GELU by 7e-8.
_ERF_COEFFICIENTS = (
    1.813925502e-09,
    -1.337831206e-07,
    3.974069499e-06,
    -5.527337757e-05,
    -3.302673174e-05,
    3.633414916e-02,
    7.978842684e-01,
)
_GELU_BLOCK_SIZE = 32768  # Three arrays of this size fit in the CPU cache.


class EncoderPass:
    """A lazy forward pass over one segment, which runs each layer at most once."""

    def __init__(self, checkpoint: Checkpoint, log_mel: FloatArray) -> None:
        self._tensors = load_tensors(checkpoint)
        self._head_count, self._pooling_depth = checkpoint.head_count, checkpoint.pooling_depth
        hidden = apply_gelu(self._convolve(log_mel, "conv1", stride=1))
        self._states = [apply_gelu(self._convolve(hidden, "conv2", stride=2))]

    def compute_states(self, depth: int) -> FloatArray:
        """Return the hidden states of `transformers`, but without positions at depth 0."""
        for index in range(len(self._states) - 1, depth):
            states = self._states[index]
            if index == 0:
                states = states + self._tensors["embed_positions.weight"][: len(states)]
            if index == self._pooling_depth:
                states = average_frame_pairs(states)
            self._states.append(self._apply_layer(states, f"layers.{index}"))
        return self._states[depth]

    def _apply_layer(self, states: FloatArray, name: str) -> FloatArray:
        normalised = self._apply_layer_norm(states, f"{name}.self_attn_layer_norm")
        output = self._apply_attention(normalised, f"{name}.self_attn")
        output += states
        normalised = self._apply_layer_norm(output, f"{name}.final_layer_norm")
        hidden = apply_gelu(self._apply_linear(normalised, f"{name}.fc1"))
        output += self._apply_linear(hidden, f"{name}.fc2")
        return output

    def _apply_attention(self, states: FloatArray, name: str) -> FloatArray:
        queries, keys, values = (
            self._apply_linear(states, f"{name}.{projection}_proj")
            .reshape(len(states), self._head_count, -1)
            .swapaxes(0, 1)
            for projection in "qkv"
        )
        queries *= queries.shape[-1] ** -0.5
        # Shape (heads, keys, queries), because numpy reduces the last axis much more slowly.
        weights = keys @ queries.swapaxes(1, 2)
        weights -= weights.max(axis=1, keepdims=True)
        np.exp(weights, out=weights)
        context = weights.swapaxes(1, 2) @ values
        context /= weights.sum(axis=1)[..., None]
        return self._apply_linear(context.swapaxes(0, 1).reshape(states.shape), f"{name}.out_proj")

    def _convolve(self, states: FloatArray, name: str, stride: int) -> FloatArray:
        """Unfold windows of three frames, so that the convolution is one matrix product."""
        windows = sliding_window_view(np.pad(states, [(1, 1), (0, 0)]), 3, axis=0)[::stride]
        return self._apply_linear(windows.reshape(len(windows), -1), name)

    def _apply_linear(self, states: FloatArray, name: str) -> FloatArray:
        weight = self._tensors[f"{name}.weight"]
        output: FloatArray = states @ weight.reshape(len(weight), -1).T
        if f"{name}.bias" in self._tensors:
            output += self._tensors[f"{name}.bias"]
        return output

    def _apply_layer_norm(self, states: FloatArray, name: str) -> FloatArray:
        output = normalise_frames(states)
        output *= self._tensors[f"{name}.weight"]
        output += self._tensors[f"{name}.bias"]
        return output


def get_filterbank() -> FloatArray:
    return framing.get_mel_filterbank(MEL_BAND_COUNT, FRAME_LENGTH, 0, SAMPLE_RATE / 2)


def compute_log_mel(samples: FloatArray) -> FloatArray:
    """Return Whisper's input, shape (frames, 80), for 16 kHz samples with a full scale of 1."""
    padded = np.pad(samples, FRAME_LENGTH // 2, mode="reflect")
    frames = framing.split_frames(padded, FRAME_LENGTH, HOP_LENGTH)[:-1]
    mel = framing.compute_power_spectrum(frames, HANN_WINDOW, FRAME_LENGTH) @ get_filterbank()
    floor = max(float(mel.max()) * MIN_POWER_RATIO, MIN_POWER)
    log_mel: FloatArray = np.log10(np.maximum(mel, floor)) / 4 + 1
    return log_mel


def average_frame_pairs(states: FloatArray) -> FloatArray:
    """Halve the frame rate. An odd last frame is kept as it is."""
    pooled = states[::2].copy()
    paired = pooled[: len(states) // 2]
    paired += states[1::2]
    paired *= 0.5
    return pooled


def normalise_frames(states: FloatArray) -> FloatArray:
    """Scale each frame to zero mean and unit variance over its hidden units."""
    centred: FloatArray = states - states.mean(axis=1, keepdims=True)
    variance = np.einsum("fu,fu->f", centred, centred) / states.shape[1]
    centred *= (variance[:, None] + LAYER_NORM_EPSILON) ** -0.5
    return centred


def apply_gelu(states: FloatArray) -> FloatArray:
    """Compute x (1 + erf(x / sqrt 2)) / 2 in place."""
    values = states.reshape(-1)
    for start in range(0, len(values), _GELU_BLOCK_SIZE):
        block = values[start : start + _GELU_BLOCK_SIZE]
        squares = np.square(block)
        gate = squares * _ERF_COEFFICIENTS[0]
        for coefficient in _ERF_COEFFICIENTS[1:-1]:
            gate += coefficient
            gate *= squares
        gate += _ERF_COEFFICIENTS[-1]
        gate *= block
        np.tanh(gate, out=gate)
        gate += 1
        gate *= 0.5
        block *= gate
    return values.reshape(states.shape)
