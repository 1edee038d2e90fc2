"""Converters for the `voice` and `voice2` feature sets. Contours have shape (rows, frames)."""

from functools import partial
from typing import NamedTuple

import numpy as np

from edge_ser.dsp.pitch import BIN_COUNT
from edge_ser.dsp.spectrum import MEL_FLOOR
from edge_ser.features.voice import correlations, functionals, kernels
from edge_ser.features.voice.descriptors import (
    HARMONIC_BINS_PER_HZ,
    HEARING_FLOOR,
    MIN_ENERGY_BIN,
    MIN_VOICED_FRAMES,
    PITCH_DEPENDENT,
    PROSODY_NAMES,
    QUALITY_NAMES,
    ROWS,
    TELEPHONE_BAND_COUNT,
    get_mel_projections,
)
from edge_ser.features.voice.functionals import MODULATION_FFT_SIZE
from edge_ser.features.voice.intonation import GLIDE_FRAMES
from edge_ser_train.export.graph_builder import Tensor, concatenate
from edge_ser_train.export.pipeline import dsp
from edge_ser_train.export.pipeline.dsp import Segment, compute_differences, select_or_zero
from edge_ser_train.export.pipeline.registry import GroupSubset, register_converter

_KERNEL_BANKS = {bank.group.id: bank for bank in kernels.BANKS}
_CORRELATIONS = {spec.group.id: spec for spec in (correlations.SIMULTANEOUS, *correlations.LAGGED)}


class Descriptors(NamedTuple):
    centred: Tensor
    means: Tensor
    voicing: Tensor
    voiced_indices: Tensor


def _compute_loudness_contours(mel: Tensor) -> dict[str, Tensor]:
    _, moment_matrix = get_mel_projections()
    compressed = (mel[:TELEPHONE_BAND_COUNT] + HEARING_FLOOR).sqrt().sqrt() - HEARING_FLOOR**0.25
    total, first_moment = moment_matrix[:1] @ compressed, moment_matrix[1:] @ compressed
    mean_total = total.mean() + 1e-4
    floored_total = total + 0.2 * mean_total
    compressed /= floored_total
    flux = abs(compressed[:, 1:] - compressed[:, :-1]).sum(axis=0).pad((0, 1), (0, 0), "edge")
    return {"loudness": total / mean_total, "centroid": first_moment / floored_total, "flux": flux}


def _interpolate(values: Tensor, mask: Tensor, indices: Tensor) -> Tensor:
    """Interpolate linearly between the values at `indices`, where `mask` is 1."""
    ranks = mask.cumsum().astype(np.int64)
    left, right = indices[(ranks - 1).maximum(0)], indices[ranks.minimum(indices.get_length() - 1)]
    offsets = (values.get_length().make_range() - left).to_float()
    start = values[left]
    return start + offsets / (right - left).to_float().maximum(1) * (values[right] - start)


def _build_descriptors(
    segment: Segment, pitch_contours: dict[str, Tensor], voiced_indices: Tensor
) -> Descriptors:
    """Stack and centre the contours, with zeros for those missing from `pitch_contours`."""
    mel, log_mel, _ = segment.compute_once(dsp.compute_spectrum)
    envelope_matrix, _ = get_mel_projections()
    by_name = _compute_loudness_contours(mel)
    by_name |= dict.fromkeys(PITCH_DEPENDENT, by_name["loudness"] * 0) | pitch_contours
    rows = [by_name[name].reshape(1, -1) for name in PROSODY_NAMES + QUALITY_NAMES]
    contours = concatenate((*rows, envelope_matrix @ log_mel))
    means = contours.mean()
    return Descriptors(contours - means, means, by_name["voicing"].reshape(-1), voiced_indices)


def _compute_without_pitch(segment: Segment) -> Descriptors:
    return _build_descriptors(segment, {}, segment.samples.graph.to_index(0))


def _compute_with_pitch(segment: Segment) -> Descriptors:
    track = dsp.track_pitch(segment.samples)
    voicing = track.voiced.to_float()
    _, fallback_indices = (-track.periodicity).select_smallest(MIN_VOICED_FRAMES)
    fallback = (voicing * 0).apply("ScatterElements", fallback_indices, np.ones(MIN_VOICED_FRAMES))
    voiced_mask = (voicing.sum() < MIN_VOICED_FRAMES).where(fallback, voicing)
    voiced_indices = voiced_mask.find_nonzero()
    pitch = _interpolate((track.f0_hz / 100).log() * (12 / np.log(2)), voiced_mask, voiced_indices)

    passband = track.spectrum[MIN_ENERGY_BIN:]
    power = (passband * passband).sum(axis=0)
    energy = (power / (power.mean() + 1e-22) + MEL_FLOOR).log()
    bins = (HARMONIC_BINS_PER_HZ * track.f0_hz + 0.5).astype(np.int64).minimum(BIN_COUNT - 1)
    levels = (track.spectrum.take_along(bins, 0) + 0.01 * power.sqrt() + 1e-9).log()
    ratios = -compute_differences(levels) * voicing
    contours = pitch, energy, track.periodicity, voicing, ratios[0], ratios[1]
    pitch_contours = dict(zip(PITCH_DEPENDENT, contours, strict=True))
    return _build_descriptors(segment, pitch_contours, voiced_indices)


def get_descriptors(segment: Segment, tracks_pitch: bool) -> Descriptors:
    return segment.compute_once(_compute_with_pitch if tracks_pitch else _compute_without_pitch)


def _select_descriptors(segment: Segment, subset: GroupSubset) -> Descriptors:
    """Return only the rows that the subset summarises. Their names prefix the feature names."""
    feature_names = [subset.group.names[index] for index in subset.indices]
    rows = [
        row
        for name, row in ROWS.items()
        if any(feature_name.startswith(f"{name}_") for feature_name in feature_names)
    ]
    descriptors = get_descriptors(segment, subset.tracks_pitch)
    return descriptors._replace(centred=descriptors.centred[rows], means=descriptors.means[rows])


def _get_percentile_indices(count: Tensor) -> Tensor:
    positions = (count - 1).to_float() * functionals.PERCENTILE_RANKS / 100
    return positions.apply("Round").astype(np.int64)


def _compute_positions(voicing: Tensor) -> Tensor:
    """Return each frame's position in the segment, from 0 to 1, shape (frames, 1)."""
    frame_count = voicing.get_length().to_float()
    return (frame_count.make_range()[:, None] + 0.5) / frame_count


@register_converter("moments")
def convert_moments(segment: Segment, subset: GroupSubset) -> Tensor:
    centred, means, _, voiced_indices = _select_descriptors(segment, subset)
    voiced = centred.transpose()[voiced_indices]
    voiced_means = voiced.mean(axis=0).reshape(-1, 1)
    voiced_variances = (voiced * voiced).mean(axis=0).reshape(-1, 1) - voiced_means * voiced_means
    variances = concatenate(((centred * centred).mean(), voiced_variances))
    return concatenate((means, voiced_means, (abs(variances) + 1e-3).log() / 2))


@register_converter("percentiles")
def convert_percentiles(segment: Segment, subset: GroupSubset) -> Tensor:
    centred = _select_descriptors(segment, subset).centred
    frame_count = centred.get_length(1)
    return centred.select_smallest(frame_count)[0][:, _get_percentile_indices(frame_count)]


@register_converter("changes")
def convert_changes(segment: Segment, subset: GroupSubset) -> Tensor:
    centred, _, voicing, _ = _select_descriptors(segment, subset)
    deltas = centred[:, 1:] - centred[:, :-1]
    later, earlier = deltas[:, 1:], deltas[:, :-1]
    change, roughness = later + earlier, later - earlier
    weights = voicing[1:-1] + 1e-3
    powers = (change * change).mean(), (roughness * roughness * weights).sum() / weights.sum()
    return (concatenate(powers) + 1e-4).log() / 2


@register_converter("means_by_loudness")
def convert_means_by_loudness(segment: Segment, subset: GroupSubset) -> Tensor:
    centred, _, voicing, _ = _select_descriptors(segment, subset)
    loudness = get_descriptors(segment, subset.tracks_pitch).centred[ROWS["loudness"]]
    _, order = loudness.select_smallest(loudness.get_length())
    levels = list(range(len(functionals.LOUDNESS_LEVELS)))
    triangles = (1 - abs(_compute_positions(voicing) * (len(levels) - 1) - levels)).maximum(0)
    return centred.transpose()[order].transpose() @ (triangles / triangles.sum(axis=0))


@register_converter("contours")
def convert_contour_dct(segment: Segment, subset: GroupSubset) -> Tensor:
    centred, _, voicing, _ = _select_descriptors(segment, subset)
    terms = np.arange(1, functionals.DCT_TERM_COUNT + 1)
    cosines = (_compute_positions(voicing) * (np.pi * terms)).apply("Cos")
    return centred @ cosines / voicing.get_length().to_float()


@register_converter("modulations")
def convert_modulations(segment: Segment, subset: GroupSubset) -> Tensor:
    contours = _select_descriptors(segment, subset).centred[:, :MODULATION_FFT_SIZE]
    frame_count = contours.get_length(1).to_float()
    centres = frame_count.make_range() + 0.5
    window = (centres.minimum(frame_count - centres) / functionals.FADE_FRAMES).minimum(1)
    pads = (MODULATION_FFT_SIZE - contours.get_length(1)).pad([3], [0])
    padded = (contours * window).apply("Pad", pads)
    power = dsp.compute_power_spectrum(padded, MODULATION_FFT_SIZE, MODULATION_FFT_SIZE)
    return (power.transpose() @ functionals.get_modulation_filterbank() / frame_count + 1e-5).log()


def compute_unit_contours(tracks_pitch: bool, segment: Segment) -> Tensor:
    """Return unit-norm contours, with the deltas zero-padded to the length of the levels."""
    levels = get_descriptors(segment, tracks_pitch).centred[correlations.LEVEL_ROWS]
    inputs, lag = levels[: len(correlations.DELTA_SOURCES)], correlations.DELTA_FRAMES
    deltas = inputs[:, lag:] - inputs[:, :-lag]
    signed = deltas[: len(correlations.RECTIFIED_SOURCES)]
    rectified = concatenate((signed, -signed)).maximum(0)
    dynamics = concatenate((deltas, rectified - rectified.mean())).pad((0, 0), (0, lag))
    contours = concatenate((levels, dynamics))
    return contours / ((contours * contours).sum() + correlations.NORM_EPSILON).sqrt()


_UNIT_CONTOURS = {flag: partial(compute_unit_contours, flag) for flag in (False, True)}


@register_converter(*_CORRELATIONS)
def convert_correlations(segment: Segment, subset: GroupSubset) -> Tensor:
    spec = _CORRELATIONS[subset.group.id]
    contours = segment.compute_once(_UNIT_CONTOURS[subset.tracks_pitch])[spec.rows]
    lags, flat_indices = spec.get_products(subset.indices)
    # Padding avoids an empty product when a lag is longer than the segment.
    delayed = [contours.pad((0, lag), (0, 0))[:, : -lag or None] for lag in lags.tolist()]
    products = concatenate([contours @ earlier.transpose() for earlier in delayed])
    return products.reshape(-1)[flat_indices]


def _compute_percentiles(values: Tensor) -> Tensor:
    count = values.get_length()
    return values.select_smallest(count)[0][_get_percentile_indices(count)]


@register_converter("intonation")
def convert_intonation(segment: Segment, subset: GroupSubset) -> Tensor:
    centred, means, _, voiced = get_descriptors(segment, tracks_pitch=True)
    pitch, voiced_count = centred[ROWS["pitch"], voiced], voiced.get_length().to_float()
    is_adjacent = compute_differences(voiced) < 2
    deltas = compute_differences(pitch)
    is_contiguous = compute_differences(voiced, GLIDE_FRAMES) < GLIDE_FRAMES + 1
    glides = select_or_zero(compute_differences(pitch, GLIDE_FRAMES), is_contiguous)
    jitter = select_or_zero(abs(compute_differences(deltas)), is_adjacent[1:] & is_adjacent[:-1])
    percentiles = _compute_percentiles(pitch)
    median, end_pitch = percentiles[2:3], pitch[-6:].mean()
    run_count = voiced_count - is_adjacent.to_float().sum()
    return concatenate(
        [
            percentiles + means[ROWS["pitch"]],
            _compute_percentiles(select_or_zero(deltas, is_adjacent)),
            _compute_percentiles(glides),
            (_compute_percentiles(jitter) + 0.01).log(),
            (percentiles[[3, 4]] - percentiles[[1, 0]] + (0.2, 0.3)).log(),
            pitch[:10].mean() - median,
            end_pitch - median,
            end_pitch - pitch[-25:].mean(),
            pitch.argmax().to_float() / voiced_count,
            run_count / segment.duration_seconds,
            (voiced_count / run_count).log(),
        ]
    )


@register_converter(*_KERNEL_BANKS)
def convert_kernels(segment: Segment, subset: GroupSubset) -> Tensor:
    bank = _KERNEL_BANKS[subset.group.id]
    weights = bank.weights[:, subset.indices]
    frames = get_descriptors(segment, subset.tracks_pitch).centred[bank.rows].transpose()
    stride, margin = bank.stride, bank.tap_count // 2
    blocks = frames[: frames.get_length() / stride * stride].reshape(-1, stride, len(bank.rows))
    padded = blocks.sum(axis=1).reshape(0, -1).pad((margin, 0), (margin, 0), "edge")
    responses = dsp.stack_windows(padded, bank.tap_count, 1) @ weights
    means = (responses - kernels.THRESHOLD).apply("Relu").mean(axis=0)
    return (means + kernels.POOLING_EPSILON).sqrt()
