import csv
import io
import json
import unicodedata

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edge_ser import SerError
from edge_ser.corpus.audio import read_clip
from edge_ser.tables import write_csv
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.votes import attach_votes

ROWS = [
    ["path", "label", "speaker", "start", "end", "fold"],
    ["audio/call.wav", "angry", "Anna", "0.5", "2.25", "0"],
    ["audio/call.wav", "fed up", "Smith, J", "61", "62.125", "1"],
    ["audio/zoë.wav", "sad", "07", "", "", "1"],
]
EXPECTED = [
    ("call.wav", "angry", "own/anna", 0.5, 2.25, 0),
    ("call.wav", "fed up", "own/smith, j", 61, 62.125, 1),
    ("zoë.wav", "sad", "own/7", None, None, 1),
]
shared_fixture_settings = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


MANIFEST = format_csv(ROWS, lineterminator="\n")


@pytest.fixture
def load_manifest(write_noise, tmp_path):
    write_noise("audio/call.wav", seed=0, duration_seconds=63, channel_count=2)
    write_noise("audio/zoë.wav", seed=1)

    def load_text(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return load_corpora([str(tmp_path / "list.csv")])[0]

    return load_text


def summarise_clips(corpus):
    return [
        (clip.path.name, clip.label, clip.speaker, clip.start, clip.end, clip.fold)
        for clip in corpus.clips
    ]


@shared_fixture_settings
@given(
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    titles=st.lists(st.sampled_from([[], ["My labels, v2"], ["", ""]]), max_size=3),
    columns=st.permutations(range(6)),
    clips=st.permutations([*ROWS[1:], [""] * 6, ROWS[0]]),
)
def test_manifest_is_independent_of_csv_dialect(
    load_manifest, separator, newline, quoting, encoding, titles, columns, clips
):
    rows = titles + [[row[column] for column in columns] + [""] for row in [ROWS[0], *clips]]
    text = format_csv(rows, delimiter=separator, lineterminator=newline, quoting=quoting)
    corpus = load_manifest(text, encoding)
    assert (summarise_clips(corpus), corpus.skipped) == (EXPECTED, ())


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("path,label,speaker,start,end", "File Name, Emotion ,Speaker ID,Start (s),end_time"),
        ("start,end", "onset,offset"),
        ("start,end", "Onset (s),Offset (s)"),
        ("start,end", "From,To"),
        ("start,end", "tmin,tmax"),
        ("start,end", "xmin,xmax"),
        ("path,label,speaker", "files,emotions,speakers"),
        ("speaker", "Spkr No."),
        ("fold", "cv_fold"),
        ("0.5,2.25", "0 days 00:00:00.500000,0 days 00:00:02.250000"),
        ("angry", "ANG"),
        ("angry", " ANGER. "),
        ("Anna", "ANNA"),
        ("07", "7.0"),
        ("audio/", "audio\\"),
        ("ë", unicodedata.normalize("NFD", "ë")),
        ("0.5", "5E-01"),
        ("0.5,2.25,0\n", '"0,5","2,25",0.0\n'),
        ("61,62.125", "1:01,0:01:02.125"),
        (",,,", ",NA,NA,"),
    ],
)
def test_manifest_accepts_alternative_spellings(load_manifest, original, replacement):
    text = MANIFEST.replace(original, replacement)
    if '"0,5"' in text:
        text = text.replace("62.125", '"62,125"')
    assert summarise_clips(load_manifest(text)) == EXPECTED


@pytest.mark.parametrize("time", ["1,201.5", "1.201,5", "1\xa0201,5", "20:01,5"])
def test_manifest_accepts_unambiguous_thousands_mark(load_manifest, time):
    corpus = load_manifest(
        f"path;label;start;end\naudio/zoë.wav;sad;;\naudio/call.wav;sad;0;{time}"
    )
    assert corpus.skipped[0][1] == "from 0 s to 1201.5 s: the recording ends at 63.00 s"


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("label", "mood", "no header with the columns"),
        ("label,speaker", "emotion_name,arousal", "'emotion_name' is not recognised"),
        ("speaker", "label", "may be the label column"),
        ("start,end", "start_ms,end_ms", "'start_ms' is not recognised"),
        ("end,", "duration,", "'duration' is not recognised"),
        ("start,end", "offset,duration", "'offset' is not recognised"),
        ("start,end", "start,offset", "'offset' is not recognised"),
        ("start,end", "from_ms,to_ms", "'from_ms' is not recognised"),
        ("start,end", "onset,until", "needs both the columns"),
        ("fold", "channel_id,side", "may be the channel column"),
        ("fold", "call side", "'call side' is not recognised"),
        ("speaker", "speeker", "'speeker' is not recognised. Provide a column 'speaker'"),
        ("fold", "Chanel", "'Chanel' is not recognised"),
        ("fold", "arrousal (1-5)", "'arrousal .1-5.' is not recognised"),
        ("fold", "raw_format", "line 2: raw_format '0' is not ENCODING,RATE,CHANNELS"),
        ("2.25", "", "line 2: needs both"),
        ("fold", "arousal_z", "'arousal_z' is not recognised"),
        ("0.5", "soon", "line 2: start 'soon' is not a time"),
        ("0.5", "-1", "line 2: start '-1' is not a time"),
        ("0.5", "3", "line 2: the end, 2.25, is not after"),
        ("0.5", "", "line 2: needs both"),
        ("0.5", "0,5", "line 2: has more cells"),
        ("62.125", '"1,062"', "line 3: end '1,062' may contain a decimal mark or a thousands"),
        ("2.25,0", "2.25,", "line 2: has no fold"),
        ("2.25,0", "2.25,test", "line 2: fold 'test' is not an integer"),
        ("Anna", '"Anna', "line 2: check its quotation marks"),
    ],
)
def test_manifest_error_names_the_problem(load_manifest, original, replacement, message):
    with pytest.raises(SerError, match=message):
        load_manifest(MANIFEST.replace(original, replacement, 1))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_manifest_encoding_error_names_the_remedy(load_manifest, encoding):
    with pytest.raises(SerError, match="CSV UTF-8"):
        load_manifest(MANIFEST, encoding)


def test_manifest_reports_skipped_rows(load_manifest):
    corpus = load_manifest(
        MANIFEST + "gone.wav,sad,,,,0\naudio/call.wav,sad,,70,71,0\naudio/call.wav\n"
    )
    assert summarise_clips(corpus) == EXPECTED
    assert [(path.name, reason) for path, reason in corpus.skipped] == [
        ("call.wav", "from 70 s to 71 s: the recording ends at 63.00 s"),
        ("gone.wav", "No such file or directory"),
        ("list.csv", "line 7 has no label"),
    ]


@shared_fixture_settings
@given(start=st.integers(0, 60 * 8000), length=st.integers(1, 20000), channel=st.integers(0, 1))
def test_read_clip_returns_exact_span(load_manifest, tmp_path, start, length, channel):
    times = f"{start / 8000},{(start + length) / 8000}"
    [clip] = load_manifest(
        f"path,label,start,end,channel\naudio/call.wav,sad,{times},{channel}"
    ).clips
    expected, _ = soundfile.read(clip.path, length, start, dtype="float32")
    samples, sample_rate = read_clip(clip)
    assert (sample_rate, samples.dtype) == (8000, np.float32)
    np.testing.assert_array_equal(samples, expected[:, channel])


def test_read_clip_downmixes_unless_channel_is_set(load_manifest):
    corpus = load_manifest(
        "path,label,channel\naudio/call.wav,sad,\naudio/call.wav,sad,2\naudio/zoë.wav,sad,0"
    )
    expected, _ = soundfile.read(corpus.clips[0].path, dtype="float32")
    np.testing.assert_array_equal(read_clip(corpus.clips[0])[0], expected.mean(axis=1))
    assert "no channel 2" in corpus.skipped[0][1]


def test_read_clip_decodes_recording_once_for_many_spans(load_manifest, opened_paths):
    spans = "".join(f"audio/call.wav,sad,{start},{start + 1}\n" for start in range(60, 0, -1))
    corpus = load_manifest(f"path,label,start,end\n{spans}")
    assert [len(read_clip(clip)[0]) for clip in corpus.clips] == [8000] * 60
    assert len(opened_paths) == 1


def test_speaker_id_is_shared_across_manifests(load_manifest, tmp_path):
    (tmp_path / "a.csv").write_text("path,label,speaker\naudio/call.wav,sad,Anna")
    (tmp_path / "b.csv").write_text("path,label,speaker\naudio/zoë.wav,sad,anna", "utf-8")
    first, second = load_corpora([str(tmp_path / "a.csv"), str(tmp_path / "b.csv")])
    assert first.clips[0].speaker == second.clips[0].speaker == "own/anna"


def test_manifest_expands_home_directory(load_manifest, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "audio"))
    assert summarise_clips(load_manifest(MANIFEST.replace("audio/", "~/"))) == EXPECTED


def test_digest_cache_is_private(load_manifest, cache_directory):
    (cache_directory / "digests").mkdir(0o755)
    load_manifest(MANIFEST)
    [cache_path] = (cache_directory / "digests").iterdir()
    assert [path.stat().st_mode & 0o777 for path in (cache_path.parent, cache_path)] == [
        0o700,
        0o600,
    ]


def build_manifest(heading, *values):
    """Return a manifest with one extra column, and a one-second span for each of its values."""
    rows = [f"audio/call.wav;sad;{start};{start + 1};{value}" for start, value in enumerate(values)]
    return "\n".join([f"path;label;start;end;{heading}", *rows])


@pytest.mark.parametrize(
    ("table", "column", "expected"),
    [
        (("channel_id", 1, 0), "channel", [1, 0]),
        (("Side", "Right", "L", ""), "channel", [1, 0, None]),
        (("channel", 1, 1), "channel", [1, 1]),
        (("num_channels", 2, 2), "channel", [None, None]),
        (("channels", 2, 2), "channel", [None, None]),
        (("from;to", "201;305", "202;305"), "start", [0, 1]),
        (("arousal", "-0,5", 1, "NA"), "arousal", [-0.5, 1, None]),
        (("Valence (1-5)", 1, 3, 4.5), "valence", [-1, 0, 0.75]),
        (("arousal_0_1", 0.25, 1), "arousal", [-0.5, 1]),
        (("VALENCE (-3 TO +3)", "\N{MINUS SIGN}3", 1.5), "valence", [-1, 0.5]),
        (("arousal (-1 to 1);confidence", "0.25;1"), "arousal", [0.25]),
        (("valence", "positive", "negative"), "valence", [None, None]),
        (("speaker", "Customer", "agent", "mixed", "Jo"), "speaker", [None, None, None, "own/jo"]),
    ],
)
def test_manifest_parses_optional_columns(load_manifest, table, column, expected):
    assert [
        getattr(clip, column) for clip in load_manifest(build_manifest(*table)).clips
    ] == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (("channel_id", 1, 1), "may count from 0 or from 1"),
        (("channel", 1, 2), "seems to count channels from 1"),
        (("side", "customer"), "line 2: channel 'customer' is not"),
        (("arousal", 1, 5), "ranges from 1 to 5.* 'arousal .1 to 5.'"),
        (("arousal", 0.1, 0.9), "scale is ambiguous"),
        (("valence", -2, 1), "scale is ambiguous"),
        (("valence (5-1)", 2, 3), "scale is ambiguous"),
        (("valence (1-5)", 3, 0), "line 3: valence '0' is not a number from 1 to 5"),
        (("valence", -1, "good"), "line 3: valence 'good' is not a number"),
        (("arousal;confidence", "-0.5;0.9"), "may be a model's output"),
    ],
)
def test_manifest_rejects_ambiguous_columns(load_manifest, table, message):
    with pytest.raises(SerError, match=message):
        load_manifest(build_manifest(*table))


def test_manifest_rejects_spans_under_unknown_headings(load_manifest):
    with pytest.raises(SerError, match="'début' and 'fin' look like times"):
        load_manifest(build_manifest("note", "", "").replace("start;end", "début;fin"))


def test_manifest_accepts_ratings_without_labels(load_manifest):
    corpus = load_manifest(
        "file,arousal,valence\naudio/call.wav,-0.5,\naudio/zoë.wav,1,-1\nx.wav,,"
    )
    actual = [(clip.label, clip.arousal, clip.valence) for clip in corpus.clips]
    assert actual == [("", -0.5, None), ("", 1, -1)]
    assert [reason for _, reason in corpus.skipped] == ["line 4 has no label"]


@pytest.mark.parametrize(
    ("name", "clip_count", "has_speakers", "span"),
    [
        ("manifest-short-labels.csv", 27, True, (None, None)),
        ("manifest-audformat.csv", 6, False, (0.1, 1.3)),
        ("manifest.jsonl", 6, False, (None, None)),
    ],
)
def test_foreign_manifest_agrees_with_emodb_file_names(
    data_directory, name, clip_count, has_speakers, span
):
    [corpus] = load_corpora([str(data_directory / "failing-tables" / name)])
    label_by_code = {"F": "happy", "N": "neutral", "W": "angry"}
    assert len(corpus.clips) == clip_count
    for clip in corpus.clips:
        speaker = f"own/{int(clip.path.stem[:2])}" if has_speakers else None
        expected = label_by_code[clip.path.stem[5]], speaker, span
        assert (clip.label, clip.speaker, (clip.start, clip.end)) == expected


def test_manifest_expands_only_abbreviations_of_standard_labels(load_manifest):
    labels = ["neu", "hap", "Fea", "disg.", "sur", "exc", "a", "angst", "joy"]
    rows = [f"audio/call.wav,{label},{start},{start + 1}" for start, label in enumerate(labels)]
    corpus = load_manifest("\n".join(["path,label,start,end", *rows]))
    expected = ["neutral", "happy", "fearful", "disgust", "surprised", *labels[5:]]
    assert [clip.label for clip in corpus.clips] == expected


@pytest.mark.parametrize("end", ["", "NaT"])
def test_audformat_span_without_end_runs_to_end_of_file(load_manifest, end):
    rows = [f"audio/call.wav,{start},{end},sad" for start in ("0 days", "0 days 00:01:01.5")]
    corpus = load_manifest("\n".join(["file,start,end,emotion", *rows]))
    assert [len(read_clip(clip)[0]) / 8000 for clip in corpus.clips] == [63, 1.5]


def test_json_lines_manifest_equals_csv(load_manifest):
    records = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
    records[0] |= {"start": 0.5, "fold": 0, "probabilities": {"angry": 1}}
    records[2] |= {"start": None, "speaker": 7}
    del records[2]["end"]
    text = "".join(f"\r\n{json.dumps(record)}\r\n" for record in records)
    assert summarise_clips(load_manifest(text, "utf-8-sig")) == EXPECTED


def test_nemo_manifest_reads_offset_and_duration(load_manifest):
    spans = [{"duration": 2}, {"offset": 1.234, "duration": 0.1}, {"offset": 60, "duration": None}]
    lines = [json.dumps({"audio_filepath": "audio/call.wav", "label": "sad", **s}) for s in spans]
    clips = load_manifest("\n".join(lines)).clips
    assert [(clip.start, clip.end) for clip in clips] == [(None, 2), (1.234, 1.334), (60, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"path": "a", "label": "sad"}\n{"path": ', "line 2: expected one JSON object"),
        ('{"path": "a", "label": "sad"}\n[1]', "line 2: expected one JSON object"),
        (r'{"path": "a\u0000", "label": "sad"}', "line 1: .*NUL"),
        (r'{"path": "a", "label": "\ud800"}', "line 1: .*surrogates"),
        ('{"path": "a", "label": ["sad", "angry"]}', "keys do not include the columns"),
        ('{"path": "a", "label": "sad", "start_ms": 1}', "'start_ms' is not recognised"),
    ],
)
def test_json_lines_error_names_the_problem(load_manifest, text, message):
    with pytest.raises(SerError, match=message):
        load_manifest(text)


@pytest.mark.parametrize("span", [";", "0;1"])
def test_raw_format_column_selects_the_decoding(load_manifest, tmp_path, span):
    samples = np.random.default_rng(0).integers(-30000, 30000, 16000, dtype="<i2")
    samples.tofile(tmp_path / "dump.raw")
    text = f"path;label;start;end;raw_format\naudio/zoë.wav;sad\ndump.raw;sad;{span};"
    assert "column 'raw_format'" in load_manifest(text).skipped[0][1]
    digests = {load_manifest(f"{text}s16,{rate}").clips[1].digest for rate in (11025, 16000)}
    assert len(digests) == 2
    actual, sample_rate = read_clip(load_manifest(f"{text}s16,16000,1").clips[1])
    assert sample_rate == 16000
    np.testing.assert_array_equal(actual, samples / 32768)


def test_votes_report_the_count_of_unmatched_rows(load_manifest, tmp_path):
    path = tmp_path / "votes.csv"
    path.write_text("clip,angry,sad\ncall,1,2\n")
    assert attach_votes([load_manifest(MANIFEST)], path)[0].skipped == ()
    path.write_text(path.read_text() + "".join(f"x{index // 2},1,2\n" for index in range(19)))
    [corpus] = attach_votes([load_manifest(MANIFEST)], path)
    assert corpus.skipped == ((path, "19 of 20 rows match no clip, such as 'x0'"),)


@pytest.fixture
def load_segments(write_noise, tmp_path):
    """Load ser-score's table of a stereo call and a mono file, with columns overridden."""
    stereo, mono = (
        write_noise("calls/a.wav", 0, 5, channel_count=2),
        write_noise("calls/b.wav", 1, 5),
    )
    table = {
        "file": ["calls/a.wav"] * 3 + ["calls/b.wav"],
        "channel": [0, 0, 1, 1],
        "speaker": ["kunde", "kunde", "berater", "berater"],
        "start": [0.5, 2.125, 1.0, 0.0],
        "end": [2.0, 3.0, 4.0, 1.0],
        "label": ["angry", "uncertain", "neutral", "sad"],
        "confidence": [0.9, 0.2, 0.8, 0.7],
        "arousal": [0.8, 0.1, -0.2, -0.6],
        "p_angry": [0.9, 0.2, 0.1, 0.1],
        "path": [str(stereo)] * 3 + [str(mono)],
        "path_channel": [0, 0, 1, None],
        "call_start": ["09:00"] * 4,
        "side": ["inbound"] * 4,
    }

    def load_table(**overrides):
        columns = {name: cells for name, cells in (table | overrides).items() if cells}
        write_csv(tmp_path / "out/segments.csv", list(columns), zip(*columns.values(), strict=True))
        return load_corpora([str(tmp_path / "out/segments.csv")])[0]

    return load_table


def test_segments_table_provides_labels_but_no_ratings_or_speakers(load_segments):
    corpus = load_segments()
    assert [(clip.path.name, clip.channel, clip.start, clip.label) for clip in corpus.clips] == [
        ("a.wav", 0, 0.5, "angry"),
        ("a.wav", 1, 1.0, "neutral"),
        ("b.wav", None, 0.0, "sad"),
    ]
    assert {(clip.speaker, clip.arousal) for clip in corpus.clips} == {(None, None)}
    assert [reason for _, reason in corpus.skipped] == ["rows labelled uncertain: 1"]


def test_segments_table_accepts_added_speakers_and_ratings(load_segments):
    corpus = load_segments(speaker=["Jo", "Jo", "Al", "Bo"], **{"arousal (1 to 5)": [5, 1, 3, 2]})
    actual = [(clip.speaker, clip.arousal) for clip in corpus.clips]
    assert actual == [("own/jo", 1), ("own/al", 0), ("own/bo", -0.5)]


def test_segments_table_rejects_second_label_column(load_segments):
    with pytest.raises(SerError, match="Put your corrections in the column 'label'"):
        load_segments(my_label=["sad"] * 4)


def test_segments_table_without_path_resolves_from_working_directory(
    load_segments, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    corpus = load_segments(path=None, path_channel=None, arousal=None, channel=[0, 0, 1, 0])
    assert [clip.path for clip in corpus.clips] == [
        tmp_path / f"calls/{stem}.wav" for stem in "aab"
    ]


SPAN_HEADINGS = [
    *["start;end", "onset;offset", "from;to", "tmin;tmax", "Begin Time (s);End Time (s)"],
    *["t0;t1", "in;out", "von;bis", "start;length", "offset;duration", "onset_ms;offset_ms"],
]


@settings(shared_fixture_settings, max_examples=200)
@given(
    span=st.sampled_from(SPAN_HEADINGS[:5]) | st.sampled_from(SPAN_HEADINGS),
    channel=st.sampled_from(["channel", "channel_id", "Side", "ch", "track", "Channel No."]),
    sides=st.sampled_from([("0", "1"), ("0.0", "1.0"), ("left", "R"), ("1", "2"), ("A", "B")]),
    scale=st.sampled_from([(-1, 1), (0, 1), (1, 5), (1, 9), (-3, 3), (0, 100)]),
    states_scale=st.booleans(),
    mark=st.sampled_from(".,"),
    rows=st.lists(st.tuples(st.integers(0, 400), st.integers(-4, 4)), min_size=2, max_size=4),
)
def test_manifest_with_any_headings_is_parsed_correctly_or_rejected(
    load_manifest, span, channel, sides, scale, states_scale, mark, rows
):
    low, high = scale
    # Include an extreme rating: small ones on a wider scale are indistinguishable from -1 to 1.
    rows = [(1, 4), *((start + 2, rating) for start, rating in dict(rows).items())]
    expected = [
        (start / 8, start / 8 + 1.5, index % 2, rating / 4)
        for index, (start, rating) in enumerate(rows)
    ]
    rating_heading = f"arousal ({low} to {high})" if states_scale else "arousal"
    lines = [f"path;{span};{channel};{rating_heading}"]
    for start, end, side, arousal in expected:
        times = [start, end - start if span.endswith(("length", "duration")) else end]
        numbers = [time * (1000 if "_ms" in span else 1) for time in times]
        cells = [*numbers, sides[side], low + (arousal + 1) / 2 * (high - low)]
        lines.append("audio/call.wav;" + ";".join(map(str, cells)).replace(".", mark))
    try:
        corpus = load_manifest("\n".join(lines))
    except SerError:
        return
    assert [(clip.start, clip.end, clip.channel, clip.arousal) for clip in corpus.clips] == sorted(
        expected
    )


@settings(shared_fixture_settings, max_examples=200)
@given(
    offset=st.integers(0, len(MANIFEST)),
    deleted_count=st.integers(0, 9),
    inserted=st.text(max_size=6),
)
def test_corrupt_manifest_raises_ser_error_or_keeps_earlier_rows(
    load_manifest, offset, deleted_count, inserted
):
    try:
        corpus = load_manifest(MANIFEST[:offset] + inserted + MANIFEST[offset + deleted_count :])
    except SerError:
        return
    if offset >= MANIFEST.index("audio/call.wav,fed up"):
        assert EXPECTED[0] in summarise_clips(corpus)
