"""Random microphone responses, room impulse responses, noise and music, at 16 kHz."""

import numpy as np
from numpy.random import Generator

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray
from edge_ser_train.augment.effects import apply_equaliser

# The frequencies at which gain curves are defined, in Hz and in octaves from 1 kHz.
CURVE_HZ = np.geomspace(30, SAMPLE_RATE / 2, 33)
CURVE_OCTAVES = np.log2(CURVE_HZ / 1000)
SOUND_LENGTH = 4 * SAMPLE_RATE
SOUND_TIMES = np.arange(SOUND_LENGTH) / SAMPLE_RATE
MAJOR_SCALE_SEMITONES = np.array([0, 2, 4, 5, 7, 9, 11])


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_gain_curve(rng: Generator, std_db: float, knot_count: int = 10) -> FloatArray:
    """Return a piecewise linear random gain in dB at each of CURVE_HZ."""
    knots = np.linspace(CURVE_OCTAVES[0], CURVE_OCTAVES[-1], knot_count)
    gains_db: FloatArray = np.interp(CURVE_OCTAVES, knots, rng.normal(0, std_db, knot_count))
    return gains_db


def draw_lowpass_curve(rng: Generator, min_hz: float, max_hz: float) -> FloatArray:
    """Return the log10 power gain at CURVE_HZ of a first-order filter with a random cutoff."""
    log_gains: FloatArray = -np.log10(1 + (CURVE_HZ / draw_log_uniform(rng, min_hz, max_hz)) ** 2)
    return log_gains


def draw_envelope(
    sample_count: int, log_std: float, knots_per_second: float, rng: Generator
) -> FloatArray:
    """Return a gain for each sample, interpolated between log-normal knots."""
    knots = np.exp(rng.normal(0, log_std, 2 + int(sample_count / SAMPLE_RATE * knots_per_second)))
    gains = np.interp(np.linspace(0, len(knots) - 1, sample_count), np.arange(len(knots)), knots)
    return gains.astype(np.float32)


def simulate_microphone(samples: FloatArray, rng: Generator) -> FloatArray:
    """Apply a random spectral tilt, resonances, and high-pass and low-pass roll-offs."""
    tilt_db = rng.normal(0, 1.5) * CURVE_OCTAVES
    gains_db = tilt_db + draw_gain_curve(rng, 3) + draw_gain_curve(rng, 1.5, 25)
    gains_db -= 10 * np.log10(1 + (draw_log_uniform(rng, 30, 250) / CURVE_HZ) ** 4)
    gains_db -= 10 * np.log10(1 + (CURVE_HZ / draw_log_uniform(rng, 4000, 16000)) ** 8)
    return apply_equaliser(samples, CURVE_HZ, gains_db)


def apply_lowpass(samples: FloatArray, rng: Generator) -> FloatArray:
    """Attenuate high frequencies, as a close headset or a covered microphone does."""
    log_gains = draw_lowpass_curve(rng, 250, 1500)
    return apply_equaliser(samples, CURVE_HZ, rng.uniform(4, 10) * log_gains)


def apply_bass_boost(samples: FloatArray, rng: Generator) -> FloatArray:
    """Apply a low shelf of 5 to 40 dB, as the proximity effect or a wall does."""
    log_gains = np.maximum(draw_lowpass_curve(rng, 150, 600), -rng.uniform(1, 2))
    return apply_equaliser(samples, CURVE_HZ, rng.uniform(5, 20) * log_gains)


def generate_rumble(sample_count: int, rng: Generator) -> FloatArray:
    """Return fluctuating low-frequency noise, like breath on a headset or a handled microphone."""
    gains_db = rng.uniform(10, 25) * draw_lowpass_curve(rng, 80, 400)
    noise = apply_equaliser(generate_white_noise(sample_count, rng), CURVE_HZ, gains_db)
    log_std, knots_per_second = rng.uniform(0.5, 1.3), draw_log_uniform(rng, 2, 15)
    return noise * draw_envelope(sample_count, log_std, knots_per_second, rng)


def apply_brightening(samples: FloatArray, db_per_octave: float) -> FloatArray:
    """Tilt the spectrum upwards between 125 Hz and 2.8 kHz, as vocal effort does."""
    return apply_equaliser(samples, CURVE_HZ, db_per_octave * CURVE_OCTAVES.clip(-3, 1.5))


def generate_impulse_response(rng: Generator, far_field: bool = False) -> FloatArray:
    """Return a direct path, early reflections, and a tail whose high frequencies decay faster."""
    rt60_seconds = draw_log_uniform(rng, 0.15, 1.2)
    times = np.arange(int(SAMPLE_RATE * rt60_seconds * 0.8), dtype=np.float32) / SAMPLE_RATE
    noise = generate_white_noise(len(times), rng)
    echo_density = np.minimum(0.02 + (times / rng.uniform(0.01, 0.06)) ** 2, 1)
    noise *= (rng.random(len(times)) < echo_density) / echo_density**0.4
    low_band = apply_equaliser(noise, CURVE_HZ, 10 * draw_lowpass_curve(rng, 500, 4e3))
    decay = np.exp(-6.9 / rt60_seconds * times)
    response: FloatArray = low_band * decay + (noise - low_band) * decay ** rng.uniform(1, 2.5)
    response = apply_equaliser(response, CURVE_HZ, draw_gain_curve(rng, 4, 20))
    response[: rng.integers(16, 120)] = 0
    response *= 10 ** (-rng.uniform(-12, 12) / 20) / float(np.sqrt(response @ response))
    response[0] = rng.uniform(0, 0.5) if far_field else 1
    return response


def generate_white_noise(sample_count: int, rng: Generator) -> FloatArray:
    return rng.standard_normal(sample_count, np.float32)


def generate_stationary_noise(sample_count: int, rng: Generator) -> FloatArray:
    """Return coloured noise with a slope of -7 to 1 dB per octave."""
    noise = generate_white_noise(sample_count, rng)
    gains_db = rng.uniform(-7, 1) * CURVE_OCTAVES + draw_gain_curve(rng, 4)
    return apply_equaliser(noise, CURVE_HZ, gains_db)


def generate_nonstationary_noise(sample_count: int, rng: Generator) -> FloatArray:
    """Return amplitude-modulated coloured noise with decaying transients."""
    envelope = draw_envelope(sample_count, rng.uniform(0, 0.5), draw_log_uniform(rng, 1, 20), rng)
    noise = generate_stationary_noise(sample_count, rng) * envelope
    noise /= noise.std()
    for _ in range(rng.poisson(sample_count / SAMPLE_RATE * rng.uniform(0, 2))):
        length = min(int(SAMPLE_RATE * draw_log_uniform(rng, 0.02, 0.3)), sample_count)
        burst = generate_white_noise(length, rng)
        burst = apply_equaliser(burst, CURVE_HZ, draw_gain_curve(rng, 10, 25))
        burst *= np.exp(np.linspace(0, -6, length)) * draw_log_uniform(rng, 1, 10) / burst.std()
        noise[rng.integers(sample_count - length + 1) :][:length] += burst
    return noise


def draw_harmonic_amplitudes(rng: Generator) -> FloatArray:
    """Return the amplitudes of 1 to 16 harmonics, which define a timbre."""
    count = rng.choice([1, 2, 3, 4, 6, 10, 16])
    roll_off = np.arange(1, count + 1) ** -rng.uniform(0.3, 2)
    amplitudes: FloatArray = (roll_off * rng.uniform(0.2, 1, count)).astype(np.float32)
    return amplitudes


def synthesize_tone(f0_hz: FloatArray, amplitudes: FloatArray) -> FloatArray:
    """Sum the harmonics below the Nyquist frequency. `f0_hz` has one value per sample."""
    phase = (2 * np.pi * (np.cumsum(f0_hz) / SAMPLE_RATE % 1)).astype(np.float32)
    count = max(1, min(len(amplitudes), int(SAMPLE_RATE / 2 / f0_hz.max())))
    harmonics = np.arange(1, count + 1, dtype=np.float32)
    tone: FloatArray = amplitudes[:count] @ np.sin(harmonics[:, None] * phase)
    return tone


def generate_music(rng: Generator) -> FloatArray:
    """Return 4 s of one to four plucked or sustained parts in one key, with optional drums."""
    music = np.zeros(SOUND_LENGTH)
    beat_length = int(draw_log_uniform(rng, 0.12, 0.7) * SAMPLE_RATE)
    tonic_hz = draw_log_uniform(rng, 110, 330)
    for _ in range(rng.integers(1, 5)):
        _add_music_part(music, beat_length, tonic_hz, rng)
    if rng.random() < 0.4:
        decay_rate = draw_log_uniform(rng, 15, 60)
        period_seconds = beat_length * rng.choice([1, 2]) / SAMPLE_RATE
        envelope = np.exp(-decay_rate * (SOUND_TIMES % period_seconds))
        drums = generate_stationary_noise(SOUND_LENGTH, rng) * envelope
        music += drums / drums.std() * music.std() * rng.uniform(0.1, 0.8)
    return music.astype(np.float32)


def _add_music_part(music: FloatArray, beat_length: int, tonic_hz: float, rng: Generator) -> None:
    amplitudes = draw_harmonic_amplitudes(rng)
    octave, gain = rng.integers(-1, 2), rng.uniform(0.3, 1)
    decay_rate, attack_seconds = draw_log_uniform(rng, 0.2, 10), draw_log_uniform(rng, 0.003, 0.08)
    vibrato_depth, legato_ratio = rng.choice([0, 0, 0.005, 0.015]), rng.uniform(0.7, 1.6)
    start = 0
    while start < SOUND_LENGTH:
        interval = int(beat_length * rng.choice([1, 1, 2, 4] if octave < 1 else [1, 1, 1, 2]))
        note = music[start : start + int(interval * legato_ratio)]
        times = SOUND_TIMES[: len(note)]
        note_hz = tonic_hz * 2 ** (octave + rng.choice(MAJOR_SCALE_SEMITONES) / 12)
        fade = np.minimum(np.minimum(times, times[::-1]) / attack_seconds, 1)
        envelope = np.exp(-decay_rate * times) * fade
        f0_hz = note_hz * (1 + vibrato_depth * np.sin(35 * times))
        note += gain * envelope * synthesize_tone(f0_hz, amplitudes)
        start += interval
