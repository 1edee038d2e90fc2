import numpy as np
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from edge_ser_train.estimators.projection import DiscriminantProjection, Head, Moments
from edge_ser_train.estimators.svm import FixedSizeLSSVM


def test_svm_fits_nonlinear_boundary_with_fixed_vector_count():
    X = np.random.default_rng(0).standard_normal((3000, 2), np.float32)
    y = (X**2).sum(axis=1) < 1.4
    svm = FixedSizeLSSVM(vector_count=50).fit(X[:2000], y[:2000])
    assert len(svm.vectors_) == 50
    assert svm.score(X[2000:], y[2000:]) > 0.93


def test_svm_with_every_row_as_vector_solves_suykens_system():
    X = np.random.default_rng(0).standard_normal((60, 3))
    y = X[:, 0] * X[:, 1] > 0
    kernel = rbf_kernel(X, gamma=1 / (3 * X.var()))
    system = np.block([[kernel + np.eye(60) / 4, np.ones((60, 1))], [np.ones(60), 0]])
    *alphas, intercept = np.linalg.solve(system, np.append(2 * y - 1, 0))
    margins = FixedSizeLSSVM(C=4).fit(X, y).decision_function(X)
    np.testing.assert_allclose(margins, kernel @ alphas + intercept, atol=0.01)


def test_projection_has_unit_variance_and_ends_with_ridge_discriminants():
    X = np.random.default_rng(0).standard_normal((300, 8))
    y = X[:, :3].argmax(axis=1)
    points = DiscriminantProjection(components=4, ridge=0.5).fit_transform(X, y)
    assert points.shape == (300, 7)
    np.testing.assert_allclose(points.var(axis=0).sum(), 1, rtol=0.01)
    expected = Ridge(0.5 * len(X)).fit(X, np.eye(3)[y]).predict(X)
    assert np.corrcoef(points[:, 4:].T, expected.T).diagonal(3).min() > 0.999


def test_discriminants_penalise_within_clip_variance():
    rng, clip_indices = np.random.default_rng(0), np.arange(4000) // 4
    invariant, varying = rng.standard_normal(1000)[clip_indices], rng.standard_normal(4000)
    X = np.column_stack((invariant, varying)) + (clip_indices % 2)[:, None]
    head = Head(np.eye(2, dtype="f")[clip_indices % 2], np.ones(4000))
    moments = Moments.from_rows(X.astype("f"), [head], head.weights, clip_indices)
    invariant_weight, varying_weight = moments.compute_discriminants(5, 1e-3)[:, 1]
    assert invariant_weight > 2 * varying_weight > 0
