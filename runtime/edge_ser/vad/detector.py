"""A small convolutional network that classifies a segment as speech or non-speech.

Its input has one row per step of 20 ms (two frames): the log-mel spectrum, the strength of the
harmonic ripple, its stability over time (high for musical notes), and comb filter responses.
"""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from edge_ser.dsp.framing import FRAME_LENGTH, SAMPLE_RATE, get_mean_weights, split_frames
from edge_ser.dsp.segment import Segment
from edge_ser.dsp.spectrum import MEL_BAND_COUNT, PARTIAL_BINS, compute_spectrum
from edge_ser.io.files import compute_checksum
from edge_ser.io.npz import BUNDLED_DIRECTORY, load_arrays
from edge_ser.typing import Array, FloatArray

DETECTOR_PATH = BUNDLED_DIRECTORY / "detector.npz"
# In steps.
STABILITY_LAGS = (1, 3, 8)
# From 1,000 Hz to 95 Hz. Each of the four rows gives one input: its maximum response.
COMB_PERIODS_SECONDS = np.linspace(1e-3, 10.5e-3, 64).reshape(4, -1)
INPUT_SIZE = MEL_BAND_COUNT + 1 + len(STABILITY_LAGS) + len(COMB_PERIODS_SECONDS)
# Vocal effort moves energy from about 350 Hz to 1 to 3 kHz, and raises the pitch above 300 Hz.
# These inputs survive a telephone line.
EFFORT_WEIGHTS = np.zeros(INPUT_SIZE, np.float32)
EFFORT_WEIGHTS[4:7], EFFORT_WEIGHTS[12:27] = -1 / 3, 1 / 15
EFFORT_WEIGHTS[-len(COMB_PERIODS_SECONDS)] = 15
KERNEL_SIZES = (4, 5)
STRIDE = 2
# The receptive field of the two convolutions.
MIN_STEPS = KERNEL_SIZES[0] + STRIDE * (KERNEL_SIZES[1] - 1)
NETWORK_LAYER_COUNT = len(KERNEL_SIZES) + 2
VERIFIER_PREFIX = "verifier_"
# Most speech has a higher logit and skips the verifier. 97% of accepted cries have a lower one.
MAX_VERIFIED_LOGIT = 7.0
# In steps.
DIFFERENCE_LAG = 2

# Weights, shape (input_size, output_size), and bias.
Layer = tuple[FloatArray, FloatArray]


def compute_detector_inputs(segment: Segment) -> FloatArray:
    """Return the inputs, shape (step_count, INPUT_SIZE), edge-padded to MIN_STEPS."""
    _, log_mel, partials = segment.compute_once(compute_spectrum)
    step_count = log_mel.shape[1] // 2
    padded = np.zeros((max(step_count, MIN_STEPS), INPUT_SIZE), np.float32)
    inputs, log_mel = padded[:step_count], log_mel[:, : 2 * step_count]
    np.add(log_mel[:, 0::2], log_mel[:, 1::2], out=inputs[:, :MEL_BAND_COUNT].T)
    # The second difference over frequency keeps the partials and removes the spectral envelope.
    ripple = np.sqrt(partials[:step_count]).dot(get_curvature_matrix(partials.shape[1]))
    ones = np.ones(ripple.shape[1], np.float32)
    inputs[:, MEL_BAND_COUNT] = ripple_norm = np.sqrt(np.square(ripple).dot(ones))
    ripple /= (ripple_norm + 0.1)[:, None]
    for column, lag in enumerate(STABILITY_LAGS, MEL_BAND_COUNT + 1):
        inputs[lag:, column] = (ripple[lag:] * ripple[:-lag]).dot(ones)
    responses = get_comb_filters().dot(ripple.T).reshape(*COMB_PERIODS_SECONDS.shape, step_count)
    inputs[:, -len(COMB_PERIODS_SECONDS) :] = np.maximum.reduce(responses, axis=1).T
    padded[step_count:] = padded[step_count - 1]
    return padded


def estimate_vocal_effort(segment: Segment) -> float:
    """Return a score, independent of gain, of about 3 for ordinary speech and 11 for a shout."""
    inputs = segment.compute_once(compute_detector_inputs)
    return float(get_mean_weights(len(inputs)).dot(inputs.dot(EFFORT_WEIGHTS)))


@cache
def get_curvature_matrix(bin_count: int) -> FloatArray:
    """Return the second-difference operator, shape (bin_count, bin_count - 2)."""
    return np.diff(np.eye(bin_count, dtype=np.float32), 2)


@cache
def get_comb_filters() -> FloatArray:
    """Return the ripple of each period's harmonics, shape (period_count, bin_count - 2)."""
    bin_hz = np.arange(PARTIAL_BINS.start + 1, PARTIAL_BINS.stop - 1) * (SAMPLE_RATE / FRAME_LENGTH)
    phases = 2 * np.pi * np.outer(COMB_PERIODS_SECONDS, bin_hz)
    filters: FloatArray = -np.cos(phases).astype(np.float32)
    return filters


def unfold_steps(steps: FloatArray, kernel_size: int) -> FloatArray:
    """Return one row per window of `kernel_size` steps, so a convolution is a matrix product."""
    channel_count = steps.shape[1]
    return split_frames(steps.ravel(), kernel_size * channel_count, STRIDE * channel_count).copy()


def get_layers(weights: Mapping[str, Array], prefix: str, layer_count: int) -> list[Layer]:
    return [
        (weights[f"{prefix}weights{index}"], weights[f"{prefix}bias{index}"])
        for index in range(layer_count)
    ]


def apply_dense_layers(features: FloatArray, layers: Sequence[Layer]) -> float:
    """Return the scalar output of a ReLU layer followed by a linear layer."""
    (hidden_weights, hidden_bias), (output_weights, output_bias) = layers
    hidden = np.maximum(features.dot(hidden_weights) + hidden_bias, 0)
    return float(hidden.dot(output_weights).item() + output_bias.item())


def run_network(inputs: FloatArray, layers: Sequence[Layer]) -> tuple[float, list[FloatArray]]:
    """Return the network's log-odds of speech, and each convolution's activations."""
    steps, activations = inputs, []
    for kernel_size, (weights, bias) in zip(KERNEL_SIZES, layers, strict=False):
        steps = unfold_steps(steps, kernel_size).dot(weights)
        steps += bias
        activations.append(np.maximum(steps, np.zeros(len(bias), np.float32), out=steps))
    pooled = np.concatenate((get_mean_weights(len(steps)).dot(steps), np.maximum.reduce(steps)))
    return apply_dense_layers(pooled, layers[len(KERNEL_SIZES) :]), activations


def pool_statistics(inputs: FloatArray, activations: Sequence[FloatArray]) -> FloatArray:
    """Return the verifier's input: the log of the step count, then statistics over time.

    They are each channel's mean, standard deviation and maximum, for the inputs, their absolute
    differences and the activations. A cry changes its spectrum less than speech does.
    """
    differences = np.abs(inputs[DIFFERENCE_LAG:] - inputs[:-DIFFERENCE_LAG])
    statistics = [np.log([len(inputs)], dtype=np.float32)]
    for steps in (inputs, differences, *activations):
        mean_weights = get_mean_weights(len(steps))
        mean = mean_weights.dot(steps)
        std = np.sqrt(mean_weights.dot(np.square(steps - mean)))
        statistics += mean, std, np.maximum.reduce(steps)
    return np.concatenate(statistics)


class SpeechDetector:
    """A network that classifies a segment, and a verifier that rejects infants' cries.

    The network has two convolutions, mean and max pooling over time, and two dense layers. The
    verifier has two dense layers.
    """

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.layers = get_layers(weights, "", NETWORK_LAYER_COUNT)
        self.verifier_layers = get_layers(weights, VERIFIER_PREFIX, 2)
        self.checksum = compute_checksum(
            b"".join(weights[key].tobytes() for key in sorted(weights))
        )

    def compute_logit(self, inputs: FloatArray) -> float:
        """Return the log-odds of speech for the output of `compute_detector_inputs`."""
        logit, activations = run_network(inputs, self.layers)
        if not 0 < logit < MAX_VERIFIED_LOGIT:
            return logit
        statistics = pool_statistics(inputs, activations)
        return min(logit, apply_dense_layers(statistics, self.verifier_layers))

    def is_speech(self, segment: Segment) -> bool:
        return self.compute_logit(segment.compute_once(compute_detector_inputs)) > 0


@cache
def load_speech_detector() -> SpeechDetector:
    return SpeechDetector(load_arrays(DETECTOR_PATH))
