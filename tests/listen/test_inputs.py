"""WAV and raw PCM on a pipe, checked against libsndfile's encoder."""

import io
import struct
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser import SerError
from edge_ser.audio import read_audio
from edge_ser.listen import source
from edge_ser.listen.devices import InputOptions
from edge_ser.listen.inputs import PipeInput
from support import find_program

SUBTYPES = {
    **{"u8": "PCM_U8", "s16": "PCM_16", "s24": "PCM_24", "s32": "PCM_32"},
    **{"f32": "FLOAT", "f64": "DOUBLE", "ulaw": "ULAW", "alaw": "ALAW"},
}
NOISE = np.random.default_rng(0).uniform(-1, 1, (50, 3))


def encode_audio(subtype, container, samples=NOISE):
    file = io.BytesIO()
    soundfile.write(file, samples, 44100, subtype, format=container)
    return bytearray(file.getvalue())


def read_piped(content, read_bytes=4096, **options):
    """Return the samples and the set of sample rates, reading `read_bytes` at a time."""
    with tempfile.TemporaryFile() as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "MAX_READ_BYTES", read_bytes)
        file.write(content)
        file.seek(0)
        blocks = list(PipeInput(file.fileno(), InputOptions(**options)).iter_blocks())
    samples = [block.samples.ravel() for block in blocks]
    return np.concatenate([[], *samples]), {block.sample_rate for block in blocks}


def set_declared_size(content, size):
    data_offset = content.index(b"data")
    content[4:8] = min(data_offset + size, 0xFFFFFFFF).to_bytes(4, "little")
    content[data_offset + 4 : data_offset + 8] = size.to_bytes(4, "little")


@settings(max_examples=150)
@given(
    st.sampled_from([*SUBTYPES]),
    st.sampled_from(["WAV", "WAVEX", "RF64"]),
    st.integers(1, 3),
    st.sampled_from(
        ["complete", "tagged", "chunk", "concatenated", "truncated", 0, 24, 0x80000000, 0xFFFFFFFF]
    ),
    st.integers(1, 200),
)
def test_piped_wav_yields_exactly_its_samples(
    encoding, container, channel_count, variant, read_bytes
):
    container = "WAV" if variant not in ("complete", "truncated") else container
    content = encode_audio(SUBTYPES[encoding], container, NOISE[:, :channel_count])
    expected = soundfile.read(io.BytesIO(content), always_2d=True)[0]
    if variant == "tagged":
        content += b"TAG" + b"x" * 125
    elif variant == "chunk":
        content += b"cue \x08\0\0\0" + b"x" * 8
        content[4:8] = (len(content) - 8).to_bytes(4, "little")
    elif variant == "concatenated":
        content, expected = content * 2, np.tile(expected, (2, 1))
    elif variant == "truncated":
        content, expected = content[:-1], expected[:-1]
    elif variant != "complete":
        set_declared_size(content, variant)
    samples, rates = read_piped(content, read_bytes)
    assert rates == {44100}
    np.testing.assert_allclose(samples, expected.ravel(), atol=1e-7)


@given(st.sampled_from([*SUBTYPES]), st.integers(1, 3), st.integers(1, 50), st.integers(1, 200))
def test_raw_pcm_yields_its_samples(encoding, channel_count, frame_count, read_bytes):
    signal = NOISE[:frame_count, :channel_count]
    expected, _ = soundfile.read(io.BytesIO(encode_audio(SUBTYPES[encoding], "WAV", signal)))
    content = encode_audio(SUBTYPES[encoding], "RAW", signal)
    samples, _ = read_piped(
        content, read_bytes, sample_rate=44100, channel_count=channel_count, encoding=encoding
    )
    np.testing.assert_allclose(samples, expected.ravel(), atol=1e-7)


@settings(max_examples=300)
@given(st.integers(12, 43), st.integers(0, 255), st.integers(0, 344))
def test_damaged_wav_header_yields_prefix_or_error(index, value, length):
    content = encode_audio("PCM_16", "WAV")
    expected = soundfile.read(io.BytesIO(content))[0].ravel()
    content[index] = value
    try:
        samples, _ = read_piped(content[:length])
    except SerError:
        return
    np.testing.assert_array_equal(samples, expected[: len(samples)])


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0x00FFFFFF])  # drivers differ in the unused byte
def test_padded_24_bit_wav_is_decoded(tmp_path, mask):
    values = (NOISE[:, :2] * 2**23).astype("<i4")
    format_chunk = struct.pack("<IHHIIHH", 16, 1, 2, 48000, 48000 * 8, 8, 24)
    content = bytearray(b"RIFF\0\0\0\0WAVEfmt " + format_chunk + b"data\0\0\0\0")
    content += (values.view("<u4") & mask).tobytes()
    set_declared_size(content, 0x80000000)
    (tmp_path / "saved.wav").write_bytes(content)
    np.testing.assert_array_equal(read_piped(content)[0], values.ravel() / 2**23)
    np.testing.assert_array_equal(read_audio(tmp_path / "saved.wav")[0], values / 2**23)


def test_streamed_ffmpeg_wav_is_decoded():
    tone = ["-f", "lavfi", "-i", "sine=d=0.1:r=48000", "-f", "wav", "-"]
    content = subprocess.run(
        [find_program("ffmpeg"), *tone], capture_output=True, check=True
    ).stdout
    samples, rates = read_piped(content)
    assert (len(samples), rates) == (4800, {48000})


def test_truncated_wav_stream_logs_warning(caplog):
    read_piped(encode_audio("PCM_16", "WAV", np.zeros(44100))[:-44100])
    assert caplog.messages == ["standard input ended 0.5 s before its WAV header says"]


@pytest.mark.parametrize(
    ("subtype", "container"),
    [("PCM_16", "FLAC"), ("VORBIS", "OGG"), ("MS_ADPCM", "WAV"), ("PCM_16", "AIFF")],
)
def test_other_containers_are_rejected(subtype, container):
    with pytest.raises(SerError, match="--input FILE"):
        read_piped(encode_audio(subtype, container, NOISE[:, 0]), sample_rate=44100)


def test_pipe_input_on_windows_names_alternative(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SerError, match="On Windows, only files"):
        PipeInput(0, InputOptions())
