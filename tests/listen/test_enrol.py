import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from edge_ser import Recognizer, SerError
from edge_ser.cli import enrol
from edge_ser.listen.enrolment import EMOTION_SENTENCES, SENTENCES, record_sentences
from edge_ser.listen.source import Block
from edge_ser.model.profile import Profile
from support import FIXTURES

CALL = "calls/auto-repairs-caller-left-agent-right.flac"


@pytest.fixture(scope="module")
def list_paths(data_directory):
    def list_clips(code, actor=2):
        return sorted((data_directory / "ravdess").rglob(f"03-01-{code:02}-*-{actor:02}.*"))[-4:]

    return list_clips


@pytest.fixture
def run_enrol(tmp_path, capsys):
    def run(*arguments, status=0, out=tmp_path / "me.json"):
        actual_status = enrol.main([*map(str, arguments), "--out", str(out)])
        log = capsys.readouterr().err
        assert actual_status == status, log
        return SimpleNamespace(log=log, profile=None if status else Profile.load(out))

    return run


@pytest.fixture
def feed_microphone(monkeypatch):
    """Replace the capture process with recordings, each followed by a second of silence."""

    def feed(recordings):
        samples = np.concatenate(
            [np.pad(item / abs(item).max(), (0, 16000)) for item in recordings]
        )
        chunks = np.array_split(samples.astype(np.float32)[:, None] / 2, len(samples) // 1600)
        blocks = (Block(chunk, 16000, 0.0) for chunk in [chunks[0] * 0, *chunks])
        monkeypatch.setattr(enrol.Microphone, "iter_blocks", lambda _: blocks)

    return feed


def get_mean_features(profile):
    counts = [group.clip_count for group in profile.groups]
    return np.average([group.features for group in profile.groups], 0, counts)


def count_clips(profile):
    labels = [group.label for group in profile.groups for _ in group.clip_hashes]
    return {label: labels.count(label) for label in labels}


def test_enrol_from_files_matches_api_and_changes_ser_listen(
    run_enrol, start_command, list_paths, clips, write_wav, tmp_path
):
    profile = run_enrol(*list_paths(1)).profile
    assert profile == Recognizer().enrol(map(soundfile.read, list_paths(1)))
    command = start_command("--input", write_wav(clips[1]), "--profile", tmp_path / "me.json")
    assert command.finish() == 0
    before, after = (Recognizer(profile=item).predict(clips[1], 16000) for item in (None, profile))
    errors = [abs(command.results[0]["arousal"] - item.arousal) for item in (before, after)]
    assert errors[1] < errors[0]


def test_enrol_adds_to_profile_unless_replaced(run_enrol, list_paths, tmp_path):
    (tmp_path / "me.json").write_bytes((FIXTURES / "cdf7cce/models/profile.json").read_bytes())
    assert count_clips(run_enrol(*list_paths(1)).profile) == {"neutral": 4}
    result = run_enrol(*list_paths(1, actor=3)[:2], list_paths(1)[0])
    assert count_clips(result.profile) == {"neutral": 6}
    assert "already enrolled: 1" in result.log
    other_model = FIXTURES / "cdf7cce/models/svm/model.npz"
    assert "--replace" in run_enrol(*list_paths(1), "--model", other_model, status=2).log
    assert count_clips(run_enrol(*list_paths(1)[:2], "--replace").profile) == {"neutral": 2}


def test_labelled_directory_and_manifest_give_same_profile(run_enrol, list_paths, tmp_path):
    rows = ["Label;File"]
    for label, paths in {
        "Neutral": list_paths(1),
        "anger": list_paths(5),
        "sad": list_paths(4)[:1],
    }.items():
        (tmp_path / "home" / label).mkdir(parents=True)
        for path in paths:
            (tmp_path / "home" / label / path.name).symlink_to(path)
            rows.append(f"{label};home/{label}/{path.name}")
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    result = run_enrol("--labelled", tmp_path / "home")
    assert count_clips(result.profile) == {"angry": 4, "neutral": 4}
    assert "only one clip of 'sad'" in result.log
    assert [line.split()[:2] for line in result.log.splitlines() if "angry  " in line] == [
        ["angry", "4"]
    ]
    assert run_enrol("--labelled", tmp_path / "clips.csv", "--replace").profile == result.profile
    assert "subdirectory" in run_enrol("--labelled", tmp_path / "home/sad", status=2).log


def test_emotions_prompts_and_names_labels_to_record_again(run_enrol, feed_microphone, list_paths):
    # Every sentence is neutral, so the emotion cannot be told apart.
    paths = [path for actor in (3, 6) for path in list_paths(1, actor)]
    feed_microphone(soundfile.read(path)[0] for path in paths[::2] + paths[1::2] + list_paths(1, 8))
    result = run_enrol("--emotions", "Happiness")
    assert count_clips(result.profile) == {"happy": 3, "neutral": 3}
    assert [result.log.count(sentence) for sentence in EMOTION_SENTENCES] == [2, 2, 2]
    assert "again: it is often taken for" in result.log
    assert "labels are" in run_enrol("--emotions", "hapy", status=2).log


def test_ordinary_minutes_sets_baseline(run_enrol, feed_microphone, data_directory, tmp_path):
    paths = sorted((data_directory / "librispeech").rglob("*.opus"))[:8]
    feed_microphone(soundfile.read(path)[0] for path in paths)
    result = run_enrol("--ordinary-minutes", 0.9)
    assert result.profile.baseline
    assert "imprecise" in result.log
    feed_microphone([np.ones(16000)] * 9)
    arguments = [*paths[:2], "--ordinary-minutes", 0.1, "--replace"]
    assert "at least 30 s" in run_enrol(*arguments, status=2).log
    assert Profile.load(tmp_path / "me.json").groups
    assert "positive" in run_enrol("--ordinary-minutes", "nan", status=2).log


def test_ordinary_calls_leave_out_the_agent(run_enrol, data_directory, tmp_path):
    frames, sample_rate = soundfile.read(data_directory / CALL, 8000 * 110, dtype="int16")
    soundfile.write(tmp_path / "call.wav", frames, sample_rate)
    assert "--channel" in run_enrol("--ordinary", tmp_path / "call.wav", status=2).log
    named = run_enrol("--ordinary", tmp_path / "call.wav", "--names", "agent,customer")
    assert "worth hearing from priority" in named.log
    assert named.profile == run_enrol("--ordinary", tmp_path / "call.wav", "--channel", 1).profile


def test_enrol_rejects_call_but_downmixes_stereo_microphone(
    run_enrol, data_directory, write_wav, speech
):
    assert "different speakers" in run_enrol(data_directory / CALL, status=2).log
    assert run_enrol(write_wav(np.stack([speech, np.roll(speech, 8) // 3], axis=1))).profile.groups


def test_enrol_is_invariant_to_polarity_container_and_other_channel(
    run_enrol, write_wav, speech, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "speech.raw").write_bytes(speech)
    expected = get_mean_features(run_enrol(write_wav(speech)).profile)
    for arguments in (
        [write_wav(np.column_stack([speech, -speech]), "inverted.wav")],
        [write_wav(np.column_stack([speech[::-1], speech]), "call.wav"), "--channel", 1],
        ["~/speech.raw", "--raw-format", "s16,16000"],
    ):
        actual = get_mean_features(run_enrol(*arguments, "--replace").profile)
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_enrol_rejects_silence(run_enrol, write_wav, tmp_path):
    assert "at least 2.5 s" in run_enrol(write_wav(np.zeros(48000)), status=2).log
    assert not (tmp_path / "me.json").exists()


def test_enrol_does_not_overwrite_other_files(run_enrol, list_paths, write_wav, tmp_path):
    (tmp_path / "other.json").write_text('{"version": 1, "name": "Anna"}')
    for path in (write_wav(np.zeros(100)), tmp_path / "other.json"):
        content = path.read_bytes()
        assert "is not a profile" in run_enrol(*list_paths(1), "--replace", out=path, status=2).log
        assert path.read_bytes() == content
    os.mkfifo(tmp_path / "me.json")
    assert "is not a profile" in run_enrol(*list_paths(1), status=2).log
    assert (tmp_path / "me.json").is_fifo()


@pytest.mark.slow
def test_enrol_from_microphone_prompts_for_each_sentence(
    run_enrol, sound_server, data_directory, write_wav, monkeypatch
):
    for name, value in sound_server.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("edge_ser.listen.enrolment.SENTENCES", SENTENCES[:2])
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_enrol)
        for path in sorted((data_directory / "librispeech").rglob("*.opus"))[:10]:
            if not future.done():
                samples = soundfile.read(path)[0][16000:56000]
                sound_server.play(write_wav(np.pad(samples, (0, 12000))))
    assert [future.result().log.count(text) for text in SENTENCES[:2]] == [1, 1]
    assert count_clips(future.result().profile).keys() == {"neutral"}


def test_record_sentences_warns_and_times_out_when_muted():
    prompts, silence = [], Block(np.zeros((16000, 1), np.float32), 16000, 0.0)
    with pytest.raises(SerError, match="no sentence was detected"):
        record_sentences(
            Recognizer().start_enrolment(), (silence for _ in range(60)), (), prompts.append
        )
    assert "unmute" in prompts[-1]
