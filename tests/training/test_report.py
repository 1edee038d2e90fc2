"""report.html, in a browser."""

import base64
import re
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from edge_ser import Recognizer
from edge_ser_train.evaluation import plots
from edge_ser_train.evaluation.report import format_summary, render_page
from support import FIXTURES, find_program

KEPT_FEATURES = ["pitch_mean", "pitch_50ms_after_loudness", "word_shape3_up", "word_shape4_up"]
SEARCH_SECTIONS = {
    "kept_features": KEPT_FEATURES,
    "selection": {
        "method": "mde",
        "metric": "UAR",
        "score_before": 61.24,
        "score_after": 60.9,
        "importances": [1.0, 4.0, 0.0, 2.0],
        "ranking_curve": [[4, 60.0], [2573, 61.24]],
    },
    "tuning": {
        "method": "im-bfoa",
        "metric": "UAR",
        "params": {"C": 3.2149, "sigma": 12.0},
        "score_before": 60.0,
        "score_after": 63.4,
    },
}


def decode_svg(data_url):
    return base64.b64decode(data_url.partition(",")[2]).decode()


def test_html_report_shows_metrics_and_mask_and_fits_phone_width(
    run_cli, list_ravdess, write_manifest, tmp_path
):
    write_manifest(list_ravdess(["neutral", "angry"], actors=range(1, 4)))
    shutil.copy(FIXTURES / "cdf7cce/models/svm/model.npz", tmp_path)
    report = run_cli("ser-eval --model model.npz open --corpus clips.csv").report
    header = Recognizer().info
    header = replace(header, columns=list(map(header.feature_names.index, KEPT_FEATURES)))
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.goto((tmp_path / "out/report.html").as_uri())
        speaker_uars = page.locator("#speakers td:nth-child(3)").all_inner_texts()
        first_row = page.locator("#comparison tr:nth-child(2) td").all_inner_texts()
        recalls = page.locator("#recall-points td:last-child").all_text_contents()
        assert "predicted" in page.inner_text("#confusion")
        assert "unweighted average recall" in page.inner_text("dl")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.set_content(render_page(report | SEARCH_SECTIONS | {"verdict": "<i>Better"}, header))
        assert "<i>Better" in page.inner_text("body")
        names = page.locator("#important-features code").all_inner_texts()
        assert names == ["pitch_50ms_after_loudness", "word_shape4_up", "pitch_mean"]
        assert "pitch with loudness, 50 ms earlier" in page.inner_text("#important-features")
        group_plot = decode_svg(page.get_attribute("#kept-by-group img", "src"))
        assert all(text in group_plot for text in ("word shapes", "2 of 512", "0 of 256"))
        assert "held-out UAR" in decode_svg(page.get_attribute("#size-curve img", "src"))
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert speaker_uars == [
        f"{uar:.1f}%" for uar in sorted(row["uar"] for row in report["by_speaker"].values())
    ]
    assert recalls
    assert [text.strip() for text in recalls] == [
        f"{point['recall']['angry']:.1f}%" for point in report["recall_curve"]
    ]
    measure = report["comparison"]["measures"][0]
    before, after = measure["values"]
    assert first_row[:4] == [measure["name"], "24", f"{before:.1f}%", f"{after:.1f}%"]


def test_summary_states_what_each_search_chose():
    report = {"feature_count": 2573, "concordance": {}, "ordinary_speech": {}, "warnings": []}
    assert format_summary(report | SEARCH_SECTIONS).splitlines() == [
        "Features (mde): 4 of 2,573 kept; "
        "a linear model's held-out UAR went from 61.2% with every feature to 60.9%",
        "Settings (im-bfoa): C = 3.21, sigma = 12; "
        "the classifier's held-out UAR went from 60.0% with plain settings to 63.4%",
    ]
    tuning = {"method": "none", "params": {"C": 1.0}, "score_before": None, "score_after": None}
    assert (
        format_summary(report | {"kept_features": [], "selection": None, "tuning": tuning})
        == "Settings (none): C = 1"
    )


@pytest.mark.parametrize(
    ("final_fitness", "min_height", "max_height"), [(0.6995, 0, 2), (0.4, 100, 200)]
)
def test_convergence_plot_height_reflects_gain(final_fitness, min_height, max_height):
    svg = decode_svg(plots.plot_convergence([0.7, final_fitness]))
    line = re.search(rf'<path d="([^"]*)"[^>]*stroke: {plots.BLUE}', svg)[1]
    heights = [float(coordinate) for coordinate in re.findall(r"[\d.]+", line)[1::2]]
    assert min_height < max(heights) - min(heights) < max_height
