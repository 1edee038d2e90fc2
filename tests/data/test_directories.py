import numpy as np
import pytest
import soundfile

from edge_ser import SerError
from edge_ser.corpus.audio import read_clip
from edge_ser_train.data.loading import load_corpora


def test_label_directories_are_normalized(write_noise, tmp_path):
    for seed, name in enumerate(["Anger/a.wav", "angry/day 2/b.flac", "Fed Up/c.WAV", "joy/d.wav"]):
        write_noise(name, seed)
    unlabelled = write_noise("e.wav", seed=9)
    broken = tmp_path / "joy/f.wav"
    broken.write_text("not audio")
    [corpus] = load_corpora([str(tmp_path)])
    assert sorted(clip.label for clip in corpus.clips) == ["angry", "angry", "fed up", "joy"]
    assert {clip.speaker for clip in corpus.clips} == {None}
    assert {path for path, _ in corpus.skipped} == {unlabelled, broken}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["Uncertain/a.wav"], "reserved"),
        (["train/sad/a.wav", "test/sad/b.wav"], "emotions are nested deeper"),
        (["Actor_01/03-01-01-01-01-01-01.wav"], "--corpus ravdess="),
        (["a.wav"], "not in a label's directory"),
        ([], "no usable clips"),
    ],
)
def test_label_directories_reject_other_layouts(write_noise, tmp_path, files, message):
    for seed, name in enumerate(files):
        write_noise(name, seed)
    with pytest.raises(SerError, match=message):
        load_corpora([str(tmp_path)])


@pytest.mark.parametrize("spec", ["ravdes", "", "tess=", "mine=/no/such/directory"])
def test_load_corpora_lists_named_corpora_for_unknown_spec(spec):
    with pytest.raises(SerError, match="ravdess, cremad"):
        load_corpora([spec])


def test_load_corpora_assigns_unique_names_and_ignores_repeats(write_noise, tmp_path):
    write_noise("a/clips/sad/x.wav", seed=0)
    write_noise("b/clips/sad/x.wav", seed=1)
    write_noise("c/sad/x.wav", seed=2)
    first, second = str(tmp_path / "a/clips"), str(tmp_path / "b/clips")
    corpora = load_corpora([first, second, first, second, f"calls={tmp_path / 'c'}"])
    assert [corpus.name for corpus in corpora] == ["clips", "clips-2", "calls"]
    assert [corpus.clips[0].corpus for corpus in corpora] == ["clips", "clips-2", "calls"]


def test_deduplication_prefers_public_corpus_across_formats(write_noise, tmp_path):
    copy = write_noise("mine/sad/copy.flac", seed=0)
    unique = write_noise("mine/sad/own.wav", seed=1)
    public = write_noise("tess/OAF_back_sad.wav", seed=0)
    custom, tess = load_corpora([str(tmp_path / "mine"), str(tmp_path / "tess")])
    assert [clip.path for clip in custom.clips + tess.clips] == [unique, public]
    assert custom.skipped == ((copy, f"the same audio as {public}"),)


def test_deduplication_skips_all_clips_with_conflicting_labels(write_noise, tmp_path):
    duplicates = {write_noise(name, seed=0) for name in ("sad/a.wav", "sad/b.wav", "happy/c.flac")}
    other = write_noise("sad/d.wav", seed=1)
    [corpus] = load_corpora([str(tmp_path)])
    assert [clip.path for clip in corpus.clips] == [other]
    assert {path for path, _ in corpus.skipped} == duplicates
    assert all("sad" in reason and "happy" in reason for _, reason in corpus.skipped)


def test_load_corpora_keeps_silence_and_skips_empty_or_overlong_files(write_noise, tmp_path):
    write_noise("sad/empty.wav", seed=0, duration_seconds=0)
    soundfile.write(tmp_path / "sad/long.flac", np.zeros(3601 * 8000, np.int16), 8000)
    soundfile.write(tmp_path / "sad/silent.wav", [0, np.nan, np.inf], 8000, subtype="FLOAT")
    [corpus] = load_corpora([str(tmp_path)])
    [silent] = corpus.clips
    assert read_clip(silent)[0].tolist() == [0, 0, 0]
    reasons = {path.stem: reason for path, reason in corpus.skipped}
    assert reasons.keys() == {"empty", "long"}
    assert "an hour" in reasons["long"]


def test_digest_cache_decodes_only_changed_files(write_noise, tmp_path, opened_paths):
    write_noise("sad/a.wav", seed=0)
    write_noise("sad/b.wav", seed=1)
    [before] = load_corpora([str(tmp_path)])
    changed = write_noise("sad/b.wav", seed=2, duration_seconds=0.2)
    opened_paths.clear()
    [after] = load_corpora([str(tmp_path)])
    assert opened_paths == [changed]
    assert after.clips[0] == before.clips[0]
    assert after.clips[1].digest != before.clips[1].digest


def test_digest_cache_is_rebuilt_when_corrupt(write_noise, tmp_path, cache_directory):
    write_noise("sad/a.wav", seed=0)
    before = load_corpora([str(tmp_path)])
    [cache_path] = cache_directory.rglob("*.json")
    cache_path.write_text('{"cut sho')
    assert load_corpora([str(tmp_path)]) == before
