import io
import shutil
import subprocess
import warnings
from collections import Counter

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile
from scipy.signal import correlate, resample_poly

from edge_ser import SerError
from edge_ser.audio import AudioError, find_audio, open_audio, read_audio
from edge_ser.audio.recording import BLOCK_FRAMES, MissingAudio
from support import find_program

SAMPLE_RATE = 8000
TIME = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE
# Sweeps never repeat, so a shift in time shows as a mismatch.
LEFT = 0.4 * np.sin(2 * np.pi * (200 * TIME + 20 * TIME**2))
RIGHT = 0.2 * np.sin(2 * np.pi * (900 * TIME - 15 * TIME**2))
STEREO = np.column_stack([LEFT, RIGHT])
UNSUPPORTED_NAMES = ("truspech", "voxware", "36bit", "45bit", "53bit", "5S-64bit")


def run_ffmpeg(*arguments):
    command = [find_program("ffmpeg"), "-v", "error", "-nostdin", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True).stdout


def read_with_missing_seconds(path):
    with open_audio(path) as recording:
        samples = np.concatenate(list(recording.iter_blocks()))
    return resample_poly(samples, SAMPLE_RATE, recording.sample_rate), recording.missing_seconds


def assert_decodes_to(path, expected, *, max_error_db=-12):
    samples, missing_seconds = read_with_missing_seconds(path)
    assert samples.dtype == np.float32
    assert not missing_seconds
    assert samples.shape[1] == expected.shape[1]
    assert abs(len(samples) - len(expected)) < 0.2 * SAMPLE_RATE
    delay = correlate(samples[:, 0], expected[:, 0]).argmax() - len(expected) + 1
    assert 0 <= delay < 0.01 * SAMPLE_RATE
    samples = samples[delay:]
    length = min(len(samples), len(expected))
    error = ((samples[:length] - expected[:length]) ** 2).sum(axis=0) / (expected**2).sum(axis=0)
    assert error.max() < 10 ** (max_error_db / 10)


@pytest.fixture
def stereo_path(tmp_path):
    soundfile.write(tmp_path / "stereo.wav", STEREO, SAMPLE_RATE)
    return tmp_path / "stereo.wav"


@pytest.fixture
def mono_path(tmp_path):
    soundfile.write(tmp_path / "mono.wav", LEFT, SAMPLE_RATE)
    return tmp_path / "mono.wav"


@pytest.mark.desktop
def test_read_audio_matches_independent_decoders(data_directory):
    paths = find_audio(data_directory / "formats")
    assert len(paths) == 56
    for path in paths:
        try:
            samples, sample_rate = read_audio(path)
        except AudioError as error:
            assert any(name in path.name for name in UNSUPPORTED_NAMES), error  # noqa: PT017
            assert error.cause == "its codec or sample width is not supported"  # noqa: PT017
            continue
        if path.parent.name == "scipy" and "ulaw" not in path.name:
            with warnings.catch_warnings(action="ignore"):
                expected_rate, expected = wavfile.read(path)
            assert sample_rate == expected_rate
            if expected.dtype.kind in "iu":
                expected = expected / 2.0 ** (8 * expected.itemsize - 1) - (expected.dtype == "u1")
        else:
            expected = np.frombuffer(
                run_ffmpeg("-i", path, "-ar", sample_rate, "-f", "f32le", "-"), "<f4"
            )
        expected = expected.reshape(-1, samples.shape[1])
        # Decoders differ in whether they drop a lossy codec's padding at the end.
        is_lossy = path.suffix in (".mp3", ".m4a", ".aac", ".webm")
        assert abs(len(samples) - len(expected)) <= 2048 * is_lossy, path
        length = min(len(samples), len(expected))
        np.testing.assert_allclose(
            samples[:length], expected[:length], atol=1e-4, err_msg=str(path)
        )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("float.wav", "-c:a pcm_f32le"),
        ("mulaw.WAV", "-c:a pcm_mulaw"),
        ("alaw.Wav", "-c:a pcm_alaw"),
        ("ima.wav", "-c:a adpcm_ima_wav"),
        ("ms.wav", "-c:a adpcm_ms"),
        ("rf64.wav", "-rf64 always"),
        ("mp3-inside.wav", "-f mp3 -b:a 48k"),
        ("wav-inside.mp3", "-f wav"),
        ("wav-inside.ulaw", "-f wav"),
        ("wav-inside.raw", "-f wav"),
        ("call.FLAC", ""),
        ("call.mp3", "-b:a 48k"),
        ("call.ogg", ""),
        ("call.opus", ""),
        ("call.m4a", ""),
        ("call.webm", ""),
        ("a:b %d.m4a", ""),
        ("video.mp4", "-f lavfi -i color=s=16x16:r=2:d=10 -c:v mpeg4"),
    ],
)
def test_read_audio_keeps_channels_of_recorder_formats(stereo_path, name, options):
    path = stereo_path.with_name(name)
    run_ffmpeg("-i", stereo_path, *options.split(), path)
    assert path in find_audio(path.parent)
    assert_decodes_to(path, STEREO)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("call.sln", "-t s16"),
        ("call.sln16", "-t s16 -r 16000"),
        ("call.ULAW", "-t ul"),
        ("call.pcm", "-t ul"),
        ("call.alaw", "-t al"),
        ("call.PCMA", "-t al"),
        ("call.r8", "-t s16"),
        ("call.r16", "-t s16 -r 16000"),
        ("call.gsm", "-t gsm"),
        ("call.vox", "-t vox"),
        ("call.WAV", "-t wav -e gsm"),
        ("call.wav49", "-t wav -e gsm"),
    ],
)
def test_read_audio_decodes_asterisk_and_freeswitch_formats(mono_path, name, options):
    subprocess.run(
        [find_program("sox"), mono_path, *options.split(), mono_path.with_name(name)], check=True
    )
    assert_decodes_to(mono_path.with_name(name), LEFT[:, None], max_error_db=-10)


def test_read_audio_skips_gsm_wav_padding(data_directory):
    samples, _ = read_audio(data_directory / "formats/afsp/addf8-GSM-GW.wav")
    assert len(samples) == 24000
    assert np.abs(samples[-320:]).max() < 0.05


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW", "FLOAT"])
@pytest.mark.parametrize("declared_size", [0, 16000, 0xFFFFFFFF])
def test_read_audio_reads_unfinalised_wav_to_end(tmp_path, subtype, declared_size):
    path = tmp_path / "call.wav"
    soundfile.write(path, STEREO, SAMPLE_RATE, subtype)
    content = bytearray(path.read_bytes())
    data_offset = content.index(b"data")
    content[4:8] = min(data_offset + declared_size, 0xFFFFFFFF).to_bytes(4, "little")
    content[data_offset + 4 : data_offset + 8] = declared_size.to_bytes(4, "little")
    path.write_bytes(content)
    assert_decodes_to(path, STEREO, max_error_db=-30)


@pytest.mark.parametrize("options", ["-f wav", "-f wav -rf64 always", "-f flac", "-f au"])
def test_read_audio_decodes_file_written_to_pipe(stereo_path, options):
    path = stereo_path.with_name("piped")
    path.write_bytes(run_ffmpeg("-i", stereo_path, *options.split(), "-"))
    assert_decodes_to(path, STEREO, max_error_db=-60)


def test_read_audio_ignores_trailing_wav_tag(stereo_path):
    stereo_path.write_bytes(stereo_path.read_bytes() + b"TAG" + b"x" * 125)
    assert len(read_audio(stereo_path)[0]) == len(STEREO)


def test_read_audio_maps_tracks_to_channels(stereo_path):
    path = stereo_path.with_name("tracks.mka")
    split = "channelsplit[l][r];[l]pan=mono|c0=c0[a];[r]pan=mono|c0=c0[b]"
    run_ffmpeg(
        "-i",
        stereo_path,
        "-filter_complex",
        split,
        "-map",
        "[a]",
        "-map",
        "[b]",
        "-c:a",
        "flac",
        path,
    )
    assert_decodes_to(path, STEREO, max_error_db=-60)


def test_read_audio_pads_track_that_starts_after_video(mono_path):
    path = mono_path.with_name("late.mkv")
    video = ["-f", "lavfi", "-i", "color=s=16x16:r=2:d=12"]
    run_ffmpeg(*video, "-itsoffset", 2, "-i", mono_path, "-c:v", "mpeg4", "-c:a", "flac", path)
    assert_decodes_to(
        path, np.concatenate([np.zeros(2 * SAMPLE_RATE), LEFT])[:, None], max_error_db=-60
    )


def test_read_audio_decodes_concatenated_mp3_with_different_rates(mono_path):
    path = mono_path.with_name("joined.mp3")
    path.write_bytes(
        b"".join(run_ffmpeg("-i", mono_path, "-ar", r, "-f", "mp3", "-") for r in (8000, 16000))
    )
    samples, sample_rate = read_audio(path)
    assert len(samples) / sample_rate == pytest.approx(20, abs=0.5)


@given(st.integers(0, 3 * BLOCK_FRAMES), st.integers(1, 4))
def test_open_audio_yields_bounded_exact_blocks(tmp_path_factory, frame_count, channel_count):
    path = tmp_path_factory.mktemp("blocks") / "call.wav"
    samples = np.random.default_rng(frame_count).integers(
        -32768, 32768, (frame_count, channel_count), np.int16
    )
    wavfile.write(path, SAMPLE_RATE, samples)
    with open_audio(path) as recording:
        assert (recording.sample_rate, recording.channel_count) == (SAMPLE_RATE, channel_count)
        assert all(len(block) <= BLOCK_FRAMES for block in recording.iter_blocks())
    np.testing.assert_array_equal(read_audio(path)[0], samples / 32768)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>404 Not Found</html>", "not in a known audio format"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt ", "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"ffconcat version 1.0\nfile mono.wav\n", "not in a known audio format"),
        (None, "No such file"),
    ],
)
def test_read_audio_error_names_file_and_cause(mono_path, monkeypatch, content, cause):
    monkeypatch.chdir(mono_path.parent)
    path = mono_path.with_name("bad.wav")
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(AudioError, match=rf"bad\.wav: .*{cause}"):
        read_audio(path)


def test_read_audio_rejects_video_without_audio_and_truncated_flac(stereo_path):
    video_path, flac_path = stereo_path.with_name("film.mp4"), stereo_path.with_name("cut.flac")
    run_ffmpeg("-f", "lavfi", "-i", "color=s=16x16:r=2:d=1", "-c:v", "mpeg4", video_path)
    with pytest.raises(AudioError, match="no audio track"):
        read_audio(video_path)
    soundfile.write(flac_path, STEREO, SAMPLE_RATE)
    flac_path.write_bytes(flac_path.read_bytes()[:-3000])
    with pytest.raises(AudioError, match=r"cut short after (8|10) s"):
        read_audio(flac_path)


def test_find_audio_recurses_and_skips_hidden_names(mono_path, tmp_path):
    for name in ("a/b/deep.MP3", "a/._deep.wav", ".trash/old.wav", "a/notes.txt", "b.TXT", "c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(mono_path, tmp_path / name)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    skipped_suffixes = Counter()
    assert find_audio(tmp_path, skipped_suffixes) == [tmp_path / "a/b/deep.MP3", mono_path]
    assert skipped_suffixes == {".txt": 2, "": 1}


def test_read_audio_accepts_non_utf8_metadata(stereo_path):
    output_path = stereo_path.with_suffix(".mkv")
    title = "title=caf\udce9"  # reaches ffmpeg as the lone byte 0xe9
    run_ffmpeg(
        "-i", stereo_path, "-metadata", title, "-metadata:s:a", title, "-c:a", "copy", output_path
    )
    assert b"caf\xe9" in output_path.read_bytes()
    np.testing.assert_allclose(read_audio(output_path)[0], read_audio(stereo_path)[0], atol=1e-6)


def find_offset_seconds(excerpt, samples):
    """Return the offset of `excerpt` in the first channel, in seconds."""
    return correlate(samples[:, 0], excerpt, "valid").argmax() / SAMPLE_RATE


@pytest.mark.parametrize(
    "links",
    [
        ["-c:a libopus", "-c:a libopus"],
        ["-c:a libvorbis", "-c:a libvorbis -ar 16000"],
        ["-c:a libvorbis -ac 1", "-c:a libopus", "-c:a flac"],
    ],
)
def test_open_audio_decodes_every_chained_ogg_stream(stereo_path, links):
    path = stereo_path.with_name("chained.ogg")
    streams = [
        run_ffmpeg("-i", stereo_path, *options.split(), "-f", "ogg", "-") for options in links
    ]
    path.write_bytes(b"".join(streams))
    samples, missing_seconds = read_with_missing_seconds(path)
    assert not missing_seconds
    assert len(samples) / SAMPLE_RATE == pytest.approx(10 * len(links), abs=0.05)
    tail = samples[-len(STEREO) - SAMPLE_RATE :]
    assert find_offset_seconds(LEFT[:SAMPLE_RATE], tail) == pytest.approx(1, abs=0.05)
    assert find_offset_seconds(RIGHT[:SAMPLE_RATE], tail[:, 1:]) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("name", ["gap.opus", "gap.ogg", "gap.webm"])
def test_open_audio_fills_and_reports_timestamp_gap(mono_path, name):
    intact, path = mono_path.with_name(f"intact-{name}"), mono_path.with_name(name)
    run_ffmpeg("-i", mono_path, intact)
    shift = "setts=ts='if(gte(PTS*TB,5),PTS+20/TB,PTS)'"
    run_ffmpeg("-i", intact, "-c", "copy", "-bsf:a", shift, path)
    samples, missing_seconds = read_with_missing_seconds(path)
    assert missing_seconds == {MissingAudio.GAPS: pytest.approx(20, abs=0.1)}
    assert find_offset_seconds(LEFT[8 * SAMPLE_RATE :], samples) == pytest.approx(28, abs=0.1)


@pytest.mark.parametrize("make_bytes", [bytes, np.random.default_rng(0).bytes])
@pytest.mark.parametrize(
    ("name", "options", "start_fraction"),
    [
        ("call.mp3", "-b:a 32k", 0.4),
        ("call.mp3", "-b:a 64k -ar 44100", 0.4),
        ("call.aac", "", 0.4),
        ("call.m4a", "-movflags faststart", 0.4),
        ("call.ogg", "", 0.5),
        ("call.opus", "", 0.4),
        ("call.opus", "", 0.02),
    ],
)
def test_open_audio_keeps_timing_after_damage(mono_path, name, options, start_fraction, make_bytes):
    path = mono_path.with_name(name)
    run_ffmpeg("-i", mono_path, *options.split(), path)
    intact, missing_seconds = read_with_missing_seconds(path)
    assert not missing_seconds
    content = bytearray(path.read_bytes())
    start, length = round(start_fraction * len(content)), len(content) // 6
    content[start : start + length] = make_bytes(length)
    path.write_bytes(content)
    samples, missing_seconds = read_with_missing_seconds(path)
    assert missing_seconds == {MissingAudio.GAPS: pytest.approx(2.5, abs=1.7)}
    excerpt = LEFT[9 * SAMPLE_RATE :]
    assert find_offset_seconds(excerpt, samples) == pytest.approx(
        find_offset_seconds(excerpt, intact), abs=0.2
    )


@pytest.mark.parametrize("name", ["late.ogg", "late.opus", "late.webm", "late.m4a"])
def test_open_audio_reports_no_gap_for_late_first_timestamp(stereo_path, name):
    run_ffmpeg("-i", stereo_path, "-output_ts_offset", 700, stereo_path.with_name(name))
    samples, missing_seconds = read_with_missing_seconds(stereo_path.with_name(name))
    assert (len(samples) / SAMPLE_RATE, missing_seconds) == (pytest.approx(10, abs=0.3), {})


def test_open_audio_reports_no_gap_for_cover_art_between_mp3_files(mono_path):
    cover, path = mono_path.with_name("cover.png"), mono_path.with_name("joined.mp3")
    run_ffmpeg("-f", "lavfi", "-i", "color=s=200x200,noise=alls=100", "-frames", 1, cover)
    run_ffmpeg("-i", mono_path, "-i", cover, "-map", 0, "-map", 1, "-write_id3v1", 1, path)
    path.write_bytes(path.read_bytes() * 2)
    samples, missing_seconds = read_with_missing_seconds(path)
    assert len(samples) / SAMPLE_RATE == pytest.approx(20, abs=0.5)
    assert not missing_seconds


@pytest.mark.parametrize(
    ("name", "options", "expected_seconds"),
    [
        ("call.wav", "", 4),
        ("call.wav", "-rf64 always", 4),
        ("call.wav", "-c:a gsm_ms", 4),
        ("call.aiff", "", 4),
        ("call.au", "", 4),
        ("call.mp3", "", 4),
        ("call.m4a", "-movflags faststart", 4),
        ("call.webm", "", 4),
        ("call.opus", "", 0),  # Ogg does not declare its length
    ],
)
def test_open_audio_reports_truncation(mono_path, name, options, expected_seconds):
    path = mono_path.with_name(name)
    run_ffmpeg("-i", mono_path, *options.split(), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    samples, missing_seconds = read_with_missing_seconds(path)
    assert missing_seconds == {MissingAudio.TRUNCATED: pytest.approx(expected_seconds, abs=0.7)}
    assert len(samples) / SAMPLE_RATE == pytest.approx(6, abs=1.1)


@pytest.mark.parametrize(
    ("name", "channel_count", "expected_seconds", "expected_description"),
    [
        ("mixmonitor-stereo.raw", 2, 20, ""),
        ("chained-17s.ogg", 1, 17, ""),
        ("gap-30s.opus", 1, 30, "20.0 s missing in gaps or damaged stretches"),
        ("freeswitch.PCMU", 1, 10, ""),
        ("skipped-in-folder/android.3gpp", 1, 10, ""),
        ("skipped-in-folder/samsung.3ga", 1, 10, ""),
        ("skipped-in-folder/bridge.ogx", 1, 10, ""),
    ],
)
def test_open_audio_decodes_real_recorder_files(
    data_directory, name, channel_count, expected_seconds, expected_description
):
    assert data_directory / "failing" / name in find_audio(data_directory / "failing")
    with open_audio(data_directory / "failing" / name) as recording:
        frame_count = sum(map(len, recording.iter_blocks()))
    assert (recording.channel_count, recording.describe_missing()) == (
        channel_count,
        expected_description,
    )
    assert frame_count / recording.sample_rate == pytest.approx(expected_seconds, abs=0.05)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".mp3", ".m4a"])
def test_read_audio_from_unnamed_open_file_equals_path(stereo_path, suffix, capfd):
    run_ffmpeg("-i", stereo_path, "-t", 2, path := stereo_path.with_name(f"encoded{suffix}"))
    file = io.BytesIO(path.read_bytes())
    file.seek(0, io.SEEK_END)
    np.testing.assert_array_equal(read_audio(file)[0], read_audio(path)[0])
    assert not file.closed
    assert not capfd.readouterr().err


def test_read_audio_buffers_unseekable_file(stereo_path):
    with subprocess.Popen(["cat", stereo_path], stdout=subprocess.PIPE) as process:
        np.testing.assert_array_equal(read_audio(process.stdout)[0], read_audio(stereo_path)[0])


def test_read_audio_rejects_unusable_open_file(stereo_path):
    with stereo_path.open() as text_file, pytest.raises(SerError, match="open in mode 'rb'"):
        read_audio(text_file)
    for audio_input in (text_file, stereo_path.read_bytes(), None):
        with pytest.raises(SerError, match="open in mode 'rb'"):
            read_audio(audio_input)
    with pytest.raises(AudioError, match="the open file: is damaged"):
        read_audio(io.BytesIO(b"not audio" * 100))
