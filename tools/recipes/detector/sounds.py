"""Synthetic non-speech sounds at 16 kHz. They last 4 s unless a length is passed."""

import numpy as np
from numpy.random import Generator

from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.typing import FloatArray
from edge_ser_train.augment import synthetic
from edge_ser_train.augment.effects import apply_equaliser, sample_excerpt
from edge_ser_train.augment.synthetic import CURVE_HZ, SOUND_LENGTH, SOUND_TIMES, draw_log_uniform

DTMF_HZ = [(low, high) for low in (697, 770, 852, 941) for high in (1209, 1336, 1477)]
PROGRESS_TONES_HZ = [
    (350, 440),
    (440, 480),
    (480, 620),
    (425,),
    (400, 450),
    (400,),
    (1000,),
    (1400,),
]


def generate_signalling(rng: Generator) -> FloatArray:
    """Return dial, ringback or busy tones, DTMF digits, or beeps."""
    sound, start = np.zeros(SOUND_LENGTH), int(rng.uniform(0.1, 0.5) * SAMPLE_RATE)
    is_dtmf = rng.random() < 0.4
    on_seconds = draw_log_uniform(rng, 0.05, 0.4 if is_dtmf else 3)
    off_seconds = draw_log_uniform(rng, 0.04, 0.8)
    frequencies_hz: tuple[float, ...] = PROGRESS_TONES_HZ[rng.integers(len(PROGRESS_TONES_HZ))]
    if rng.random() < 0.35:
        frequencies_hz = (draw_log_uniform(rng, 100, 3500),)
    while start < SOUND_LENGTH:
        burst = sound[start : start + int(on_seconds * SAMPLE_RATE)]
        if is_dtmf:
            frequencies_hz = DTMF_HZ[rng.integers(len(DTMF_HZ))]
        for frequency_hz in frequencies_hz:
            burst += np.sin(2 * np.pi * frequency_hz * SOUND_TIMES[: len(burst)])
        start += int((on_seconds + off_seconds * rng.uniform(1, 1.5)) * SAMPLE_RATE)
    return sound


def generate_machine_noise(rng: Generator) -> FloatArray:
    """Return an intermittent hum, motor, siren or alarm."""
    sweep_octaves = rng.choice([0, 0.02, 0.4]) * _draw_oscillation(rng, 0.1, 3)
    f0_hz = draw_log_uniform(rng, 400 if sweep_octaves.max() > 0.1 else 45, 1500) * 2**sweep_octaves
    tone = synthetic.synthesize_tone(f0_hz, synthetic.draw_harmonic_amplitudes(rng))
    noise = synthetic.generate_white_noise(SOUND_LENGTH, rng) * draw_log_uniform(rng, 0.003, 0.5)
    gated: FloatArray = (tone + noise) * (_draw_oscillation(rng, 0.15, 3) < 0.5)
    return gated


def generate_impacts(rng: Generator) -> FloatArray:
    """Return decaying noise bursts, half of them with resonant modes."""
    sound = np.zeros(SOUND_LENGTH)
    for _ in range(rng.integers(2, 20)):
        start = rng.integers(SOUND_LENGTH - 1600)
        impact = sound[start : start + int(draw_log_uniform(rng, 0.1, 1.5) * SAMPLE_RATE)]
        length = len(impact)
        waveform = synthetic.generate_nonstationary_noise(length, rng)
        if rng.random() < 0.5:
            modes_hz = np.exp(rng.uniform(np.log(200), np.log(6000), (rng.integers(1, 6), 1)))
            waveform = 0.2 * waveform + np.sin(2 * np.pi * modes_hz * SOUND_TIMES[:length]).sum(0)
        decay = np.exp(np.linspace(0, -rng.uniform(0, 8), length))
        impact += waveform * decay * rng.uniform(0.1, 1)
    return sound


def generate_breathing(rng: Generator) -> FloatArray:
    """Return periodically modulated coloured noise, like breath or cloth on a microphone."""
    rate_hz = draw_log_uniform(rng, 0.3, 2)
    envelope: FloatArray = np.abs(np.sin(np.pi * rate_hz * SOUND_TIMES)) ** rng.uniform(1, 6)
    noise = synthetic.generate_stationary_noise(SOUND_LENGTH, rng)
    return apply_equaliser(noise, CURVE_HZ, synthetic.draw_gain_curve(rng, 6, 25)) * envelope


def generate_handling_noise(sample_count: int, rng: Generator) -> FloatArray:
    """Return the rumble and clicks of a microphone that is touched or stands on a table."""
    log_gains = synthetic.draw_lowpass_curve(rng, 80, 400)
    noise = synthetic.generate_nonstationary_noise(sample_count, rng)
    noise = apply_equaliser(noise, CURVE_HZ, rng.uniform(10, 25) * log_gains)
    log_std, knots_per_second = rng.uniform(0.5, 1.3), draw_log_uniform(rng, 2, 15)
    noise *= synthetic.draw_envelope(sample_count, log_std, knots_per_second, rng)
    noise /= noise.std()
    if rng.random() < 0.6:
        clicks = sample_excerpt(generate_impacts(rng), sample_count, rng)
        noise += clicks / (clicks.std() + 1e-9) * draw_log_uniform(rng, 0.03, 0.5)
    return noise


def generate_random_sound(rng: Generator) -> FloatArray:
    """Return signalling, impacts, machine noise or breathing, with odds of 2:2:1:1."""
    generators = (
        generate_signalling,
        generate_signalling,
        generate_machine_noise,
        generate_impacts,
        generate_impacts,
        generate_breathing,
    )
    return generators[rng.integers(len(generators))](rng).astype(np.float32)


def _draw_oscillation(rng: Generator, min_hz: float, max_hz: float) -> FloatArray:
    return np.sin(2 * np.pi * draw_log_uniform(rng, min_hz, max_hz) * SOUND_TIMES)
