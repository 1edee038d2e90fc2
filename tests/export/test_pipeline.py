"""pipeline.onnx as users run it, against the numpy runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser import Recognizer
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.vad.segmenter import STEP_LENGTH
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.recordings import load_recordings

RECOGNIZER = Recognizer()


@pytest.fixture(scope="module")
def run_pipeline(export_directory):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export_directory / "pipeline.onnx", options)
    names = [output.name for output in session.get_outputs()]
    return lambda samples: dict(
        zip(names, session.run(None, {"samples": np.asarray(samples, np.float32)}), strict=True)
    )


@pytest.fixture(scope="module")
def sentence(speech):
    return cut_segment(speech, detect_speech(speech, SAMPLE_RATE)[0])


@pytest.fixture(scope="module")
def clips(data_directory):
    return load_recordings(sorted((data_directory / "ravdess").rglob("*.flac"))[::29])


def cut_segment(samples, segment):
    return samples[round(segment.start * SAMPLE_RATE) : round(segment.end * SAMPLE_RATE)]


def compute_max_difference(outputs, prediction):
    differences = [*(outputs["probabilities"] - list(prediction.probabilities.values()))]
    differences += [
        outputs[name] - getattr(prediction, name) for name in RECOGNIZER.info.dimensions
    ]
    return np.abs(differences).max()


def test_pipeline_is_small_standard_onnx_with_metadata(export_directory):
    model = onnx.load(export_directory / "pipeline.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [opset.domain for opset in model.opset_import] == [""]
    assert model.ByteSize() < 3e6
    assert [output.name for output in model.graph.output][:2] == ["probabilities", "speech"]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert tuple(json.loads(metadata["labels"])) == RECOGNIZER.labels
    assert float(metadata["threshold"]) == RECOGNIZER.threshold


def test_pipeline_matches_event_on_its_segment(run_pipeline, clips):
    differences = [
        compute_max_difference(run_pipeline(cut_segment(clip, event)), event)
        for clip in clips
        for event in RECOGNIZER.predict_segments(detect_speech(clip, SAMPLE_RATE))
    ]
    assert len(differences) >= len(clips)
    assert np.mean(np.less(differences, 1e-3)) >= 0.98


def test_pipeline_approximates_predict_on_untrimmed_clips(run_pipeline, clips):
    differences = [
        compute_max_difference(run_pipeline(clip), RECOGNIZER.predict(clip, SAMPLE_RATE))
        for clip in clips
    ]
    assert np.median(differences) < 1e-3
    assert np.mean(differences) < 0.02


@settings(max_examples=8)
@given(st.integers(0, 600), st.integers(0, 12 * SAMPLE_RATE), st.sampled_from([1e-4, 1, 32768]))
def test_pipeline_is_invariant_to_padding_and_gain(
    run_pipeline, sentence, steps_before, samples_after, gain
):
    outputs = run_pipeline(np.pad(sentence, (steps_before * STEP_LENGTH, samples_after)) * gain)
    assert outputs["speech"] > 0.5
    assert (
        compute_max_difference(
            outputs, RECOGNIZER.predict(np.pad(sentence, SAMPLE_RATE), SAMPLE_RATE)
        )
        < 1e-3
    )


def test_pipeline_pools_by_duration_and_excludes_background(run_pipeline, sentence):
    parts = [sentence, sentence[: 40 * STEP_LENGTH], sentence / 30]
    samples = np.concatenate([np.pad(part, 2 * SAMPLE_RATE) for part in parts])
    assert len(detect_speech(samples, SAMPLE_RATE)) == 2
    assert (
        compute_max_difference(run_pipeline(samples), RECOGNIZER.predict(samples, SAMPLE_RATE))
        < 1e-3
    )


@pytest.mark.parametrize("steps", [20, 30, 45])
def test_pipeline_matches_predict_on_short_speech(run_pipeline, sentence, steps):
    samples = np.pad(sentence[: steps * STEP_LENGTH], SAMPLE_RATE)
    assert (
        compute_max_difference(run_pipeline(samples), RECOGNIZER.predict(samples, SAMPLE_RATE))
        < 1e-3
    )


def test_pipeline_splits_continuous_speech_as_predict_does(run_pipeline, sentence):
    samples = np.resize(sentence, 30 * SAMPLE_RATE)
    outputs, expected = run_pipeline(samples), RECOGNIZER.predict(samples, SAMPLE_RATE)
    probabilities = list(expected.probabilities.values())
    np.testing.assert_allclose(outputs["probabilities"], probabilities, atol=0.1)
    # The cuts fall differently, and arousal and valence span twice a probability's range.
    assert compute_max_difference(outputs, expected) < 0.2


def test_pipeline_detects_speech_after_loud_impulse(run_pipeline, sentence):
    samples = np.pad(sentence, 2 * SAMPLE_RATE)
    expected = RECOGNIZER.predict(samples, SAMPLE_RATE)
    samples[:4000] = np.random.default_rng(0).normal(0, 100, 4000) * np.geomspace(1, 0.01, 4000)
    assert compute_max_difference(run_pipeline(samples), expected) < 1e-3


def test_pipeline_treats_non_finite_samples_as_silence(run_pipeline, sentence):
    samples = np.pad(sentence, SAMPLE_RATE)
    samples[[5, SAMPLE_RATE + 3000, -5]] = np.nan, np.inf, -1e30
    assert (
        compute_max_difference(run_pipeline(samples), RECOGNIZER.predict(samples, SAMPLE_RATE))
        < 1e-3
    )


NON_SPEECH = {
    "empty": [],
    "one sample": [0.5],
    "one step": np.arange(STEP_LENGTH),
    "silence": np.zeros(30 * SAMPLE_RATE),
    "DC offset": np.ones(SAMPLE_RATE),
    "NaN": np.full(SAMPLE_RATE, np.nan),
    "white noise": np.random.default_rng(0).normal(0, 0.01, 3 * SAMPLE_RATE),
    "click": np.pad([1.0], SAMPLE_RATE),
    "tone": np.pad(np.sin(np.arange(SAMPLE_RATE) / 4), SAMPLE_RATE),
}


@pytest.mark.parametrize("name", NON_SPEECH)
def test_pipeline_returns_uniform_probabilities_without_speech(run_pipeline, name):
    outputs = run_pipeline(NON_SPEECH[name])
    assert 0 <= outputs["speech"] < 0.5
    assert outputs["probabilities"] == pytest.approx(1 / len(RECOGNIZER.labels))
    assert all(outputs[dimension] == 0 for dimension in RECOGNIZER.info.dimensions)
