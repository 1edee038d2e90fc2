"""Audio effects, and the keys that seed each augmentation."""

import numpy as np
import pytest
from scipy import signal

from edge_ser_train.augment.augmentations import (
    CONDITIONS,
    build_test_condition,
    build_training_augmentations,
)
from edge_ser_train.augment.effects import add_noise, simulate_telephone

EMPTY_HASH = "e3b0c44298fc1c14"


def test_simulate_telephone_passes_only_the_telephone_band():
    noise = np.random.default_rng(0).standard_normal(64000, np.float32)
    bins_hz, powers = signal.welch(simulate_telephone(noise), 16000, nperseg=1024)
    levels_db = 10 * np.log10(powers / powers[(bins_hz > 500) & (bins_hz < 3000)].mean())
    assert np.abs(levels_db[(bins_hz > 330) & (bins_hz < 3350)]).max() < 3
    assert levels_db[(bins_hz < 130) | (bins_hz > 3800)].max() < -25


def test_add_noise_excludes_pauses_from_the_snr():
    speech = np.pad(np.sin(np.arange(16000, dtype=np.float32)), 32000)
    noise = np.random.default_rng(0).standard_normal(len(speech), np.float32)
    added_noise = add_noise(speech, noise, 15) - speech
    assert 20 * np.log10(np.sqrt(0.5) / added_noise.std()) == pytest.approx(15, abs=0.1)


def test_training_augmentation_keys_are_stable():
    counts = {"copy": 6, "short": 2, "lively": 4, "music": 1, "whispered": 1, "rumble": 1}
    assert [(item.key, item.ordinary_only) for item in build_training_augmentations(6)] == [
        (f"{name} {index} {EMPTY_HASH} {EMPTY_HASH}", name in ("lively", "whispered", "rumble"))
        for name, count in counts.items()
        for index in range(count)
    ]


def test_condition_keys_are_stable():
    keys = [build_test_condition(name, noises=[()]).key for name in CONDITIONS]
    assert keys[:4] == ["telephone", f"noise {EMPTY_HASH}", f"room {EMPTY_HASH}", "quiet"]
    assert keys[4:] == ["crop0.5", "crop1", "crop2"]
