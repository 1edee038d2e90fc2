"""Joining the details table, and parsing dates."""

import csv
import io
import os
import time
import tracemalloc
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_ser import SerError
from edge_ser.calls.inputs.dates import find_date_in_name, parse_date
from edge_ser.calls.inputs.details_join import join_details
from edge_ser.calls.job import select_calls
from edge_ser.calls.records import Call

NAMES = ["zoë 1.wav", "007.wav", "=sum.wav", "b.c.gsm"]
NOTE_PARTS = [*',;|"é=', "a b", "a\tb", "a\nb"]
DATE_FORMATS = [
    *["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M"],
    *["%m/%d/%y %I:%M %p", "%d-%b-%y %H:%M", "%A, %B %d, %Y %I:%M:%S %p", "%d-%m-%Y %H:%M"],
]
MASTER_CSV_LINE = (
    '"","5550100","600","from-trunk","""Ana"" <5550100>","PJSIP/trunk-1","PJSIP/{}-2","Queue",'
    '"600,t","2027-01-04 09:00:{}","","2027-01-04 09:05:00",300,{},"{}","DOCUMENTATION"{}\n'
)


@pytest.fixture(scope="module")
def join_table(tmp_path_factory):
    """A function that returns each call's date and cells. "a|b" names a call with two sides."""
    path = tmp_path_factory.mktemp("details") / "details.csv"

    def join_table(text, names=NAMES):
        path.write_bytes(text.encode(errors="surrogateescape"))
        calls = [Call(n, tuple(Path("/calls", s) for s in n.split("|"))) for n in names]
        table, calls = join_details(path, calls, ["in", "out"])
        headings = [table.header[column] for column in table.output_columns]
        return [(call.date, dict(zip(headings, call.details, strict=False))) for call in calls]

    return join_table


def get_queues(joined):
    return [cells.get("queue") for _, cells in joined]


@pytest.fixture
def eastern_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        yield
    time.tzset()


@settings(max_examples=200)
@given(
    minutes=st.lists(st.integers(0, 1_000_000), min_size=4, max_size=4),
    notes=st.lists(st.lists(st.sampled_from(NOTE_PARTS)).map("".join), min_size=4, max_size=4),
    date_format=st.sampled_from(DATE_FORMATS),
    transform_name=st.sampled_from(
        [
            *[str, str.upper, lambda name: unicodedata.normalize("NFD", name)],
            *[lambda name: name[:-4].lstrip("0"), lambda name: name[:-4] + ".mp3"],
            *["/var/spool/monitor/{}".format, "C:\\Calls\\{}".format],
        ]
    ),
    heading=st.sampled_from(["file", "File Name", "RECORDINGFILE", "recording_url"]),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "\ufeff", "Recording\n\n", "Calls, week 1\n"]),
    rng=st.randoms(),
)
def test_join_details_reads_any_csv_dialect_or_rejects_ambiguous_dates(
    join_table, minutes, notes, date_format, transform_name, heading, delimiter, newline, title, rng
):
    dates = [datetime(2026, 1, 1) + timedelta(minutes=count) for count in minutes]
    rows = [
        [transform_name(n), d.strftime(date_format), t]
        for n, d, t in zip(NAMES, dates, notes, strict=True)
    ]
    rows = rng.sample([*rows, ["", "", ""], ["other.wav", "", "x"]], 6)
    order, text = rng.sample(range(3), 3), io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=newline).writerows(
        [row[column] for column in order] for row in [[heading, "Date", "note"], *rows]
    )
    is_ambiguous = (
        date_format[:5] in ("%d/%m", "%m/%d", "%d-%m") and max(d.day for d in dates) <= 12
    )
    if is_ambiguous and any(date.day != date.month for date in dates):
        with pytest.raises(SerError, match=r"line \d+: .* the day or the month first"):
            join_table(title + text.getvalue())
    else:
        actual = [(date, cells["note"]) for date, cells in join_table(title + text.getvalue())]
        assert actual == list(zip(dates, notes, strict=True))


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from([*NAMES, *'",;\n\0:/-. TZ+', "file", "date", "0", "9999", "13", "PM", "²"])
    ),
    st.sampled_from(["", "file,date\n", "file,date\n007,", "file,date,time\n007,2027-01-04,"]),
)
def test_join_details_on_random_text_raises_ser_error_or_returns_its_cells(
    join_table, tokens, start
):
    text = start + "".join(tokens)
    with suppress(SerError):
        for _, cells in join_table(text):
            assert all(set(cell) <= set(text + "; ") for cell in cells.values())


def test_join_details_reads_asterisk_master_csv(join_table, eastern_time_zone):
    legs = [(101, "00", 0, "NO ANSWER"), (102, "20", 280, "ANSWERED"), (103, "30", 9, "ANSWERED")]
    text = "".join(MASTER_CSV_LINE.format(*leg, ',"1799053200.10",""') for leg in legs)
    (date, cells), other = join_table(text, ["q-600-1799053200.10.wav", "1799053200.1.wav"])
    assert date == datetime(2027, 1, 4, 4)  # The log is in UTC, as its unique ID shows.
    assert (cells["dstchannel"], cells["clid"]) == ("PJSIP/102-2", '"Ana" <5550100>')
    assert other == (None, {})
    with pytest.raises(SerError, match="loguniqueid"):
        join_table(MASTER_CSV_LINE.format(*legs[0], ""))


GOOD_LINE = MASTER_CSV_LINE.format(201, "00", 60, "ANSWERED", ',"1799053200.7",""')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            GOOD_LINE.replace('7",""', '7","acct","1.2",41'),
            {"peeraccount": "acct", "linkedid": "1.2"},
        ),
        (GOOD_LINE.replace('"1799', '"pbx1-1799'), {"billsec": "60"}),
        (
            GOOD_LINE.replace("ANSWERED", "CANCEL").replace(".7", ".5") + GOOD_LINE,
            {"billsec": "60"},
        ),
        (GOOD_LINE.replace("Ana", "Ren\udce9").replace(".7", ".5") + GOOD_LINE, {"billsec": "60"}),
        (GOOD_LINE + GOOD_LINE[:30], {"billsec": "60"}),
        (GOOD_LINE[:30], {"billsec": None}),
        ("", {"billsec": None}),
        (
            '"Ana","5550100","201","from-trunk","a","b","Dial","c","2027-01-04 09:00:00","",'
            '"2027-01-04 09:01:05","65","60","ANSWERED","DOCUMENTATION","","1799053200.7","","41"',
            {"billsec": "60", "clid": "Ana"},
        ),
        (
            "dst,billsec,disposition,uniqueid\n"
            "202,25,NO ANSWER,1799053200.7\n201,18,ANSWERED,1799053200.7\n",
            {"dst": "201"},
        ),
    ],
    ids=range(9),
)
def test_join_details_reads_each_kind_of_call_record(join_table, text, expected):
    ((_, cells),) = join_table(text, ["1799053200.7.wav"])
    assert {column: cells.get(column) for column in expected} == expected


def test_unknown_log_layout_is_refused(join_table):
    with pytest.raises(SerError, match="neither the layout of cdr_csv"):
        join_table('"a","b",' + GOOD_LINE)


@pytest.mark.memory
def test_memory_does_not_grow_with_the_log(tmp_path):
    path = tmp_path / "Master.csv"
    path.write_text(GOOD_LINE.replace(".7", ".5") * 4000 + GOOD_LINE)
    tracemalloc.start()
    _, (call,) = join_details(path, [Call("", (Path("1799053200.7.wav"),))])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert call.details
    assert peak_bytes < path.stat().st_size / 2


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2026-12-01/1799053200.7.wav", None),
        ("monday/1799053200.7.wav", None),
        ("/old/2026-12-01/1799053200.7.wav", None),
        ("/old/2027-01-08/1799053200.7.wav", "A"),
    ],
)
def test_row_of_another_directory_is_not_joined(join_table, cell, expected):
    joined = join_table(f"file,queue\n{cell},A", ["2027-01-08/1799053200.7.wav"])
    assert get_queues(joined) == [expected]


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("out-5550100-201-20270104-091500-1799054100.7", "", "outbound"),
        ("external-201-5550100-20270104-091500-1799054100.7", "", "inbound"),
        ("internal-201-202-20270104-091500-1799054100.7", "", "internal"),
        ("checkout-7", "", "inbound"),
        (f"CA{1:032}", f"Sid,Direction\nCA{1:032},outbound-api", "outbound"),
        ("1799053200.7", GOOD_LINE, "inbound"),
        (
            "1799053200.7",
            GOOD_LINE.replace('"600","from-trunk"', '"5550199","from-internal"'),
            "outbound",
        ),
    ],
    ids=range(7),
)
def test_direction_comes_from_name_or_details(tmp_path, name, table, expected):
    (tmp_path / f"{name}.wav").touch()
    (tmp_path / "cdr.csv").write_text(table)
    (call,), _ = select_calls([tmp_path], (), tmp_path / "cdr.csv", None, shows_dates=False)
    assert call.direction == expected


def test_modification_time_and_unused_date_column_are_reported(tmp_path, capsys):
    for name in ("a.wav", "2027-01-04.wav"):
        (tmp_path / name).touch()
    (tmp_path / "cdr.csv").write_text("file,date\na,2027-01-04\n2027-01-04,2027-01-04")
    select_calls([tmp_path], (), tmp_path / "cdr.csv", None, shows_dates=True)
    assert capsys.readouterr().err == "Skipped files that are not audio: 1 .csv\n"
    (tmp_path / "cdr.csv").write_text("file,Tag\na,2027-01-04")
    select_calls([tmp_path], (), tmp_path / "cdr.csv", None, shows_dates=True)
    notices = capsys.readouterr().err
    assert "1 of 2 calls are dated by the file's modification time" in notices
    assert "by 'Tag', rename it to 'date'" in notices


def test_date_column_shows_the_order_and_is_not_repeated(join_table):
    joined = join_table("file,date,queue\n7,01.04.2027,A\n8,01.13.2027,B", ["7.wav"])
    assert joined == [(datetime(2027, 1, 4), {"queue": "A"})]


@pytest.mark.parametrize("text", ["27-01-04", "27/01/04 9:00", "26.12.04"])
def test_parse_date_rejects_a_two_digit_year_that_may_be_first(text):
    with pytest.raises(ValueError, match=r"may have the year first\. Write it as 2027-01-31"):
        parse_date(text)


def test_join_details_matches_side_name_common_name_or_call_id(join_table):
    text = "recordingfile,uniqueid,queue\na.wav,1,A\nb-out.wav,2,B\n,1799053200.7,C\n"
    names = ["a-in.wav|a-out.wav", "b-in.wav|b-out.wav", "q-1799053200.7.wav", "2.wav"]
    assert get_queues(join_table(text, names)) == ["A", "B", "C", None]


def test_join_details_distinguishes_equal_names_by_directory(join_table):
    names = ["mon/1.wav", "tue/1.wav", "wed/1.wav"]
    text = "file,queue\nold/tue/1.wav,B\nmon/1.wav,A\n"
    assert get_queues(join_table(text, names)) == ["A", "B", None]
    assert get_queues(join_table(text, names[2:])) == [None]
    with pytest.raises(SerError, match=r"line 2: .* several directories"):
        join_table("file,queue\n1.wav,A", names)


def test_join_details_concatenates_conflicting_rows(join_table):
    assert get_queues(join_table("file,queue\n7,A\n7,B\n7,A", ["7.wav"])) == ["A; B"]


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("Date,Time", "4 Jan 2027,2:05 pm", "2027-01-04 14:05:00"),
        ("Day,Start time", "Monday,2027-01-04 09:00", "2027-01-04 09:00:00"),
        ("timestamp", "2027-01-04T14:00:00.250Z", "2027-01-04 09:00:00"),
        ("date", "2027-01-04 15:00:00+01:00", "2027-01-04 09:00:00"),
        ("date", "1799071200", "2027-01-04 09:00:00"),
        ("start_time_utc", "2027-01-04 14:00:00", "2027-01-04 09:00:00"),
        ("Date (UTC),Time", "2027-01-04,14:00", "2027-01-04 09:00:00"),
        ("date_created", "2027-01-04 09:00", "2027-01-04 09:00:00"),
        ("Datum,Uhrzeit", "04.01.2027,09:00", "2027-01-04 09:00:00"),
        ("start,time", "12.5,3:20", "None"),
        ("date", "n/a", "None"),
    ],
)
def test_join_details_finds_date_column(join_table, eastern_time_zone, columns, cells, expected):
    assert str(join_table(f"file,{columns}\n7,{cells}", ["7.wav"])[0][0]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "46026.5",
        "31/02/2027",
        "2027-01-04 25:00",
        "soon",
        "",
        "2027",
        "Jan 2027",
        "4 Jan",
        "14:05",
        "2027-13-01",
        "2027/13/01",
        "270104",
        "25/03 21.05",
        "25 Mar 21.05",
        "25/03/2027 21.05",
        "4 Jan 2027 14:05 CST",
    ],
)
def test_parse_date_rejects_invalid_or_incomplete_text(text):
    with pytest.raises(ValueError, match="is not understood"):
        parse_date(text)


@pytest.mark.parametrize(
    "text",
    [
        *["2027-01-04 09:00", "20270104T090000", "2027/01/04 9:00", "04.01.2027 09:00"],
        *["4th January 2027, 9:00 a.m.", "4 Jan 2027 14:00 UTC", "Mon Jan 04 2027 15:00 GMT+0100"],
    ],
)
def test_parse_date_reads_unambiguous_formats(eastern_time_zone, text):
    assert parse_date(text) == datetime(2027, 1, 4, 9)


@pytest.mark.parametrize("text", ["01/02/2027", "1/2/27 2:05 PM", "Mon 01-02-2027 09:15:00.250"])
def test_parse_date_rejects_ambiguous_order(text):
    with pytest.raises(ValueError, match="the day or the month first"):
        parse_date(text)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("q-600-20125550-20261228-091500-1798467300.3.wav", "2026-12-28 09:15:00"),
        ("contact_20261228T14:15_UTC.wav", "2026-12-28 09:15:00"),
        ("1798467300.3.wav", "2026-12-28 09:15:00"),
        ("call 2026-12-28.wav", "2026-12-28 00:00:00"),
        ("call 2027-01-04.wav", "2027-01-04 09:00:00"),
        ("20261228091500.wav", "2026-12-28 09:15:00"),
        ("2026-12-28_8001.wav", "2026-12-28 00:00:00"),
        ("2026-12-28 02-15-00 PM.wav", "2026-12-28 14:15:00"),
        ("2026-12-28T15:15:00+01:00.wav", "2026-12-28 09:15:00"),
        ("20261228-091500-1000.wav", "2026-12-28 09:15:00"),
        ("auto-1798467300-201-5550100.wav", "2026-12-28 09:15:00"),
        ("20120304.wav", "None"),
        ("201201011230.wav", "None"),
        ("2125550100.1.wav", "None"),
    ],
)
def test_find_date_in_name_reads_recorders_formats(eastern_time_zone, name, expected):
    assert str(find_date_in_name(name, datetime(2027, 1, 4, 9))) == expected


def test_details_appear_in_tables_and_since_filters_calls(ser_score, conversation, tmp_path):
    for name, day in [("old", 1), ("listed", 1), ("new", 9)]:
        soundfile.write(tmp_path / f"{name}.wav", conversation, 8000)
        os.utime(tmp_path / f"{name}.wav", (0, datetime(2020, 3, day).timestamp()))
    (tmp_path / "cdr.csv").write_text("file;date;queue;Channel\nlisted;05.03.2020;=VIP;SIP/1")
    options = ["~", "--details", "~/cdr.csv", "--out=~/out", "--since"]
    environment = {"env": os.environ | {"HOME": str(tmp_path)}}
    process = ser_score(*options, "2020-03-05", **environment)
    assert "no row for 1 of 2 calls" in process.stderr
    for table in ("calls.csv", "segments.csv"):
        rows = ser_score.read_table(tmp_path / "out" / table)
        assert {row["channel"] for row in rows} == {"0", "1"}
        actual = {(Path(r["file"]).stem, r["date"], r["queue"], r["details_Channel"]) for r in rows}
        assert actual == {
            ("listed", "2020-03-05 00:00:00", "'=VIP", "SIP/1"),
            ("new", "2020-03-09 00:00:00", "", ""),
        }
    assert "0 of 3 calls" in ser_score(*options, "2021-01-01", "--clips", **environment).stderr
    assert ser_score.read_table(tmp_path / "out/calls.csv") == []
