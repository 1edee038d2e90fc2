"""The training speakers' mel spectrograms, from corpora that allow commercial use."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator

from edge_ser.audio import find_audio
from edge_ser.diarization.embedding import compute_mel_powers
from edge_ser.dsp.framing import HOP_LENGTH, split_frames
from edge_ser.errors import SerError
from edge_ser.typing import BoolArray, FloatArray
from edge_ser_train.augment import effects, synthetic
from edge_ser_train.augment.recordings import load_recordings
from edge_ser_train.progress import track_progress

# Each corpus's sampling probability. CREMA-D supplies one speaker in several emotions.
CORPUS_WEIGHTS = {
    "everyday/commonvoice": 0.42,
    "librispeech": 0.23,
    "everyday/speechocean": 0.1,
    "cremad": 0.25,
}
# Each speed factor makes a separate pseudo-speaker.
SPEED_FACTORS = (0.86, 0.95, 1.05, 1.16)
_HOLDOUT_MODULUS = 8
_MIN_ACTIVE_POWER_RATIO = 10 ** (-30 / 10)
_MAX_PAUSE_FRAMES = 12


def group_files_by_speaker(directory: Path) -> dict[str, list[Path]]:
    """Group a corpus's files by the speaker id with which their names begin."""
    if not directory.is_dir():
        raise SerError(f"{directory}: no such directory. Check SER_DATA")
    paths_by_speaker = defaultdict(list)
    for path in sorted(find_audio(directory)):
        paths_by_speaker[path.name.split("_" if "_" in path.name else "-")[0]].append(path)
    return paths_by_speaker


def is_held_out(speaker: str) -> bool:
    """Return whether `speaker` is reserved for tuning the diarization thresholds."""
    return zlib.crc32(speaker.encode()) % _HOLDOUT_MODULUS == 0


def find_active_frames(samples: FloatArray) -> BoolArray:
    """Return a mask of the 10 ms frames whose smoothed power is within 30 dB of the maximum."""
    frames = split_frames(np.diff(samples, prepend=0), HOP_LENGTH, HOP_LENGTH)
    powers = np.convolve(frames.var(axis=1), np.ones(5), "same")
    is_active: BoolArray = powers > powers.max() * _MIN_ACTIVE_POWER_RATIO
    return is_active


def load_spectrograms(
    data_directory: Path, rng: Generator, max_speakers: int | None = None
) -> dict[str, list[FloatArray]]:
    """Return each corpus's pseudo-speakers, as log mel powers of shape (2, frames, BAND_COUNT).

    The first axis holds the same speech through a clean or standard line and a random handset.
    """
    spectrograms: dict[str, list[FloatArray]] = {}
    for corpus in CORPUS_WEIGHTS:
        paths_by_speaker = group_files_by_speaker(data_directory / corpus)
        speakers = [speaker for speaker in paths_by_speaker if not is_held_out(speaker)]
        speakers = speakers[:max_speakers]
        spectrograms[corpus] = []
        for speaker in track_progress(speakers, len(speakers), corpus):
            speech = _load_speech(paths_by_speaker[speaker])
            for factor in SPEED_FACTORS:
                spectrograms[corpus].append(_compute_spectrograms(speech, factor, rng))
    return spectrograms


def _load_speech(paths: Sequence[Path]) -> FloatArray:
    """Concatenate one speaker's clips at unit active level, without their long pauses."""
    # For actors, use every angry and neutral clip and a third of the others.
    selected_paths = [
        path
        for index, path in enumerate(paths)
        if len(paths) < 3 or index % 3 == 0 or "_ANG_" in path.name or "_NEU_" in path.name
    ]
    clips = []
    for clip in load_recordings(selected_paths):
        dilated = np.convolve(find_active_frames(clip), np.ones(_MAX_PAUSE_FRAMES + 1), "same") > 0
        mask = np.repeat(dilated, HOP_LENGTH)
        clips.append(
            clip[: len(mask)][mask] / np.float32(effects.compute_active_level(clip) + 1e-9)
        )
    return np.concatenate(clips)


def _compute_spectrograms(speech: FloatArray, speed_factor: float, rng: Generator) -> FloatArray:
    samples = effects.apply_speed(speech, speed_factor * rng.uniform(0.97, 1.03))
    standard = effects.simulate_telephone(samples) if rng.random() < 0.6 else samples
    versions = (standard, _simulate_handset(samples, rng))
    # The round trip through 8 kHz can change the length by a sample.
    powers = np.array([compute_mel_powers(version[: len(samples) - 2]) for version in versions])
    powers /= powers.mean(axis=(1, 2), keepdims=True)
    log_powers: FloatArray = np.log(powers + 1e-9).astype(np.float16)
    return log_powers


def _simulate_handset(samples: FloatArray, rng: Generator) -> FloatArray:
    """Apply a random room, microphone, compression, clipping and telephone line."""
    if rng.random() < 0.3:
        impulse_response = synthetic.generate_impulse_response(rng)
        samples = effects.apply_reverb(samples, impulse_response)[: len(samples)]
    samples = synthetic.simulate_microphone(samples, rng)
    if rng.random() < 0.3:
        strength, release_seconds = (
            rng.uniform(0.2, 0.6),
            synthetic.draw_log_uniform(rng, 0.05, 0.5),
        )
        samples = effects.compress_dynamics(samples, strength, release_seconds)
    if rng.random() < 0.2:
        peak = effects.compute_active_level(samples) * rng.uniform(1.5, 4)
        samples = np.clip(samples, -peak, peak)
    return effects.simulate_random_telephone(samples, rng, min_low_hz=80)
