"""Which audio the report plays, for each format."""

import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect
from scipy.signal import correlate, resample_poly

from calls.report.helpers import NAMES
from edge_ser.calls.output.playback import probe_browser_support
from edge_ser.calls.records import JOURNAL_FILE
from support import find_program

FILES_WITHOUT_AUDIO = {"report.html", "calls.csv", "segments.csv", JOURNAL_FILE}
# Returns the sample rate and the first 0.5 s that the element plays unmuted after the call.
CAPTURE_SCRIPT = """async (audio) => {
    const [track] = audio.captureStream().getAudioTracks();
    const samples = [];
    for await (const frame of new MediaStreamTrackProcessor({track, maxBufferSize: 999}).readable) {
        const block = new Float32Array(frame.numberOfFrames);
        frame.copyTo(block, {planeIndex: 0, format: "f32-planar"});
        if (!audio.muted) samples.push(...block);
        if (samples.length > frame.sampleRate / 2) return [frame.sampleRate, samples.join()];
        frame.close();
    }
}"""


def test_timeline_click_plays_that_segment(open_report, output_directory, ser_score, conversation):
    page = open_report(output_directory / "report.html")
    name, duration = NAMES[2], (len(conversation) - 60_000) / 8000
    segment = ser_score.run_jsonl(output_directory.parent / "calls" / name, "--channel", 1)[0]
    timeline = page.locator("tbody", has_text=name).locator("canvas").nth(1)
    fraction = (segment["start"] + segment["end"]) / 2 / duration
    opacity_script = "(c, x) => c.getContext('2d').getImageData(x * c.width, 0, 1, 1).data[3]"
    assert (
        timeline.evaluate(opacity_script, 0.01),
        timeline.evaluate(opacity_script, fraction),
    ) == (0, 255)
    audio = page.locator("audio")
    audio.evaluate("a => { window.stopped = new Promise(resolve => a.onpause = resolve); }")
    timeline.click(position={"x": fraction * timeline.bounding_box()["width"], "y": 5})
    expect(page.locator("#playing")).to_contain_text(segment["label"])
    start, end = audio.evaluate("a => stopped.then(() => [a.played.start(0), a.played.end(0)])")
    assert start == pytest.approx(segment["start"], abs=0.05)
    assert segment["end"] - 0.05 <= end < duration


def run_ffmpeg(directory, arguments):
    command = [find_program("ffmpeg"), "-v", "error", *arguments.split()]
    subprocess.run(command, cwd=directory, check=True)


def test_variable_rate_mp3_plays_the_segments_own_audio(
    open_report, ser_score, sentences, tmp_path
):
    # Silence and noise give very different bit rates, and make each part of the signal unique.
    source = np.zeros(8000 * 180)
    source[8000 * 100 :] = np.random.default_rng(0).normal(0, 0.003, 8000 * 80)
    source[:40_000] = source[::-1][:40_000]  # Without a tag, the duration is underestimated.
    for start_seconds, sentence in zip([6, 60, 140, 175], sentences, strict=True):
        source[8000 * start_seconds :][: len(sentence)] += sentence
    soundfile.write(tmp_path / "source.wav", source, 8000)
    run_ffmpeg(tmp_path, "-i source.wav -q:a 4 tagged.mp3 -q:a 4 -write_xing 0 untagged.mp3")
    ser_score("tagged.mp3", "untagged.mp3", "--out", "out", cwd=tmp_path)
    assert {path.name for path in (tmp_path / "out").rglob("*")} == FILES_WITHOUT_AUDIO
    rows = ser_score.read_table(tmp_path / "out/segments.csv")
    # Without a tag, decoders keep LAME's delay of 1105 samples.
    for name, delay_seconds in [("tagged.mp3", 0), ("untagged.mp3", 1105 / 8000)]:
        page = open_report(tmp_path / "out/report.html")
        page.get_by_role("button", name=name, exact=True).click()
        audio, starts = page.locator("audio"), [row["start"] for row in rows if row["file"] == name]
        audio.evaluate(f"""audio => {{ audio.play = async () => {{
            window.captured = ({CAPTURE_SCRIPT})(audio);
            await new Promise(resolve => setTimeout(resolve, 300));  // The capture starts late.
            return HTMLMediaElement.prototype.play.call(audio);
        }}; }}""")
        for index in (-1, 0, len(starts) // 2):
            page.evaluate("window.captured = null")
            page.locator(".segments button").nth(index).click()
            page.wait_for_function("() => window.captured !== null")
            sample_rate, text = page.evaluate("captured")
            played = resample_poly(np.array(text.split(","), float), 8000, sample_rate)
            offset = correlate(source, played, "valid").argmax()
            assert np.corrcoef(played, source[offset:][: len(played)])[0, 1] > 0.9
            assert offset / 8000 + delay_seconds == pytest.approx(float(starts[index]), abs=0.15)
    page.select_option("#correct", index=1)
    assert "../untagged.mp3" in page.evaluate("JSON.stringify(localStorage)")


def test_inexactly_seekable_files_are_corrected_or_unplayable(conversation, tmp_path):
    soundfile.write(tmp_path / "a.wav", conversation[:64_000, 0], 8000)
    exact = dict.fromkeys(["a.flac", "a.m4a", "a.ogg", "a.opus", "a.webm", "a.mp3"], "")
    exact |= {"untagged.mp3": "-write_xing 0", "padded.mp3": "-ar 22050"}
    corrected = {"vbr.mp3": "-q:a 4", "untagged-vbr.mp3": "-q:a 4 -write_xing 0"}
    inexact = {"a.aac": "", "live.mka": "-live 1 -c:a flac"}
    inexact |= dict.fromkeys(["late.ogg", "late.m4a"], "-output_ts_offset 10")
    outputs = " ".join(
        f"{options} {name}" for name, options in (exact | corrected | inexact).items()
    )
    run_ffmpeg(tmp_path, f"-i a.wav {outputs}")
    joined = {"1.mp3": ["a.mp3"] * 2, "2.mp3": ["a.mp3", "untagged.mp3"], "3.ogg": ["a.ogg"] * 2}
    for name, parts in joined.items():
        (tmp_path / name).write_bytes(b"".join((tmp_path / part).read_bytes() for part in parts))
    support = {path.name: probe_browser_support(path, [1.0]) for path in tmp_path.iterdir()}
    assert {name for name in support if support[name].seek_table} == set(corrected)
    assert {name for name in support if not support[name].channel_count} == {*inexact, *joined}


def test_playable_marker_matches_the_browser(open_report, ser_score, conversation, tmp_path):
    source = tmp_path / "source.wav"
    soundfile.write(source, conversation[:50_000, 0], 8000)
    (tmp_path / "calls").mkdir()
    formats = dict.fromkeys(["a.flac", "a.mp3", "a.m4a", "a.opus", "a.webm", "a.aiff", "a.au"], "")
    formats |= {"a.wma": "", "a.ul": "-f mulaw", "alac.m4a": "-c alac", "gsm.wav": "-c gsm_ms"}
    formats |= {"mu.wav": "-c pcm_mulaw", "adpcm.wav": "-c adpcm_ms", "f64.wav": "-c pcm_f64le"}
    formats |= {"24.wav": "-c pcm_s24le", "a.ogg": "", "a.mka": "-c flac"}
    command = [find_program("ffmpeg"), "-v", "error", "-i", source]
    command += [word for name, options in formats.items() for word in (*options.split(), name)]
    command += ["-filter_complex", "areverse[b]", "-map", "0", "-map", "[b]", "tracks.mp4"]
    subprocess.run(command, cwd=tmp_path / "calls", check=True)
    ser_score(".", "--out", "../out", cwd=tmp_path / "calls")
    page = open_report(tmp_path / "out/report.html")
    can_play_script = """url => new Promise(resolve => Object.assign(new Audio(url),
        {oncanplay: () => resolve(true), onerror: () => resolve(false)}))"""
    for name in formats:
        row = page.locator("tbody", has=page.get_by_role("button", name=name, exact=True))
        assert ("cannot play" not in row.inner_text()) == page.evaluate(
            can_play_script, f"../calls/{name}"
        ), name
    page.get_by_role("button", name="tracks.mp4").click()
    tracks = page.locator("tbody", has_text="tracks.mp4").locator("tr").all_inner_texts()
    assert ["cannot play" in track for track in tracks[:2]] == [False, True]


def test_clip_plays_when_recording_is_unplayable(open_report, output_directory, ser_score):
    ser_score(
        "headerless.sln", "--out", "../clipped", "--clips", cwd=output_directory.with_name("calls")
    )
    page = open_report(output_directory.with_name("clipped") / "report.html")
    expect(page.locator("tbody")).to_contain_text("clip only")
    page.locator(".worst").click()
    page.wait_for_function("() => document.querySelector('audio').currentTime > 0.1")
    page = open_report(output_directory / "report.html")
    page.locator("tbody", has_text="headerless.sln").locator(".worst").click()
    expect(page.locator("#playing")).to_contain_text("cannot play")


def test_failed_seek_shows_error_and_plays_nothing(browser, output_directory):
    # This server does not support range requests, so Chromium cannot seek.
    handler = partial(SimpleHTTPRequestHandler, directory=output_directory.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/out/report.html")
        page.get_by_role("button", name=NAMES[0]).click()
        page.locator(".segments button").last.click()
        expect(page.locator("#playing")).to_contain_text("cannot jump")
        assert page.locator("audio").evaluate("a => a.played.length") == 0
        server.shutdown()
