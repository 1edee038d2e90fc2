from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Event
from edge_ser.tracking.state import SmoothedState


def collect_states(anger_probabilities, duration_seconds=2.0, threshold=0.4, state=None):
    """Return the state after each utterance, from its probability of anger."""
    state, labels = state or SmoothedState(threshold), []
    for index, probability in enumerate(anger_probabilities):
        start = index * (duration_seconds + 0.5)
        state.add_event(
            Event(
                "",
                0.0,
                {"angry": probability, "neutral": 1 - probability},
                start,
                start + duration_seconds,
            )
        )
        labels.append(state.label)
    return labels


def test_state_ignores_single_outlier():
    assert set(collect_states([0.1, 0.1, 0.1, 0.95, 0.1])) == {"neutral"}


def test_state_follows_sustained_change():
    assert collect_states([0.1] * 20 + [0.9] * 3)[-3:] == ["neutral", "neutral", "angry"]


@given(st.lists(st.floats(0.46, 0.54), max_size=40))
def test_state_is_stable_near_tie(anger_probabilities):
    assert set(collect_states([0.54, *anger_probabilities], threshold=0.52)) == {"neutral"}
    labels = collect_states([0.9] * 9 + anger_probabilities, threshold=0.52)
    assert set(labels[8:]) == {"angry"}


def test_state_ignores_false_alarm_in_first_utterance():
    assert collect_states([0.7, 0.7, 0.7], threshold=0) == ["neutral", "angry", "angry"]


def test_state_is_uncertain_for_model_without_labels():
    state = SmoothedState(0)
    state.add_event(Event("uncertain", 0.0, {}, 0, 2))
    assert state.label == "uncertain"


def test_state_is_uncertain_below_threshold():
    assert collect_states([0.6], threshold=0.8) == ["uncertain"]
    assert collect_states([0.9] + [0.6] * 6, threshold=0.8)[-1] == "uncertain"


def test_state_stays_idle_until_min_speech_duration():
    assert collect_states([0.1, 0.1, 0.1], duration_seconds=0.4) == ["idle", "idle", "neutral"]


def test_state_resets_after_idle_timeout():
    state = SmoothedState(0.4, idle_seconds=10)
    collect_states([0.99], duration_seconds=5, state=state)
    state.reset_if_idle(14.9)
    assert state.label == "angry"
    state.reset_if_idle(15.0)
    assert state.label == "idle"
    assert collect_states([0.4], state=state) == ["neutral"]
