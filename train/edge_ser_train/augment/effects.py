"""Audio effects that simulate microphones, rooms and telephone lines.

All signals are one-dimensional float32 arrays at 16 kHz.
"""

import io

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import fft, signal

from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE, split_frames
from edge_ser.dsp.resample import resample
from edge_ser.typing import FloatArray

TELEPHONE_SAMPLE_RATE = 8000
MIN_ACTIVE_POWER_RATIO = 10 ** (-20 / 10)


def compute_active_level(samples: FloatArray) -> float:
    """Return the RMS of the 20 ms frames within 20 dB of the loudest, which excludes pauses."""
    if len(samples) < 2 * HOP_LENGTH:
        return 0.0
    powers = split_frames(samples, 2 * HOP_LENGTH, 2 * HOP_LENGTH).var(axis=1)
    return float(np.sqrt(powers[powers >= powers.max() * MIN_ACTIVE_POWER_RATIO].mean()))


def add_noise(samples: FloatArray, noise: FloatArray, snr_db: float) -> FloatArray:
    """Add `noise`, of the same length, at `snr_db` below the active level of `samples`."""
    gain = compute_active_level(samples) * 10 ** (-snr_db / 20) / (float(noise.std()) + 1e-12)
    return samples + gain * noise


def sample_excerpt(recording: FloatArray, sample_count: int, rng: Generator) -> FloatArray:
    """Return `sample_count` samples from a random offset, wrapping at the recording's end."""
    return recording.take(rng.integers(len(recording)) + np.arange(sample_count), mode="wrap")


def apply_reverb(samples: FloatArray, impulse_response: FloatArray) -> FloatArray:
    """Convolve with `impulse_response` from its direct path on. The result is 0.3 s longer."""
    magnitude = np.abs(impulse_response)
    onset = max(0, int((magnitude > magnitude.max() / 2).argmax()) - 16)
    length = len(samples) + SAMPLE_RATE * 3 // 10
    reverberant: FloatArray = signal.fftconvolve(samples, impulse_response[onset : onset + length])
    return reverberant[:length]


def apply_equaliser(
    samples: FloatArray, frequencies_hz: FloatArray, gains_db: FloatArray
) -> FloatArray:
    """Apply a zero-phase filter whose amplitude is interpolated between `frequencies_hz`."""
    fft_size = fft.next_fast_len(len(samples) + 512, real=True)
    bins_hz = np.linspace(0, SAMPLE_RATE / 2, fft_size // 2 + 1)
    gains = np.interp(bins_hz, frequencies_hz, 10 ** (gains_db / 20)).astype(np.float32)
    filtered: FloatArray = fft.irfft(fft.rfft(samples, fft_size) * gains, fft_size)
    return filtered[: len(samples)]


def apply_speed(samples: FloatArray, factor: float) -> FloatArray:
    """Perturb the speed by resampling. A `factor` above 1 also raises pitch and formants."""
    return resample(samples, round(SAMPLE_RATE * factor, -2))


def compress_dynamics(samples: FloatArray, strength: float, release_seconds: float) -> FloatArray:
    """Apply automatic gain control: `strength` 0 has no effect and 1 flattens the envelope."""
    powers = (split_frames(samples, HOP_LENGTH, HOP_LENGTH) ** 2).mean(axis=1)
    decay = np.exp(-HOP_LENGTH / SAMPLE_RATE / release_seconds)
    envelope = np.maximum(signal.lfilter([1 - decay], [1, -decay], powers), powers / 2)
    frame_gains = (envelope / (envelope.max() + 1e-20) + 3e-3) ** (-strength / 2)
    frame_positions = np.arange(len(samples)) / HOP_LENGTH - 0.5
    gains = np.interp(frame_positions, np.arange(len(frame_gains)), frame_gains)
    compressed: FloatArray = samples * gains.astype(np.float32)
    return compressed


def apply_clipping(samples: FloatArray, overdrive_db: float) -> FloatArray:
    """Scale the peak to `overdrive_db` above full scale, and clip to [-1, 1]."""
    gain = 10 ** (overdrive_db / 20) / (float(np.abs(samples).max()) + 1e-12)
    clipped: FloatArray = np.clip(samples * gain, -1, 1)
    return clipped


def simulate_telephone(
    samples: FloatArray, low_hz: float = 300, high_hz: float = 3400, codec: str = "ULAW"
) -> FloatArray:
    """Band-pass, encode at 8 kHz with the libsndfile subtype `codec`, and decode to 16 kHz."""
    edges_hz = np.array([0, low_hz / 2, low_hz * 0.8, low_hz, high_hz, high_hz + 250, 4000, 8000])
    gains_db = np.array([-90.0, -36, -12, 0, 0, -30, -90, -90])
    filtered = apply_equaliser(samples, edges_hz, gains_db)
    narrowband = filtered[:: SAMPLE_RATE // TELEPHONE_SAMPLE_RATE]
    narrowband = narrowband * (0.5 / (float(np.abs(narrowband).max()) + 1e-12))
    encoded = io.BytesIO()
    soundfile.write(encoded, narrowband, TELEPHONE_SAMPLE_RATE, codec, format="WAV")
    encoded.seek(0)
    decoded, _ = soundfile.read(encoded, len(narrowband), dtype="float32")
    return resample(decoded, TELEPHONE_SAMPLE_RATE)


def simulate_random_telephone(
    samples: FloatArray, rng: Generator, min_low_hz: float = 150
) -> FloatArray:
    """Simulate a telephone line with a random pass band and a mu-law or GSM codec."""
    low_hz, high_hz = rng.uniform(min_low_hz, 350), rng.uniform(3200, 3700)
    return simulate_telephone(samples, low_hz, high_hz, "GSM610" if rng.random() < 0.3 else "ULAW")
