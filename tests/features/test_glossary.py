import re

import pytest

from edge_ser.features.glossary import CONTOUR_WORDS, FEATURE_WORDS, describe_feature
from edge_ser.features.registry import FEATURE_SETS, FeatureSet
from support import ROOT


def test_every_feature_name_has_its_own_description():
    names = {name for feature_set in FEATURE_SETS for name in FeatureSet(feature_set).names}
    assert len(set(map(describe_feature, names))) == len(names)


def test_documentation_defines_every_pattern_in_the_same_words():
    page = (ROOT / "docs/features.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+)` \| (.+) \| .+\. \|$", page, re.MULTILINE)
    assert rows == [*CONTOUR_WORDS.items(), *FEATURE_WORDS.items()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pitch_voiced_mean", "mean of pitch when voiced"),
        ("voiced_pitch_p5", "percentile 5 of voiced pitch"),
        ("h1_h2_change", "rate of change of harmonic ratio H1-H2"),
        ("mfcc1_change_with_pitch_change", "correlation of change in MFCC 1 with change in pitch"),
        ("pitch_50ms_after_loudness", "correlation of pitch with loudness, 50 ms earlier"),
        ("band3_modulation_0.7hz", "modulation of level of band 3 at 0.7 Hz"),
        ("yue_mfcc12_delta_max", "maximum of delta of MFCC 12 (Yue)"),
    ],
)
def test_describe_feature_composes_the_parts(name, expected):
    assert describe_feature(name) == expected


def test_shape_description_mentions_pitch_analyses_only_if_the_kernel_requires_them():
    features = FeatureSet("voice2")
    for name, requires_pitch in zip(
        features.names, features.analysis_masks["pitch_tracker"], strict=True
    ):
        if name.startswith("word_shape"):
            contours = set(describe_feature(name).partition("(")[2].rstrip(")").split(", "))
            assert bool(contours - {"loudness", "MFCC 1"}) == requires_pitch


@pytest.mark.parametrize("name", ["pitch", "pitch_mode", "tempo_mean", "pitch_mean_mean"])
def test_describe_feature_rejects_undefined_name(name):
    with pytest.raises(ValueError, match=name):
        describe_feature(name)
