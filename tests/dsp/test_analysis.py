"""The spectrum and the pitch tracker, against synthetic signals, librosa and Praat."""

import numpy as np
import pytest
import soundfile
from scipy import signal

from edge_ser.dsp.dft import compute_dft_power, get_dft_plan
from edge_ser.dsp.framing import get_dct_matrix
from edge_ser.dsp.pitch import track_pitch
from edge_ser.dsp.segment import Segment
from edge_ser.dsp.spectrum import compute_spectrum
from edge_ser.vad.stream import detect_speech
from support import SPEECH_PATH, generate_noise, generate_tone


@pytest.mark.desktop
def test_mfccs_match_librosa():
    import librosa

    samples = soundfile.read(SPEECH_PATH, dtype="float32")[0]
    samples += generate_noise(len(samples) / 16000 + 1, 1e-3)[: len(samples)]
    segment = Segment(samples)
    mel = librosa.feature.melspectrogram(
        y=signal.lfilter([1, -0.97], 1, segment.samples),
        sr=16000,
        n_fft=400,
        hop_length=160,
        window="hamming",
        center=False,
        n_mels=40,
        fmin=60,
        fmax=7400,
    )
    actual = get_dct_matrix(40, 20).T @ (10 * np.log10(compute_spectrum(segment).mel))
    expected = librosa.feature.mfcc(S=10 * np.log10(mel / mel.mean()), n_mfcc=20)
    np.testing.assert_allclose(actual[:, 1:], expected[:, 1:], atol=0.02)


@pytest.mark.parametrize(
    ("frame_length", "fft_size", "bin_count", "radix"),
    [(160, 256, 96, 8), (160, 256, 97, 8), (160, 256, 129, 16), (400, 400, 201, 20)],
)
def test_dft_power_matches_fft(frame_length, fft_size, bin_count, radix):
    frames = np.random.default_rng(0).normal(size=(frame_length, 3)).astype(np.float32)
    actual = compute_dft_power(frames, get_dft_plan(frame_length, fft_size, bin_count, radix))
    expected = np.abs(np.fft.rfft(frames.astype(float), fft_size, axis=0)[:bin_count]) ** 2
    np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize("f0_hz", [75, 110, 220, 440, 700])
@pytest.mark.parametrize("first_harmonic", [1, 2])
def test_track_pitch_finds_f0_with_or_without_fundamental(f0_hz, first_harmonic):
    harmonics = range(first_harmonic if f0_hz < 400 else 1, 9)
    track = track_pitch(sum(generate_tone(f0_hz * harmonic) / harmonic for harmonic in harmonics))
    assert track.voiced.mean() > 0.9
    assert np.median(track.f0_hz[track.voiced]) == pytest.approx(f0_hz, rel=0.02)


def test_track_pitch_marks_noise_unvoiced():
    assert track_pitch(generate_noise(2, 1)).voiced.mean() < 0.05


@pytest.mark.desktop
@pytest.mark.parametrize(
    "pattern",
    ["*/03-01-05-02-01-01-*", "*/03-01-0?-01-02-02-0[12].*"],
    ids=["shouting", "every_emotion"],
)
def test_track_pitch_matches_praat(data_directory, pattern):
    import parselmouth

    relative_errors = []
    for path in sorted((data_directory / "ravdess").glob(pattern)):
        for segment in detect_speech(*soundfile.read(path)):
            track = track_pitch(segment.samples)
            praat = parselmouth.Sound(segment.samples.astype(float), 16000).to_pitch(0.01, 60, 800)
            times = 0.0125 + 0.01 * np.arange(len(track.f0_hz))
            expected_hz = np.array([praat.get_value_at_time(time) for time in times])
            voiced = track.voiced & (expected_hz > 0)
            relative_errors += list(np.abs(track.f0_hz[voiced] / expected_hz[voiced] - 1))
    assert len(relative_errors) > 1000
    assert np.mean(np.array(relative_errors) < 0.2) >= 0.95
