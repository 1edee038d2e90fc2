import json
import stat

import pytest
import soundfile

from edge_ser import Recognizer, SerError
from edge_ser.model.profile import Profile
from support import SPEECH_PATH

SPEECH = soundfile.read(SPEECH_PATH, dtype="float32")[0]
RECOGNIZER = Recognizer()
EMPTY = json.loads(Profile(feature_names=["a"]).to_bytes())
GROUP = {"label": "sad", "features": "AAAAAA==", "clip_hashes": ["1", "2"], "ratings": {}}


def test_one_recording_of_several_sentences_makes_a_neutral_profile():
    profile = RECOGNIZER.enrol([(SPEECH, 16000)])
    assert {group.label for group in profile.groups} == {"neutral"}
    enrolled = Recognizer(profile=profile).predict(SPEECH, 16000)
    assert enrolled.label == "neutral"
    assert abs(enrolled.arousal) < abs(RECOGNIZER.predict(SPEECH, 16000).arousal) + 0.02


def test_enrol_rejects_too_little_speech():
    with pytest.raises(SerError, match="at least"):
        RECOGNIZER.enrol([(SPEECH[:24000], 16000)])


def test_save_expands_home_and_writes_private_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    RECOGNIZER.enrol([(SPEECH, 16000)]).save("~/me.json")
    assert stat.S_IMODE((tmp_path / "me.json").stat().st_mode) == 0o600


def test_profile_of_other_feature_set_is_rejected_with_enrol_command(tmp_path):
    Profile({"yue_other": 1.0}).save(tmp_path / "me.json")
    with pytest.raises(SerError, match=r"ser-enrol --model open --out .*me\.json"):
        Recognizer(profile=tmp_path / "me.json")


def test_profile_below_min_coverage_is_rejected():
    profile = Profile(dict.fromkeys(RECOGNIZER.info.feature_names[:100], 0.0))
    with pytest.raises(SerError, match="Enrol again"):
        Recognizer(profile=profile)


def test_load_rejects_oversized_file(tmp_path):
    (tmp_path / "me.json").write_bytes(b"[" + b"{}," * 4_000_000)
    with pytest.raises(SerError, match=r"me\.json: over 10 MB"):
        Recognizer(profile=tmp_path / "me.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "damaged"),
        ("[1]", "damaged"),
        ('{"format": "edge-ser profile", "version": 1, "features": {"a": NaN}}', "damaged"),
        (json.dumps(EMPTY | {"groups": [GROUP | {"features": "AAAA"}]}), "damaged"),
        (json.dumps(EMPTY | {"groups": [GROUP | {"features": "AADAfw=="}]}), "damaged"),
        (json.dumps(EMPTY | {"groups": [GROUP | {"clip_hashes": []}]}), "damaged"),
        (json.dumps(EMPTY | {"baseline": {"features": ""}}), "damaged"),
        (json.dumps({"format": "edge-ser profile", "version": 99}), "upgrade"),
    ],
)
def test_load_names_invalid_file_and_cause(tmp_path, content, message):
    (tmp_path / "me.json").write_text(content)
    with pytest.raises(SerError, match=rf"me\.json: .*{message}"):
        Recognizer(profile=tmp_path / "me.json")
