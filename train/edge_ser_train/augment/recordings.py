"""Recorded noises and room impulse responses, with synthetic ones as alternatives."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from numpy.random import Generator

from edge_ser.audio import find_audio, read_audio
from edge_ser.dsp.resample import resample
from edge_ser.errors import SerError
from edge_ser.typing import FloatArray
from edge_ser_train.augment import effects, synthetic

Recordings = tuple[FloatArray, ...]


def load_recordings(paths: Sequence[Path]) -> Recordings:
    """Load the first channel of each file at 16 kHz. A directory stands for its audio files."""
    recordings = []
    for path in paths:
        audio_paths = find_audio(path) if path.is_dir() else [path]
        if not audio_paths:
            raise SerError(f"{path}: holds no audio files")
        for audio_path in audio_paths:
            samples, sample_rate = read_audio(audio_path)
            recordings.append(resample(samples[:, 0].copy(), sample_rate))
            if not recordings[-1].any():
                raise SerError(f"{audio_path}: is silent, expected a noise or an impulse response")
    return tuple(recordings)


def hash_recordings(recordings: Recordings) -> str:
    """Return a 16-digit hexadecimal digest of the samples."""
    return hashlib.sha256(b"".join(samples.tobytes() for samples in recordings)).hexdigest()[:16]


def choose_recording(recordings: Recordings, rng: Generator) -> FloatArray:
    return recordings[rng.integers(len(recordings))]


def draw_impulse_response(rooms: Recordings, rng: Generator, far_field: bool) -> FloatArray:
    """Return one of `rooms` or a synthetic impulse response, with equal probability."""
    if rooms and rng.random() < 0.5:
        return choose_recording(rooms, rng)
    return synthetic.generate_impulse_response(rng, far_field)


def draw_noise(noises: Recordings, sample_count: int, rng: Generator) -> FloatArray:
    """Return an excerpt of one of `noises` or synthetic noise, with equal probability."""
    if noises and rng.random() < 0.5:
        return effects.sample_excerpt(choose_recording(noises, rng), sample_count, rng)
    if rng.random() < 0.5:
        return synthetic.generate_nonstationary_noise(sample_count, rng)
    return synthetic.generate_stationary_noise(sample_count, rng)
