"""What the output directory preserves across runs and releases: history, label tracks and clips."""

import json
import shutil
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate, resample_poly

from edge_ser import Recognizer
from support import FIXTURES, ROOT

# Written by each release with --audacity, from examples/synthetic-speech.wav. Never regenerate.
VERSION_0, VERSION_1 = FIXTURES / "cc724db/scored", FIXTURES / "cdf7cce/scored"
CUSTOMER_OPTIONS = ["--names", "customer,agent", "--channel", "customer"]


@pytest.fixture
def run(ser_score, conversation, tmp_path):
    """A function that scores into `out`, beside two stereo calls and a mono one."""
    for name in ("monday", "tuesday"):
        soundfile.write(tmp_path / f"{name}.wav", conversation, 8000)
    soundfile.write(tmp_path / "mono.wav", conversation.sum(axis=1), 8000)
    return lambda *arguments, **options: ser_score(
        *arguments, "--out", "out", cwd=tmp_path, **options
    )


@pytest.fixture
def query(tmp_path):
    def run_query(sql):
        with closing(sqlite3.connect(tmp_path / "out/journal.sqlite")) as database:
            return database.execute(sql).fetchall()

    return run_query


def list_file_names(directory):
    return sorted(path.name for path in directory.rglob("*") if path.is_file())


def get_probabilities(rows):
    return {cell for row in rows for column, cell in row.items() if column.startswith("p_")}


def test_history_views_match_the_tables_of_every_run(run, query, ser_score, tmp_path):
    tables = {"calls": [], "segments": []}
    for name in ("monday.wav", "tuesday.wav"):
        run(name, "--names", "customer,agent")
        for table, rows in tables.items():
            rows += ser_score.read_table(tmp_path / f"out/{table}.csv")
    run("monday.wav", "--names", "customer,agent")
    for view, rows in zip(["call_history", "segment_history"], tables.values(), strict=True):
        types = dict(query(f"SELECT name, type FROM pragma_table_info('{view}')"))
        python_types = {"TEXT": str, "REAL": float, "INTEGER": int}
        assert set(types.values()) == set(python_types)
        columns = [name for name in types if name in rows[0]]
        assert {"date", "speaker", "arousal", "valence"} < set(columns)
        expected = [
            tuple(
                python_types[types[n]](row[n]) if row[n] or types[n] == "TEXT" else None
                for n in columns
            )
            for row in rows
        ]
        assert query(f"SELECT {', '.join(columns)} FROM {view} ORDER BY file, channel") == expected
        assert query(f"SELECT DISTINCT model FROM {view}") == [(Recognizer().info.name,)]


def test_history_keeps_details_that_a_later_run_lacks(run, query, tmp_path):
    (tmp_path / "cdr.csv").write_text("file,date,queue\nmonday,2020-03-02,Büro", "utf-8")
    run("monday.wav", "--details", "cdr.csv")
    run("monday.wav", *CUSTOMER_OPTIONS)
    documented_query = (
        (ROOT / "docs/call-history.md").read_text().split("```sql")[1].split("```")[0]
    )
    assert [row[:3] for row in query(documented_query)] == [("2020-03-02", "Büro", 1)]


def test_idle_reader_does_not_block_the_next_run(run, tmp_path):
    run("monday.wav")
    with closing(sqlite3.connect(tmp_path / "out/journal.sqlite")) as dashboard:
        count = "SELECT count(DISTINCT call_id) FROM call_history"
        assert dashboard.execute(count).fetchall() == [(1,)]
        run("tuesday.wav")
        assert dashboard.execute(count).fetchall() == [(2,)]


def test_late_side_is_joined_to_its_call(run, query, conversation, tmp_path):
    (tmp_path / "sides").mkdir()
    for channel, word in [(1, "out"), (0, "in")]:
        soundfile.write(tmp_path / f"sides/7-{word}.wav", conversation[:, channel], 8000)
        run("sides", "--sides", "in,out")
    actual = query("SELECT file, speaker, status FROM call_history ORDER BY channel")
    assert actual == [("sides/7-in.wav", "in", "ok"), ("sides/7-in.wav", "out", "ok")]


def test_single_speaker_run_erases_other_speakers(run, query, ser_score, tmp_path):
    run(".", "--audacity", "--clips")
    rows = ser_score.read_table(tmp_path / "out/segments.csv")
    customer_rows = [row for row in rows if row["channel"] == "0" and row["file"] != "mono.wav"]
    # Six-digit probabilities are distinctive enough to search for in the files.
    erased_values = {
        text
        for text in get_probabilities(rows) - get_probabilities(customer_rows)
        if len(text) == 8 and "e" not in text
    }
    assert erased_values
    assert "from 3 earlier calls" in run("monday.wav", *CUSTOMER_OPTIONS).stderr
    assert list_file_names(tmp_path / "out") == [
        "calls.csv",
        "journal.sqlite",
        "report.html",
        "segments.csv",
    ]
    contents = b"".join(path.read_bytes() for path in (tmp_path / "out").glob("*.*"))
    assert [value for value in erased_values if f"{value},".encode() in contents] == []
    for view in ("call_history", "segment_history"):
        actual = query(f"SELECT DISTINCT file, channel FROM {view} ORDER BY file")
        assert actual == [("monday.wav", 0), ("tuesday.wav", 0)]
    run("tuesday.wav")
    assert {row["channel"] for row in ser_score.read_table(tmp_path / "out/calls.csv")} == {
        "0",
        "1",
    }


def test_single_speaker_run_identifies_stored_channels_by_name(run, query):
    run("monday.wav", "--names", "agent,customer")
    run("tuesday.wav", *CUSTOMER_OPTIONS)
    actual = query("SELECT file, channel, speaker FROM call_history ORDER BY file")
    assert actual == [("monday.wav", 1, "customer"), ("tuesday.wav", 0, "customer")]


def test_only_generated_label_tracks_are_replaced_or_removed(run, tmp_path):
    labels = tmp_path / "out/labels"
    run("monday.wav", "--audacity")
    user_files = ["monday.wav.1.txt", "notes.1.txt", "tuesday.wav.0.txt"]
    for name in user_files:
        (labels / name).write_text("1.000\t2.000\tuser 0.50\n")
    assert "tuesday.wav.0.txt: was not written by" in run("tuesday.wav", "--audacity").stderr
    assert list_file_names(labels) == [*user_files, "tuesday.wav.1.txt"]
    assert all("user" in (labels / name).read_text() for name in user_files)


def test_clip_holds_the_worst_segment_of_one_channel(run, ser_score, conversation, tmp_path):
    for _ in range(2):  # The clips now lie among the recordings.
        run(".", "--clips")
    rows = ser_score.read_table(tmp_path / "out/calls.csv")
    assert len(rows) == len(list_file_names(tmp_path / "out/clips")) == 5
    for row in rows[:2]:
        clip, rate = soundfile.read(tmp_path / f"out/clips/monday.wav.{row['channel']}.mp3")
        span = slice(*(round(float(row[edge]) * 8000) for edge in ("worst_start", "worst_end")))
        segment = resample_poly(conversation[span, int(row["channel"])], rate, 8000)
        assert len(clip) == pytest.approx(len(segment), abs=rate / 4)
        assert correlate(clip, segment).max() > 0.9 * np.linalg.norm(clip) * np.linalg.norm(segment)
    run(".")
    assert list_file_names(tmp_path / "out/clips") == []


def test_private_files_are_private_and_permissions_are_preserved(run, tmp_path):
    def get_modes():
        files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
        return {path: stat.S_IMODE(path.stat().st_mode) for path in files}

    run("monday.wav", "--audacity", "--clips", umask=0o022)
    for path, mode in get_modes().items():
        assert mode == (0o600 if path.suffix in (".sqlite", ".mp3") else 0o644)
        path.chmod(0o640)
    run("monday.wav", "--audacity", "--clips", "--threshold", 0.99, umask=0o022)
    assert set(get_modes().values()) == {0o640}


def test_version_0_journal_is_migrated_completely(run, query, tmp_path):
    shutil.copytree(VERSION_0, tmp_path / "out")
    ((path, fingerprint, scores),) = query("SELECT * FROM calls")
    expected = json.loads(scores)[2][0][1]
    run("monday.wav")
    migrated = {row[:2]: row[2] for row in query("SELECT * FROM calls")}[path, fingerprint]
    assert [segment[:5] for segment in json.loads(migrated)[2][0][1]] == expected
    condition = "WHERE path LIKE '%/synthetic-speech.wav'"
    segments = query(f"SELECT start, end, label, confidence FROM segment_history {condition}")
    assert segments == [tuple(segment[:4]) for segment in expected]
    assert segments[-1] == (7.2, 9.2, "happy", 0.52207)
    calls = query(
        f"SELECT speaker, duration, model, substr(date, 1, 7) FROM call_history {condition}"
    )
    assert calls == [("mixed", 10.349, None, "2027-01")]
    assert list_file_names(tmp_path / "out/labels") == ["synthetic-speech.wav.0.txt"]
    run("monday.wav", *CUSTOMER_OPTIONS)
    assert list_file_names(tmp_path / "out/labels") == []
    assert b"0.52207" not in (tmp_path / "out/journal.sqlite").read_bytes()


def test_version_0_label_track_is_updated_when_its_call_is_rescored(run, tmp_path):
    shutil.copytree(VERSION_0, tmp_path / "out")
    shutil.copy(ROOT / "examples/synthetic-speech.wav", tmp_path)
    run("synthetic-speech.wav", "--audacity", "--threshold", 0)
    assert "uncertain" not in (tmp_path / "out/labels/synthetic-speech.wav.0.txt").read_text()


@pytest.mark.parametrize("name", ["synthetic-speech.wav.0.txt", "synthetic-speech.wav.1.txt"])
def test_version_0_label_track_that_differs_from_journal_is_kept_and_reported(run, tmp_path, name):
    shutil.copytree(VERSION_0, tmp_path / "out")
    track = tmp_path / "out/labels" / name
    track.write_text("0.420\t1.320\tangry 0.90\n")
    run("monday.wav")
    assert f"{name}: may have been edited" in run("monday.wav", "--audacity").stderr
    assert track.read_text() == "0.420\t1.320\tangry 0.90\n"


def test_version_1_journal_keeps_every_row(run, query, tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "out")
    tables = ["calls", "call_history", "segment_history", "written"]
    expected = {table: set(query(f"SELECT * FROM {table}")) for table in tables}
    assert [len(rows) for rows in expected.values()] == [2, 2, 8, 1]
    run("mono.wav")
    for table, rows in expected.items():
        assert rows <= set(query(f"SELECT * FROM {table}"))
    queues = query(
        "SELECT date, json_extract(details, '$.queue') FROM call_history WHERE details > ''"
    )
    assert queues == [("2027-01-04 09:15:00", "Büro")]
    run("mono.wav", "--audacity")
    assert list_file_names(tmp_path / "out/labels") == ["mono.wav.0.txt"]
    assert "from 2 earlier calls" in run("monday.wav", *CUSTOMER_OPTIONS).stderr
    assert query("SELECT DISTINCT speaker FROM call_history") == [("customer",)]


def test_journal_from_a_later_release_is_refused(run, query):
    run("monday.wav")
    query("PRAGMA user_version = 99")
    assert "journal.sqlite: has version 99" in run("tuesday.wav", status=2).stderr
    assert query("SELECT count(*) FROM calls") == [(1,)]
