"""Headerless files, checked against libsndfile's encoder and real calls."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

from edge_ser import SerError
from edge_ser.audio import AmbiguousFormatError, RawFormat, find_audio, open_audio, read_audio
from edge_ser.audio.headerless import FORMAT_BY_SUFFIX
from support import ROOT

SUBTYPES = {
    **{"u8": "PCM_U8", "s16": "PCM_16", "s24": "PCM_24", "s32": "PCM_32"},
    **{"f32": "FLOAT", "f64": "DOUBLE", "ulaw": "ULAW", "alaw": "ALAW"},
}
SPEECH, SPEECH_SAMPLE_RATE = soundfile.read(ROOT / "examples/synthetic-speech.wav")


def get_speech(sample_rate):
    return 0.7 * resample_poly(SPEECH, sample_rate, SPEECH_SAMPLE_RATE)


def write_raw(path, samples, raw_format):
    """Write a headerless file, and return libsndfile's decoding of it."""
    options = {"subtype": SUBTYPES[raw_format.encoding], "endian": "LITTLE", "format": "RAW"}
    soundfile.write(path, samples, raw_format.sample_rate, **options)
    return soundfile.read(
        path,
        samplerate=raw_format.sample_rate,
        channels=raw_format.channel_count,
        always_2d=True,
        **options,
    )[0]


@pytest.mark.parametrize("encoding", ["ulaw", "alaw"])
def test_g711_decoding_matches_libsndfile_for_every_code(tmp_path, encoding):
    (tmp_path / "all.raw").write_bytes(codes := bytes(range(256)))
    options = {"samplerate": 8000, "channels": 1, "subtype": SUBTYPES[encoding], "format": "RAW"}
    samples, _ = read_audio(tmp_path / "all.raw", RawFormat(encoding=encoding))
    np.testing.assert_array_equal(samples[:, 0], soundfile.read(io.BytesIO(codes), **options)[0])


@given(
    st.builds(RawFormat, st.integers(8000, 48000), st.integers(1, 4), st.sampled_from([*SUBTYPES])),
    st.sampled_from([".raw", ".PCM", ".dat", ""]),
    st.integers(1, 3000),
    st.booleans(),
)
def test_explicit_format_is_decoded_exactly(
    tmp_path_factory, raw_format, suffix, frame_count, has_partial_frame
):
    path = tmp_path_factory.mktemp("explicit") / f"call{suffix}"
    noise = np.random.default_rng(frame_count).uniform(
        -1, 1, (frame_count, raw_format.channel_count)
    )
    expected = write_raw(path, noise, raw_format)
    if has_partial_frame:
        path.write_bytes(path.read_bytes() + bytes(raw_format.bytes_per_frame - 1))
    text = f"{raw_format.encoding},{raw_format.sample_rate},{raw_format.channel_count}"
    samples, sample_rate = read_audio(path, RawFormat.parse(text))
    assert sample_rate == raw_format.sample_rate
    np.testing.assert_allclose(samples, expected, atol=1e-7)


@given(
    st.sampled_from([".raw", ".pcm", ".sln", ".r16", ".ulaw", ".PCMA"]),
    st.sampled_from(["s16", "ulaw", "f32", "u8", "s24"]),
    st.sampled_from(["mono", "turns", "silent", "copy", "quiet", "inverted"]),
    st.floats(0.03, 1),
)
def test_inferred_format_is_correct_or_rejected(
    tmp_path_factory, suffix, encoding, channel_mode, gain
):
    default_format = FORMAT_BY_SUFFIX[suffix.lower()]
    encoding = encoding if suffix in (".raw", ".pcm") else default_format.encoding
    speech = gain * get_speech(default_format.sample_rate)
    second_channels = {
        "turns": speech[::-1],
        "silent": 0 * speech,
        "copy": speech,
        "quiet": speech / 6,
    }
    second_channels["inverted"] = -speech
    samples = np.column_stack(
        [speech] if channel_mode == "mono" else [speech, second_channels[channel_mode]]
    )
    path = tmp_path_factory.mktemp("inferred") / f"call{suffix}"
    expected = write_raw(
        path, samples, RawFormat(default_format.sample_rate, samples.shape[1], encoding)
    )
    try:
        np.testing.assert_array_equal(read_audio(path)[0], expected)
    except AmbiguousFormatError:
        assert encoding != default_format.encoding


@given(st.binary(max_size=2000), st.sampled_from([*FORMAT_BY_SUFFIX]))
def test_arbitrary_bytes_give_samples_or_ser_error(tmp_path_factory, content, suffix):
    path = tmp_path_factory.mktemp("any") / f"call{suffix}"
    path.write_bytes(content)
    try:
        assert np.abs(read_audio(path)[0]).max(initial=0) <= 1
    except SerError as error:
        assert path.name in str(error)  # noqa: PT017


def test_channel_count_is_inferred_for_real_calls(data_directory, tmp_path):
    paths = find_audio(data_directory / "dialogues") + find_audio(data_directory / "calls")
    assert paths
    for path in paths:
        samples, sample_rate = read_audio(path)
        expected = write_raw(
            tmp_path / "call.raw", samples, RawFormat(sample_rate, samples.shape[1])
        )
        np.testing.assert_array_equal(read_audio(tmp_path / "call.raw")[0], expected)


def test_assumed_sample_rate_is_reported_or_rejected(tmp_path):
    path = tmp_path / "call.raw"
    write_raw(path, get_speech(8000), RawFormat())
    with open_audio(path) as inferred, open_audio(path, RawFormat()) as explicit:
        assert (inferred.assumed_format, explicit.assumed_format) == (RawFormat(), None)
    write_raw(path, get_speech(48000), RawFormat(48000))
    with pytest.raises(AmbiguousFormatError, match="at 8000 Hz it is too slow"):
        read_audio(path)


def test_explicit_format_ignores_headers_and_other_encodings(tmp_path):
    soundfile.write(tmp_path / "flac.raw", get_speech(8000), 8000, format="FLAC")
    write_raw(tmp_path / "call.ulaw", get_speech(8000), RawFormat(encoding="ulaw"))
    for name in ("flac.raw", "call.ulaw"):
        samples, sample_rate = read_audio(tmp_path / name, RawFormat(16000, 2))
        assert sample_rate == 8000
        np.testing.assert_allclose(samples[:, 0], get_speech(8000), atol=0.03)


@pytest.mark.parametrize("text", ["s16,16000,2", " 2; 16000 ", "S16_LE 16000 stereo"])
def test_raw_format_parse_accepts_aliases_and_separators(text):
    assert RawFormat.parse(text) == RawFormat(16000, 2, "s16")


@pytest.mark.parametrize("text", ["", "mp3", "8000,16000", "s16,4000", "s16,8000,0", "s16,ulaw"])
def test_raw_format_parse_error_shows_example(text):
    with pytest.raises(SerError, match="such as s16,16000,2"):
        RawFormat.parse(text)
