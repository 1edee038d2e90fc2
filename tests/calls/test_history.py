"""A call's identity in the journal, and the runs that must not lose or double its history."""

import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
import soundfile

from edge_ser import Recognizer
from edge_ser.calls import config
from edge_ser.calls.journal.database import open_journal
from edge_ser.calls.records import Call, CallScores
from support import FIXTURES

CUSTOMER = "--names customer,agent --channel customer"
CALLS = "SELECT call_id, file, speaker, status FROM call_history ORDER BY call_id, channel"


@pytest.fixture
def run(ser_score, conversation, tmp_path, monkeypatch):
    """A function that scores one call into `out`, and checks the exit status."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "calls").mkdir()
    soundfile.write("calls/a.wav", conversation, 8000)

    def run(arguments, status=0):
        return ser_score(*arguments.split(), "--out", "out", status=status)

    return run


def query(sql):
    with closing(sqlite3.connect("out/journal.sqlite")) as database, database:
        return database.execute(sql).fetchall()


def test_failed_rerun_keeps_earlier_scores(run, conversation, ser_score, tmp_path):
    soundfile.write("mono.wav", conversation.sum(axis=1), 8000)
    run(f"mono.wav {CUSTOMER} --first-speaker agent")
    expected = query("SELECT * FROM segment_history")
    assert expected
    run(f"mono.wav {CUSTOMER}", status=1)
    assert ser_score.read_table(tmp_path / "out/calls.csv")[0]["status"] == "failed"
    (tmp_path / "mono.wav").write_bytes(b"")
    run(f"mono.wav {CUSTOMER} --first-speaker agent", status=1)
    assert query("SELECT * FROM segment_history") == expected
    assert query(CALLS) == [(1, "mono.wav", "customer", "ok")]


def test_run_stops_before_erasing_a_side_that_it_does_not_name(run, tmp_path):
    run("calls --names customer,agent --audacity")
    expected = query(CALLS)
    process = run("calls --names agent,caller --channel caller", status=2)
    assert "has scores of 'customer'" in process.stderr
    assert query(CALLS) == expected
    assert len(list((tmp_path / "out/labels").iterdir())) == 2


def test_other_side_is_erased_under_any_name(run):
    run("calls --names Customer,rep")
    shutil.move("calls/a.wav", "calls/b.wav")
    run(f"calls {CUSTOMER}")
    assert [row[2] for row in query(CALLS)] == ["Customer", "customer"]


def test_file_under_several_paths_is_one_call(run, tmp_path):
    (tmp_path / "link").symlink_to("calls")
    (tmp_path / "link.wav").symlink_to("link/a.wav")
    for path in ("calls/a.wav", "link.wav", f"../{tmp_path.name}/calls/a.wav", "link/a.wav"):
        run(f"{path} {CUSTOMER}")
    assert query(CALLS) == [(1, "link/a.wav", "customer", "ok")]


@pytest.mark.parametrize("has_grown", [False, True])
def test_reused_name_is_another_call_unless_the_file_grew(run, conversation, tmp_path, has_grown):
    soundfile.write("calls/a.wav", conversation[:100_000], 8000)
    (tmp_path / "cdr.csv").write_text("file,date,queue\na.wav,2020-03-02,Billing\n")
    run(f"calls {CUSTOMER} --details cdr.csv")
    soundfile.write("calls/a.wav", conversation if has_grown else conversation[-100_000:], 8000)
    run(f"calls {CUSTOMER}")
    actual = query("SELECT date < '2021', details FROM call_history ORDER BY call_id")
    assert actual == [(1, '{"queue": "Billing"}'), (0, None)][: 1 if has_grown else 2]


def test_sides_are_matched_to_names_by_word(run, conversation):
    for channel, word in enumerate(["customer", "agent"]):
        soundfile.write(f"7-{word}.wav", conversation[:, channel], 8000)
    run(f"7-agent.wav 7-customer.wav --sides agent,customer {CUSTOMER}")
    run(f"calls {CUSTOMER}")
    spans = "SELECT round(start), speaker FROM segment_history WHERE file = '{}'"
    assert query(spans.format("7-customer.wav")) == query(spans.format("calls/a.wav")) != []


def test_history_keeps_the_threshold_of_each_run(run, monkeypatch, tmp_path):
    class SiteRecognizer(Recognizer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            self.priority_threshold = thresholds.pop(0)

    thresholds = [0.0, 1.5]
    monkeypatch.setattr(config, "Recognizer", SiteRecognizer)
    run(f"calls {CUSTOMER}")
    shutil.move("calls/a.wav", "calls/b.wav")
    run(f"calls {CUSTOMER}")
    assert query("SELECT worth_hearing FROM call_history ORDER BY call_id") == [(1,), (0,)]
    assert "priority under 1.50" in (tmp_path / "out/report.html").read_text("utf-8")


def test_interrupted_run_commits_every_finished_call(tmp_path):
    calls = [Call(str(index), (tmp_path / str(index),)) for index in range(50)]
    with suppress(KeyboardInterrupt), open_journal(tmp_path / "journal", "") as journal:
        for call in calls:
            journal.write_scores(call, CallScores())
        raise KeyboardInterrupt
    with open_journal(tmp_path / "journal", "") as journal:
        assert all(map(journal.has_valid_scores, calls))


def test_migration_merges_doubled_calls(run, tmp_path):
    shutil.copytree(FIXTURES / "cdf7cce/scored", "out")
    # Make the fixture's two calls, of which only one has details, two paths of one file.
    paths = {"monday": tmp_path / "old/a.wav", "tuesday": tmp_path / "calls/../old/a.wav"}
    for day, path in paths.items():
        for table, key in [
            ("calls", "path"),
            ("history_calls", "key"),
            ("history_scorings", "key"),
        ]:
            value, condition = f"CAST('{path}' AS BLOB)", f"CAST({key} AS TEXT) LIKE '%/{day}.wav'"
            query(f"UPDATE {table} SET {key} = {value} WHERE {condition}")
    query("UPDATE calls SET rowid = 9 WHERE CAST(path AS TEXT) LIKE '%..%'")
    run("calls")
    old_calls = "FROM call_history WHERE file LIKE 'recordings/%'"
    actual = query(f"SELECT file, date, json_extract(details, '$.queue') {old_calls}")
    assert actual == [("recordings/tuesday.wav", "2027-01-04 09:15:00", "Büro")]
    assert query("SELECT count(*) FROM segment_history WHERE file LIKE 'recordings/%'") == [(4,)]
