"""One unit's moments against numerical integration."""

import numpy as np
import pytest
from scipy import special, stats

from ql_tracker.network import FullNoise, Propagator, compile_network


def compute_softplus(u):
    return np.logaddexp(0, u)


FUNCTIONS = {
    "y = Relu(x)": lambda u: np.maximum(u, 0),
    "y = LeakyRelu<alpha=0.1>(x)": lambda u: np.maximum(u, 0.1 * u),
    "y = PRelu(x, half)": lambda u: np.maximum(u, 0.5 * u),
    "y = Abs(x)": np.abs,
    "y = Clip(x, half, six)": lambda u: np.clip(u, 0.5, 6),
    "y = Tanh(x)": np.tanh,
    "y = Sigmoid(x)": special.expit,
    "y = Softplus(x)": compute_softplus,
    "y = Elu(x)": lambda u: np.where(u > 0, u, np.expm1(np.minimum(u, 0))),
    "y = Gelu(x)": lambda u: u * special.ndtr(u),
    "a = Div(x, root) e = Erf(a) s = Add(e, one) m = Mul(x, s) y = Mul(m, half)": (
        lambda u: u * special.ndtr(u)
    ),
    "s = Sigmoid(x) y = Mul(s, x)": lambda u: u * special.expit(u),
    "y = HardSwish(x)": lambda u: u * np.clip(u / 6 + 0.5, 0, 1),
    "y = Mish(x)": lambda u: u * np.tanh(compute_softplus(u)),
    "y = Mul(x, x)": np.square,
    "y = Exp(x)": np.exp,
}
MEANS = np.array([-6.0, -4, -2, -0.3, 0, 0.5, 1, 3, 4, 7])
SCORES = np.linspace(-12, 12, 48001)[:, None]
WEIGHTS = stats.norm.pdf(SCORES) / stats.norm.pdf(SCORES).sum()


@pytest.fixture
def compile_unit(build_network):
    def build_model(body, method="moments", size=10, **options):
        model = build_network(body, (1, size), 20, half=0.5, one=1.0, six=6.0, root=2**0.5)
        return Propagator(compile_network(model, method, cross_covariance=True, **options))

    return build_model


def integrate_moments(function, std):
    """The mean, the variance and the gain at each of MEANS."""
    values = function(MEANS + std * SCORES)
    mean = (WEIGHTS * values).sum(0)
    centered = values - mean
    return mean, (WEIGHTS * centered**2).sum(0), (WEIGHTS * centered * SCORES).sum(0) / std


@pytest.mark.parametrize("body", FUNCTIONS)
def test_moments_match_integration(compile_unit, body):
    run = compile_unit(body)
    for std in (0.01, 0.3, 1.0, 2.0) if "Exp" in body else (0.01, 0.3, 1.0, 5.0, 40.0):
        mean, variance, gain = integrate_moments(FUNCTIONS[body], std)
        result = run(MEANS, std)
        np.testing.assert_allclose(result.mean, mean, rtol=1e-3, atol=1e-4 * std)
        np.testing.assert_allclose(result.covariance, np.diag(variance), rtol=3e-3, atol=1e-7 * std)
        np.testing.assert_allclose(
            result.cross_covariance / std**2, np.diag(gain), atol=2e-4, rtol=1e-3
        )


@pytest.mark.parametrize("body", ["y = Relu(x)", "y = Tanh(x)", "y = Sigmoid(x)"])
def test_tail_moments_are_relatively_accurate(compile_unit, body):
    _, variance, gain = integrate_moments(FUNCTIONS[body], 1.0)
    result = compile_unit(body)(MEANS, 1.0)
    np.testing.assert_allclose(np.diag(result.covariance), variance, rtol=0.03)
    np.testing.assert_allclose(np.diag(result.cross_covariance), gain, rtol=0.01)


@pytest.mark.parametrize("std", [0.1, 1.0, 3.0])
def test_sl_matches_published_equations(compile_unit, std):
    scales = np.array([[0.64], [1.13]])
    tanh = np.sqrt((2 * scales**2 * std**2 + 1) / (2 * scales**2))
    soft = np.sqrt((scales**2 * std**2 + 2) / scales**2)
    density, gain = stats.norm.pdf, special.ndtr(MEANS / soft).mean(0)
    equations = {
        "y = Tanh(x)": (
            special.erf(MEANS / (2**0.5 * tanh)).mean(0),
            2 * (density(MEANS / tanh) / tanh).mean(0),
        ),
        "y = Softplus(x)": (gain * MEANS + (soft * density(MEANS / soft)).mean(0), gain),
        "y = Relu(x)": (
            special.ndtr(MEANS / std) * MEANS + std * density(MEANS / std),
            special.ndtr(MEANS / std),
        ),
    }
    for body, (bias, gain) in equations.items():
        result = compile_unit(body, "sl")(MEANS, std)
        np.testing.assert_allclose(result.mean, bias, atol=1e-5)
        np.testing.assert_allclose(result.covariance, np.diag((gain * std) ** 2), atol=1e-5)


@pytest.mark.parametrize("body", FUNCTIONS)
def test_sl_gives_the_expected_value_and_slope(compile_unit, body):
    mean, _, gain = integrate_moments(FUNCTIONS[body], 1.0)
    result = compile_unit(body, "sl")(MEANS, 1.0)
    np.testing.assert_allclose(result.mean, mean, rtol=1e-3, atol=0.01)
    np.testing.assert_allclose(np.diag(result.cross_covariance), gain, rtol=1e-3, atol=0.01)


@pytest.mark.parametrize("body", FUNCTIONS)
@pytest.mark.parametrize("correlation", [-0.8, 0.5, 0.95])
def test_correlated_units(compile_unit, body, correlation):
    center, (nodes, weights) = np.array([0.4, -0.3]), np.polynomial.hermite_e.hermegauss(150)
    covariance = 0.64 * np.array([[1, correlation], [correlation, 1]])
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    values = FUNCTIONS[body](center + grid @ np.linalg.cholesky(covariance).T)
    expected = np.cov(values.T, aweights=np.outer(weights, weights).ravel(), ddof=0)
    actual = compile_unit(body, size=2, noise=FullNoise())(
        center, input_covariance=covariance
    ).covariance
    assert abs(actual[0, 1] - expected[0, 1]) < 0.06 * np.sqrt(expected[0, 0] * expected[1, 1])
