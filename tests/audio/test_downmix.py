import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_ser.audio.downmix import Downmixer

SAMPLE_RATE = 16000


def downmix_in_blocks(samples, block_length):
    downmixer = Downmixer()
    blocks = (
        samples[start : start + block_length] for start in range(0, len(samples), block_length)
    )
    return np.concatenate(
        [downmixer.downmix(block.astype(np.float32), SAMPLE_RATE) for block in blocks]
    )


@given(st.lists(st.sampled_from([1, -1, 0]), min_size=2, max_size=4), st.integers(100, 5000))
def test_downmix_preserves_signal_for_any_polarities(signs, block_length):
    signal = np.random.default_rng(0).normal(0, 0.1, 5000)
    result = downmix_in_blocks(np.outer(signal, signs) + 0.2, block_length)
    assert result.std() >= 0.49 * np.mean(np.abs(signs)) * signal.std()


@pytest.mark.parametrize("block_length", [800, 65536])
def test_downmix_averages_uncorrelated_channels(data_directory, block_length):
    call, _ = soundfile.read(data_directory / "calls/auto-repairs-caller-left-agent-right.flac")
    np.testing.assert_allclose(downmix_in_blocks(call, block_length), call.mean(axis=1), atol=1e-3)


def test_downmix_recovers_from_non_finite_samples():
    signal = np.random.default_rng(0).normal(0, 0.1, 1600)
    samples = np.column_stack([signal, -signal])
    samples[5], samples[9] = np.nan, 3e38
    np.testing.assert_allclose(downmix_in_blocks(samples, 800)[800:], signal[800:], atol=1e-6)
