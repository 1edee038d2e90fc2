"""The PyTorch recipe for the speech detector."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
import soundfile
from scipy import signal

from edge_ser.errors import SerError
from edge_ser.io.npz import load_arrays
from edge_ser.vad.detector import (
    DETECTOR_PATH,
    INPUT_SIZE,
    MIN_STEPS,
    NETWORK_LAYER_COUNT,
    VERIFIER_PREFIX,
    apply_dense_layers,
    get_layers,
    run_network,
)
from support import ROOT, require
from tools.recipes.detector.__main__ import main
from tools.recipes.detector.mixtures import generate_dataset, generate_examples, load_sources
from tools.recipes.detector.verifier_data import (
    ACTED_CORPORA,
    SPEAKER_PATTERN,
    find_esc50_training_clips,
)

# Each clip's class index and source licence. Only the first three may be trained on.
ESC50_CLIPS = {
    "1-1-A": (0, "CC0"),
    "2-2-A": (26, "CC-BY"),
    "1-3-A": (35, "CC0"),
    "1-4-A": (0, "CC-BY-NC"),
    "3-5-A": (0, "CC0"),
    "1-6-A": (10, "CC0"),
}


@pytest.fixture
def training():
    require(find_spec("torch"), "PyTorch is not installed: install the `recipes` extra")
    return import_module("tools.recipes.detector.training")


@pytest.fixture
def corpora_directory(tmp_path, monkeypatch):
    """A data directory with one synthetic file in each corpus, which is also an ESC-50 checkout."""
    speech, _ = soundfile.read(ROOT / "examples/synthetic-speech.wav")
    music = 0.5 * signal.square(np.arange(80000) / 9)
    noise = np.random.default_rng(0).normal(0, 0.1, 80000)
    speech_corpora = ("everyday/commonvoice", "everyday/speechocean", "librispeech")
    speech_corpora += ACTED_CORPORA
    corpora = dict.fromkeys(speech_corpora, speech) | {
        "music/instrumental": music,
        "music/sung": music,
        "cries": 0.5 * signal.sawtooth(np.cumsum(0.17 + 0.03 * np.sin(np.arange(48000) / 2000))),
        "nonspeech/noise": noise,
        "rooms-measured": noise[:1600] * np.exp(-np.arange(1600) / 200),
    }
    for name, samples in corpora.items():
        (tmp_path / name).mkdir(parents=True)
        soundfile.write(tmp_path / name / "1.wav", samples, 16000)
    (tmp_path / "audio").mkdir()
    for clip_id, (class_index, _) in ESC50_CLIPS.items():
        soundfile.write(tmp_path / f"audio/{clip_id}-{class_index}.wav", noise, 16000)
    credits = [f"- [{clip_id}.ogg]: a clip [{name}]" for clip_id, (_, name) in ESC50_CLIPS.items()]
    (tmp_path / "LICENSE").write_text("\n".join(credits))
    monkeypatch.setenv("SER_DATA", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("step_count", [MIN_STEPS, MIN_STEPS + 1, 101])
def test_module_matches_numpy_forward_pass(training, step_count):
    import torch

    rng = np.random.default_rng(0)
    mean, std = rng.uniform(0.5, 2, (2, INPUT_SIZE)).astype(np.float32)
    module = training.DetectorModule(mean, std).eval()
    batch = rng.standard_normal((4, step_count, INPUT_SIZE), np.float32)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(torch.from_numpy(rng.normal(0, 0.1, tuple(parameter.shape))))
        expected = module(torch.from_numpy(module.standardise(batch))).numpy()
    layers = get_layers(module.export_weights(), "", NETWORK_LAYER_COUNT)
    actual = [run_network(inputs, layers)[0] for inputs in batch]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_recipe_learns_and_writes_the_bundled_layout(training, corpora_directory, monkeypatch):
    monkeypatch.setattr("tools.recipes.detector.verifier.STEP_COUNT", 10)
    monkeypatch.setattr("tools.recipes.detector.verifier_data.AUGMENTATIONS_PER_CRY", 20)
    output_path = corpora_directory / "out/detector.npz"
    arguments = ["--out", str(output_path), "--esc50", str(corpora_directory)]
    assert main([*arguments, "--mixtures", "80", "--verifier-mixtures", "15"]) == 0
    weights = load_arrays(output_path)
    assert {key: (array.shape, array.dtype) for key, array in weights.items()} == {
        key: (array.shape, array.dtype) for key, array in load_arrays(DETECTOR_PATH).items()
    }
    layers = get_layers(weights, "", NETWORK_LAYER_COUNT)
    is_correct = [
        (run_network(inputs.astype(np.float32), layers)[0] > 0) == is_speech
        for inputs, is_speech in generate_examples(load_sources(corpora_directory), range(160, 200))
    ]
    assert np.mean(is_correct) > 0.8


def test_recipe_rejects_less_than_one_batch(training, corpora_directory):
    arguments = ["--out", str(corpora_directory / "out.npz"), "--esc50", str(corpora_directory)]
    with pytest.raises(SerError, match="--mixtures"):
        main([*arguments, "--mixtures", "1"])


def test_exported_verifier_separates_unstandardised_classes(training, monkeypatch):
    verifier = import_module("tools.recipes.detector.verifier")
    monkeypatch.setattr(verifier, "STEP_COUNT", 100)
    speech_rows, cry_rows = 50 + 9 * np.random.default_rng(0).standard_normal((2, 200, 8), "f4")
    cry_rows[:, :4] += 40
    arrays = verifier.train_verifier(speech_rows[:100], cry_rows[:100])
    layers = get_layers(arrays, VERIFIER_PREFIX, 2)
    assert all(apply_dense_layers(row, layers) > 0 for row in speech_rows[100:])
    assert all(apply_dense_layers(row, layers) < 0 for row in cry_rows[100:])


def test_esc50_training_clips_exclude_test_fold_and_non_commercial_sources(corpora_directory):
    names = {path.name for path in find_esc50_training_clips(corpora_directory)}
    assert names == {"1-1-A-0.wav", "2-2-A-26.wav", "1-3-A-35.wav"}


@pytest.mark.parametrize(
    ("stem", "speaker"),
    [("1006_IEO_ANG_HI", "1006"), ("15a02Ac", "15"), ("03-01-03-02-03-03-17", "17")],
)
def test_speaker_pattern_matches_each_acted_corpus(stem, speaker):
    assert SPEAKER_PATTERN.findall(stem)[0] == speaker


def test_generate_dataset_does_not_depend_on_job_count(corpora_directory):
    serial, parallel = (generate_dataset(corpora_directory, 3, job_count=count) for count in (1, 2))
    assert serial
    np.testing.assert_equal(parallel, serial)
