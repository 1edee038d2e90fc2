"""Enrolment and adaptation through the Python API, on RAVDESS and on ordinary talk."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edge_ser import Recognizer, SerError
from edge_ser.model.aggregation import MAX_GROUP_COUNT, ClipGroup, aggregate_groups, mix_segments
from edge_ser.model.agitation import PRIORITY_THRESHOLD, compute_agitation
from edge_ser.model.loading import deserialize_model, load_model, serialize_model
from edge_ser.model.profile import Profile
from edge_ser.vad.stream import detect_speech
from support import FIXTURES

CODES = {"neutral": "01", "happy": "03", "sad": "04", "angry": "05"}
RECOGNIZER = Recognizer()


@pytest.fixture(scope="module")
def read_clips(data_directory):
    def read(actors, label, takes):
        pattern = "ravdess/Actor_{:02}/03-01-" + CODES[label] + "-*"
        paths = [sorted(data_directory.glob(pattern.format(actor))) for actor in actors]
        return [
            (*soundfile.read(clip_paths[take]), label) for clip_paths in paths for take in takes
        ]

    return read


@pytest.fixture(scope="module")
def household(read_clips):
    """Two people's clips to enrol, their profile, and the features and labels of other clips."""
    takes = {label: (0, 1, 3) if label == "neutral" else (0, 5, 6) for label in CODES}
    clips = [clip for label in CODES for clip in read_clips((2, 7), label, takes[label])]
    test = read_clips((2, 7), "neutral", [2])
    test += [clip for label in list(CODES)[1:] for clip in read_clips((2, 7), label, (1, 4, 7))]
    features = [RECOGNIZER.features(samples, rate) for samples, rate, _ in test]
    return clips, RECOGNIZER.enrol(clips), features, np.array([label for *_, label in test])


@pytest.fixture(scope="module")
def talk(data_directory):
    """Audio for a baseline, and the features of other segments of the same source."""
    paths = sorted((data_directory / "everyday/avspeech").glob("*.opus"))
    site, other = ([soundfile.read(path) for path in paths[start::10]] for start in (0, 5))
    return site, [vector for item in other if (vector := RECOGNIZER.features(*item)) is not None]


def classify(recognizer, features):
    return np.array([recognizer.labels[recognizer.classify(row).argmax()] for row in features])


def write_masked_model(path):
    """Write the default model without its even-numbered columns."""
    info, weights = deserialize_model(load_model().content)
    info = replace(info, columns=info.columns[1::2], neutral_mean=info.neutral_mean[1::2])
    for name, array in weights.items():
        if name in ("mean", "scale", "projection"):
            weights[name] = array[1::2]
    weights["projection_scale"] = 2 * weights["projection_scale"]
    path.write_bytes(serialize_model(info, weights))
    return path


def test_household_profile_raises_recall_and_keeps_false_alarms(household, talk, tmp_path):
    _, profile, features, labels = household
    for model in ("open", write_masked_model(tmp_path / "masked.npz")):
        base, enrolled = Recognizer(model), Recognizer(model, profile=profile)
        before, after = (np.mean(classify(item, features) == labels) for item in (base, enrolled))
        assert after >= max(0.6, before + 0.15)
        before, after = (np.mean(classify(item, talk[1]) != "neutral") for item in (base, enrolled))
        assert after <= before + 0.08


def test_profile_survives_saving_and_pickling(household, tmp_path):
    _, profile, features, _ = household
    profile.save(tmp_path / "home.json")
    assert Profile.load(tmp_path / "home.json") == profile
    enrolled = Recognizer(profile=profile)
    copy = pickle.loads(pickle.dumps(Recognizer(profile=tmp_path / "home.json")))
    assert copy.fingerprint == enrolled.fingerprint != RECOGNIZER.fingerprint
    assert copy.classify(features[0]) == pytest.approx(enrolled.classify(features[0]))


def test_profile_holds_no_single_clip(household):
    clips, profile, _, _ = household
    assert sum(group.clip_count for group in profile.groups) == len(clips)
    assert min(group.clip_count for group in profile.groups) >= 2
    with pytest.raises(SerError, match="only one clip of 'angry'"):
        RECOGNIZER.enrol([*clips[:2], clips[-1]])


def test_enrol_adds_to_profile_and_ignores_repeated_clips(household, read_clips):
    clips, profile, _, _ = household
    extended = RECOGNIZER.enrol([clips[0], *read_clips([3], "sad", [0])], add_to=profile)
    assert sum(group.clip_count for group in extended.groups) == len(clips) + 1
    assert min(group.clip_count for group in extended.groups) >= 2
    with pytest.raises(SerError, match="already enrolled as neutral"):
        RECOGNIZER.enrol([(*clips[0][:2], "Anger")], add_to=profile)


def test_new_label_needs_five_clips(household):
    clips, _, features, labels = household
    renamed = [(samples, rate, label.replace("angry", "cross")) for samples, rate, label in clips]
    with pytest.raises(SerError, match="'cross' has 4"):
        RECOGNIZER.enrol(renamed[-4:])
    enrolled = Recognizer(profile=RECOGNIZER.enrol(renamed[:6] + renamed[-6:]))
    assert np.mean(classify(enrolled, features)[labels == "angry"] == "cross") >= 0.5


def test_neutral_corrections_lower_agitation_only_of_similar_speech(read_clips, talk):
    clips = read_clips([5], "angry", (4, 5, 6))
    profile = RECOGNIZER.enrol([(samples, rate, "neutral") for samples, rate, _ in clips[:2]])
    corrected = Recognizer(profile=profile)
    for (samples, rate, _), min_drop in zip(clips, (0.2, 0.2, 0.01), strict=True):
        before, after = (item.predict(samples, rate) for item in (RECOGNIZER, corrected))
        assert compute_agitation(after) < compute_agitation(before) - min_drop
    before, after = (Recognizer(profile=item, prior="even") for item in (None, profile))
    assert np.mean(classify(before, talk[1]) == classify(after, talk[1])) >= 0.85


def test_angry_clips_alone_do_not_make_their_channel_angry(household, read_clips):
    enrolled = Recognizer(profile=RECOGNIZER.enrol(household[0][-6:]))
    clips = read_clips((2, 7, 9, 10), "neutral", (0, 2))
    assert sum(enrolled.predict(*clip[:2]).label == "angry" for clip in clips) <= 1


def test_baseline_sets_false_alarm_rate_and_priority_threshold(household, talk, read_clips):
    site, _ = talk
    profile = RECOGNIZER.enrol(ordinary=site, add_to=household[1])
    assert len(profile.groups) == len(household[1].groups)
    segments = [segment for item in site for segment in detect_speech(*item)]
    durations = [segment.duration_seconds for segment in segments]
    for rate in (0.1, 0.4):
        recognizer = Recognizer(profile=replace(profile, groups=[]), false_alarm_rate=rate)
        events = recognizer.predict_segments(segments)
        is_alarm = [event.label != "neutral" for event in events]
        assert np.average(is_alarm, weights=durations) == pytest.approx(rate, abs=0.07)
    assert recognizer.priority_threshold != PRIORITY_THRESHOLD
    is_high = [compute_agitation(event) > recognizer.priority_threshold for event in events]
    assert np.average(is_high, weights=durations) == pytest.approx(0.1, abs=0.08)
    shouts = [recognizer.predict(*clip[:2]) for clip in read_clips([5], "angry", (4, 5, 6))]
    assert np.mean(list(map(compute_agitation, shouts))) > recognizer.priority_threshold
    with pytest.raises(SerError, match="at least 30 s"):
        RECOGNIZER.enrol(ordinary=site[:2])


@pytest.mark.desktop
def test_onnx_model_is_rejected_with_remedy():
    recognizer = Recognizer(FIXTURES / "cdf7cce/models/svm/model.onnx")
    with pytest.raises(SerError, match="ser-export --profile"):
        recognizer.enrol([])


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=400), st.integers(0, 9))
def test_aggregation_keeps_label_means_in_bounded_groups(labels, seed):
    X = np.random.default_rng(seed).standard_normal((len(labels), 5), np.float32)
    clips = [ClipGroup(label, X[row], [str(row)], {}) for row, label in enumerate(labels)]
    groups = aggregate_groups(clips)
    assert len(groups) <= MAX_GROUP_COUNT + 3
    assert {group.label for group in groups} == {name for name in labels if labels.count(name) > 1}
    assert sum(group.clip_count for group in groups) == sum(labels.count(x) > 1 for x in labels)
    for group in groups:
        rows = list(map(int, group.clip_hashes))
        assert len(rows) >= 2
        assert {labels[row] for row in rows} == {group.label}
        assert group.features == pytest.approx(X[rows].mean(axis=0), abs=1e-5)


def test_mixed_segments_keep_moments_and_differ_from_every_segment():
    X = np.random.default_rng(0).normal(3, 2, (400, 200))
    mixtures, rows = mix_segments(X, np.ones(len(X)), X[:, 0])
    assert (mixtures.mean(), mixtures.std()) == pytest.approx((3, 2), abs=0.05)
    assert np.quantile(X[rows, 0], 0.9) == pytest.approx(np.quantile(X[:, 0], 0.9), abs=0.1)
    assert np.corrcoef(mixtures, X)[: len(rows), len(rows) :].max() < 0.75
