"""Calls assembled from RAVDESS clips, scored by a model that was not trained on that corpus."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, resample_poly, sosfilt

from edge_ser import Recognizer
from edge_ser.audio import read_audio
from support import find_program

MODEL_OPTIONS = ["--model", "open"]
NEUTRAL, CALM, ANGRY = "01-01", "02-01", "05-02"
ACTORS = range(1, 13)


@pytest.fixture(scope="module")
def load_clips(data_directory):
    assert "ravdess" not in str(Recognizer("open").info.corpora).lower()
    paths = sorted((data_directory / "ravdess").rglob("*.flac"))

    def load_clips(actor, emotion):
        """Return an actor's four takes in the telephone band, trimmed at 30 dB below the peak."""
        takes = []
        for path in paths:
            if path.stem.startswith(f"03-01-{emotion}") and path.stem.endswith(f"{actor:02}"):
                samples, rate = read_audio(path)
                speech = resample_poly(samples[:, 0], 8000, rate)
                speech = sosfilt(butter(4, [300, 3400], "band", fs=8000, output="sos"), speech)
                power = np.convolve(speech**2, np.ones(160), "same")
                active_indices = np.flatnonzero(power > power.max() / 1000)
                takes.append(
                    0.5 * speech[active_indices[0] : active_indices[-1]] / np.abs(speech).max()
                )
        assert len(takes) == 4
        return takes

    return load_clips


@pytest.fixture(scope="module")
def calls(load_clips, assemble_call, tmp_path_factory):
    """For each caller, a calm call and one that ends in anger; and each file's turns."""
    directory, spans = tmp_path_factory.mktemp("calls"), {}
    for actor in ACTORS:
        agent = load_clips(actor + 12, NEUTRAL) + load_clips(actor + 12, CALM)
        for name, ending in (("calm", CALM), ("angry", ANGRY)):
            caller = load_clips(actor, NEUTRAL) + load_clips(actor, ending)
            turns = [turn for pair in zip(agent, caller, strict=True) for turn in enumerate(pair)]
            path = directory / f"{name}-{actor:02}.wav"
            call, spans[str(path)] = assemble_call(turns)
            soundfile.write(path, call, 8000, "ULAW")
            soundfile.write(path.with_suffix(".source"), call[:, 1], 8000, format="WAV")
    return directory, spans


def test_segment_edges_are_within_250_ms_on_the_correct_channel(ser_score, calls):
    directory, spans = calls
    events = ser_score.run_jsonl(directory, *MODEL_OPTIONS)
    errors, match_count = [], 0
    for file, turns in spans.items():
        for channel, start, end in turns:
            overlapping = [
                e
                for e in events
                if (e["file"], e["channel"]) == (file, channel)
                and e["start"] < end
                and e["end"] > start
            ]
            match_count += len(overlapping)
            if overlapping:
                errors.append([overlapping[0]["start"] - start, overlapping[-1]["end"] - end])
    assert match_count == len(events)
    assert len(errors) >= 0.95 * sum(map(len, spans.values()))
    # A few turns begin with a brief, separate sound, which voice activity detection rejects.
    assert np.mean(np.abs(errors) <= 0.25) >= 0.98


def test_calls_that_turn_angry_rank_above_calm_calls(ser_score, calls):
    directory, spans = calls
    rows = ser_score.summarise_calls(directory, *MODEL_OPTIONS)
    callers = [row for row in rows if row["channel"] == 1]
    angry, calm = callers[: len(ACTORS)], callers[len(ACTORS) :]
    call_priorities = {
        row["file"]: max(r["priority"] for r in rows if r["file"] == row["file"]) for row in rows
    }
    outranks = np.array(
        [[call_priorities[a["file"]] > call_priorities[c["file"]] for c in calm] for a in angry]
    )
    assert outranks.diagonal().mean() >= 0.9  # against the same people's calm call
    assert outranks.mean() >= 0.85
    assert np.mean([row["trend"] > 0 for row in angry]) >= 0.9
    assert np.mean([row["worst_end"] > spans[row["file"]][9][1] for row in angry]) >= 0.9


def test_negativity_does_not_adapt_to_sustained_anger(
    ser_score, load_clips, assemble_call, tmp_path
):
    for actor in ACTORS:
        call, _ = assemble_call([(0, take) for take in load_clips(actor, ANGRY) * 8])
        soundfile.write(tmp_path / f"{actor}.wav", call[:, 0], 8000, "ULAW")
    rows = ser_score.summarise_calls(tmp_path, *MODEL_OPTIONS, "--threshold", 0)
    assert np.mean([row["share_angry"] for row in rows]) > 0.6
    assert max(abs(row["negativity_q4"] - row["negativity_q1"]) for row in rows) < 0.1


def get_frame_labels(events):
    return {
        (Path(event["file"]).stem, frame_index): event["label"]
        for event in events
        for frame_index in range(round(event["start"] * 100), round(event["end"] * 100))
    }


@pytest.fixture(scope="module")
def source_labels(ser_score, calls):
    """The callers' uncompressed files, and the label of each of their frames."""
    sources = sorted(calls[0].glob("*.source"))
    return sources, get_frame_labels(ser_score.run_jsonl(*sources, *MODEL_OPTIONS))


@pytest.mark.parametrize(
    ("suffix", "tool", "options", "min_agreement"),
    [
        (".wav", "sox", "-e mu-law", 0.95),
        (".wav", "sox", "-e gsm", 0.85),
        (".mp3", "ffmpeg", "-b:a 32k", 0.85),
    ],
)
def test_labels_are_robust_to_codecs(
    ser_score, source_labels, tmp_path, suffix, tool, options, min_agreement
):
    sources, expected = source_labels
    if tool == "sox":
        commands = [
            ["-R", "-t", "wav", source, *options.split(), source.stem + suffix]
            for source in sources
        ]
    else:  # FFmpeg starts slowly, so one process converts every file.
        commands = [["-v", "error", *(word for source in sources for word in ("-i", source))]]
        for index, source in enumerate(sources):
            commands[0] += ["-map", str(index), *options.split(), source.stem + suffix]
    for command in commands:
        subprocess.run([find_program(tool), *command], cwd=tmp_path, check=True)
    actual = get_frame_labels(ser_score.run_jsonl(tmp_path, *MODEL_OPTIONS))
    assert (
        np.mean([actual.get(frame) == label for frame, label in expected.items()]) >= min_agreement
    )
