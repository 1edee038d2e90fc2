import numpy as np
import pytest

from edge_ser.features.registry import FEATURE_SETS, FeatureSet, uses_pretrained_encoder
from edge_ser_train.training.costs import build_group_masks, load_cost_model


def compute_cumulative_costs(feature_set, feature_names):
    """Return the costs of the first feature, the first two, and all three."""
    all_names, cost_model = FeatureSet(feature_set).names, load_cost_model(feature_set, 0.5)
    return [cost_model(np.isin(all_names, feature_names[:count])) for count in (1, 2, 3)]


@pytest.mark.parametrize("name", ["voice2", "voice", "yue141", "bao144", "voice+yue141"])
def test_cost_is_one_for_all_features_and_lower_without_any_group(name):
    cost_model, group_masks = load_cost_model(name, 1), build_group_masks(name)
    assert cost_model(np.ones(group_masks.shape[1], bool)) == 1
    assert all(0 < cost_model(~mask) < 1 for mask in group_masks)


def test_cost_charges_pitch_tracker_once():
    names = ["mfcc1_mean", "mfcc1_voiced_mean", "pitch_mean"]
    first_increase, second_increase = np.diff(compute_cumulative_costs("voice", names))
    assert first_increase > 0.1
    assert 0 < second_increase < 0.01


def test_cost_charges_unit_contours_once_and_only_to_correlations():
    names = ["mfcc1_mean", "mfcc1_with_mfcc0", "mfcc1_20ms_after_mfcc0"]
    first_increase, second_increase = np.diff(compute_cumulative_costs("voice2", names))
    assert first_increase > 2 * second_increase > 0


@pytest.mark.parametrize("name", FEATURE_SETS)
def test_cost_table_covers_every_set_except_encoders(name):
    assert (load_cost_model(name, 1) is None) == uses_pretrained_encoder(name)
