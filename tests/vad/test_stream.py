"""End-to-end voice activity detection: the background gate and the speech detector.

Tests marked `desktop` import the training code that generates or loads their input.
"""

from functools import partial

import numpy as np
import pytest
import soundfile

from edge_ser.audio import find_audio
from edge_ser.dsp.resample import resample
from edge_ser.io.npz import load_arrays
from edge_ser.vad.detector import (
    DETECTOR_PATH,
    SpeechDetector,
    compute_detector_inputs,
    load_speech_detector,
)
from edge_ser.vad.stream import SegmentStream, detect_speech
from support import SPEECH_PATH

SPEECH = soundfile.read(SPEECH_PATH, dtype="float32")[0]
SPEECH_SECONDS = len(SPEECH) / 16000


@pytest.fixture(scope="module")
def shout_then_calm(data_directory):
    """One shout, then eight sentences of the same actor, 26 dB lower."""
    path = data_directory / "failing-calls/shout-then-calm.opus"
    return resample(*soundfile.read(path, dtype="float32"))


@pytest.fixture(scope="module")
def caller_with_infant(data_directory):
    """A routine caller, with an infant's crying 10 dB lower throughout."""
    return soundfile.read(
        data_directory / "failing-calls/caller-with-infant.opus", dtype="float32"
    )[0]


def detect_live(samples):
    stream = SegmentStream(16000)
    return [*stream.feed(samples), *stream.flush()]


def compute_duration(segments):
    return sum(segment.duration_seconds for segment in segments)


def join_with_pause(first, pause_seconds, second):
    return np.concatenate((first, np.zeros(16000 * pause_seconds, np.float32), second))


def test_offline_gate_rejects_faint_speech_before_and_after_foreground():
    faint = SPEECH * 10 ** (-30 / 20)
    segments = detect_speech(join_with_pause(faint, 1, join_with_pause(SPEECH, 60, faint)), 16000)
    expected_seconds = compute_duration(detect_speech(SPEECH, 16000))
    assert compute_duration(segments) == pytest.approx(expected_seconds, abs=0.1)
    assert all(SPEECH_SECONDS < segment.start < 2 * SPEECH_SECONDS + 1 for segment in segments)


@pytest.mark.parametrize(
    ("gain_db", "pause_seconds", "speaker_count"), [(-30, 2, 1), (-30, 60, 2), (-12, 2, 2)]
)
def test_live_gate_accepts_quiet_speaker_after_window(gain_db, pause_seconds, speaker_count):
    segments = detect_live(join_with_pause(SPEECH, pause_seconds, SPEECH * 10 ** (gain_db / 20)))
    assert len(segments) == len(detect_live(SPEECH)) * speaker_count


def test_gate_accepts_quiet_speakers_among_loud_ones():
    samples = np.concatenate([SPEECH * 10 ** (gain_db / 20) for gain_db in (0, 0, -12, -24)])
    assert len(detect_live(samples)) == 4 * len(detect_live(SPEECH))


def test_gate_rejects_faint_shouting_behind_caller(data_directory):
    noisy_path = data_directory / "failing/caller-with-faint-shouting.flac"
    clean_path = data_directory / "calls/harper-valley-caller-0002f70f7386445b.flac"
    noisy, clean = (detect_speech(*soundfile.read(path)) for path in (noisy_path, clean_path))
    assert len(noisy) == len(clean)
    assert all(a.start < b.end and b.start < a.end for a, b in zip(noisy, clean, strict=True))


@pytest.mark.parametrize("detect", [detect_live, partial(detect_speech, rate=16000)])
@pytest.mark.parametrize("gain", [1e-3, 1])
def test_gate_accepts_calm_speech_after_shout(shout_then_calm, detect, gain):
    assert len(detect(shout_then_calm * gain)) == 9


def test_offline_gate_accepts_calm_speech_around_repeated_shouts(shout_then_calm):
    shout, calm = np.split(shout_then_calm, [round(detect_live(shout_then_calm)[0].end * 16000)])
    samples = np.concatenate((calm, shout, join_with_pause(shout, 2, shout), calm))
    assert len(detect_speech(samples, 16000)) == 8 + 3 + 8


def test_gate_rejects_faint_speech_after_shout_and_calm_speech(shout_then_calm):
    calm = shout_then_calm[round(detect_live(shout_then_calm)[0].end * 16000) :]
    samples = join_with_pause(shout_then_calm, 1, calm * 10 ** (-30 / 20))
    assert len(detect_speech(samples, 16000)) == 9


@pytest.mark.desktop
def test_onnx_gate_matches_runtime(shout_then_calm):
    import onnxruntime

    from edge_ser_train.export.graph_builder import Graph
    from edge_ser_train.export.pipeline.segmenter import score_speech

    graph = Graph("samples", ["sample_count"])
    totals = score_speech(graph.input, lambda segment: segment.duration_seconds, 1)
    model = graph.build_model({"duration": (totals.duration_seconds, [1])}, {})
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for samples in (shout_then_calm, join_with_pause(SPEECH, 2, SPEECH * 10 ** (-30 / 20))):
        expected_seconds = compute_duration(detect_speech(samples, 16000))
        (duration_seconds,) = session.run(None, {"samples": samples})[0]
        assert duration_seconds == pytest.approx(expected_seconds, rel=0.05)


def test_verifier_rejects_nearly_half_of_talk_time_with_infant(caller_with_infant, monkeypatch):
    verified_seconds = compute_duration(detect_speech(caller_with_infant, 16000))
    monkeypatch.setattr("edge_ser.vad.detector.MAX_VERIFIED_LOGIT", 0)
    unverified_seconds = compute_duration(detect_speech(caller_with_infant, 16000))
    assert 0.4 < verified_seconds / unverified_seconds < 0.6


@pytest.mark.xfail(strict=True, reason="a cry and an adjoining word are kept or dropped together")
def test_caller_with_infant_has_talk_time_of_caller_alone(caller_with_infant, data_directory):
    clean_path = data_directory / "calls/harper-valley-caller-0002f70f7386445b.flac"
    expected_seconds = compute_duration(detect_speech(*soundfile.read(clean_path)))
    actual_seconds = compute_duration(detect_speech(caller_with_infant, 16000))
    assert actual_seconds == pytest.approx(expected_seconds, rel=0.2)


@pytest.mark.parametrize(("gain", "chunk_length"), [(1e-3, 1_000_000), (1, 1234)])
def test_verifier_does_not_depend_on_gain_or_chunking(caller_with_infant, gain, chunk_length):
    stream, samples = SegmentStream(16000), caller_with_infant * gain
    chunks = np.split(samples, range(chunk_length, len(samples), chunk_length))
    segments = [*(segment for chunk in chunks for segment in stream.feed(chunk)), *stream.flush()]
    expected_starts = [segment.start for segment in detect_live(caller_with_infant)]
    assert [segment.start for segment in segments] == expected_starts


@pytest.mark.desktop
def test_onnx_verifier_matches_runtime(caller_with_infant):
    import onnxruntime

    from edge_ser_train.export.graph_builder import Graph
    from edge_ser_train.export.pipeline import dsp

    graph = Graph("samples", ["sample_count"])
    model = graph.build_model(
        {"logit": (dsp.compute_speech_logit(dsp.Segment(graph.input)), [1])}, {}
    )
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for segment in detect_speech(caller_with_infant, 16000, use_detector=False):
        expected = load_speech_detector().compute_logit(compute_detector_inputs(segment))
        (logit,) = session.run(None, {"samples": segment.samples})[0]
        assert logit == pytest.approx(expected, abs=2e-3)


def test_checksum_covers_every_array():
    weights = load_arrays(DETECTOR_PATH)
    checksums = {SpeechDetector(weights | {key: weights[key] + 1}).checksum for key in weights}
    assert len(checksums - {load_speech_detector().checksum}) == len(weights)


def test_speech_directly_before_bang_is_detected():
    bang = np.random.default_rng(0).normal(0, 30, 4000).astype(np.float32)
    segments = detect_speech(np.concatenate((SPEECH[:72000], bang, np.zeros(16000))), 16000)
    expected_seconds = compute_duration(detect_speech(SPEECH[:72000], 16000))
    assert compute_duration(segments) == pytest.approx(expected_seconds, abs=0.3)


def test_speech_directly_before_long_shout_is_detected():
    sentence = SPEECH[24000:72000]
    segments = detect_live(np.concatenate((sentence, 100 * sentence, np.zeros(16000, np.float32))))
    assert compute_duration(segment for segment in segments if segment.start < 2) > 2.4


@pytest.mark.parametrize(
    ("name", "min_seconds", "max_seconds"), [("argument-phone.flac", 6, 8), ("hello.wav", 0.3, 1)]
)
def test_detector_accepts_argument_and_single_word(data_directory, name, min_seconds, max_seconds):
    segments = detect_speech(*soundfile.read(data_directory / "failing" / name))
    assert min_seconds <= compute_duration(segments) <= max_seconds


@pytest.mark.desktop
def test_detector_accepts_speech_in_handling_noise_and_rejects_noise_alone():
    from edge_ser_train.augment.effects import add_noise
    from tools.recipes.detector.sounds import generate_handling_noise

    speech, rng = np.pad(SPEECH[6400:22400], 20000), np.random.default_rng(0)
    noises = [generate_handling_noise(len(speech), rng) for _ in range(40)]
    mixtures = [add_noise(speech, noise, 0) for noise in noises]
    assert np.mean([bool(detect_speech(mixture, 16000)) for mixture in mixtures]) >= 0.9
    assert np.mean([bool(detect_speech(noise, 16000)) for noise in noises]) <= 0.05


@pytest.mark.desktop
def test_detector_accepts_clipped_shouting_and_unseen_language(data_directory):
    from edge_ser_train.augment.effects import apply_clipping
    from edge_ser_train.augment.recordings import load_recordings

    shouts = load_recordings(sorted((data_directory / "ravdess").rglob("03-01-05-02-01-01-*")))
    clipped = [apply_clipping(clip, 20) for clip in shouts]
    assert np.mean([bool(detect_speech(clip, 16000)) for clip in clipped]) >= 0.95
    polish = load_recordings(sorted((data_directory / "nemo").iterdir())[::30])
    assert np.mean([bool(detect_speech(clip, 16000)) for clip in polish]) >= 0.99


@pytest.mark.desktop
@pytest.mark.parametrize(
    ("directory", "max_fraction"),
    [
        ("music/sung", 0.15),
        ("music/instrumental", 0.01),
        ("nonspeech/rain", 0.05),
        ("nonspeech/helicopter", 0.05),
    ],
)
def test_detector_rejects_held_out_music_and_noise(data_directory, directory, max_fraction):
    from edge_ser_train.augment.recordings import load_recordings
    from tools.recipes.detector.mixtures import is_held_out

    paths = [path for path in find_audio(data_directory / directory) if is_held_out(path)]
    clips = load_recordings(paths)
    detected_seconds = sum(compute_duration(detect_speech(clip, 16000)) for clip in clips)
    assert detected_seconds <= max_fraction * sum(map(len, clips)) / 16000
