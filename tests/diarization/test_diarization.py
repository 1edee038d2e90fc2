"""The speaker embedding and the HMM. tests/calls/test_speaker_separation.py covers full calls."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser.diarization import clustering
from edge_ser.diarization.embedding import load_embedding_network


@settings(max_examples=10, deadline=None)
@given(st.floats(1e-2, 1e3), st.integers(1280, 20_000))
def test_embedding_is_gain_invariant(gain, sample_count):
    samples = np.random.default_rng(sample_count).standard_normal(sample_count, np.float32)
    network = load_embedding_network()
    expected = network.compute_outputs(samples)
    assert len(expected) == sample_count // 1280
    actual = network.compute_outputs(samples * np.float32(gain))
    np.testing.assert_allclose(actual, expected, atol=0.01)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.integers(1, 10), min_size=1, max_size=3))
def test_compute_posteriors_matches_sequential_forward_backward(segment_lengths):
    rng = np.random.default_rng(segment_lengths)
    outputs = [rng.standard_normal((length, 4), np.float32) for length in segment_lengths]
    embeddings = clustering.Embeddings(outputs)
    unknown_scores = clustering.UNKNOWN_SIMILARITY * embeddings.norms
    scores = np.column_stack([embeddings.vectors[:, :2], unknown_scores])
    likelihoods = np.exp(clustering.LOG_LIKELIHOOD_SCALE * scores.astype(float))
    forward, backward = likelihoods.copy(), np.ones_like(likelihoods)

    def apply_transition(state, step):
        is_pause = step in embeddings.segment_starts
        change = clustering.PAUSE_CHANGE_PROBABILITY if is_pause else clustering.CHANGE_PROBABILITY
        return (1 - change) * state + change * state.mean()

    for step in range(1, len(scores)):
        forward[step] *= apply_transition(forward[step - 1], step)
    for step in reversed(range(1, len(scores))):
        backward[step - 1] = apply_transition(backward[step] * likelihoods[step], step)
    expected = forward * backward / (forward * backward).sum(axis=1, keepdims=True)
    actual = clustering.compute_posteriors(embeddings, np.eye(2, 3, dtype=np.float32))
    np.testing.assert_allclose(actual, expected[:, :2], atol=1e-3)
