"""The PyTorch recipe for the speaker embedding."""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.special import log_expit, log_softmax

from edge_ser.diarization.embedding import BAND_COUNT, WEIGHTS_PATH, EmbeddingNetwork
from edge_ser.errors import SerError
from edge_ser.io.npz import load_arrays
from support import require
from tools.recipes.speaker_embedding.__main__ import main
from tools.recipes.speaker_embedding.batches import CROP_FRAMES, BatchSampler

PAIR_COUNT = 16


@pytest.fixture
def torch():
    require(find_spec("torch"), "PyTorch is not installed: install the `recipes` extra")
    return import_module("torch")


@pytest.fixture
def training(torch):
    return import_module("tools.recipes.speaker_embedding.training")


def make_sampler(seed):
    """Return a sampler of synthetic speakers, whose upper 32 bands are only a distractor."""
    rng = np.random.default_rng(seed)
    log_powers = rng.normal(0, 0.6, (200, 1, 1, BAND_COUNT)) + np.zeros((2, 200, 1))
    log_powers[..., 32:] = rng.normal(-2, 1.5, (200, 2, 5, 32)).repeat(40, axis=2)
    return BatchSampler({"librispeech": list(log_powers)}, PAIR_COUNT, rng)


def compute_pair_accuracy(module, sampler):
    network, is_correct = EmbeddingNetwork(module.export_weights()), []
    for _ in range(10):
        crops = sampler.draw_batch()[: 2 * PAIR_COUNT]
        embeddings = np.array([network.forward(crop)[:, :-1].mean(axis=0) for crop in crops])
        anchors, positives = np.split(embeddings / np.linalg.norm(embeddings, axis=1)[:, None], 2)
        is_correct.append((anchors @ positives.T).argmax(axis=1) == np.arange(PAIR_COUNT))
    return np.mean(is_correct)


def test_module_matches_numpy_forward_pass(torch, training):
    rng, module = np.random.default_rng(0), training.EmbeddingModule()
    batch = rng.standard_normal((3, CROP_FRAMES, BAND_COUNT + 1), np.float32)
    with torch.no_grad():
        for parameter in module.parameters():
            # The matrices are stored in float16.
            values = rng.normal(0, 0.1, tuple(parameter.shape)).astype(np.float16)
            parameter.copy_(torch.from_numpy(values))
        expected = module(torch.from_numpy(batch)).numpy()
    network = EmbeddingNetwork(module.export_weights())
    np.testing.assert_allclose([network.forward(crop) for crop in batch], expected, atol=1e-4)


def test_compute_loss_matches_its_definition(torch, training):
    crop_count = 2 * PAIR_COUNT
    outputs = np.random.default_rng(0).normal(size=(crop_count + 3, 10, 5))
    means = outputs.mean(axis=1)
    embeddings, overlap_logits = means[:crop_count, :-1], means[:, -1]
    embeddings = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    positives = np.arange(crop_count), np.roll(np.arange(crop_count), PAIR_COUNT)
    similarities = embeddings @ embeddings.T - 99 * np.eye(crop_count)
    similarities[positives] -= training.COSINE_MARGIN
    speaker_loss = -log_softmax(training.LOGIT_SCALE * similarities, axis=1)[positives].sum()
    overlap_loss = -log_expit(np.append(-overlap_logits[:-3], overlap_logits[-3:])).sum()
    expected = (speaker_loss + training.OVERLAP_LOSS_WEIGHT * overlap_loss) / crop_count
    actual = training.compute_loss(torch.from_numpy(outputs).float(), PAIR_COUNT)
    assert float(actual) == pytest.approx(expected, rel=1e-4)


def test_train_embedding_generalises_to_unseen_speakers(training):
    untrained, trained = (training.train_embedding(make_sampler(0), steps) for steps in (1, 60))
    baseline = compute_pair_accuracy(untrained, make_sampler(1))
    assert compute_pair_accuracy(trained, make_sampler(1)) > max(0.7, baseline + 0.2)


def test_recipe_writes_the_bundled_layout(torch, data_directory, tmp_path):
    options = ["--steps", "2", "--pairs", "4", "--max-speakers", "1"]
    assert main(["--out", str(tmp_path / "voices.npz"), *options]) == 0
    weights = load_arrays(tmp_path / "voices.npz")
    assert {key: (array.shape, array.dtype) for key, array in weights.items()} == {
        key: (array.shape, array.dtype) for key, array in load_arrays(WEIGHTS_PATH).items()
    }
    assert all(np.isfinite(array).all() for array in weights.values())


def test_batch_sampler_rejects_more_pairs_than_speakers():
    speakers = {"librispeech": [np.zeros((2, 100, BAND_COUNT))] * 3}
    with pytest.raises(SerError, match="--pairs is 4, expected from 2 to 3"):
        BatchSampler(speakers, 4, np.random.default_rng(0))
