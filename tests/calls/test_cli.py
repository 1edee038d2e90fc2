"""ser-score's printed output, written files and error messages."""

import os

import numpy as np
import pytest
import soundfile


@pytest.fixture
def call_path(conversation, tmp_path):
    (tmp_path / "calls").mkdir()
    soundfile.write(tmp_path / "calls/call.wav", conversation, 8000)
    return tmp_path / "calls/call.wav"


def test_single_file_prints_segments_in_time_order_then_channels(ser_score, call_path):
    lines = ser_score(call_path, "--names", "customer,agent").stdout.splitlines()
    events = sorted(ser_score.run_jsonl(call_path), key=lambda event: event["start"])
    assert lines[1].split() == ["start", "end", "channel", "label", "confidence"]
    assert [line.split()[4] for line in lines[2:-4]] == [event["label"] for event in events]
    assert lines[-3].startswith("priority")
    assert [line.split()[-2] for line in lines[-2:]] == ["customer", "agent"]


def test_invalid_files_get_a_row_and_do_not_stop_the_batch(ser_score, call_path, tmp_path):
    directory = call_path.parent
    (directory / "a-empty.wav").touch()
    (directory / "b-text.mp3").write_text("not audio")
    soundfile.write(directory / "d-silent.wav", np.zeros(80_000), 8000)
    soundfile.write(directory / "e-slow.wav", np.zeros(100), 10)
    soundfile.write(directory / "f-wide.wav", np.zeros((100, 33)), 8000)
    os.mkfifo(directory / "g-pipe.wav")
    process = ser_score(
        directory, call_path, tmp_path / "missing.wav", "--out", tmp_path / "out", status=1
    )
    expected = [
        ("failed", "empty"),
        ("failed", "not in a known audio format"),
        ("ok", ""),
        ("ok", ""),
        ("no_speech", "no speech"),
        ("failed", "sample rate"),
        ("failed", "33 channels"),
        ("failed", "pipe"),
        ("failed", "No such file"),
    ]
    for row, (status, cause) in zip(
        ser_score.read_table(tmp_path / "out/calls.csv"), expected, strict=True
    ):
        assert row["status"] == status
        assert cause in row["reason"]
    assert "d-silent.wav: no speech was found" in process.stderr
    assert "6 of 8 files could not be scored" in process.stderr
    assert process.stdout.splitlines()[1].endswith("call.wav")


def test_every_format_sample_is_scored_or_fails_with_a_cause(ser_score, data_directory):
    rows = ser_score.summarise_calls(data_directory / "formats", status=1)
    assert len({row["file"] for row in rows}) == 56
    failures = {
        row["file"].split("/")[-1][-11:]: row["reason"] for row in rows if row["status"] == "failed"
    }
    assert set(failures) == {"voxware.wav", "S-36bit.wav", "S-45bit.wav", "S-53bit.wav"}
    assert all("not supported" in cause for cause in failures.values())


def test_audacity_tracks_match_segments(ser_score, call_path, tmp_path):
    (call_path.parent / "week").mkdir()
    (call_path.parent / "week/call.wav").write_bytes(call_path.read_bytes())
    events = ser_score.run_jsonl(call_path.parent, "--out", tmp_path / "out", "--audacity")
    for name in ("call.wav", "week/call.wav"):
        lines = (tmp_path / f"out/labels/{name}.1.txt").read_text().splitlines()
        fields = [line.split("\t") for line in lines]
        actual = [(float(start), float(end), text.split()[0]) for start, end, text in fields]
        expected = [
            e for e in events if e["channel"] == 1 and e["file"] == str(call_path.parent / name)
        ]
        assert actual == [(e["start"], e["end"], e["label"]) for e in expected] != []
    ser_score(call_path, "--out", tmp_path / "out", "--audacity", "--channel", 0)
    assert [path.name for path in (tmp_path / "out").rglob("*.txt")] == ["call.wav.0.txt"]


def test_skipped_files_are_counted_by_extension(ser_score, call_path):
    for name in ("a.dss", "b.DSS", "README"):
        call_path.with_name(name).touch()
    assert "2 .dss, 1 with no extension" in ser_score(call_path.parent).stderr


def test_raw_format_applies_to_headerless_file(ser_score, conversation, tmp_path):
    soundfile.write(tmp_path / "call.raw", conversation, 8000, "PCM_16", format="RAW")
    for rate in (8000, 16000):
        options = ["--raw-format", f"s16,{rate},2", "--out", tmp_path / "out"]
        durations = [
            row["duration"] for row in ser_score.summarise_calls(tmp_path / "call.raw", *options)
        ]
        assert durations == pytest.approx([len(conversation) / rate] * 2, abs=0.001)


def test_truncated_file_is_flagged(ser_score, call_path):
    call_path.write_bytes(call_path.read_bytes()[: -4 * 16_000])
    for row in ser_score.summarise_calls(call_path):
        assert "missing_audio" in row["flag"].split()
        assert "2.0 s missing" in row["reason"]


def test_segment_rows_locate_their_audio_by_absolute_path(
    ser_score, call_path, conversation, tmp_path
):
    for channel, word in enumerate(["in", "out"]):
        soundfile.write(call_path.with_name(f"7-{word}.wav"), conversation[:, channel], 8000)
    rows = ser_score.run_jsonl("calls", "--sides", "in,out", cwd=tmp_path)
    assert {(row["file"], row["channel"], row["path"], row["path_channel"]) for row in rows} == {
        ("calls/7-in.wav", 0, str(call_path.with_name("7-in.wav")), None),
        ("calls/7-in.wav", 1, str(call_path.with_name("7-out.wav")), None),
        ("calls/call.wav", 0, str(call_path), 0),
        ("calls/call.wav", 1, str(call_path), 1),
    }


def test_special_characters_in_file_names_are_escaped(ser_score, call_path, tmp_path):
    names = [
        "=1+1.wav",
        'a,"b";c.wav',
        "line\nbreak\x1b[2J.wav",
        "通話 مكالمة.wav",
        os.fsdecode(b"\xe9.wav"),
    ]
    for name in names:
        call_path.with_name(name).write_bytes(call_path.read_bytes())
    call_path.unlink()
    process = ser_score(".", "--out", tmp_path / "out", "--audacity", cwd=call_path.parent)
    assert "line\\nbreak\\x1b[2J.wav" in process.stdout
    for table in ("calls.csv", "segments.csv"):
        actual = {row["file"] for row in ser_score.read_table(tmp_path / "out" / table)}
        assert actual == {"'=1+1.wav", *names[1:4], "\\xe9.wav"}


def test_negative_option_selects_the_labels_of_negativity(ser_score, call_path):
    events = ser_score.run_jsonl(call_path, "--channel", 0)
    weights = [event["end"] - event["start"] for event in events]
    expected = np.average([event["probabilities"]["happy"] for event in events], weights=weights)
    (row,) = ser_score.summarise_calls(call_path, "--channel", 0, "--negative", "Happy")
    assert row["negativity"] == pytest.approx(expected, abs=1e-4)


def test_foreign_output_files_are_not_overwritten(ser_score, call_path):
    call_path.with_name("calls.csv").write_text("a user's file")
    assert (
        "would be overwritten" in ser_score(call_path, "--out", call_path.parent, status=2).stderr
    )
    assert call_path.with_name("calls.csv").read_text() == "a user's file"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nowhere", "nowhere: no such file or directory"),
        ("empty", "empty: holds no audio files"),
        ("calls --out calls/call.wav", "cannot create the directory"),
        ("calls --out damaged", "journal.sqlite: is damaged"),
        ("calls --negative cross", "the model's labels are"),
        ("calls --model missing.npz", "missing.npz"),
        ("calls --jobs 0", "at least 1"),
        ("calls --audacity", "needs --out"),
        ("calls --clips", "needs --out"),
        ("calls --sides in,IN", "a different word for each side"),
        ("calls --sides in,out --names customer", "a name for each word"),
        ("calls --first-speaker agent", "one of two names"),
        ("calls --since 01/02/2027", "the day or the month first"),
        ("calls --details none.csv", "none.csv: cannot be read"),
        ("calls --raw-format loud", "such as s16,16000,2"),
        ("damaged", "holds no audio files, only 1 .sqlite"),
        ("calls --scheduler nonsense://127.0.0.1", "no Dask scheduler answers"),
    ],
)
def test_invalid_arguments_name_the_cause(ser_score, call_path, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/journal.sqlite").write_text("not a database" * 100)
    assert cause in ser_score(*arguments.split(), cwd=tmp_path, status=2).stderr
