"""Models and profiles from earlier commits must load and give the results that they gave then.

Each commit's code wrote the files in `fixtures/<commit>/models`, so never regenerate them.
cc724db wrote format 1 and cdf7cce format 2. `svm`, `knn`, `forest` and `adapted` were trained on
eSpeak NG voices, and `expected.json` has that commit's results for three feature vectors.
"""

import json

import numpy as np
import pytest
import soundfile

from edge_ser import Recognizer
from edge_ser.io.npz import deserialize_arrays, load_arrays
from edge_ser.model.loading import deserialize_model, serialize_model
from edge_ser.model.profile import Profile
from support import FIXTURES, SPEECH_PATH

FORMAT_1_MODELS = FIXTURES / "cc724db/models"
MODELS = [
    *((commit, name) for commit in ("cc724db", "cdf7cce") for name in ("svm", "knn", "forest")),
    ("cdf7cce", "adapted"),
]
MODEL_FILES = ["model.npz", pytest.param("model.onnx", marks=pytest.mark.desktop)]
# The probe is declared as 22.05 kHz, so that the stored results also cover the resampler.
PROBE_RATE = 22050


@pytest.fixture(scope="module")
def probe():
    """Synthetic speech with deterministic noise."""
    samples = soundfile.read(SPEECH_PATH)[0]
    return samples + 1e-3 * np.sin(np.arange(len(samples), dtype=float) ** 2 % 6283)


@pytest.mark.parametrize("file_name", MODEL_FILES)
@pytest.mark.parametrize(("commit", "name"), MODELS)
def test_stored_model_gives_original_outputs(commit, name, file_name, probe):
    directory = FIXTURES / commit / "models"
    expected = json.loads((directory / "expected.json").read_text())
    vectors = np.array(expected["features"], np.float32)
    cases = [case for case in expected["cases"] if case["model"] == name]
    assert cases
    for case in cases:
        profile = directory / "profile.json" if case["use_profile"] else None
        recognizer = Recognizer(directory / name / file_name, profile=profile, prior=case["prior"])
        assert list(recognizer.labels) == case["labels"]
        assert recognizer.threshold == case["threshold"]
        probabilities = [recognizer.classify(vector) for vector in vectors]
        np.testing.assert_allclose(probabilities, case["probabilities"], atol=1e-4)
        outputs = np.array([recognizer.compute_outputs(vector) for vector in vectors])
        dimensions = outputs[:, recognizer.info.layout.dimensions]
        np.testing.assert_allclose(dimensions, case.get("dimensions", [[], [], []]), atol=1e-4)
    assert recognizer.predict(probe, PROBE_RATE) is not None


@pytest.mark.parametrize(("commit", "name"), MODELS)
def test_serialize_model_preserves_stored_keys_and_values(commit, name):
    path = FIXTURES / commit / "models" / name / "model.npz"
    info, weights = deserialize_model(path.read_bytes())
    content = serialize_model(info, weights)
    assert content == serialize_model(*deserialize_model(content))

    original, rewritten = load_arrays(path), deserialize_arrays(content)
    original_header, rewritten_header = (
        json.loads(arrays.pop("header").tobytes()) for arrays in (original, rewritten)
    )
    assert (original_header | {"version": 4}).items() <= rewritten_header.items()
    if original_header["version"] == 1:
        original["readout"] = original.pop("sharpness") * np.tile(np.eye(len(info.labels)), 2)
    if "adaptation_offset" in original:
        original["bias"] = original.pop("adaptation_offset")
    for key, array in original.items():
        np.testing.assert_array_equal(rewritten[key], array)


@pytest.mark.parametrize("commit", ["cc724db", "cdf7cce"])
def test_stored_profile_keeps_its_values_in_current_format(commit, tmp_path):
    path = FIXTURES / commit / "models/profile.json"
    Profile.load(path).save(tmp_path / "profile.json")
    assert (
        Profile.load(tmp_path / "profile.json").features == json.loads(path.read_text())["features"]
    )


@pytest.mark.parametrize("file_name", MODEL_FILES)
def test_format_1_model_and_profile_give_original_probabilities_from_audio(file_name, probe):
    directory = FORMAT_1_MODELS / "reference"
    recognizer = Recognizer(directory / file_name, profile=directory / "profile.json")
    expected = json.loads((directory / "probabilities.json").read_text())
    assert recognizer.predict(probe, PROBE_RATE).probabilities == pytest.approx(expected, abs=2e-3)


def test_format_1_open_model_gives_original_probabilities(probe):
    directory = FORMAT_1_MODELS / "open"
    features = np.load(FIXTURES / "cc724db/features.npz")["voice"]
    expected = json.loads((directory / "probabilities.json").read_text())
    for profile, probabilities in zip((None, directory / "profile.json"), expected, strict=True):
        recognizer = Recognizer(directory / "model.npz", profile=profile)
        assert recognizer.classify(features) == pytest.approx(probabilities, abs=1e-5)
    assert recognizer.predict(probe, PROBE_RATE).arousal is None


def test_voice_profile_corrects_its_subset_of_default_model_features(probe):
    profile_path = FORMAT_1_MODELS / "open/profile.json"
    baseline, enrolled = Recognizer(), Recognizer(profile=profile_path)
    info, speaker_means = baseline.info, Profile.load(profile_path).features
    features = baseline.features(probe, PROBE_RATE)
    corrected = features.copy()
    for column, neutral in zip(info.columns, info.neutral_mean, strict=True):
        corrected[column] -= (speaker_means.get(info.feature_names[column], neutral) - neutral) / 2
    assert enrolled.classify(features) == pytest.approx(baseline.classify(corrected), abs=1e-5)
    assert enrolled.predict(probe, PROBE_RATE) != baseline.predict(probe, PROBE_RATE)
