"""Vocoder effects that turn speech into raised voices, called words, sneezes and singing.

Both classes contain vocoded audio, so the vocoder's artefacts do not predict the label.
"""

import numpy as np
from numpy.random import Generator
from scipy import ndimage, signal

from edge_ser.typing import FloatArray, IntArray
from edge_ser_train.augment.synthetic import MAJOR_SCALE_SEMITONES, draw_log_uniform
from edge_ser_train.augment.vocoder import BINS_HZ, MAX_FRAMES, analyse_speech, synthesize_speech


def convert_prosody(
    samples: FloatArray, rng: Generator, median_f0_range_hz: tuple[float, float] = (100, 450)
) -> FloatArray:
    """Resynthesize with a random speaking rate, pitch range and median pitch."""
    envelopes, f0_hz, voicing = analyse_speech(samples)
    indices = np.arange(0, len(f0_hz), draw_log_uniform(rng, 0.45, 1.1)).astype(int)[:MAX_FRAMES]
    contour = (f0_hz / np.median(f0_hz)) ** rng.uniform(0.1, 1.8)
    f0_hz = (contour * draw_log_uniform(rng, *median_f0_range_hz)).clip(70, 800)
    return synthesize_speech(envelopes[indices], f0_hz[indices], voicing[indices], rng)


def convert_to_called_word(word: FloatArray, rng: Generator) -> FloatArray:
    """Lengthen the vowels of `word` under one rise-fall pitch contour."""
    envelopes, f0_hz, voicing = analyse_speech(word)
    indices = _repeat_vowel_frames(envelopes, voicing, draw_log_uniform(rng, 0.4, 3.5))
    contour = -((np.linspace(0, 1, len(indices)) - rng.uniform(-0.1, 0.7)) ** 2)
    target_hz = draw_log_uniform(rng, 110, 450) * 2 ** (contour * draw_log_uniform(rng, 0.1, 1.2))
    target_hz *= (f0_hz[indices] / np.median(f0_hz)) ** 0.3
    envelopes = ndimage.uniform_filter1d(envelopes[indices], 5, axis=0)
    return synthesize_speech(envelopes, target_hz.clip(70, 700), voicing[indices], rng)


def convert_to_sneeze(word: FloatArray, rng: Generator) -> FloatArray:
    """Excite the envelopes of `word` with a decaying noise burst, and at most a voiced ending."""
    envelopes, _, _ = analyse_speech(word)
    progress = np.linspace(0, 1, len(envelopes))
    bins_hz = BINS_HZ + 100
    log_offsets = np.log(bins_hz / draw_log_uniform(rng, 1200, 5000))
    frication = np.exp(-(log_offsets**2) * rng.uniform(0.3, 3))
    envelopes *= (bins_hz / 1000) ** rng.uniform(0, 1.3)
    envelopes /= envelopes.max(axis=1, keepdims=True)
    envelopes += np.outer(1 - progress, frication) * draw_log_uniform(rng, 0.2, 3)
    attack = np.minimum(progress / draw_log_uniform(rng, 0.03, 0.4), 1) ** 2
    envelopes *= (attack * np.exp(-progress * rng.uniform(1, 5)))[:, None]
    voicing = (progress > rng.uniform(0.3, 1.3)) * rng.uniform(0.2, 0.9)
    f0_hz = draw_log_uniform(rng, 200, 550) * 2 ** (-progress / 2)
    return synthesize_speech(envelopes, f0_hz, voicing, rng)


def convert_to_singing(samples: FloatArray, rng: Generator) -> FloatArray:
    """Sustain the vowels on the notes of a major scale, with portamento and vibrato."""
    envelopes, _, voicing = analyse_speech(samples)
    indices = _repeat_vowel_frames(envelopes, voicing, draw_log_uniform(rng, 1.2, 4))
    note_frames = (draw_log_uniform(rng, 15, 40) * rng.choice([1, 1, 2, 3], 40)).astype(int)
    degrees = rng.integers(-2, 3, 40).cumsum().clip(-4, 7)
    notes = np.repeat(MAJOR_SCALE_SEMITONES[degrees % 7] + 12 * (degrees // 7), note_frames)
    smoothing = rng.uniform(0.4, 0.8)
    semitones = signal.lfilter([1 - smoothing], [1, -smoothing], notes[: len(indices)])
    semitones += rng.uniform(0, 0.5) * np.sin(np.arange(len(indices)) * rng.uniform(0.3, 0.42))
    f0_hz = draw_log_uniform(rng, 130, 420) * 2 ** (semitones / 12)
    return synthesize_speech(envelopes[indices], f0_hz, voicing[indices], rng)


def _repeat_vowel_frames(
    envelopes: FloatArray, voicing: FloatArray, max_repeats: float
) -> IntArray:
    """Return frame indices in which the loudest voiced frame occurs `1 + max_repeats` times."""
    loudness = envelopes.sum(axis=1)
    durations = 1 + max_repeats * voicing * np.sqrt(loudness / loudness.max())
    counts = np.diff(durations.cumsum().astype(int), prepend=0)
    return np.repeat(np.arange(len(counts)), counts)[:MAX_FRAMES]
