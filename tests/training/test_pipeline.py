"""fit_model and its stages, on synthetic features."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

from edge_ser import SerError
from edge_ser.features.group import SharedAnalysis
from edge_ser.features.registry import FeatureSet
from edge_ser.model.loading import Model
from edge_ser.model.outputs import softmax
from edge_ser_train.estimators.projection import LINEAR_HEAD_RIDGE, Head, Moments
from edge_ser_train.export.model_files import build_verified_files
from edge_ser_train.search import SELECTORS, TUNERS
from edge_ser_train.training.calibration import OutOfFoldScores
from edge_ser_train.training.classifier import (
    compute_pair_coefficients,
    compute_scores,
    create_classifier,
    fit_classifier,
)
from edge_ser_train.training.config import SelectorKind, TrainingConfig, TunerKind
from edge_ser_train.training.costs import load_cost_model
from edge_ser_train.training.dataset import build_dataset
from edge_ser_train.training.inner_folds import prepare_inner_folds
from edge_ser_train.training.pipeline import fit_model, list_stages
from edge_ser_train.training.tuning import FoldScorer

QUICK_CONFIG = TrainingConfig("yue141", selector_budget=25, tuner_budget=7)


def fit_all_clips(clips, table, config):
    return fit_model(clips, table, np.ones(len(clips), bool), config)


def test_fit_model_ignores_clips_outside_train_mask(make_corpus):
    clips, table = make_corpus()
    train_mask = np.array([clip.speaker != "own/0" for clip in clips])
    altered_features = table.features + np.float32(50) * ~train_mask[table.clip_indices, None]
    altered_clips = [
        clip if is_train else replace(clip, label="bored")
        for clip, is_train in zip(clips, train_mask, strict=True)
    ]
    contents = []
    for inputs in ((clips, table), (altered_clips, replace(table, features=altered_features))):
        model = fit_model(*inputs, train_mask, QUICK_CONFIG)
        contents.append(build_verified_files(model.classifier, model.header, table.features)[0])
    assert {"model.npz", "model.onnx"} <= contents[0].keys()
    assert contents[0] == contents[1]


def assert_back_ends_match(classifier, header, X):
    contents, _ = build_verified_files(classifier, header, X)
    expected = classifier.predict_outputs(X)
    probabilities = ReferenceEvaluator(contents["model.onnx"]).run(None, {"features": X})[0]
    numpy_outputs = np.array(list(map(Model.from_bytes(contents["model.npz"]).compute_outputs, X)))
    np.testing.assert_allclose(numpy_outputs, expected, atol=1e-4)
    np.testing.assert_allclose(probabilities, expected[:, header.layout.ordinary], atol=1e-4)
    return probabilities


@pytest.mark.parametrize("classifier", ["svm", "svc", "knn", "forest"])
@pytest.mark.parametrize("labels", [("angry", "neutral", "sad"), ("no", "yes")])
def test_numpy_and_onnx_match_fitted_pipeline(make_corpus, monkeypatch, classifier, labels):
    monkeypatch.setattr("edge_ser_train.training.classifier.TREE_COUNT", 10)
    clips, table = make_corpus(labels)
    model = fit_all_clips(clips, table, replace(QUICK_CONFIG, classifier=classifier))
    X = table.features[::5] + np.float32(0.1)
    y_pred = assert_back_ends_match(model.classifier, model.header, X).argmax(axis=1)
    y_true = [labels.index(clips[index].label) for index in table.clip_indices[::5]]
    assert np.mean(y_pred == y_true) > 0.85
    assert np.mean(y_pred == model.classifier.pipeline.predict(X)) > 0.95


@pytest.fixture
def rumble_corpus(make_corpus):
    """Rumble makes ordinary speech resemble sadness, and also raises ten other features."""
    clips, table = make_corpus(take_count=16)
    clips = [
        replace(clip, ordinary=clip.label == "neutral" and clip.digest[-1] > "3") for clip in clips
    ]
    is_ordinary = np.array([clip.ordinary for clip in clips])[table.clip_indices]
    is_rumble = is_ordinary & (np.arange(len(is_ordinary)) % 4 == 1)
    table.features[is_rumble, :20] += 1.5
    return clips, replace(table, confounders=np.outer(is_rumble, [False, True]))


def test_ordinary_prior_scores_are_linear(rumble_corpus):
    clips, table = rumble_corpus
    model = fit_all_clips(clips, table, QUICK_CONFIG)
    X = table.features[::7] / 2
    first, middle, last = (compute_scores(model.classifier.pipeline, X * k, 3) for k in (0, 0.5, 1))
    curvatures = np.abs(first + last - 2 * middle).max(axis=0)
    assert curvatures[3:].max() < 1e-4 < curvatures[:3].min()


def test_rumble_score_prevents_false_sadness_in_every_back_end(rumble_corpus):
    clips, table = rumble_corpus
    is_sad = np.array([clip.label == "sad" for clip in clips])[table.clip_indices]
    sad_probabilities = []
    for confounders in (table.confounders, np.zeros_like(table.confounders)):
        model = fit_all_clips(clips, replace(table, confounders=confounders), QUICK_CONFIG)
        header = replace(model.header, false_alarm_rate=None, ordinary_logits=[])
        sad_probabilities.append(
            assert_back_ends_match(model.classifier, header, table.features)[:, 2]
        )
    with_score, without_score = sad_probabilities
    is_rumble = table.confounders[:, 1]
    assert with_score[is_rumble].mean() < without_score[is_rumble].mean() / 2
    assert with_score[is_sad].mean() > without_score[is_sad].mean()


def test_linear_head_discriminants_match_ridge_regression_with_their_own_penalty():
    rng = np.random.default_rng(0)
    X, targets, weights = rng.normal(size=(200, 5)), rng.normal(size=(200, 1)), np.ones(200)
    heads = [Head(targets, weights), Head(targets, weights, is_linear=True)]
    moments = Moments.from_rows(X, heads, weights, np.arange(200))
    expected = [
        Ridge(200 * ridge).fit(X, targets[:, 0]).coef_ for ridge in (5, 2 * LINEAR_HEAD_RIDGE)
    ]
    discriminants = moments.compute_discriminants(ridge=5, linear_penalty=2)
    np.testing.assert_allclose(discriminants.T, expected, atol=1e-5)


@pytest.mark.parametrize("class_count", [2, 4])
def test_pair_coefficients_give_svc_margins(class_count):
    X = np.random.default_rng(0).standard_normal((80, 3))
    svc = SVC(gamma=0.3, decision_function_shape="ovo").fit(X, np.arange(80) % class_count)
    coefficients, intercept = compute_pair_coefficients(svc)
    kernel = np.exp(-0.3 * np.square(X[:, None] - svc.support_vectors_).sum(axis=2))
    expected = svc.decision_function(X).reshape(80, -1) * (-1 if class_count == 2 else 1)
    np.testing.assert_allclose(kernel @ coefficients + intercept, expected, atol=1e-9)


def test_default_searches_mask_tune_and_record_their_choices(make_corpus):
    clips, table = make_corpus()
    config, stages = TrainingConfig("yue141", tuner_budget=20), []
    model = fit_model(clips, table, np.ones(len(clips), bool), config, stages.append)
    assert stages == list_stages(config)
    columns, pipeline = model.header.columns, model.classifier.pipeline
    assert len(columns) <= 141 // 2
    importances = model.searches["selection"].details["importances"]
    assert set(np.take(columns, np.argsort(importances)[-5:])) <= set(range(10))

    contents, _ = build_verified_files(model.classifier, model.header, table.features)
    searches = Model.from_bytes(contents["model.npz"]).info.searches
    assert searches["selection"]["feature_count"] == len(columns)
    params = searches["tuning"]["params"]
    assert params["C"] == pipeline["classify"].C
    assert params["sigma"] == pytest.approx(pipeline["classify"].widths_[0], abs=1e-3)
    assert searches["tuning"]["score_after"] > 90


def test_fitted_pipeline_can_be_cloned_and_refitted(make_corpus):
    clips, table = make_corpus()
    pipeline = fit_all_clips(clips, table, QUICK_CONFIG).classifier.pipeline
    labels = np.array([clip.label for clip in clips])[table.clip_indices]
    refitted = clone(pipeline).fit(table.features[::2], labels[::2])
    assert refitted.score(table.features[1::2], labels[1::2]) > 0.85


def test_selection_does_not_inflate_held_out_scores(make_corpus):
    """On pure noise, the final mask would score far above chance on the rows that chose it."""
    clips, table = make_corpus()
    noise = np.random.default_rng(0).standard_normal((len(clips), 141), np.float32)
    table = replace(table, features=noise[table.clip_indices])
    model = fit_all_clips(clips, table, replace(QUICK_CONFIG, max_features=20))
    assert len(model.header.columns) == 20
    assert model.header.searches["selection"]["score_after"] < 43
    assert model.header.searches["tuning"]["score_before"] < 43


def test_search_kinds_match_registered_searches():
    assert set(SelectorKind) == {*SELECTORS, SelectorKind.RANDOM, SelectorKind.NONE}
    assert set(TunerKind) == {*TUNERS, TunerKind.NONE}


@pytest.mark.parametrize("selector", ["mde", "de", "sca", "bbo-pso", "random"])
def test_max_cost_drops_pitch_tracker_and_keeps_informative_features(make_corpus, selector):
    requires_pitch = FeatureSet("yue141").analysis_masks[SharedAnalysis.PITCH]
    max_cost = load_cost_model("yue141", 0.5)(~requires_pitch)
    config = replace(
        QUICK_CONFIG, selector=selector, tuner="none", max_cost=max_cost, selector_budget=200
    )
    model = fit_all_clips(*make_corpus(), config)
    mask = np.isin(range(141), model.header.columns)
    assert load_cost_model("yue141", max_cost)(mask) <= max_cost
    assert not mask[requires_pitch].any()
    assert mask[:10].any()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (TrainingConfig("yue141", max_cost=0.05), r"at least 0\.\d+ for yue141"),
        (TrainingConfig("yue141", selector="none", max_cost=0.9), "needs a selector"),
        (TrainingConfig("whisper-tiny", max_cost=0.9), "costs are not known"),
        (TrainingConfig("yue141", max_features=142), "--max-features .* 1 to 141, got 142"),
        (TrainingConfig("yue141", selector="none", max_features=9), "needs a selector"),
    ],
)
def test_fit_model_rejects_infeasible_limit(make_corpus, config, message):
    with pytest.raises(SerError, match=message):
        fit_all_clips(*make_corpus(), config)


def test_fold_scorer_approximates_full_fit(make_corpus):
    clips, table = make_corpus(take_count=20)
    dataset, _ = build_dataset(clips, table, np.ones(len(clips), bool), ["angry", "neutral", "sad"])
    rng = np.random.default_rng(0)
    X = rng.standard_normal((len(dataset), 300)) + rng.normal(0, 0.12, (3, 300))[dataset.classes]
    X = X.astype(np.float32)
    fold = prepare_inner_folds(X, dataset, False, rng)[0]
    steps = create_classifier("svm", 3, 300, 0).set_params(project__ridge=3, project__components=60)
    score = FoldScorer(X, fold, len(dataset), rng)(steps)
    fit_classifier(steps, fold.train.build_training_data(X))
    y_pred = steps.predict(fold.train.transform(X, fold.validation_sample))
    sample = fold.validation_sample
    expected = balanced_accuracy_score(sample.classes, y_pred, sample_weight=sample.weights)
    assert score.held_out == pytest.approx(expected, abs=0.02)


def test_tuned_kernel_separates_rings_that_untuned_kernel_cannot(make_corpus):
    clips, table = make_corpus(("no", "yes"), take_count=20)
    rng = np.random.default_rng(0)
    classes = np.array([clip.label == "yes" for clip in clips])[table.clip_indices]
    radii = 1 + classes + 2 * rng.integers(2, size=len(classes))
    angles = rng.uniform(0, 2 * np.pi, len(radii))
    features = np.zeros_like(table.features)
    features[:, :2] = (radii * np.array([np.cos(angles), np.sin(angles)])).T
    config = replace(QUICK_CONFIG, max_features=2, tuner_budget=30)
    model = fit_all_clips(clips, replace(table, features=features), config)
    tuning = model.header.searches["tuning"]
    assert model.classifier.pipeline["classify"].gamma > 1
    assert tuning["score_after"] > tuning["score_before"] + 10


@pytest.fixture
def make_two_corpora(make_corpus):
    """Make a dataset whose corpus "b" has only some labels, and a mask of that corpus's rows."""

    def make(partial_labels):
        labels = ["angry", "happy", "neutral", "sad"]
        clips, table = make_corpus(labels)
        clips = [replace(clip, corpus="b") if clip.speaker > "own/2" else clip for clip in clips]
        mask = np.array([clip.corpus == "own" or clip.label in partial_labels for clip in clips])
        dataset, _ = build_dataset(clips, table, mask, labels)
        return dataset, dataset.corpus_indices == 0

    return make


def test_build_heads_centres_targets_by_corpus_for_ordinary_prior(make_two_corpora):
    dataset, is_partial = make_two_corpora(["angry", "happy", "neutral"])
    targets, weights, _ = dataset.build_heads(has_ordinary_prior=True)[0]
    for mask in (is_partial, ~is_partial):
        assert np.average(targets[mask], 0, weights[mask]) == pytest.approx([0.25] * 4, abs=1e-5)
    assert (targets.argmax(axis=1) == dataset.classes).all()
    assert not dataset.build_heads(has_ordinary_prior=False)[0].targets[is_partial, 3].any()


def test_build_heads_does_not_centre_single_label_corpus(make_two_corpora):
    dataset, is_partial = make_two_corpora(["angry"])
    targets = dataset.build_heads(has_ordinary_prior=True)[0].targets
    assert targets[is_partial, 0] == pytest.approx(1)


def test_fit_logits_recovers_temperature():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 0.3, (20000, 4))
    classes = (softmax(5 * scores).cumsum(axis=1) < rng.random((20000, 1))).sum(axis=1)
    out_of_fold = OutOfFoldScores(scores, np.zeros_like(scores), np.ones(20000, bool))
    head = Head(np.eye(4)[classes], np.ones(20000))
    scale, _ = out_of_fold.fit_logits(slice(None), head, np.empty((20000, 0)))
    assert scale == pytest.approx(5, rel=0.05)


def test_fit_logits_with_bias_matches_logistic_regression():
    rng = np.random.default_rng(0)
    scores, weights = rng.normal(0, 1, (3000, 2)), rng.uniform(0.1, 1, 3000)
    classes = (2 * scores + [1, 0] + rng.gumbel(size=(3000, 2))).argmax(axis=1)
    out_of_fold = OutOfFoldScores(scores, np.zeros_like(scores), np.ones(3000, bool))
    head = Head(np.eye(2)[classes], weights)
    scale, bias = out_of_fold.fit_logits(slice(None), head, np.ones((3000, 1)))
    differences = np.diff(scores)
    expected = LogisticRegression(alpha=1e-9).fit(differences, classes, weights)
    np.testing.assert_allclose(
        softmax(scale * scores + bias), expected.predict_proba(differences), atol=5e-3
    )
