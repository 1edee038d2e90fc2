import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from edge_ser import Recognizer, SerError
from edge_ser.audio import find_audio
from edge_ser.model.agitation import PRIORITY_THRESHOLD, compute_agitation
from edge_ser.results import Prior
from edge_ser.tracking.priority import SegmentNegativity, compute_priority
from support import FIXTURES, ROOT, SPEECH_PATH, find_program

SPEECH = soundfile.read(SPEECH_PATH, dtype="float32")[0]
SPEECH_BY_RATE = {rate: signal.resample_poly(SPEECH, rate, 16000) for rate in (8000, 16000, 44100)}
RECOGNIZER = Recognizer()
REFERENCE = FIXTURES / "cc724db/models/reference"


def collect_events(chunks, rate=16000):
    stream = RECOGNIZER.stream(rate)
    return [event for chunk in chunks for event in stream.feed(chunk)] + stream.flush()


def assert_events_close(events, expected_events, tolerance=1e-5, delay_seconds=0):
    assert len(events) == len(expected_events) > 0
    for event, expected in zip(events, expected_events, strict=True):
        boundaries = (event.start - delay_seconds, event.end - delay_seconds)
        assert boundaries == pytest.approx((expected.start, expected.end))
        assert event.label == expected.label
        assert event.probabilities == pytest.approx(expected.probabilities, abs=tolerance)


@given(st.sampled_from(list(SPEECH_BY_RATE)), st.lists(st.floats(0, 1), max_size=30))
def test_stream_is_independent_of_chunking(rate, split_fractions):
    samples = SPEECH_BY_RATE[rate]
    chunks = np.split(samples, sorted(int(fraction * len(samples)) for fraction in split_fractions))
    assert_events_close(collect_events(chunks, rate), collect_events([samples], rate))


def test_stream_copies_reused_buffer():
    def iter_chunks():
        buffer = np.empty(37, np.float32)
        for start in range(0, len(SPEECH) - 37, 37):
            buffer[:] = SPEECH[start : start + 37]
            yield buffer

    assert_events_close(collect_events(iter_chunks()), collect_events([SPEECH]))


@given(st.floats(-30, 10))
def test_stream_is_independent_of_gain(gain_db):
    events = collect_events([SPEECH * 10 ** (gain_db / 20)])
    assert_events_close(events, collect_events([SPEECH]), 5e-3)


def test_predict_is_independent_of_gain_on_real_emotional_speech(data_directory):
    recognizer = Recognizer(prior="even", threshold=0)
    labels = set()
    # One strong take of each emotion by each of four actors.
    for path in sorted(data_directory.glob("ravdess/Actor_0[1-4]/03-01-0?-02-01-01-*")):
        samples, rate = soundfile.read(path)
        expected = recognizer.predict(samples, rate)
        labels.add(expected.label)
        for gain in (0.0316, 3.16):
            prediction = recognizer.predict(samples * gain, rate)
            assert prediction.label == expected.label, path
            assert prediction.probabilities == pytest.approx(expected.probabilities, abs=1e-3), path
    assert len(labels) >= 4


def test_stream_is_independent_of_int16_encoding_and_dc_offset():
    expected = collect_events([SPEECH])
    assert_events_close(collect_events([(SPEECH * 32768).astype(np.int16)]), expected)
    assert_events_close(collect_events([SPEECH + 0.25]), expected, 5e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pcm: pcm.tolist(),
        lambda pcm: pcm.astype(np.int64),
        lambda pcm: pcm.astype(np.int64) << 48,
        lambda pcm: pcm.astype(np.int32),
        lambda pcm: (pcm.astype(np.int32) + 32768).astype(np.uint32),
        memoryview,
    ],
)
def test_stream_accepts_any_integer_width(convert):
    samples = convert((SPEECH * 32768).astype(np.int16))
    assert_events_close(collect_events([samples]), collect_events([SPEECH]), 5e-3)


def test_stream_recovers_after_non_finite_samples():
    chunks = [np.full(16000, value, np.float32) for value in (np.nan, np.inf, 1, 0)]
    events = collect_events([*chunks, SPEECH])
    assert_events_close(events, collect_events([SPEECH]), delay_seconds=4)


def test_stream_skip_advances_clock():
    stream = RECOGNIZER.stream(16000)
    assert stream.skip(160000) == []
    events = stream.feed(SPEECH) + stream.flush()
    assert_events_close(events, collect_events([SPEECH]), delay_seconds=10)


def test_stream_memory_is_constant():
    stream, allocated_bytes = RECOGNIZER.stream(16000), []
    tracemalloc.start()
    for _ in range(40):
        stream.feed(SPEECH[: len(SPEECH) // 1600 * 1600])
        allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[9] < 100_000


@given(st.integers(800, 30000))
def test_stream_current_does_not_affect_final_events(chunk_length):
    stream, events = RECOGNIZER.stream(16000), []
    for start in range(0, len(SPEECH), chunk_length):
        events += stream.feed(SPEECH[start : start + chunk_length])
        stream.current()
    assert events + stream.flush() == collect_events([SPEECH])


def test_stream_current_returns_event_during_speech_and_none_in_silence():
    stream = RECOGNIZER.stream(16000)
    stream.feed(np.zeros(16000))
    assert stream.current() is None
    assert stream.feed(SPEECH[23000:39000]) == []
    assert 1 <= stream.current().start < stream.current().end <= 2
    stream.feed(np.zeros(16000))
    assert stream.current() is None


@pytest.mark.parametrize(
    ("samples", "remedy"),
    [
        (bytes(64000), "frombuffer"),
        (bytearray(64000), "frombuffer"),
        (memoryview(bytes(64000)), "frombuffer"),
        ("call.wav", "predict_file"),
        (ROOT, "predict_file"),
        ([SPEECH, SPEECH[1:]], "each clip"),
        ([SPEECH, SPEECH], "each separately"),
        (np.column_stack((SPEECH, SPEECH)), "one channel"),
        (None, "one channel"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_predict_rejects_invalid_samples_with_remedy(samples, remedy):
    with pytest.raises(SerError, match=remedy):
        RECOGNIZER.predict(samples, 16000)


@pytest.mark.parametrize("value", [0, 1, np.nan, np.inf, 1e38])
@pytest.mark.parametrize("length", [0, 1, 48000])
def test_predict_returns_none_without_speech(value, length):
    assert RECOGNIZER.predict(np.full(length, value), 44100) is None


def test_predict_returns_distribution_and_applies_threshold():
    prediction = Recognizer(threshold=0).predict(SPEECH, 16000)
    probabilities = prediction.probabilities
    assert sum(probabilities.values()) == pytest.approx(1)
    assert probabilities[prediction.label] == prediction.confidence == max(probabilities.values())
    assert Recognizer(threshold=1).predict(SPEECH, 16000).label == "uncertain"
    with pytest.raises(SerError, match="from 0 to 1"):
        Recognizer(threshold=60)


def test_even_prior_lowers_neutral_only_for_model_with_ordinary_prior():
    def predict_neutral(model, prior):
        return Recognizer(model, prior=prior).predict(SPEECH, 16000).probabilities["neutral"]

    assert predict_neutral("open", "even") < predict_neutral("open", "ordinary")
    path = REFERENCE / "model.npz"
    assert predict_neutral(path, "even") == pytest.approx(predict_neutral(path, "ordinary"))


def test_prior_accepts_string_or_enum_and_rejects_other_values():
    assert Recognizer(prior="even").prior is Prior.EVEN
    assert Recognizer(prior="even").fingerprint == Recognizer(prior=Prior.EVEN).fingerprint
    with pytest.raises(SerError, match="ordinary or even"):
        Recognizer(prior="flat")


def test_predict_file_matches_predict(tmp_path, monkeypatch):
    expected = RECOGNIZER.predict(SPEECH, 16000)
    assert RECOGNIZER.predict_file(SPEECH_PATH) == expected
    assert RECOGNIZER.file_events(SPEECH_PATH) == collect_events([SPEECH])
    monkeypatch.setenv("HOME", str(tmp_path))
    soundfile.write(tmp_path / "a.wav", np.column_stack((SPEECH, -SPEECH)), 16000, "FLOAT")
    assert RECOGNIZER.predict_file("~/a.wav") == expected


def test_predict_file_selects_channel(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.column_stack((0 * SPEECH, SPEECH)), 16000, "FLOAT")
    assert RECOGNIZER.predict_file(path, channel=0) is None
    assert RECOGNIZER.file_events(path, channel=1) == RECOGNIZER.file_events(SPEECH_PATH)
    with pytest.raises(SerError, match=r"a\.wav: has no channel 2"):
        RECOGNIZER.predict_file(path, channel=2)
    with pytest.raises(SerError, match=r"b\.wav"):
        RECOGNIZER.predict_file(tmp_path / "b.wav")


def test_classify_of_features_matches_predict():
    sentence = SPEECH[23000:76000]
    expected = list(RECOGNIZER.predict(sentence, 16000).probabilities.values())
    probabilities = RECOGNIZER.classify(RECOGNIZER.features(sentence, 16000))
    assert probabilities == pytest.approx(expected, abs=1e-5)
    assert RECOGNIZER.features(0 * sentence, 16000) is None
    with pytest.raises(SerError, match="one vector of 2573"):
        RECOGNIZER.classify(sentence)


@pytest.mark.parametrize(
    "file_name", ["model.npz", pytest.param("model.onnx", marks=pytest.mark.desktop)]
)
def test_recognizer_pickles_without_its_model_file(tmp_path, file_name):
    path = tmp_path / file_name
    path.write_bytes((REFERENCE / file_name).read_bytes())
    recognizer = Recognizer(path, profile=REFERENCE / "profile.json", threshold=0.9)
    path.unlink()
    copy = pickle.loads(pickle.dumps(recognizer))
    assert copy.predict(SPEECH, 16000) == recognizer.predict(SPEECH, 16000)


def test_recognizer_runs_in_spawned_process():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        (prediction,) = pool.map(RECOGNIZER.predict_file, [SPEECH_PATH])
    expected = RECOGNIZER.predict_file(SPEECH_PATH).probabilities
    assert prediction.probabilities == pytest.approx(expected, abs=1e-5)


def test_recognizer_imports_only_numpy_and_standard_library():
    code = (
        "import sys, numpy; before = set(sys.modules); from edge_ser import Recognizer;"
        "Recognizer().predict([0.0] * 9000, 8000);"
        "print(*sorted({name.split('.')[0] for name in set(sys.modules) - before}"
        " - sys.stdlib_module_names - {'numpy'}))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert stdout.split() == ["edge_ser", "edge_ser_models"]


@pytest.mark.parametrize("word", ["mm-hm", "uh-huh", "okay"])
def test_default_model_gives_no_emotion_for_backchannel(word, tmp_path):
    path = tmp_path / "a.wav"
    subprocess.run([find_program("espeak-ng"), "-s", "175", "-w", path, word], check=True)
    assert RECOGNIZER.predict_file(path).label in ("neutral", "uncertain")
    assert Recognizer(prior="even").predict_file(path).label == "uncertain"


def test_default_model_labels_ordinary_speech_neutral_and_shouting_angry(data_directory):
    ordinary_paths = sorted(find_audio(data_directory / "everyday/wuw"))[::10]
    shout_paths = (data_directory / "ravdess").rglob("03-01-05-02-01-01-*")
    ordinary = [RECOGNIZER.predict_file(path) for path in ordinary_paths]
    shouts = [RECOGNIZER.predict_file(path) for path in shout_paths]
    assert np.mean([prediction.label == "neutral" for prediction in ordinary]) >= 0.8
    assert np.mean([prediction.label == "angry" for prediction in shouts]) >= 0.5
    assert np.mean([p.arousal for p in shouts]) > np.mean([p.arousal for p in ordinary]) + 0.3
    assert np.mean([p.valence for p in shouts]) < np.mean([p.valence for p in ordinary]) - 0.1


def test_default_model_does_not_label_whispering_angry(data_directory):
    events = RECOGNIZER.file_events(data_directory / "failing/whisper.wav")
    assert "angry" not in [event.label for event in events]


def test_default_model_prioritises_argument_and_not_whispering(data_directory):
    def compute_file_priority(name):
        events = RECOGNIZER.file_events(data_directory / "failing" / name)
        segments = [
            SegmentNegativity(event.start, event.end, compute_agitation(event)) for event in events
        ]
        return compute_priority(segments)[0]

    assert compute_file_priority("whisper.wav") < PRIORITY_THRESHOLD
    assert compute_file_priority("argument-phone.flac") > PRIORITY_THRESHOLD
