"""Fixtures that open report.html from disk in Chromium."""

import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from calls.report.helpers import NAMES, SPEAKER
from support import find_program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    arguments = ["--disable-background-networking", "--disable-component-update", "--mute-audio"]
    arguments.append("--allow-file-access-from-files")  # to capture the played audio
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_program("chromium"), args=arguments)


@pytest.fixture
def open_report(browser):
    """A function that opens a page. A script error, dialog or network request fails the test."""
    page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or errors.append(r.url)
    )

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert errors == []


@pytest.fixture(scope="session")
def output_directory(ser_score, conversation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report") / "calls"
    directory.mkdir()
    for index, name in enumerate(NAMES):
        soundfile.write(directory / name, conversation[: len(conversation) - index * 30_000], 8000)
    soundfile.write(directory / "headerless.sln", conversation[:, 0], 8000, "PCM_16", format="RAW")
    (directory / "broken.wav").touch()
    ser_score(".", "--out", "../out", "--names", f"customer,{SPEAKER}", cwd=directory, status=1)
    return directory.with_name("out")
