"""examples/browser in Chromium, with the real onnxruntime-web."""

import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from edge_ser import Recognizer
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.vad.stream import detect_speech
from support import ROOT, find_program

RECOGNIZER = Recognizer()
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def sentence(speech):
    return np.pad(
        speech[: round(detect_speech(speech, SAMPLE_RATE)[0].end * SAMPLE_RATE)], SAMPLE_RATE // 2
    )


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory, export_directory, sentence):
    site_directory = tmp_path_factory.mktemp("site")
    for name in ("index.html", "package.json"):
        shutil.copy(ROOT / "examples/browser" / name, site_directory)
    for name in ("pipeline.onnx", "labels.json"):
        shutil.copy(export_directory / name, site_directory)
    arguments = [find_program("npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(arguments, cwd=site_directory, check=True)
    soundfile.write(site_directory / "speech.wav", sentence, SAMPLE_RATE)
    return site_directory


@pytest.fixture(scope="module")
def base_url(site_directory):
    handler = partial(SimpleHTTPRequestHandler, directory=site_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(site_directory):
    arguments = [
        "--disable-background-networking",
        "--disable-component-update",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={site_directory / 'speech.wav'}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments)


@pytest.fixture(scope="module")
def page(browser, base_url):
    """One page for all tests, since loading is slow. It must not throw or contact other hosts."""
    page, errors, urls = browser.new_page(), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: urls.append(request.url))
    page.goto(base_url)
    expect(page.get_by_role("status")).to_have_text("Ready.")
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith((base_url, "blob:"))] == []


def read_meters(page):
    return dict(page.locator("meter").evaluate_all("all => all.map(m => [m.ariaLabel, m.value])"))


def drop_file(page, name, path):
    transfer = page.evaluate_handle(
        """async ([name, path]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([await (await fetch(path)).blob()], name));
            return transfer;
        }""",
        [name, path],
    )
    page.dispatch_event("h1", "drop", {"dataTransfer": transfer})


def test_dropped_recording_matches_predict(page, site_directory):
    expected = RECOGNIZER.predict_file(site_directory / "speech.wav")
    drop_file(page, "<b>a.wav", "speech.wav")
    expect(page.get_by_role("status")).to_have_text(f"<b>a.wav: {expected.label}")
    dimensions = {name: getattr(expected, name) for name in RECOGNIZER.info.dimensions}
    assert read_meters(page) == pytest.approx(expected.probabilities | dimensions, abs=2e-3)


def test_selected_file_is_resampled_and_silent_channel_ignored(page, sentence, tmp_path):
    upsampled = np.fft.irfft(np.fft.rfft(sentence), 3 * len(sentence))
    soundfile.write(
        tmp_path / "stereo.flac", np.column_stack((0 * upsampled, upsampled)), 3 * SAMPLE_RATE
    )
    page.set_input_files("#file", tmp_path / "stereo.flac")
    expect(page.get_by_role("status")).to_contain_text("stereo.flac: ")
    actual, expected = read_meters(page), RECOGNIZER.predict(sentence, SAMPLE_RATE).probabilities
    assert {label: actual[label] for label in expected} == pytest.approx(expected, abs=0.05)


def test_microphone_records_and_restarts(page, sentence):
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("Recording…")
    page.wait_for_timeout(1000 * len(sentence) / SAMPLE_RATE)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#labels tr")).to_have_count(len(RECOGNIZER.labels))
    actual = read_meters(page)
    assert sum(actual[label] for label in RECOGNIZER.labels) == pytest.approx(1, abs=1e-3)
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("Recording…")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Record", exact=True)).to_be_visible()


def test_silent_or_invalid_file_clears_result_and_shows_cause(page, site_directory):
    soundfile.write(site_directory / "silence.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    for name, message in [("silence.wav", ": no speech"), ("package.json", " could not be used")]:
        drop_file(page, "speech.wav", "speech.wav")
        expect(page.locator("#labels tr")).to_have_count(len(RECOGNIZER.labels))
        drop_file(page, name, name)
        expect(page.get_by_role("status")).to_contain_text(name + message)
        assert read_meters(page) == {}


@pytest.mark.parametrize("name", ["labels.json", "pipeline.onnx"])
def test_missing_model_message_names_the_remedy(browser, base_url, name):
    with browser.new_page() as page:
        page.route(f"**/{name}", lambda route: route.fulfill(status=404))
        page.goto(base_url)
        expect(page.get_by_role("status")).to_contain_text(re.compile(f"ser-export.*{name}"))
