import numpy as np
import pytest
import soundfile

from edge_ser.corpus import audio


@pytest.fixture(autouse=True)
def cache_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SER_CACHE", str(directory))
    return directory


@pytest.fixture
def write_noise(tmp_path):
    """Write 16-bit noise under `tmp_path`. The same seed gives the same samples."""

    def write_file(name, seed, duration_seconds=0.1, sample_rate=8000, channel_count=1):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        shape = (round(duration_seconds * sample_rate), channel_count)
        samples = np.random.default_rng(seed).integers(-9000, 9000, shape, dtype=np.int16)
        soundfile.write(path, samples, sample_rate)
        return path

    return write_file


@pytest.fixture
def opened_paths(monkeypatch):
    """The audio files that have been opened for decoding, in order."""
    paths, open_audio = [], audio.open_audio

    def open_and_record(path, raw_format):
        paths.append(path)
        return open_audio(path, raw_format)

    monkeypatch.setattr(audio, "open_audio", open_and_record)
    return paths
