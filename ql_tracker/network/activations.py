"""Elementwise functions, and their moments under Gaussian noise."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Value
from ql_tracker.network.program import InputStatistics, Linearization, LinearMap, Operation

VARIANCE_EPSILON = 1e-30
"""Added to a variance so that dividing by its square root is safe."""
SMOOTH_KNOTS = (-9.0, -3.0, 0.0, 3.0, 9.0)
TANH_SCALES = (0.64, 1.13)
"""The paper's fit of tanh(u) by the mean of erf(γu) over these γ (Eq. 3)."""
QUADRATURE_RANGE_STD = 6.0
"""The quadrature covers the mean ± this many standard deviations."""
MAX_FULL_SERIES_WIDTH = 128
"""Wider ReLU layers put the whole residual in one higher-order term: as accurate, and faster."""
MAX_PANEL_QUADRATURE_SIZE = 8192


class Moments(NamedTuple):
    """Elementwise E[f], E[f′] and series terms of y = f(u), for Gaussian u with std σ.

    The squares of the `higher_order_terms` c₂, c₃, ... sum to Var(y) − σ²·gain², which the paper
    omits. For two units with correlation ρ they add Σₖ cₖᵢ cₖⱼ ρᵏ to the covariance. In the exact
    Hermite series cₖ = σᵏ E[f⁽ᵏ⁾] / √k!; here the last term absorbs all later ones.
    """

    mean: Value
    gain: Value
    higher_order_terms: Sequence[Value]


@dataclass(frozen=True, eq=False)
class UnaryOperation(Operation):
    """y = f(u) elementwise. `function` returns f and f′ for a value with any leading axes."""

    function: Callable[[Value], tuple[Value, Value]]
    knots: Sequence[float] = SMOOTH_KNOTS
    """Quadrature panel boundaries: the points where f is not smooth or its curvature changes."""
    exact_moments: Callable[[Value, Value], Moments] | None = None
    """Closed-form moments from the mean and variance of u; None selects quadrature."""
    sl_moments: Callable[[Value, Value], tuple[Value, Value]] | None = None
    """The paper's stochastic linearization (SL): bias M and gain N from the mean and variance."""
    has_moments: bool = True
    """False if f has a pole or a bounded domain, so that its Gaussian moments do not exist."""
    radius: int | None = 0

    def apply(self, *inputs: Value) -> Value:
        return self.function(*inputs)[0]

    def differentiate(self, inputs: Sequence[Value], output: Value) -> LinearMap:
        return build_diagonal_map(self.function(*inputs)[1])

    def linearize(
        self, means: Sequence[Value], statistics: InputStatistics, use_sl: bool
    ) -> Linearization:
        if not self.has_moments:
            return super().linearize(means, statistics, use_sl)
        variance = statistics.get_covariance(0, 0)
        if use_sl:
            mean, gain = (self.sl_moments or self.compute_moments)(means[0], variance)[:2]
            return Linearization(
                mean,
                build_diagonal_map(gain),
                lambda block: block(0, 0) * compute_outer_product(gain),
            )
        moments = self.compute_moments(means[0], variance)
        return Linearization(
            moments.mean,
            build_diagonal_map(moments.gain),
            lambda block: compute_series_covariance(block(0, 0), variance, moments),
        )

    def compute_moments(self, mean: Value, variance: Value) -> Moments:
        """The moments, in closed form or by quadrature between the knots."""
        if self.exact_moments:
            return self.exact_moments(mean, variance)
        std = (variance + VARIANCE_EPSILON).map("Sqrt")
        nodes, weights = _build_quadrature(mean, std, self.knots)
        center = self.function(mean)[0]
        exact_std = variance.map("Sqrt")
        values, derivatives = self.function(mean + nodes * exact_std)

        def compute_expectation(integrand: Value) -> Value:
            return (integrand * weights).reduce("Sum", 0)

        shift, gain = compute_expectation(values - center), compute_expectation(derivatives)
        residual, higher_order_terms = values - center - shift - nodes * (gain * exact_std), []
        quadratic = (nodes * nodes - 1.0) * math.sqrt(1 / 2)
        cubic = nodes * (nodes * nodes - 3.0) * math.sqrt(1 / 6)
        for order, lower, hermite in ((2, nodes, quadratic), (3, quadratic, cubic)):
            higher_order_terms.append(
                compute_expectation(derivatives * lower) * exact_std * order**-0.5
            )
            residual -= hermite * higher_order_terms[-1]
        higher_order_terms.append(
            _copy_sign(
                compute_expectation(residual * residual).map("Sqrt"),
                compute_expectation(derivatives * cubic),
            )
        )
        return Moments(center + shift, gain, higher_order_terms)


def compute_series_covariance(covariance: Value, variance: Value, moments: Moments) -> Value:
    """Cov(f(uᵢ), f(uⱼ)) from Cov(u). It is positive semi-definite, as each of its terms is."""
    total: Value | float = 0.0
    for order, term in reversed(list(enumerate(moments.higher_order_terms, 2))):
        floored = variance + VARIANCE_EPSILON ** (1 / (order - 1))
        scale = floored if order == 2 else floored.map("Pow", order / 2)
        total = covariance * (compute_outer_product(term / scale) + total)
    return covariance * (compute_outer_product(moments.gain) + total)


def compute_outer_product(vector: Value) -> Value:
    return vector.reshape(-1, 1) * vector.reshape(1, -1)


def build_diagonal_map(gain: Value) -> LinearMap:
    return LinearMap(lambda deviation: deviation * gain, lambda gradient: [gradient * gain])


def compute_heaviside(x: Value) -> Value:
    """1 where x > 0, else 0. HardSigmoid preserves ONNX Runtime's blocked memory layout."""
    return x.map("HardSigmoid", alpha=1e30, beta=0.0)


def compute_normal_cdf(x: Value) -> Value:
    return (x * math.sqrt(0.5)).map("Erf") * 0.5 + 0.5


def compute_normal_pdf(x: Value) -> Value:
    return (x * x * -0.5 - 0.5 * math.log(math.tau)).map("Exp")


def compute_relu_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
    """Eq. 14."""
    std = (variance + VARIANCE_EPSILON).map("Sqrt")
    score = mean / std
    gain = compute_normal_cdf(score)
    return gain * mean + std * compute_normal_pdf(score), gain


def compute_tanh_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
    """Eqs. 6 and 7."""
    a, b = ((variance + 0.5 / scale**2).map("Sqrt") for scale in TANH_SCALES)
    return compute_normal_cdf(mean / a) + compute_normal_cdf(mean / b) - 1.0, compute_normal_pdf(
        mean / a
    ) / a + compute_normal_pdf(mean / b) / b


def compute_sigmoid_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
    """Eqs. 6 and 7, as sigmoid(u) = (1 + tanh(u/2)) / 2."""
    bias, gain = compute_tanh_sl_moments(mean * 0.5, variance * 0.25)
    return bias * 0.5 + 0.5, gain * 0.25


def compute_softplus_sl_moments(mean: Value, variance: Value) -> tuple[Value, Value]:
    """Eqs. 12 and 13, which are Eq. 14 at two larger variances."""
    a, b = (compute_relu_sl_moments(mean, variance + 2 / scale**2) for scale in TANH_SCALES)
    return (a[0] + b[0]) * 0.5, (a[1] + b[1]) * 0.5


def compute_relu_moments(mean: Value, variance: Value) -> Moments:
    """Exact ReLU moments that keep their relative accuracy in the tails.

    With t = |mean|/σ they follow from Tₙ = ∫ₜ^∞ (x − t)ⁿ φ(x) dx for n = 0, 1, 2. Computing those
    from erf cancels catastrophically in float32, so Tₙ/φ(t) is a polynomial in 1/(t + 3).
    """
    shape, mean, variance = mean.shape, mean.reshape(1, -1), variance.reshape(1, -1)
    std = (variance + VARIANCE_EPSILON).map("Sqrt")
    t = (mean.map("Abs") / std).map("Min", 12.0)
    polynomials = _fit_tail_polynomials()
    degrees = np.arange(1.0, 1 + polynomials.shape[1])[:, None]
    tails = (
        polynomials @ ((t * (1 / 3) + 1.0).map("Log") * -degrees).map("Exp")
    ) * compute_normal_pdf(t)
    mass, first, second = (tails.slice(0, n, n + 1) for n in range(3))
    is_positive = compute_heaviside(mean)
    exact_std = variance.map("Sqrt")
    bias, gain = mean.map("Relu") + exact_std * first, (is_positive - mass).map("Abs")
    remainder = second - first * first - mass * mass
    if mean.shape[1] > MAX_FULL_SERIES_WIDTH:
        higher_order_terms = [remainder.map("Sqrt")]
    else:
        square = compute_normal_pdf(t) * math.sqrt(1 / 2)
        cube = _copy_sign(square * t * math.sqrt(1 / 3), mean * -1.0)
        remainder = (remainder - square * square - cube * cube).map("Relu")
        higher_order_terms = [square, cube, _copy_sign(remainder.map("Sqrt"), t - 1.0)]
    terms = [(exact_std * term).reshape(*shape) for term in higher_order_terms]
    return Moments(bias.reshape(*shape), gain.reshape(*shape), terms)


def compute_exp_moments(mean: Value, variance: Value) -> Moments:
    """The log-normal's moments, capped so that their squares stay finite in float32."""
    variance = variance.map("Min", 20.0)
    value = (mean + variance * 0.5).map("Min", 30.0).map("Exp")
    # exp(v) − 1 − v − v²/2 cancels for small v, where its Taylor series is used instead.
    remainder = variance.map("Exp") - (1.0 + 1e-6) - variance * (variance * 0.5 + 1.0)
    remainder = remainder.map("Max", variance * variance * variance * (variance * (1 / 24) + 1 / 6))
    return Moments(value, value, [value * variance * math.sqrt(0.5), value * remainder.map("Sqrt")])


def _copy_sign(magnitude: Value, sign_source: Value) -> Value:
    return magnitude * (compute_heaviside(sign_source) * 2.0 - 1.0)


@functools.cache
def _fit_tail_polynomials() -> Array:
    """Coefficients (3, degree) of Tₙ(t)/φ(t) in the powers 1, 2, ... of 3/(t + 3)."""
    t = np.linspace(0, 12, 200)
    mills = erfcx(t / math.sqrt(2)) * math.sqrt(math.pi / 2)
    powers = (3 / (t[:, None] + 3)) ** np.arange(1, 9)
    ratios = mills, 1 - t * mills, (t * t + 1) * mills - t
    return np.array(
        [np.linalg.lstsq(powers / r[:, None], np.ones_like(t), rcond=None)[0] for r in ratios]
    )


def _build_quadrature(mean: Value, std: Value, knots: Sequence[float]) -> tuple[Value, Value]:
    """Standard scores and weights (nodes, *S) for expectations under N(mean, std²).

    Gauss–Legendre panels end at the knots, so they resolve the narrower of the Gaussian and the
    function. Image-sized layers use five Gauss–Hermite nodes, to limit memory.
    """
    graph, column = mean.graph, (-1, *(1,) * (len(mean.shape) - 1))
    if math.prod(mean.shape) > MAX_PANEL_QUADRATURE_SIZE:
        nodes, weights = (a.reshape(column) for a in np.polynomial.hermite_e.hermegauss(5))
        return graph.add_constant(nodes), graph.add_constant(weights / weights.sum())
    edges = np.array([-1e20, *sorted(knots), 1e20])[:, None]
    scores = (edges - mean.flatten_rows()) / std.flatten_rows()
    scores = scores.map("Max", -QUADRATURE_RANGE_STD).map("Min", QUADRATURE_RANGE_STD)
    nodes, weights = np.polynomial.legendre.leggauss(16)
    starts, ends = np.eye(len(edges))[:-1], np.eye(len(edges))[1:]
    unit_nodes = (nodes[:, None] + 1) / 2
    points = (np.kron(starts, 1 - unit_nodes) + np.kron(ends, unit_nodes)) @ scores
    widths = np.kron(ends - starts, weights[:, None]) @ scores
    mass = widths.map("Relu") * (points * points * -0.5).map("Exp")
    mass = mass / mass.reduce("Sum", 0)
    return points.reshape(-1, *mean.shape[1:]), mass.reshape(-1, *mean.shape[1:])
