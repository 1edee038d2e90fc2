"""Converters for the `yue141` feature set. Contours have shape (rows, frames)."""

from edge_ser.dsp.framing import FFT_SIZE, SAMPLE_RATE, get_dct_matrix, get_mel_filterbank
from edge_ser.features.contours import MEL_BAND_COUNT, POWER_FLOOR, STATISTICS
from edge_ser.features.yue141 import HOP_LENGTH, MFCC_COUNT
from edge_ser_train.export.graph_builder import Tensor, concatenate
from edge_ser_train.export.pipeline import dsp
from edge_ser_train.export.pipeline.dsp import Segment, compute_differences, select_or_zero
from edge_ser_train.export.pipeline.registry import GroupSubset, register_converter


def compute_statistics(contours: Tensor) -> Tensor:
    frame_count, mean = contours.get_length(1), contours.mean()
    ordered, _ = contours.select_smallest(frame_count)
    centred = contours - mean
    statistics = {
        "max": ordered[:, -1:],
        "min": ordered[:, :1],
        "median": ordered[:, (frame_count - (1, 0)) / 2].mean(),
        "mean": mean,
        "variance": (centred * centred).mean(),
    }
    return concatenate([statistics[name] for name in STATISTICS], axis=1)


def compute_mfccs(segment: Segment) -> Tensor:
    filterbank = get_mel_filterbank(MEL_BAND_COUNT, FFT_SIZE, 0.0, SAMPLE_RATE / 2)
    mel = filterbank.T @ dsp.compute_spectrogram(segment, HOP_LENGTH, FFT_SIZE)
    return get_dct_matrix(MEL_BAND_COUNT, MFCC_COUNT).T @ (mel + POWER_FLOOR).log()


def compute_pitch(segment: Segment) -> dsp.PitchTrack:
    return dsp.track_pitch(segment.samples, HOP_LENGTH)


@register_converter("yue_mfccs")
def convert_mfccs(segment: Segment, subset: GroupSubset) -> Tensor:
    return compute_statistics(segment.compute_once(compute_mfccs))


@register_converter("yue_mfcc_deltas")
def convert_mfcc_deltas(segment: Segment, subset: GroupSubset) -> Tensor:
    padded = segment.compute_once(compute_mfccs).pad((0, 2), (0, 2), "edge")
    deltas = (padded[:, 3:-1] - padded[:, 1:-3] + 2 * (padded[:, 4:] - padded[:, :-4])) / 10
    return compute_statistics(deltas)


@register_converter("yue_pitch")
def convert_pitch(segment: Segment, subset: GroupSubset) -> Tensor:
    track = segment.compute_once(compute_pitch)
    return compute_statistics(select_or_zero(track.f0_hz, track.voiced)[None])


@register_converter("yue_pitch_deltas")
def convert_pitch_deltas(segment: Segment, subset: GroupSubset) -> Tensor:
    track = segment.compute_once(compute_pitch)
    deltas = select_or_zero(compute_differences(track.f0_hz), track.voiced[1:] & track.voiced[:-1])
    return compute_statistics(deltas[None])


@register_converter("yue_spurt_length")
def convert_spurt_length(segment: Segment, subset: GroupSubset) -> Tensor:
    voicing = segment.compute_once(compute_pitch).voiced.to_float()
    spurt_count = compute_differences(voicing.pad([1], [0])).maximum(0).sum()
    return voicing.sum() / spurt_count.maximum(1) * (HOP_LENGTH / SAMPLE_RATE)
