"""Each feature name in words. docs/features.md defines the same patterns, in the same words.

In a pattern, {x} and {y} are contours, and {n} and {m} are numbers.
"""

import re
from collections.abc import Mapping
from functools import cache

from edge_ser.features.voice.kernels import BANKS

CONTOUR_WORDS = {
    "pitch": "pitch",
    "loudness": "loudness",
    "energy": "low-frequency energy",
    "periodicity": "periodicity",
    "voicing": "voicing",
    "h{n}_h{m}": "harmonic ratio H{n}-H{m}",
    "centroid": "spectral centroid",
    "flux": "spectral flux",
    "band{n}": "level of band {n}",
    "mfcc{n}": "MFCC {n}",
    "{x}_change": "change in {x}",
    "{x}_rise": "rise in {x}",
    "{x}_fall": "fall in {x}",
    "voiced_pitch": "voiced pitch",
    "pitch_step": "10 ms pitch step",
    "pitch_glide": "50 ms pitch glide",
    "pitch_jitter": "pitch jitter",
    "fine_shape{n}": "50 ms shape {n}",
    "band_shape{n}": "100 ms band shape {n}",
    "word_shape{n}": "550 ms shape {n}",
    "syllable_shape{n}": "210 ms shape {n}",
    "melody_shape{n}": "420 ms shape {n}",
    "timbre_shape{n}": "100 ms timbre shape {n}",
    "yue_mfcc{n}": "MFCC {n} (Yue)",
    "yue_pitch": "pitch (Yue)",
    "bao_mfcc{n}": "MFCC {n} (Bao)",
    "bao_pitch": "pitch (Bao)",
    "bao_energy": "frame energy",
    "bao_formant{n}": "frequency of formant {n}",
    "bao_bandwidth{n}": "bandwidth of formant {n}",
    "bao_lpc{n}": "linear prediction coefficient {n}",
    "bao_correlation_dimension": "correlation dimension",
    "bao_lyapunov": "largest Lyapunov exponent",
    "bao_kolmogorov_entropy": "Kolmogorov entropy",
    "{x}_delta": "delta of {x}",
}
FEATURE_WORDS = {
    "{x}_mean": "mean of {x}",
    "{x}_voiced_mean": "mean of {x} when voiced",
    "{x}_deviation": "variability of {x}",
    "{x}_voiced_deviation": "variability of {x} when voiced",
    "{x}_p{n}": "percentile {n} of {x}",
    "{x}_when_quiet": "mean of {x} in quiet frames",
    "{x}_when_middling": "mean of {x} at medium loudness",
    "{x}_when_loud": "mean of {x} in loud frames",
    "{x}_with_{y}": "correlation of {x} with {y}",
    "{x}_{n}ms_after_{y}": "correlation of {x} with {y}, {n} ms earlier",
    "{x}_up": "positive response to {x}",
    "{x}_down": "negative response to {x}",
    "{x}_change": "rate of change of {x}",
    "{x}_roughness": "roughness of {x}",
    "{x}_contour{n}": "trend term {n} of {x}",
    "{x}_modulation_{n}hz": "modulation of {x} at {n} Hz",
    "{x}_max": "maximum of {x}",
    "{x}_min": "minimum of {x}",
    "{x}_median": "median of {x}",
    "{x}_variance": "variance of {x}",
    "voiced_pitch_range": "pitch range",
    "voiced_pitch_middle_range": "interquartile pitch range",
    "pitch_at_start": "initial pitch",
    "pitch_at_end": "final pitch",
    "pitch_final_glide": "final pitch glide",
    "pitch_peak_place": "position of the pitch peak",
    "voiced_run_rate": "rate of voiced runs",
    "voiced_run_length": "length of voiced runs",
    "yue_spurt_seconds": "mean voiced run (Yue)",
    "bao_mean_spurt_seconds": "mean voiced run (Bao)",
    "bao_longest_spurt_seconds": "longest voiced run",
    "bao_spurts_per_second": "rate of voiced runs (Bao)",
    "bao_seconds": "duration",
    "bao_voiced_seconds": "voiced duration",
    "bao_voiced_share": "voiced fraction",
    "bao_pause_share": "pause fraction",
    "whisper{n}_unit{m}_mean": "raw unit {m} of Whisper-tiny layer {n}",
    "whisper_tiny{n}_unit{m}": "unit {m} of Whisper-tiny layer {n}",
    "whisper_small{n}_unit{m}": "unit {m} of Whisper-small layer {n}",
    "whisper_small_halfrate{n}_unit{m}": "unit {m} of half-rate Whisper-small layer {n}",
}
_CONTOUR_FIELDS = ("x", "y")


def describe_feature(name: str) -> str:
    """Return `name` in words, or raise ValueError if no pattern defines it."""
    words = _translate_name(name, FEATURE_WORDS)
    if words is None:
        raise ValueError(f"feature name {name!r} matches no pattern of FEATURE_WORDS")
    for bank in BANKS:
        if name in bank.group.names:
            contours = bank.list_contours(bank.group.names.index(name))
            words += f" ({', '.join(str(_translate_name(x, CONTOUR_WORDS)) for x in contours)})"
    return words


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    contours = {field: f"(?P<{field}>.+)" for field in _CONTOUR_FIELDS}
    return re.compile(pattern.format(n=r"(?P<n>[\d.]+)", m=r"(?P<m>\d+)", **contours))


def _translate_name(name: str, words_by_pattern: Mapping[str, str]) -> str | None:
    for pattern, words in words_by_pattern.items():
        if match := _compile_pattern(pattern).fullmatch(name):
            fields = {
                field: _translate_name(text, CONTOUR_WORDS) if field in _CONTOUR_FIELDS else text
                for field, text in match.groupdict().items()
            }
            if None not in fields.values():
                return words.format(**fields)
    return None
