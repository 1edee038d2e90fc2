import csv
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from edge_ser import SerError
from edge_ser.corpus.audio import read_clip
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.named import NAMED_CORPORA
from support import find_program

LFS_STUB = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 72862\n"


def read_emobox_labels(data_directory, corpus):
    with (data_directory / "names" / f"{corpus}.tsv").open() as table:
        return {row["path"]: row["emotion"] for row in csv.DictReader(table, delimiter="\t")}


def test_ravdess_is_deduplicated_and_has_published_folds(data_directory):
    [corpus] = load_corpora([f"ravdess={data_directory / 'ravdess'}"])
    assert Counter(clip.label for clip in corpus.clips) == {
        **dict.fromkeys(["angry", "calm", "disgust", "fearful", "sad", "surprised"], 192),
        "happy": 191,
        "neutral": 96,
    }
    assert [path.stem for path, _ in corpus.skipped] == ["03-01-03-01-02-02-07"]
    folds = defaultdict(set)
    for clip in corpus.clips:
        assert clip.speaker == f"ravdess/{clip.path.parent.name[-2:]}"
        folds[clip.fold].add(int(clip.speaker[-2:]))
    assert folds == {
        0: {1, 11, 20, 21},
        1: {4, 10, 12, 14},
        2: {8, 9, 19, 23},
        3: {3, 5, 7, 24},
        4: {2, 15, 16, 18},
        5: {6, 13, 17, 22},
    }


def test_cremad_skips_conflicting_duplicates_and_keeps_irregular_clips(data_directory, tmp_path):
    for prefix in ("1006_TIE", "1013_WSI", "1017_IWW", "1040_ITH", "1076_MTI", "1091_DFA"):
        for path in (data_directory / "cremad").glob(f"{prefix}*"):
            (tmp_path / path.name).symlink_to(path)
    [corpus] = load_corpora([f"CREMA-D={tmp_path}"])
    assert {path.stem[:12] for path, _ in corpus.skipped} == {
        *("1006_TIE_HAP", "1006_TIE_NEU", "1013_WSI_DIS"),
        *("1013_WSI_SAD", "1017_IWW_ANG", "1017_IWW_FEA"),
    }
    assert len(corpus.clips) == 30
    assert {"1040_ITH_SAD_X", "1076_MTI_SAD_XX"} <= {clip.path.stem for clip in corpus.clips}
    folds = {clip.speaker[-4:]: clip.fold for clip in corpus.clips}
    assert folds == {"1006": 0, "1013": 1, "1017": 2, "1040": 3, "1076": 4, "1091": 0}


@pytest.mark.parametrize(
    ("name", "clip_count", "speaker_count", "labels"),
    [
        ("cremad", 6219, 76, "angry disgust fearful happy neutral sad"),
        ("nemo", 1493, 9, "angry fearful happy neutral sad surprised"),
        ("tess", 2800, 2, "angry disgust fearful happy neutral sad surprised"),
        ("librispeech", 251, 251, "neutral"),
    ],
)
def test_parse_path_accepts_every_real_file_name(
    data_directory, name, clip_count, speaker_count, labels
):
    utterances = {
        NAMED_CORPORA[name].parse_path(path) for path in (data_directory / name).rglob("*.opus")
    }
    assert len(utterances) == clip_count
    assert len({utterance.speaker for utterance in utterances}) == speaker_count
    assert {utterance.label for utterance in utterances} == set(labels.split())


@pytest.mark.parametrize(
    ("name", "speaker_count", "codes", "labels"),
    [
        ("savee", 4, "a d f h n sa su", "angry disgust fearful happy neutral sad surprised"),
        ("enterface", 43, "an di fe ha sa su", "angry disgust fearful happy sad surprised"),
        (
            "emodb",
            10,
            "anger boredem disgust fear happy neutral sad",
            "angry bored disgust fearful happy neutral sad",
        ),
    ],
)
def test_parse_path_matches_emobox_labels(data_directory, name, speaker_count, codes, labels):
    expected = dict(zip(codes.split(), labels.split(), strict=True))
    names = read_emobox_labels(data_directory, name)
    utterances = [NAMED_CORPORA[name].parse_path(Path("/corpus", path)) for path in names]
    assert [utterance.label for utterance in utterances] == [
        expected[code] for code in names.values()
    ]
    assert len(set(utterances)) == len(names)
    assert len({utterance.speaker for utterance in utterances}) == speaker_count


@pytest.mark.parametrize(
    ("name", "file", "speaker", "label"),
    [
        ("ravdess", "03-01-05-01-02-01-12.WAV", "12", "angry"),
        ("ravdess", "03-01-06-01-02-01-12.wav", "12", "fearful"),
        ("ravdess", "03-01-04-01-02-01-12.wav", "12", "sad"),
        ("ravdess", "03-01-07-01-02-01-12.wav", "12", "disgust"),
        ("tess", "oaf_NEUTRAL/OA_bite_neutral.wav", "OAF", "neutral"),
        ("tess", "YAF_back_ps.wav", "YAF", "surprised"),
        ("savee", "DC/sa01.wav", "DC", "sad"),
        ("savee", "ALL/KL_su15.wav", "KL", "surprised"),
        ("nemo", "samples/EB0_anger_12.wav", "EB0", "angry"),
        ("banglaser", "Actor 31/03-01-05-01-02-01-31.wav", "31", "neutral"),
        ("librispeech", "103/1240/103-1240-0000.flac", "103", "neutral"),
    ],
)
def test_named_corpus_reads_speaker_and_label_from_file_name(
    write_noise, tmp_path, name, file, speaker, label
):
    write_noise(file, seed=0)
    [corpus] = load_corpora([f"{name}={tmp_path}"])
    assert [(clip.speaker, clip.label) for clip in corpus.clips] == [(f"{name}/{speaker}", label)]


def test_banglaser_file_names_agree_with_its_manifest(data_directory):
    directory = data_directory / "banglaser"
    with (directory / "clips.csv").open() as table:
        expected = {row["path"]: (row["speaker"], row["label"]) for row in csv.DictReader(table)}
    utterances = {
        path.name: NAMED_CORPORA["banglaser"].parse_path(path) for path in directory.glob("*.opus")
    }
    assert {name: utterance[:2] for name, utterance in utterances.items()} == expected
    assert len(set(utterances.values())) == 1464


def test_ambiguous_file_names_offer_every_matching_corpus(write_noise, tmp_path):
    write_noise("Actor 07/03-01-02-01-01-01-07.wav", seed=0)
    with pytest.raises(SerError, match=r"--corpus ravdess=.* or --corpus banglaser="):
        load_corpora([str(tmp_path)])


def test_enterface_reads_video_and_takes_speaker_from_directory(tmp_path):
    video = tmp_path / "subject 11/anger/sentence 1/s12_an_1.avi"
    video.parent.mkdir(parents=True)
    sources = ["-f", "lavfi", "-i", "color=s=32x32:d=1", "-f", "lavfi", "-i", "sine=r=48000:d=1"]
    arguments = [
        find_program("ffmpeg"),
        "-v",
        "error",
        *sources,
        "-c:a",
        "pcm_s16le",
        "-ac",
        "2",
        video,
    ]
    subprocess.run(arguments, check=True)
    [corpus] = load_corpora([f"enterface={tmp_path}"])
    [clip] = corpus.clips
    samples, sample_rate = read_clip(clip)
    assert (clip.speaker, clip.label) == ("enterface/11", "angry")
    assert (samples.shape, sample_rate) == ((48000,), 48000)


def test_ravdess_skips_nested_copies_songs_and_videos(write_noise, tmp_path):
    speech = write_noise("Actor_01/03-01-01-01-01-01-01.wav", seed=0)
    write_noise("again/Actor_01/03-01-01-01-01-01-01.wav", seed=0, sample_rate=16000)
    song = write_noise("Actor_01/03-02-01-01-01-01-01.wav", seed=1)
    video = tmp_path / "01-01-01-01-01-01-01.mp4"
    video.touch()
    [corpus] = load_corpora([f"ravdess={tmp_path}"])
    assert [clip.path for clip in corpus.clips] == [speech]
    assert {path for path, _ in corpus.skipped} == {song, video}


def test_named_corpus_prefers_lossless_file_unless_lfs_stub(write_noise, tmp_path):
    write_noise("AudioMP3/1001_DFA_ANG_XX.mp3", seed=0)
    lossless = write_noise("AudioWAV/1001_DFA_ANG_XX.wav", seed=0)
    fallback = write_noise("AudioMP3/1001_DFA_SAD_XX.mp3", seed=1)
    stub = tmp_path / "AudioWAV/1001_DFA_SAD_XX.wav"
    stub.write_text(LFS_STUB)
    [corpus] = load_corpora([f"cremad={tmp_path}"])
    assert [clip.path for clip in corpus.clips] == [lossless, fallback]
    [(path, reason)] = corpus.skipped
    assert path == stub
    assert "LFS" in reason


def test_named_corpus_of_lfs_stubs_raises(tmp_path):
    (tmp_path / "1001_DFA_SAD_XX.wav").write_text(LFS_STUB)
    with pytest.raises(SerError, match=r"no usable clips.*1001_DFA_SAD_XX.*LFS"):
        load_corpora([f"cremad={tmp_path}"])


def test_named_corpus_lookup_prefers_ser_data_to_cache(
    write_noise, tmp_path, cache_directory, monkeypatch
):
    monkeypatch.setenv("SER_DATA", str(tmp_path))
    with pytest.raises(SerError, match="--corpus tess=DIRECTORY"):
        load_corpora(["tess"])
    cached = write_noise(cache_directory / "tess/OAF_back_sad.wav", seed=0)
    assert load_corpora(["tess"])[0].clips[0].path == cached
    preferred = write_noise("tess/OAF_back_sad.wav", seed=0)
    assert load_corpora(["tess"])[0].clips[0].path == preferred


def test_directory_name_selects_named_corpus_and_licence(write_noise, tmp_path):
    write_noise("TESS/OAF_Sad/OAF_back_sad.wav", seed=0)
    [corpus] = load_corpora([str(tmp_path / "TESS")])
    assert (corpus.name, corpus.trainable, corpus.licence.commercial_use) == ("tess", False, False)


def test_named_corpora_keep_their_stored_licence_texts():
    assert {name: str(definition.licence) for name, definition in NAMED_CORPORA.items()} == {
        **dict.fromkeys(["ravdess", "nemo"], "CC BY-NC-SA 4.0"),
        **dict.fromkeys(["commonvoice", "emodb"], "CC0 1.0"),
        **dict.fromkeys(["savee", "enterface"], "the publisher's own terms"),
        "cremad": "ODbL 1.0",
        "tess": "CC BY-NC-ND 4.0",
        **dict.fromkeys(["librispeech", "banglaser"], "CC BY 4.0"),
        "speechocean": "free for commercial use (speechocean762)",
    }
