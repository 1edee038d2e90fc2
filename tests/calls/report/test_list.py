"""The report's list and charts: ranking, sorting, filtering and escaping."""

from functools import partial

import pytest
from playwright.sync_api import expect

from calls.report.helpers import NAMES, SPEAKER, make_channel, write_synthetic_report
from edge_ser import Recognizer
from edge_ser.calls.records import ChannelScores
from edge_ser.model.agitation import PRIORITY_THRESHOLD


def list_call_names(page):
    return page.locator(".name").all_text_contents()


def test_report_ranks_calls_and_escapes_names(open_report, output_directory, ser_score):
    page = open_report(output_directory / "report.html")
    rows = sorted(
        ser_score.read_table(output_directory / "calls.csv"),
        key=lambda row: -float(row["priority"] or -1),
    )
    assert list_call_names(page) == list(
        dict.fromkeys(row["file"].removeprefix("'") for row in rows)
    )
    assert set(NAMES) < set(list_call_names(page))
    assert page.locator("table img, table b").count() == 0
    expect(page.locator("table")).to_contain_text(SPEAKER)
    expect(page.locator("tbody").last).to_contain_text("the file is empty")
    model = Recognizer().info
    expect(page.locator("header")).to_contain_text(f"{model.name}, licence {model.licence}")


def test_report_sorts_and_filters(open_report, output_directory):
    page = open_report(output_directory / "report.html")
    page.get_by_role("button", name="Length").click()
    assert [name for name in list_call_names(page) if name in NAMES] == NAMES
    page.get_by_role("button", name="Length").click()
    assert list_call_names(page)[:3] == NAMES[:0:-1]
    assert list_call_names(page)[-1] == "broken.wav"
    page.select_option("#channel", "mixed")
    assert list_call_names(page) == ["headerless.sln"]
    page.select_option("#channel", "")
    page.select_option("#category", "unscored")
    assert list_call_names(page) == ["broken.wav"]
    page.select_option("#category", "all")
    page.fill("#search", "通")
    assert list_call_names(page) == ["通話.wav"]


@pytest.fixture(scope="module")
def synthetic_report(tmp_path_factory):
    """A report in which channel 0 ranks each call, and channel 1 has the property under test."""
    calls = [
        ("Zoe\u0308 Łódź", 1, "<b>Billing", [make_channel(0, 1, 1), make_channel(1, 0, 0)]),
        ("clipped", 1, "Sales", [make_channel(0, 0.99, 0.99), make_channel(1, 0, 0, clipped=30)]),
        ("worsens", 2, "Sales", [make_channel(0, 0.98, 0.98), make_channel(1, 0, 0.9)]),
        ("silent", 2, "Sales", [make_channel(0, 0.02, 0.02), ChannelScores(1, [])]),
        ("mono", 2, "Sales", [make_channel(0, 0, 0)]),
    ]
    return write_synthetic_report(tmp_path_factory.mktemp("synthetic") / "report.html", calls)


def test_category_filters_consider_every_channel(open_report, synthetic_report):
    page = open_report(synthetic_report)
    page.get_by_role("button", name="Trend").click()
    assert list_call_names(page)[0] == "worsens"
    for category, name in [
        ("flagged", "clipped"),
        ("unscored", "silent"),
        ("worsening", "worsens"),
    ]:
        page.select_option("#category", category)
        assert list_call_names(page) == [name]
    page.select_option("#channel", "customer")
    assert list_call_names(page) == []
    page.select_option("#category", "all")
    assert page.locator("td.side").all_inner_texts() == ["customer"] * 4
    expect(page.locator("#omitted")).to_contain_text("1 call with no side named customer")


def test_leaving_the_worsening_category_restores_the_sort(open_report, synthetic_report):
    page = open_report(synthetic_report)
    expected = list_call_names(page)
    for leave in (partial(page.click, "#reset"), partial(page.select_option, "#category", "all")):
        page.select_option("#category", "worsening")
        expect(page.locator("th[aria-sort]")).to_have_text("Trend")
        leave()
        expect(page.locator("th[aria-sort]")).to_have_text("Priority")
        assert list_call_names(page) == expected


def test_day_chart_shows_a_quarter_without_scrolling(open_report, tmp_path):
    calls = [(f"{day}.wav", day, "", [make_channel(0, day % 2, day % 2)]) for day in range(1, 91)]
    page = open_report(write_synthetic_report(tmp_path / "report.html", calls))
    chart = page.locator("#by-day").bounding_box()
    bars = page.locator("#by-day i").evaluate_all("""bars => bars.map(
        bar => bar.getBoundingClientRect().toJSON()).sort((a, b) => a.x - b.x)""")
    assert [bar["height"] > 100 for bar in bars] == [True, False] * 45
    assert chart["x"] <= bars[0]["left"] < bars[-1]["right"] <= chart["x"] + chart["width"]
    assert min(bar["width"] for bar in bars) > 3
    expect(page.locator("#day-range")).to_contain_text("2027-01-01 to 2027-03-31")


def test_report_explains_priorities_and_charts_fractions(open_report, synthetic_report):
    page = open_report(synthetic_report)
    expect(page.locator("header")).to_contain_text(f"priority under {PRIORITY_THRESHOLD:.2f}")
    expect(page.locator(".call").first).to_contain_text(
        "Worth hearing: customer sounds angry for 32 s"
    )
    expect(page.locator(".call").last).to_contain_text("Routine")
    days = ["2027-01-0233%\n(1 of 3)", "2027-01-01100%\n(2 of 2)"]
    assert page.locator("#by-day button").all_text_contents() == days
    queues = ["<b>Billing100%\n(1 of 1)", "Sales50%\n(2 of 4)"]
    assert page.locator("#by-detail button").all_text_contents() == queues
    page.locator("#by-day button").last.click()
    page.locator("#by-detail button", has_text="Sales").click()
    assert list_call_names(page) == ["clipped"]


@pytest.mark.parametrize("search_text", ["zoë", " LODZ   zoe ", "billing zoe\u0308"])
def test_search_ignores_diacritics_order_and_spaces(open_report, synthetic_report, search_text):
    page = open_report(synthetic_report)
    page.fill("#search", search_text)
    assert list_call_names(page) == ["Zoe\u0308 Łódź"]


def test_back_navigation_restores_controls_and_list(
    open_report, synthetic_report, output_directory
):
    page = open_report(synthetic_report)
    page.fill("#search", "sales")
    page.select_option("#category", "priority")
    page.get_by_role("button", name="Priority").click()
    open_report(output_directory / "report.html").go_back()
    expect(page.locator(".name")).to_have_text(["worsens", "clipped"])
    assert (page.input_value("#search"), page.input_value("#category")) == ("sales", "priority")


def test_long_list_is_paginated(open_report, tmp_path):
    calls = [(f"{n}.wav", 1, "", [make_channel(0, n / 2000, n / 2000)]) for n in range(2000)]
    page = open_report(write_synthetic_report(tmp_path / "report.html", calls))
    assert len(list_call_names(page)) == 50
    page.get_by_role("button", name="File").click()
    page.get_by_role("button", name="Next").click()
    assert list_call_names(page) == [f"{index}.wav" for index in range(50, 100)]
    expect(page.locator("#position")).to_have_text("51 to 100 of 2000")
