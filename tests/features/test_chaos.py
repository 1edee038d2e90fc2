import numpy as np
import pytest
from scipy.integrate import solve_ivp

from edge_ser.features.chaos import Attractor

LORENZ_STEP = 0.1


@pytest.fixture(scope="module")
def logistic():
    series = [0.3]
    for _ in range(3100):
        series.append(4 * series[-1] * (1 - series[-1]))
    return np.float32(series[100:])


@pytest.fixture(scope="module")
def henon():
    series = [0.0, 0.0]
    for _ in range(3100):
        series.append(1 - 1.4 * series[-1] ** 2 + 0.3 * series[-2])
    return np.float32(series[100:])


@pytest.fixture(scope="module")
def lorenz():
    def compute_derivatives(time, state):
        x, y, z = state
        return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z

    times = 20 + LORENZ_STEP * np.arange(4000)
    orbit = solve_ivp(compute_derivatives, (0, times[-1]), [1, 1, 20], "DOP853", times, rtol=1e-6)
    return np.float32(orbit.y[0])


def test_attractor_estimates_logistic_map_invariants(logistic):
    attractor = Attractor(logistic, dimension=5, delay=1, theiler_window=10)
    assert attractor.estimate_correlation_dimension(0.0005, 0.005) == pytest.approx(1, rel=0.1)
    assert attractor.estimate_lyapunov_exponent(range(5)) == pytest.approx(np.log(2), rel=0.05)
    assert attractor.estimate_kolmogorov_entropy(0.001) == pytest.approx(np.log(2), rel=0.1)


def test_attractor_estimates_henon_map_invariants(henon):
    attractor = Attractor(henon, dimension=4, delay=1, theiler_window=10)
    assert attractor.estimate_correlation_dimension(0.001, 0.02) == pytest.approx(1.21, rel=0.1)
    assert attractor.estimate_lyapunov_exponent(range(5)) == pytest.approx(0.419, rel=0.15)
    # K2 converges only as the embedding dimension grows.
    high_dimensional = Attractor(henon, dimension=10, delay=1, theiler_window=10)
    assert high_dimensional.estimate_kolmogorov_entropy(0.002) == pytest.approx(0.325, rel=0.2)


def test_attractor_estimates_lorenz_system_invariants(lorenz):
    attractor = Attractor(lorenz, dimension=8, delay=2, theiler_window=20)
    assert attractor.estimate_correlation_dimension(0.0005, 0.005) == pytest.approx(2.05, rel=0.1)
    assert attractor.estimate_lyapunov_exponent(range(5, 20)) / LORENZ_STEP == pytest.approx(
        0.906, rel=0.15
    )
    high_dimensional = Attractor(lorenz, dimension=20, delay=2, theiler_window=20)
    assert high_dimensional.estimate_kolmogorov_entropy(0.002) / LORENZ_STEP == pytest.approx(
        0.906, rel=0.3
    )


def test_attractor_of_tone_is_one_dimensional_and_not_chaotic():
    attractor = Attractor(np.sin(0.2345 * np.arange(2000)), dimension=4, delay=7, theiler_window=10)
    assert attractor.estimate_correlation_dimension(0.01, 0.1) == pytest.approx(1, abs=0.1)
    assert attractor.estimate_lyapunov_exponent(range(30)) == pytest.approx(0, abs=0.01)
    assert attractor.estimate_kolmogorov_entropy(0.05) == pytest.approx(0, abs=0.01)


def test_attractor_of_noise_has_embedding_dimension():
    noise = np.random.default_rng(0).normal(size=1500)
    attractor = Attractor(noise, dimension=3, delay=1, theiler_window=10)
    assert attractor.estimate_correlation_dimension(0.001, 0.01) == pytest.approx(3, abs=0.2)


def test_attractor_of_constant_series_has_zero_invariants():
    attractor = Attractor(np.ones(200), dimension=3, delay=2, theiler_window=5)
    assert attractor.estimate_correlation_dimension(0.01, 0.1) == 0
    assert attractor.estimate_lyapunov_exponent(range(5)) == pytest.approx(0)
    assert attractor.estimate_kolmogorov_entropy(0.05) == 0
