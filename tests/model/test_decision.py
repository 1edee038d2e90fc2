"""The decision rule, on synthetic logits and on the bundled model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Recognizer, SerError
from edge_ser.model.decision import DecisionRule, calibrate_false_alarms
from edge_ser.model.loading import BUNDLED_MODELS, load_model
from edge_ser.model.outputs import apply_activations
from support import FIXTURES, SPEECH_PATH

INFO = load_model().info
EMOTIONS = [label for label in INFO.labels if label != "neutral"]


def draw_logits(seed, row_count):
    scales = np.linspace(0.5, 2, INFO.layout.size)
    return np.random.default_rng(seed).normal(0, scales, (row_count, INFO.layout.size))


def predict_labels(rule, logits):
    probabilities = rule.compute_probabilities(apply_activations(logits, INFO.layout))
    return np.array(INFO.labels)[probabilities.argmax(axis=1)]


CALIBRATED = calibrate_false_alarms(
    INFO, draw_logits(0, 20_000)[:, INFO.layout.ordinary], np.ones(20_000)
)


@given(st.floats(0.01, 0.6), st.sets(st.sampled_from(EMOTIONS)))
def test_rule_meets_requested_rate_on_new_samples_for_any_labels(rate, labels):
    rule = DecisionRule(CALIBRATED, false_alarm_rate=rate, labels=labels)
    predicted = predict_labels(rule, draw_logits(1, 20_000))
    assert np.mean(predicted != "neutral") == pytest.approx(rate, abs=0.1 * rate**0.5)
    assert set(predicted) <= {"neutral", *(labels or EMOTIONS)}


def test_calibration_follows_sample_weights():
    logits = draw_logits(0, 4000)
    logits[2000:, 0] += 5
    weights = np.repeat([1.0, 0.0], 2000)
    rule = DecisionRule(calibrate_false_alarms(INFO, logits[:, INFO.layout.ordinary], weights))
    assert np.mean(predict_labels(rule, logits[:2000]) != "neutral") == pytest.approx(
        0.1, abs=0.005
    )


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_model_defaults_to_rate_of_one_tenth(name):
    assert DecisionRule(load_model(name).info).false_alarm_rate == 0.1


def test_higher_rate_lowers_only_the_odds_of_neutral():
    low, high = (
        Recognizer(false_alarm_rate=rate).file_events(SPEECH_PATH)[0] for rate in (0.02, 0.5)
    )
    ratios = [high.probabilities[label] / low.probabilities[label] for label in EMOTIONS]
    assert ratios == pytest.approx([ratios[0]] * len(ratios))
    assert high.probabilities["neutral"] < low.probabilities["neutral"]
    assert (low.arousal, low.valence) == (high.arousal, high.valence)
    for event in (low, high):
        assert sum(event.probabilities.values()) == pytest.approx(1)
        assert event.label == max(event.probabilities, key=event.probabilities.get)


@pytest.mark.parametrize("prior", ["ordinary", "even"])
def test_labels_give_other_emotions_zero_probability(prior):
    for event in Recognizer(labels=["Angry", "sad"], prior=prior).file_events(SPEECH_PATH):
        allowed = {label for label, probability in event.probabilities.items() if probability}
        assert allowed == {"angry", "neutral", "sad"}
        assert sum(event.probabilities.values()) == pytest.approx(1)


def test_fingerprint_depends_on_rate_and_labels():
    settings = [{}, {"false_alarm_rate": 0.2}, {"labels": ["angry"]}, {"labels": ["sad"]}]
    assert len({Recognizer(**kwargs).fingerprint for kwargs in settings}) == len(settings)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"false_alarm_rate": 10}, "between 0 and 1, such as 0.1, not 10"),
        ({"false_alarm_rate": float("nan")}, "between 0 and 1"),
        ({"false_alarm_rate": 0.1, "prior": "even"}, "needs the ordinary prior"),
        ({"labels": ["angry", "cross"]}, "no label 'cross': its labels are angry"),
        ({"labels": ["neutral"]}, "a choice between two"),
        ({"labels": "angry"}, "a list of labels"),
    ],
)
def test_rule_rejects_invalid_settings(kwargs, message):
    with pytest.raises(SerError, match=message):
        DecisionRule(INFO, **kwargs)


def test_model_without_table_rejects_rate_and_accepts_labels():
    path = FIXTURES / "cc724db/models/open/model.npz"
    with pytest.raises(SerError, match="not calibrated for a false-alarm rate"):
        Recognizer(path, false_alarm_rate=0.1)
    assert Recognizer(path, labels=["sad"]).predict_file(SPEECH_PATH).probabilities["angry"] == 0


def test_rule_gives_uncertain_for_model_without_labels():
    info = replace(INFO, labels=[], false_alarm_rate=None, ordinary_logits=[])
    prediction = DecisionRule(info, "even").predict(np.array([[0.5, -0.5]]), [0.3])
    assert (prediction.label, prediction.arousal, prediction.valence) == ("uncertain", 0.5, -0.5)
