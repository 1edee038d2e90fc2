import inspect
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge_ser.corpus.clips import Clip
from edge_ser_train.augment import augmentations, effects, synthetic, vocoder
from edge_ser_train.augment.augmentations import CLEAN, build_training_augmentations
from edge_ser_train.data.extraction import compute_pipeline_digest, extract_features
from support import SPEECH_PATH

FEATURE_SET = "yue141"
CLIP = Clip(SPEECH_PATH, "neutral", None, "example", digest="example")

compute_uncached_digest = compute_pipeline_digest.__wrapped__


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (augmentations, "_make_lively"),
        (augmentations, "_make_whispered"),
        (augmentations, "_apply_test_telephone"),
        (effects, "apply_clipping"),
    ],
)
def test_pipeline_digest_changes_with_augmentation_code(monkeypatch, module, name):
    original_digest, function = compute_pipeline_digest(FEATURE_SET), getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: np.roll(function(*arguments), 1))
    assert compute_uncached_digest(FEATURE_SET) != original_digest


def test_pipeline_digest_runs_every_augmentation_function():
    expected_digest, called = compute_pipeline_digest(FEATURE_SET), set()
    sys.setprofile(lambda frame, event, argument: called.add(frame.f_code))
    try:
        digest = compute_uncached_digest(FEATURE_SET)
    finally:
        sys.setprofile(None)
    assert digest == expected_digest
    assert not [
        name
        for module in (augmentations, effects, synthetic, vocoder)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and function.__code__ not in called
    ]


def test_extract_features_applies_ordinary_only_augmentations_to_ordinary_speech():
    [rumble] = [each for each in build_training_augmentations(1) if each.kind == "rumble"]
    clips = [CLIP, replace(CLIP, ordinary=True)]
    table = extract_features(clips, FEATURE_SET, [CLEAN, rumble], use_detector=False)
    columns = zip(
        table.clip_indices, table.augmentation_indices, table.confounders[:, 1], strict=True
    )
    assert set(columns) == {(0, 0, False), (1, 0, False), (1, 1, True)}


def test_extract_features_decodes_only_uncached_clips(opened_paths):
    first, second = (extract_features([CLIP], FEATURE_SET) for _ in range(2))
    assert opened_paths == [SPEECH_PATH]
    assert len(first.features)
    np.testing.assert_array_equal(second.features, first.features)
