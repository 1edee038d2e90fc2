import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import load_wine, make_regression
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import SVC, NuSVC
from sklearn.utils.estimator_checks import check_estimator

from edge_ser_train import (
    ClippedScaler,
    DiscriminantProjection,
    FixedSizeLSSVM,
    ImBFOASearchCV,
    MDESelector,
)
from support import ROOT

pytestmark = pytest.mark.desktop

SVM_BOUNDS = {"C": (0.1, 100), "gamma": (1e-4, 10)}


@pytest.fixture
def wine():
    return load_wine(return_X_y=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        MDESelector(budget=12),
        MDESelector(Ridge(), budget=1, cv=2),
        MDESelector(criterion="ridge", budget=12),
        ImBFOASearchCV(SVC(), SVM_BOUNDS, budget=2, cv=2),
        ClippedScaler(),
        DiscriminantProjection(),
        FixedSizeLSSVM(),
    ],
    ids=["knn score", "wrapper", "ridge criterion", "search", "scaler", "projection", "svm"],
)
def test_estimators_pass_check_estimator(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 30


def predict_with_onnx(model, X):
    from skl2onnx import to_onnx

    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(to_onnx(model, X[:1]).SerializeToString())
    return session.run(None, {"X": X})


# skl2onnx reads an attribute of SVC that scikit-learn has deprecated.
@pytest.mark.filterwarnings("ignore:Attribute `prob:FutureWarning")
def test_documented_pipeline_has_same_labels_in_onnx():
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/papers.md").read_text(), re.S)[1]
    namespace = {}
    exec(code.replace("budget=60", "budget=10"), namespace)
    model, X = namespace["model"], namespace["X"].astype(np.float32)
    assert model.score(X, namespace["y"]) > 0.9
    np.testing.assert_array_equal(predict_with_onnx(model, X)[0], model.predict(X))


@pytest.mark.parametrize(
    ("labels", "dtype"), [(["a", "b", "ç"], np.float32), ([7, 3, 3], np.float64)]
)
def test_tuned_pipeline_of_every_estimator_converts_to_onnx(wine, labels, dtype):
    X, y = wine[0].astype(dtype), np.array(labels)[wine[1]]
    selector = MDESelector(criterion="ridge", max_features=6, budget=30, random_state=0)
    pipeline = make_pipeline(ClippedScaler(), selector, DiscriminantProjection(), FixedSizeLSSVM())
    search = ImBFOASearchCV(pipeline, {"fixedsizelssvm__C": (0.1, 10)}, budget=2).fit(X, y)
    X = 1.5 * X - 0.5 * X.mean(axis=0)  # Some values are now clipped.
    onnx_labels, scores = predict_with_onnx(search, X)
    np.testing.assert_array_equal(onnx_labels, search.predict(X))
    best = search.best_estimator_
    np.testing.assert_allclose(scores, best[-1].compute_scores(best[:-1].transform(X)), atol=1e-4)


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_metadata_routing_passes_groups_to_every_search(cv):
    """Only a group's identity predicts its label, so a search without groups scores nearly 1."""
    rng = np.random.default_rng(0)
    groups = np.arange(480) % 60
    features = rng.normal(size=(60, 4))[groups] + rng.normal(0, 0.01, (480, 4))
    inner = make_pipeline(MDESelector(budget=1, cv=cv), SVC(gamma=1))
    search = ImBFOASearchCV(inner, {"svc__C": (1, 100)}, budget=2, cv=cv, random_state=0)
    pipeline = make_pipeline(MDESelector(budget=1, cv=cv), search)
    with config_context(enable_metadata_routing=True):
        pipeline.fit(features, groups % 2, groups=groups)
    assert max(step.best_score_ for step in (*pipeline, search.best_estimator_[0])) < 0.75


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
@pytest.mark.parametrize(
    "estimator",
    [MDESelector(budget=30), ImBFOASearchCV(SVC(gamma=1), {"C": (1, 100)}, budget=10)],
)
def test_groups_prevent_identity_leakage(estimator, cv):
    rng = np.random.default_rng(0)
    groups = np.arange(480) % 60
    features = rng.normal(size=(60, 4))[groups] + rng.normal(0, 0.01, (480, 4))
    labels = groups % 2
    estimator.set_params(random_state=0)
    assert estimator.set_params(cv=3).fit(features, labels).best_score_ > 0.95
    assert estimator.set_params(cv=cv).fit(features, labels, groups=groups).best_score_ < 0.75


@pytest.mark.parametrize(
    "cv", [KFold(4, shuffle=True, random_state=0), ShuffleSplit(3, random_state=0)]
)
@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_selector_best_score_equals_cross_val_score(wine, cv, scoring):
    def score_true_class_probability(knn, features, labels):
        return np.mean(knn.predict_proba(features)[np.arange(len(labels)), labels])

    features, labels = wine
    selector = MDESelector(scoring=scoring, cv=cv, budget=40, random_state=0).fit(features, labels)
    X_scaled = scale(selector.transform(features))
    scores = cross_val_score(
        KNeighborsClassifier(),
        X_scaled,
        labels,
        cv=cv,
        scoring=scoring or score_true_class_probability,
    )
    assert selector.best_score_ == selector.history_[-1] == pytest.approx(scores.mean())


@pytest.mark.parametrize("params", [{}, {"criterion": "ridge", "size_penalty": 1.0}])
def test_selector_separates_informative_features_from_noise(params):
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    informative = rng.permutation(60) < 8
    features = rng.normal(size=(300, 60))
    features[:, informative] += rng.permuted(np.tile([[-0.8], [0], [0.8]], 8), axis=0)[labels]
    selected = MDESelector(budget=600, random_state=0, **params).fit(features, labels).get_support()
    assert selected[informative].sum() >= 7
    assert selected[~informative].mean() <= 0.2


def test_selector_size_penalty_drops_irrelevant_regressors():
    features, target, weights = make_regression(100, 8, n_informative=3, coef=True, random_state=1)
    selector = MDESelector(Ridge(), cv=2, budget=60, size_penalty=0.01, random_state=0)
    selected = selector.fit(features, target).get_support()
    assert selected[weights != 0].all()
    assert selected.sum() <= 4


def test_search_continues_after_failed_fits(wine):
    search = ImBFOASearchCV(NuSVC(), {"nu": (0.1, 10)}, budget=30, random_state=0)
    with pytest.warns(FitFailedWarning):
        assert search.fit(*wine).best_params_["nu"] < 1
    with pytest.raises(ValueError, match="'nu' parameter"):
        search.set_params(param_bounds={"nu": (2, 10)}).fit(*wine)


def test_search_draws_unseeded_splits_once(wine):
    search = ImBFOASearchCV(SVC(), {"cache_size": (100, 200)}, budget=8, cv=KFold(3, shuffle=True))
    assert len(set(search.fit(*wine).cv_results_["split0_test_score"])) == 1


@pytest.mark.parametrize("bounds", [{}, {"C": (0, 1)}, {"C": (10, 1)}, {"C": [1, 10, 100]}])
def test_search_rejects_invalid_bounds(wine, bounds):
    with pytest.raises(ValueError, match="bounds"):
        ImBFOASearchCV(SVC(), bounds).fit(*wine)


def test_package_import_does_not_import_sklearn():
    script = "import sys, edge_ser_train; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("seed", range(3))
def test_selector_nearly_solves_knapsack_with_switches(seed):
    """The problem is small enough for an exhaustive search."""
    rng = np.random.default_rng(seed)
    switches = np.vstack((np.arange(20) < 8, np.eye(10, dtype=bool).repeat(2, axis=1)))
    values, costs, scored_masks = rng.random(20), rng.dirichlet(np.ones(20)), []
    selector = MDESelector(
        switches=switches,
        cost=lambda mask: costs @ mask,
        max_cost=0.4,
        subset_score=lambda mask: scored_masks.append(mask) or values @ mask,
        budget=100,
        random_state=seed,
    ).fit(np.zeros((2, 20)), [0, 1])
    all_masks = np.array(list(itertools.product([False, True], repeat=10))).repeat(2, axis=1)
    feasible_masks = all_masks[all_masks @ costs <= 0.4]
    assert values @ selector.get_support() >= np.quantile(feasible_masks @ values, 0.97)
    assert len(np.unique(scored_masks, axis=0)) == len(scored_masks) <= 100
    assert max(np.array(scored_masks) @ costs) <= 0.4


def test_selector_enforces_limits(wine):
    selector = MDESelector(budget=50, max_cost=0.25, random_state=0)
    assert selector.fit(*wine).get_support().sum() == 3
    assert selector.set_params(max_features=2).fit(*wine).get_support().sum() == 2
    with pytest.raises(ValueError, match="max_cost"):
        selector.set_params(max_cost=0.01).fit(*wine)


def test_search_evaluates_current_parameters_first(wine):
    search = ImBFOASearchCV(SVC(C=3, gamma=0.02), SVM_BOUNDS, budget=7).fit(*wine)
    assert search.cv_results_["params"][0] == pytest.approx({"C": 3, "gamma": 0.02})
