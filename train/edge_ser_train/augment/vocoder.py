"""A source-filter vocoder at 16 kHz, with 10 ms frames, and whisper conversion with it."""

import numpy as np
from numpy.random import Generator
from scipy import fft

from edge_ser.dsp.framing import FFT_SIZE, HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.dsp.pitch import track_pitch
from edge_ser.typing import FloatArray
from edge_ser_train.augment.synthetic import draw_log_uniform, generate_white_noise

MAX_FRAMES = 500
BINS_HZ = fft.rfftfreq(FFT_SIZE, 1 / SAMPLE_RATE)
_WINDOW = np.hanning(FFT_SIZE).astype(np.float32)
_CEPSTRAL_ORDER = 28


def analyse_speech(samples: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each frame's spectral envelope (over BINS_HZ), F0 in Hz, and voicing (0 or 1)."""
    magnitudes = np.abs(fft.rfft(split_frames(samples, FFT_SIZE, HOP_LENGTH) * _WINDOW))
    cepstra = fft.dct(np.log(magnitudes + 1e-4 * magnitudes.max() + 1e-12))
    cepstra[:, _CEPSTRAL_ORDER:] = 0
    pitch, frame_indices = track_pitch(samples), np.arange(len(cepstra))
    voiced_indices = np.flatnonzero(pitch.voiced) if pitch.voiced.any() else frame_indices
    f0_hz = np.interp(frame_indices, voiced_indices, pitch.f0_hz[voiced_indices])
    return np.exp(fft.idct(cepstra)), f0_hz, pitch.voiced[frame_indices].astype(np.float32)


def synthesize_speech(
    envelopes: FloatArray, f0_hz: FloatArray, voicing: FloatArray, rng: Generator
) -> FloatArray:
    """Filter a pulse and noise excitation with `envelopes`. Each array has a row per frame."""
    frame_count = len(envelopes)
    frame_indices = np.arange(frame_count)
    frame_positions = np.arange((frame_count - 1) * HOP_LENGTH + FFT_SIZE) / HOP_LENGTH - 1.6
    jitter = np.exp(rng.normal(0, rng.uniform(0, 0.01), frame_count))
    sample_f0_hz = np.interp(frame_positions, frame_indices, f0_hz * jitter)
    # The second difference of a squared sawtooth is a pulse train with little aliasing.
    parabola = (np.cumsum(sample_f0_hz) / SAMPLE_RATE % 1 - 0.5) ** 2
    pulses = np.diff(parabola, 2, prepend=parabola[:2]) / (sample_f0_hz / SAMPLE_RATE) ** 1.5
    pulses[:4] = 0
    pulse_gain = np.interp(frame_positions, frame_indices, voicing)
    noise_gain = 1 - pulse_gain + draw_log_uniform(rng, 0.03, 0.4)
    noise = generate_white_noise(len(frame_positions), rng)
    excitation = (pulse_gain * pulses / pulses.std() + noise_gain * noise).astype(np.float32)
    spectra = fft.rfft(split_frames(excitation, FFT_SIZE, HOP_LENGTH) * _WINDOW)
    frames = fft.irfft(spectra * envelopes) * _WINDOW
    # Overlap-add.
    sample_indices = frame_indices[:, None] * HOP_LENGTH + np.arange(FFT_SIZE)
    return np.bincount(sample_indices.ravel(), frames.ravel()).astype(np.float32)


def convert_to_whisper(samples: FloatArray, rng: Generator) -> FloatArray:
    """Resynthesize the first 5 s with noise excitation and attenuated low frequencies."""
    envelopes, f0_hz, voicing = analyse_speech(samples[: MAX_FRAMES * HOP_LENGTH])
    cutoff_ratios = draw_log_uniform(rng, 300, 900) / (BINS_HZ + 1)
    envelopes = envelopes / (1 + cutoff_ratios**2).astype(np.float32)
    return synthesize_speech(envelopes, f0_hz, np.zeros_like(voicing), rng)
