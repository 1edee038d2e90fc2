import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser.vad.segmenter import Segmenter, SegmenterConfig
from edge_ser.vad.stream import detect_speech
from support import generate_noise, generate_tone

TONE = 0.2 * generate_tone(700)


def find_boundaries(samples):
    segments = detect_speech(samples, 16000, use_detector=False)
    return [(segment.start, segment.end) for segment in segments]


@pytest.mark.parametrize("noise_rms", [0, 1e-4, 0.02])
def test_boundaries_are_independent_of_noise_floor(noise_rms):
    samples = generate_noise(6, noise_rms) + 0.1
    samples[16000:32000] += TONE
    samples[56000:72000] += TONE
    np.testing.assert_allclose(find_boundaries(samples), [(0.92, 2.22), (3.42, 4.72)], atol=0.021)


@pytest.mark.parametrize("pause_seconds", [0.3, 0.32, 0.4])
def test_hangover_ends_before_next_segment_and_end_of_input(pause_seconds):
    silence = np.zeros(round(pause_seconds * 16000), np.float32)
    samples = np.concatenate((silence, TONE, silence, TONE, silence[:1600]))
    (_, first_end), (second_start, second_end) = find_boundaries(samples)
    assert first_end <= second_start
    assert len(samples) / 16000 - 0.1 < second_end <= len(samples) / 16000


@given(st.lists(st.tuples(st.integers(1, 60000), st.floats(-4, 0)), min_size=1, max_size=8))
def test_segments_never_overlap_or_exceed_input(bursts):
    tone = generate_tone(700, duration_seconds=4)
    samples = np.concatenate([tone[:length] * 10**log_gain for length, log_gain in bursts])
    times = [0, *np.ravel(find_boundaries(samples)), len(samples) / 16000 + 0.001]
    assert times == sorted(times)


def test_noise_floor_tracks_rising_noise():
    samples = np.concatenate((generate_noise(2, 1e-4), generate_noise(14, 0.02)))
    samples[192000:208000] += TONE
    late_boundaries = [(start, end) for start, end in find_boundaries(samples) if end > 8]
    np.testing.assert_allclose(late_boundaries, [(11.92, 13.22)], atol=0.021)


def test_continuous_sound_is_split_at_max_duration_without_gaps():
    envelope = generate_tone(2, duration_seconds=40) ** 2
    boundaries = np.array(find_boundaries(generate_tone(700, duration_seconds=40) * envelope))
    assert np.diff(boundaries).max() <= 5
    assert np.diff(boundaries).sum() > 39.5
    assert (boundaries[1:, 0] >= boundaries[:-1, 1]).all()


@pytest.mark.parametrize(("min_pause_seconds", "expected_count"), [(0.3, 2), (0.6, 1)])
def test_config_sets_min_pause(min_pause_seconds, expected_count):
    silence = np.zeros(8000, np.float32)
    segmenter = Segmenter(SegmenterConfig(min_pause_seconds=min_pause_seconds))
    spans = segmenter.feed(np.concatenate((silence, TONE, silence, TONE))) + segmenter.flush()
    assert len(spans) == expected_count
