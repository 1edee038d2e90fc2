"""Training from ordinary speech, listeners' votes and ratings, end to end."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile

from edge_ser import Recognizer
from edge_ser.corpus.clips import Clip
from edge_ser_train.augment.augmentations import build_training_augmentations
from edge_ser_train.data.extraction import apply_augmentation
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.data.votes import attach_votes
from edge_ser_train.training.targets import (
    EFFORT_UNIT_DB,
    compute_dimension_targets,
    compute_soft_labels,
    compute_vocal_effort,
)

AROUSAL = {"calm": 1, "neutral": 2, "angry": 5}


@pytest.fixture
def ordinary_paths(data_directory, tmp_path):
    """Copy training recordings to the directory `ordinary`, and return other ones for testing."""
    paths = sorted((data_directory / "everyday/commonvoice").rglob("*.*"))[::30]
    (tmp_path / "ordinary").mkdir()
    for path in paths[:30]:
        shutil.copy(path, tmp_path / "ordinary")
    return paths[30:45]


def test_vocal_effort_is_level_over_speaker_neutral_level(tmp_path):
    """Two actors differ in gain, and their anger is 12 dB and 6 dB louder. EmoDB has no levels."""
    gains = {"1001_IEO_NEU_XX": 0.01, "1001_IEO_ANG_HI": 0.04, "1002_IEO_NEU_XX": 0.1}
    gains |= {"1002_IEO_ANG_LO": 0.2, "1003_IEO_ANG_HI": 0.3, "03a01Wa": 0.4, "03a01Nc": 0.5}
    for name, gain in gains.items():
        directory = tmp_path / ("cremad" if "_" in name else "emodb")
        directory.mkdir(exist_ok=True)
        soundfile.write(directory / f"{name}.wav", gain * np.sin(np.arange(16000) / 9), 16000)
    # The second pass reads the levels from the cache.
    for _ in range(2):
        corpora = load_corpora([f"{name}={tmp_path / name}" for name in ("cremad", "emodb")])
        clips = [clip for corpus in corpora for clip in corpus.clips]
        values = EFFORT_UNIT_DB * compute_vocal_effort(clips)
        pairs = zip(clips, values, strict=True)
        levels_db = {clip.path.stem: value for clip, value in pairs if not np.isnan(value)}
        assert levels_db == pytest.approx(
            {"1001_IEO_NEU_XX": 0, "1001_IEO_ANG_HI": 12.04, "1002_IEO_NEU_XX": 0}
            | {"1002_IEO_ANG_LO": 6.02},
            abs=0.02,
        )


def test_derived_arousal_increases_with_level():
    levels = [("neutral", -40), ("angry", -35), ("angry", -25), ("angry", None)]
    clips = [Clip(Path(label), label, "one", "own", level_db=level) for label, level in levels]
    labels = ["angry", "neutral"]
    names, values = compute_dimension_targets(clips, labels, compute_soft_labels(clips, labels))
    assert names == ["arousal", "valence"]
    np.testing.assert_allclose(values, [[0, 0], [0.7, -0.7], [0.9, -0.7], [0.8, -0.7]], atol=1e-6)


def test_soft_label_without_votes_is_label_mean():
    def make_clip(label, angry=0, neutral=0, **fields):
        votes = (("angry", angry), ("neutral", neutral)) if angry + neutral else ()
        return Clip(Path(label), label, None, "own", votes=votes, **fields)

    clips = [make_clip("angry", 9, 1), make_clip("angry", 1, 1), make_clip("neutral", 1, 4)]
    clips += [
        make_clip("angry"),
        make_clip("neutral", ordinary=True),
        make_clip("sad"),
        make_clip(""),
    ]
    labels = ["angry", "neutral", "sad"]
    soft_labels = compute_soft_labels(clips, labels)
    np.testing.assert_allclose(
        soft_labels[3:], [[0.7, 0.3, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]], 1e-6
    )


@pytest.mark.parametrize("samples", [np.zeros(1600), np.ones(1600), np.sin(np.arange(200_000) / 9)])
def test_augmentations_are_finite_for_silent_short_and_long_audio(samples):
    for augmentation in build_training_augmentations(6):
        assert np.isfinite(apply_augmentation(samples.astype("f"), augmentation, "")).all(), (
            augmentation.key
        )


def compute_expected_concordance(rated, predicted):
    """Lin (1989), through Pearson's r and the bias correction factor."""
    scale = np.std(rated) / np.std(predicted)
    shift = (np.mean(rated) - np.mean(predicted)) / np.sqrt(np.std(rated) * np.std(predicted))
    return np.corrcoef(rated, predicted)[0, 1] * 2 / (scale + 1 / scale + shift**2)


@pytest.mark.parametrize("labels", [("neutral", "angry"), ("sad", "angry")])
def test_ordinary_speech_is_trained_as_neutral(
    run_cli, list_ravdess, write_manifest, ordinary_paths, labels
):
    write_manifest(list_ravdess(labels))
    result = run_cli("train-ser --corpus clips.csv --ordinary ordinary --features voice2")
    assert (result.report["clips"], result.report["protocol"]) == (40, "unseen speakers")
    assert result.report["uar"] >= 70
    assert result.report["ordinary_speech"]["neutral"] > 60
    model = Recognizer("out/model.npz")
    assert model.false_alarm_rate == 0.1
    # At that rate, more than 4 false alarms in these 15 unseen recordings has probability 1.3%.
    assert sum(model.predict_file(path).label != "neutral" for path in ordinary_paths) <= 4


def test_training_with_ordinary_speech_stores_rate_and_reports_curve(
    run_cli, list_ravdess, write_manifest, ordinary_paths
):
    write_manifest(list_ravdess())
    assert "--ordinary" in run_cli("train-ser --corpus clips.csv --false-alarm-rate 0.2", 2).stderr
    report = run_cli(
        "train-ser --corpus clips.csv --ordinary ordinary --false-alarm-rate 0.2"
    ).report
    assert report["false_alarm_rate"] == Recognizer("out/model.npz").false_alarm_rate == 0.2
    measured_rates = [point["measured_rate"] for point in report["recall_curve"]]
    recalls = [point["recall"]["angry"] for point in report["recall_curve"]]
    assert measured_rates == sorted(measured_rates)
    assert measured_rates[0] < measured_rates[-1]
    assert recalls == sorted(recalls)
    assert 'id="recall-curve"' in Path("out/report.html").read_text()


def test_training_accepts_single_ordinary_recording(
    run_cli, list_ravdess, write_manifest, ordinary_paths
):
    write_manifest(list_ravdess(["neutral", "angry"]))
    run_cli(f"train-ser --corpus clips.csv --ordinary {ordinary_paths[0]}")
    prediction = Recognizer("out/model.npz").predict_file(ordinary_paths[0])
    assert np.isfinite([*prediction.probabilities.values(), prediction.arousal]).all()
    assert prediction.label != "angry"


def test_evaluation_and_adaptation_accept_only_ordinary_speech(run_cli, ordinary_paths):
    percentages = run_cli("ser-eval --ordinary ordinary", out="evaluation").report[
        "ordinary_speech"
    ]
    assert sum(percentages.values()) == pytest.approx(100, abs=0.1)
    adapted = run_cli("train-ser --from open --ordinary ordinary").report["ordinary_speech"]
    assert adapted["neutral"] > 85


def test_votes_determine_ordinary_prior_probabilities(
    run_cli, list_ravdess, write_manifest, ordinary_paths
):
    rows = list_ravdess(["neutral", "angry", "sad"])
    write_manifest(rows)
    # The sad clips get no votes for sad.
    votes = [
        (path.name, 9 * (label != "angry"), 9 * (label == "angry"), 0) for path, label, _ in rows
    ]
    write_manifest(votes, "clip,neutral,angry,sad", "votes.csv")
    probabilities, sad_paths = [], [path for path, label, _ in rows if label == "sad"]
    for options in ("", "--votes votes.csv"):
        result = run_cli(f"train-ser --corpus clips.csv --ordinary ordinary {options}")
        model = Recognizer("out/model.npz")
        probabilities.append(
            np.mean([model.predict_file(path).probabilities["sad"] for path in sad_paths])
        )
        assert any(row["predicted"] == "sad" for row in result.rows)
    assert probabilities[1] < probabilities[0] / 2


@pytest.mark.parametrize(
    "text",
    [
        "clip,angry,neutral\n{name},3,1",
        "Our listeners\n\nFile;Anger;Neutral;Notes\n;;;\nC:\\clips\\{name}.WAV;3,0;1;loud",
        "clip,angry,neutral\n{name},2,\n{name},1,1",
    ],
)
def test_attach_votes_reads_spreadsheet_variants(
    run_cli, list_ravdess, write_manifest, tmp_path, text
):
    rows = list_ravdess(actors=[1])
    (tmp_path / "votes.csv").write_text(text.format(name=rows[0][0].stem))
    corpus = attach_votes(load_corpora([str(write_manifest(rows))]), tmp_path / "votes.csv")[0]
    voted = {clip.path: dict(clip.votes) for clip in corpus.clips if clip.votes}
    assert voted == {rows[0][0]: {"angry": 3, "neutral": 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip,angry,neutral\nother,1,2", "names none of the clips"),
        ("clip,angry,neutral\nother,-1,2", "line 2"),
        ("clip,A,N\nother,1,2", "needs a column for each label"),
        ("clip,angry,anger,neutral\nother,1,2,3", "two columns"),
    ],
)
def test_training_rejects_invalid_votes(
    run_cli, list_ravdess, write_manifest, tmp_path, text, message
):
    write_manifest(list_ravdess())
    (tmp_path / "votes.csv").write_text(text)
    assert message in run_cli("train-ser --corpus clips.csv --votes votes.csv", 2).stderr


@pytest.mark.parametrize(
    ("command", "labelled"),
    [
        *product(["train-ser", "train-ser --from open", "ser-eval"], ["none", "some", "all"]),
        ("train-ser --selector mde --tuner im-bfoa --selector-budget 9 --tuner-budget 9", "none"),
    ],
)
def test_reported_concordance_matches_lin(run_cli, list_ravdess, write_manifest, command, labelled):
    labelled_count = {"none": 0, "some": 45, "all": 60}[labelled]
    rows = [
        (
            path,
            label if index < labelled_count else "",
            actor,
            "" if labelled_count and index % 7 == 0 else AROUSAL[label],
        )
        for index, (path, label, actor) in enumerate(list_ravdess(AROUSAL))
    ]
    write_manifest(rows, "path,label,speaker,arousal (1 to 5)")
    result = run_cli(f"{command} --corpus clips.csv")
    rated = {str(path): (value - 3) / 2 for path, _, _, value in rows if value}
    pairs = [
        (rated[row["path"]], float(row["predicted_arousal"]))
        for row in result.rows
        if row["path"] in rated
    ]
    assert len(pairs) == len(rated)
    assert result.report["concordance"] == {
        "arousal": pytest.approx(compute_expected_concordance(*np.array(pairs).T), abs=1e-3)
    }
    assert ("uar" in result.report) == bool(labelled_count)
    if command != "ser-eval":
        assert result.report["concordance"]["arousal"] > 0.5
        high, low = (list_ravdess([label], [9])[0][0] for label in ("angry", "calm"))
        for model in map(Recognizer, ("out/model.npz", "out/model.onnx")):
            assert model.predict_file(high).arousal > model.predict_file(low).arousal


def test_ratings_only_model_supports_evaluation_and_adaptation(
    run_cli, list_ravdess, write_manifest
):
    rows = list_ravdess(AROUSAL)
    write_manifest(rows)
    ratings = [(path, actor, AROUSAL[label]) for path, label, actor in rows]
    write_manifest(ratings, "path,speaker,arousal (1 to 5)", "rated.csv")
    run_cli("train-ser --corpus rated.csv", out="rated")
    result = run_cli("ser-eval --model open rated/model.npz --corpus rated.csv", out="both")
    assert [measure["name"] for measure in result.report["comparison"]["measures"]] == [
        "concordance of arousal"
    ]
    assert (
        "predicts: arousal"
        in run_cli("ser-eval --model rated/model.npz --corpus clips.csv", 2).stderr
    )
    assert run_cli("train-ser --from rated/model.npz --corpus clips.csv").report["uar"] > 50
