import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

from edge_ser_train.search.fitness import ForestFitness, KnnFitness

pytestmark = pytest.mark.desktop


def make_problem(sample_count, fold_count, seed):
    """Return imbalanced, unsorted classes and folds, and features of very different scales."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(4, sample_count, p=[0.4, 0.3, 0.2, 0.1])
    features = (rng.normal(size=(sample_count, 12)) + 0.4 * classes[:, None]) * np.logspace(
        -3, 4, 12
    ) + 50
    mask = rng.permutation(12) < rng.integers(4, 13)
    folds = 3 * rng.integers(fold_count, size=sample_count)
    return features, np.array(list("dacb"))[classes], folds, mask


@given(st.integers(40, 400), st.integers(2, 10), st.integers(0, 2**32))
def test_knn_fitness_equals_sklearn(sample_count, fold_count, seed):
    features, labels, folds, mask = make_problem(sample_count, fold_count, seed)
    scores = cross_val_score(
        KNeighborsClassifier(), scale(features)[:, mask], labels, cv=PredefinedSplit(folds)
    )
    assert KnnFitness(features, labels, folds)(mask) == pytest.approx(1 - scores.mean())


def test_knn_fitness_balanced_is_one_minus_uar():
    features, labels, folds, mask = make_problem(300, 4, 0)
    predictions = cross_val_predict(
        KNeighborsClassifier(3), scale(features)[:, mask], labels, cv=PredefinedSplit(folds)
    )
    error = KnnFitness(features, labels, folds, balanced=True, neighbor_count=3)(mask)
    assert error == pytest.approx(1 - balanced_accuracy_score(labels, predictions))


def test_knn_fitness_excludes_neighbors_in_same_fold():
    labels = np.arange(40) % 2
    assert KnnFitness(labels[:, None] * 1.0, labels, folds=labels)(np.array([True])) == 1


def test_knn_fitness_handles_constant_feature_and_small_folds():
    features = np.array([[0, 7], [1, 7], [0, 7], [1, 7]], float)
    assert KnnFitness(features, [0, 1, 0, 1], [0, 0, 1, 1])(np.ones(2, bool)) == 0.5


def test_knn_fitness_rejects_single_fold():
    with pytest.raises(ValueError, match="two folds"):
        KnnFitness(np.eye(3), [0, 1, 0], [4, 4, 4])


def test_forest_fitness_equals_sklearn():
    features, labels, folds, mask = make_problem(120, 3, 1)
    forest = RandomForestClassifier(100, random_state=7)
    scores = cross_val_score(forest, features[:, mask], labels, cv=PredefinedSplit(folds))
    assert ForestFitness(features, labels, folds, seed=7)(mask) == pytest.approx(1 - scores.mean())
