"""Framing, spectra, pitch tracking and the speech detector. Spectra have shape (bins, frames)."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edge_ser.dsp import framing, pitch
from edge_ser.dsp.dft import get_dft_plan
from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH, SAMPLE_RATE
from edge_ser.dsp.spectrum import MEL_BAND_COUNT, MEL_FLOOR, MEL_RANGE_HZ, PARTIAL_BINS
from edge_ser.typing import FloatArray
from edge_ser.vad import detector
from edge_ser_train.export.graph_builder import Tensor, concatenate

# This divides the length of every segment, and of its padded 4 kHz copy.
BLOCK_LENGTH = 20
Analysis = TypeVar("Analysis")


class Segment:
    """The symbolic counterpart of the runtime's Segment, for a multiple of STEP_LENGTH samples."""

    def __init__(self, samples: Tensor) -> None:
        centred = samples - samples.mean()
        sample_count = samples.get_length().to_float()
        rms = (centred.apply("ReduceSumSquare") / sample_count + 1e-30).sqrt()
        self.samples = centred * (1 / rms)
        self.duration_seconds = sample_count / SAMPLE_RATE
        self._analyses: dict[object, Any] = {}

    def compute_once(self, analyse: Callable[["Segment"], Analysis]) -> Analysis:
        if analyse not in self._analyses:
            self._analyses[analyse] = analyse(self)
        result: Analysis = self._analyses[analyse]
        return result


def compute_differences(values: Tensor, lag: int = 1) -> Tensor:
    """Return differences along the first axis."""
    return values[lag:] - values[:-lag]


def select_or_zero(values: Tensor, mask: Tensor) -> Tensor:
    """Return `values[mask]`, or a single zero if that is empty."""
    selected = values.apply("Compress", mask)
    return selected.pad([0], [1])[: selected.get_length().maximum(1)]


def stack_windows(rows: Tensor, length: int, hop: int) -> Tensor:
    """Flatten each complete window of `length` rows, `hop` rows apart, into one row."""
    starts = ((rows.get_length() + (hop - length)) / hop).make_range() * hop
    return rows[starts[:, None] + np.arange(length)].reshape(0, -1)


def split_frames(samples: Tensor, frame_length: int, hop_length: int) -> Tensor:
    """Return shape (frames, frame_length). Gathering blocks is far faster than single samples."""
    block = gcd(frame_length, hop_length, BLOCK_LENGTH)
    return stack_windows(samples.reshape(-1, block), frame_length // block, hop_length // block)


def compute_power_spectrum(
    frames: Tensor, frame_length: int, fft_size: int, bin_count: int | None = None
) -> Tensor:
    """Map windowed frames, shape (frames, frame_length), to power, shape (bins, frames)."""
    radix = 20 if fft_size % 20 == 0 else 16
    first_matrix, second_matrices, bin_rows = get_dft_plan(
        frame_length, fft_size, bin_count or fft_size // 2 + 1, radix
    )
    k1_count, part_count, _ = second_matrices.shape
    sub_spectra = first_matrix @ frames.transpose().reshape(frame_length // radix, -1)
    parts = second_matrices @ sub_spectra.reshape(k1_count, 2 * radix, -1)
    power: Tensor = (parts * parts).reshape(k1_count, 2, -1).sum(axis=1)
    return power.reshape(k1_count * part_count // 2, -1)[bin_rows]


def apply_pre_emphasis(segment: Segment) -> Tensor:
    samples = segment.samples
    return samples - concatenate((samples[:1], samples[:-1])) * framing.PRE_EMPHASIS


def compute_spectrogram(segment: Segment, hop_length: int, fft_size: int) -> Tensor:
    frames = split_frames(segment.compute_once(apply_pre_emphasis), FRAME_LENGTH, hop_length)
    window = framing.get_hamming_window(FRAME_LENGTH)
    return compute_power_spectrum(frames * window, FRAME_LENGTH, fft_size)


class Spectrum(NamedTuple):
    mel: Tensor
    log_mel: Tensor
    # Shape (frames, bins). This is power, where the runtime has magnitude.
    partials: Tensor


def compute_spectrum(segment: Segment) -> Spectrum:
    power = compute_spectrogram(segment, HOP_LENGTH, FRAME_LENGTH)
    mel = framing.get_mel_filterbank(MEL_BAND_COUNT, FRAME_LENGTH, *MEL_RANGE_HZ).T @ power
    gain = 1 / (mel.reshape(-1).mean() + 1e-24)
    mel *= gain
    partials = power[PARTIAL_BINS].transpose()[::2] * (gain / (SAMPLE_RATE / FRAME_LENGTH))
    return Spectrum(mel, (mel + MEL_FLOOR).log(), partials)


def compute_detector_inputs(segment: Segment) -> Tensor:
    _, log_mel, partials = segment.compute_once(compute_spectrum)
    step_count = log_mel.get_length(1) / 2
    frame_pairs = log_mel.transpose()[: step_count * 2].reshape(-1, 2, MEL_BAND_COUNT)
    bands = frame_pairs.sum(axis=1).reshape(0, -1)
    curvature = detector.get_curvature_matrix(PARTIAL_BINS.stop - PARTIAL_BINS.start)
    ripple = partials[:step_count].sqrt().sqrt() @ curvature
    ripple_norm = (ripple * ripple).sum().sqrt()
    ripple /= ripple_norm + 0.1
    stabilities = [
        (ripple * ripple.pad((lag, 0), (0, 0))[:-lag]).sum() for lag in detector.STABILITY_LAGS
    ]
    comb_responses = ripple @ detector.get_comb_filters().T
    comb_peaks = comb_responses.reshape(0, *detector.COMB_PERIODS_SECONDS.shape).max()
    inputs = concatenate((bands, ripple_norm, *stabilities, comb_peaks.reshape(0, -1)), axis=1)
    return inputs[step_count.maximum(detector.MIN_STEPS).make_range().minimum(step_count - 1)]


def _apply_dense_layers(features: Tensor, layers: Sequence[detector.Layer]) -> Tensor:
    (hidden_weights, hidden_bias), (output_weights, output_bias) = layers
    hidden = (features @ hidden_weights + hidden_bias).apply("Relu")
    return (hidden @ output_weights + output_bias).reshape(1)


def _pool_statistics(inputs: Tensor, activations: Sequence[Tensor]) -> Tensor:
    differences = abs(inputs[detector.DIFFERENCE_LAG :] - inputs[: -detector.DIFFERENCE_LAG])
    statistics = [inputs.get_length().to_float().log().reshape(1, 1)]
    for steps in (inputs, differences, *activations):
        mean = steps.mean(axis=0)
        deviations = steps - mean
        statistics += mean, (deviations * deviations).mean(axis=0).sqrt(), steps.max(axis=0)
    return concatenate(statistics, axis=1)


def compute_speech_logit(segment: Segment) -> Tensor:
    model = detector.load_speech_detector()
    steps = inputs = segment.compute_once(compute_detector_inputs)
    activations = []
    for kernel_size, (weights, bias) in zip(detector.KERNEL_SIZES, model.layers, strict=False):
        steps = (stack_windows(steps, kernel_size, detector.STRIDE) @ weights + bias).apply("Relu")
        activations.append(steps)
    pooled = concatenate((steps.mean(axis=0), steps.max(axis=0)), axis=1)
    logit = _apply_dense_layers(pooled, model.layers[len(activations) :])

    def verify_logit() -> list[Tensor]:
        statistics = _pool_statistics(inputs, activations)
        return [logit.minimum(_apply_dense_layers(statistics, model.verifier_layers))]

    needs_verification = (logit > 0) & (logit < detector.MAX_VERIFIED_LOGIT)
    return logit.graph.add_if(needs_verification, verify_logit, lambda: [logit])[0]


class PitchTrack(NamedTuple):
    f0_hz: Tensor
    periodicity: Tensor
    voiced: Tensor
    spectrum: Tensor


def _decimate(samples: Tensor, taps: FloatArray) -> Tensor:
    phases = taps @ samples.reshape(-1, pitch.DECIMATION).transpose()
    padding = (pitch.WINDOW_LENGTH - FRAME_LENGTH // pitch.DECIMATION) // 2
    delayed = [
        phases[delay].pad([padding + 1 - delay], [padding - 1 + delay])
        for delay in range(len(taps))
    ]
    return delayed[0].apply("Sum", *delayed[1:])


def _select_peaks(autocorrelation: Tensor, level: Tensor, lag_costs: FloatArray) -> Tensor:
    """Return each frame's best lag index, with costs centred on the weighted median lag."""
    graph = level.graph
    peaks = (autocorrelation - lag_costs[0]).argmax()
    weights = level * (autocorrelation.take_along(peaks, 1) - pitch.VOICING_THRESHOLD).maximum(1e-3)
    one_hot = graph.to_tensor(np.eye(len(lag_costs)))[peaks.reshape(-1)]
    cumulative = (weights.reshape(1, -1) @ one_hot)[0].cumsum()
    median_index = (cumulative < cumulative[-1:] / 2).astype(np.int64).sum()
    return (autocorrelation - graph.to_tensor(lag_costs)[median_index]).argmax()


def track_pitch(samples: Tensor, hop_length: int = HOP_LENGTH) -> PitchTrack:
    taps, window, _, level_weights, autocorrelation_matrix, lag_costs = pitch.get_pitch_tables()
    frames = split_frames(_decimate(samples, taps), len(window), hop_length // pitch.DECIMATION)
    power = compute_power_spectrum(frames * window.T, len(window), pitch.FFT_SIZE, pitch.BIN_COUNT)
    magnitudes = power.sqrt()
    level = (level_weights[None] @ magnitudes).transpose() + 1e-12
    autocorrelation = (magnitudes.transpose() @ autocorrelation_matrix) * (1 / level)
    peaks = _select_peaks(autocorrelation, level, lag_costs)

    # Parabolic interpolation of each peak.
    neighbour_indices = (peaks + np.arange(-1, 2)).minimum(len(lag_costs) - 1)
    neighbourhood = autocorrelation.take_along(neighbour_indices, 1).transpose()
    left, periodicity, right = neighbourhood[0], neighbourhood[1], neighbourhood[2]
    curvature = (left + right - 2 * periodicity).minimum(-1e-6)
    offset = (0.5 * (left - right) / curvature).clip(-0.5, 0.5)
    lags = samples.graph.to_tensor(pitch.LAGS)[peaks.reshape(-1)]
    f0_hz = pitch.DECIMATED_RATE / (lags + pitch.LAG_STEP * offset)

    level = level.reshape(-1)
    is_audible = level > pitch.MIN_VOICED_LEVEL * level.max()
    is_candidate = (periodicity > pitch.VOICING_THRESHOLD) & is_audible
    is_smooth = abs(compute_differences(f0_hz)) < pitch.MAX_PITCH_STEP * f0_hz[1:]
    is_linked = is_smooth & is_candidate[1:] & is_candidate[:-1]
    edge = samples.graph.to_tensor([False], bool)
    voiced = concatenate((is_linked, edge)) | concatenate((edge, is_linked))
    return PitchTrack(f0_hz, periodicity, voiced, magnitudes)
