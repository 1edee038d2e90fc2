"""The report's keyboard controls and layout."""

import pytest
from playwright.sync_api import expect

from calls.report.helpers import NAMES, make_channel, write_synthetic_report


def test_label_is_one_tab_from_the_played_segment(open_report, output_directory):
    page = open_report(output_directory / "report.html")
    page.get_by_role("button", name=NAMES[0]).click()
    segments, label = page.locator(".segments button"), page.locator("#correct")
    segments.first.press("Enter")
    for key, focused in [
        *[("Tab", label), ("ArrowDown", label), ("Shift+Tab", segments.first)],
        *[("Tab", label), ("Escape", segments.first), ("Tab", label), ("Tab", segments.nth(1))],
    ]:
        page.keyboard.press(key)
        expect(focused).to_be_focused(timeout=5000)
    expect(segments.first).to_contain_text("→")


@pytest.mark.parametrize("width", [390, 1400])
def test_footer_never_covers_the_focused_control(open_report, tmp_path, width):
    calls = [(f"{index}.wav", 1, "", [make_channel(0, 1, 1)]) for index in range(20)]
    page = open_report(write_synthetic_report(tmp_path / "report.html", calls))
    page.set_viewport_size({"width": width, "height": 500})
    trigger = page.locator(".worst").nth(10)
    trigger.evaluate("button => { button.focus(); button.scrollIntoView(false); button.click(); }")
    is_uncovered_script = """() => document.activeElement.id === "correct"
        || document.activeElement.getBoundingClientRect().bottom
        <= document.querySelector("footer").getBoundingClientRect().top"""
    for _ in range(15):
        page.wait_for_function(is_uncovered_script, timeout=5000)
        page.keyboard.press("Tab")


def test_space_and_escape_pause_playback(open_report, output_directory):
    page = open_report(output_directory / "report.html")
    audio = page.locator("audio")
    # The segment must not end by itself.
    audio.evaluate("a => { a.defaultPlaybackRate = 0.0625; }")
    page.locator("tbody", has_text=NAMES[3]).locator(".worst").first.click()
    expect(audio).to_have_js_property("paused", False)
    for key, paused in [("Space", True), ("Space", False), ("Escape", True)]:
        page.keyboard.press(key)
        assert audio.evaluate("a => a.paused") == paused
    page.locator("#search").press_sequentially("a b")
    expect(page.locator("#search")).to_have_value("a b")


def test_narrow_viewport_shows_name_priority_and_play_button(open_report, output_directory):
    page = open_report(output_directory / "report.html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator(".worst").first.click()
    for selector in (".name", ".top-channel", ".worst", "#correct"):
        box = page.locator(selector).first.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
