"""Label corrections in the report, and their export as a manifest."""

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect
from scipy.signal import resample_poly

from calls.report.helpers import NAMES
from edge_ser.corpus.audio import read_clip
from edge_ser_train.data.loading import load_corpora


def test_corrections_survive_reload_and_export_as_manifest(
    open_report, output_directory, ser_score, tmp_path
):
    page, path = (
        open_report(output_directory / "report.html"),
        output_directory.with_name("calls") / NAMES[2],
    )
    page.get_by_role("button", name=NAMES[2]).click()
    for button, label in [(0, "sad"), (-1, "sad"), (0, ""), (-1, "happy")]:
        page.locator(".segments button").nth(button).click()
        page.select_option("#correct", label)
    page.reload()
    page.get_by_role("button", name=NAMES[2]).click()
    expect(page.locator(".segments button").last).to_contain_text("→ happy")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(tmp_path / "corrections.csv")
    (clip,) = load_corpora([str(tmp_path / "corrections.csv")])[0].clips
    segment = ser_score.run_jsonl(path)[-1]
    assert (clip.path, clip.channel, clip.label) == (path, 1, "happy")
    assert (clip.start, clip.end) == pytest.approx((segment["start"], segment["end"]), abs=0.011)


def test_raw_format_reaches_both_manifests(open_report, ser_score, conversation, tmp_path):
    path, source = tmp_path / "call.raw", resample_poly(conversation[:48_000, 0], 2, 1)
    soundfile.write(path, source, 16000, "PCM_16")
    ser_score(path, "--raw-format", "s16,16000,1", "--out", tmp_path / "out")
    page = open_report(tmp_path / "out/report.html")
    page.locator(".worst").click()
    page.select_option("#correct", index=1)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(tmp_path / "corrections.csv")
    segments = tmp_path / "out/segments.csv"
    segments.write_bytes(segments.read_bytes().replace(b'"uncertain"', b'"neutral"'))
    for manifest in (segments, tmp_path / "corrections.csv"):
        clip = load_corpora([str(manifest)])[0].clips[0]
        samples, sample_rate = read_clip(clip)
        assert sample_rate == 16000
        expected = source[round(clip.start * 16000) : round(clip.end * 16000)]
        np.testing.assert_allclose(samples, expected, atol=1e-4)
