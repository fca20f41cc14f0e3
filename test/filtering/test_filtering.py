import itertools

import numpy as np
import pytest
from filterpy.kalman import (
    ExtendedKalmanFilter,
    JulierSigmaPoints,
    KalmanFilter,
    UnscentedKalmanFilter,
)
from numpy.testing import assert_allclose
from scipy.linalg import expm

from ql_tracker.filtering import kalman
from ql_tracker.filtering.association import compute_lbp_messages
from ql_tracker.filtering.kalman import Transition
from ql_tracker.filtering.linearization import (
    LINEARIZERS,
    linearize_cubature,
    linearize_stochastic,
    linearize_taylor,
    linearize_unscented,
)
from ql_tracker.filtering.motion import (
    DiscreteLinearModel,
    ImmManeuverModel,
    build_singer_transition,
)
from ql_tracker.gaussian import Gaussian, multiply_matrix_vector, reduce_mixture

F = np.eye(4) + 0.5 * np.eye(4, k=2)
Q, R = 0.05 * np.eye(4), np.diag([0.3, 0.01])
H = np.array([[1, 0.2, 0, 0], [0, 1, 0, 0.5]])
PRIOR = Gaussian(np.array([6.0, 3, 0.5, 0.2]), np.diag([2.0, 3, 1, 1]) + 0.3)


class Linear:
    def __call__(self, x):
        return x @ H.T

    def differentiate(self, x):
        return self(x), np.broadcast_to(H, (*x.shape[:-1], 2, 4))


class RangeBearing:
    def __call__(self, x):
        return np.stack([np.hypot(x[..., 0], x[..., 1]), np.arctan2(x[..., 1], x[..., 0])], -1)

    def differentiate(self, x):
        return self(x), np.stack([(self(x + d) - self(x - d)) / 2e-6 for d in 1e-6 * np.eye(4)], -1)


def initialize_filter(reference_filter):
    (
        reference_filter.x,
        reference_filter.P,
        reference_filter.F,
        reference_filter.Q,
        reference_filter.R,
    ) = PRIOR.mean.copy(), PRIOR.covariance.copy(), F, Q, R
    return reference_filter


def assert_gaussian_equal(actual, mean, covariance):
    assert_allclose(actual.mean, mean, atol=1e-7)
    assert_allclose(actual.covariance, covariance, atol=1e-7)


@pytest.mark.parametrize("name", LINEARIZERS)
def test_linear_filter_and_smoother_match_filterpy(name, rng):
    measurements = rng.normal(5, 1, (20, 2))
    reference_filter = initialize_filter(KalmanFilter(4, 2))
    reference_filter.H = H
    means, covariances, *_ = reference_filter.batch_filter(measurements)
    state, steps = PRIOR, []
    for y, mean, covariance in zip(measurements, means, covariances, strict=True):
        predicted = kalman.predict_state(state, Transition(F, Q))
        state = kalman.update_state(
            predicted, LINEARIZERS[name](Linear(), predicted), Gaussian(y, R)
        )
        steps.append((predicted, state))
        assert_gaussian_equal(state, mean, covariance)
    for (predicted, _), (_, earlier) in itertools.pairwise(reversed(steps)):
        state = kalman.smooth_rts_step(earlier, earlier.covariance @ F.T, predicted, state)
    means, covariances, *_ = reference_filter.rts_smoother(means, covariances)
    assert_gaussian_equal(state, means[0], covariances[0])


@pytest.mark.parametrize(
    ("linearizer", "kappa"),
    [(linearize_unscented, 1), (linearize_cubature, 0), (linearize_taylor, None)],
)
def test_nonlinear_filters_match_filterpy(linearizer, kappa, rng):
    h, state = RangeBearing(), PRIOR
    if kappa is None:
        reference_filter, extra = (
            initialize_filter(ExtendedKalmanFilter(4, 2)),
            (lambda x: h.differentiate(x)[1], h),
        )
    else:
        points = JulierSigmaPoints(4, kappa)
        reference_filter, extra = (
            initialize_filter(UnscentedKalmanFilter(4, 2, 1, h, lambda x, _: F @ x, points)),
            (),
        )
    for y in rng.normal([8, 0.5], [0.5, 0.1], (10, 2)):
        reference_filter.predict()
        if kappa is not None:  # FilterPy would reuse the points from before the process noise.
            reference_filter.sigmas_f = points.sigma_points(reference_filter.x, reference_filter.P)
        reference_filter.update(y, *extra)
        state = kalman.predict_state(state, Transition(F, Q))
        state = kalman.update_state(state, linearizer(h, state), Gaussian(y, R))
        assert_gaussian_equal(state, reference_filter.x, reference_filter.P)


def test_stochastic_linearization_gives_the_expected_jacobian(rng):
    prior = Gaussian(PRIOR.mean, PRIOR.covariance / 2)
    values, jacobians = RangeBearing().differentiate(rng.multivariate_normal(*prior, 400_000))
    actual, tangent = (
        linearize_stochastic(RangeBearing(), prior),
        linearize_taylor(RangeBearing(), prior),
    )
    for part, truth in enumerate([values.mean(0), jacobians.mean(0)]):
        assert np.abs(actual[part] - truth).max() < 0.2 * np.abs(tangent[part] - truth).max()


def test_pda_update_matches_the_mixture_moments(rng):
    measurements = Gaussian(rng.normal(5, 2, (3, 2)), R * np.array([1, 2, 5.0])[:, None, None])
    weights, model = np.array([0.5, 0.2, 0.1]), kalman.build_linear_model(H, PRIOR)
    cases = [kalman.update_state(PRIOR, model, measurements.select_batch(j)) for j in range(3)] + [
        PRIOR
    ]
    mixture = reduce_mixture(
        Gaussian(*map(np.array, zip(*cases, strict=True))), np.append(weights, 0.2)[None]
    )
    actual = kalman.update_pda(
        PRIOR, kalman.compute_innovation(PRIOR, model, measurements), weights
    )
    assert_gaussian_equal(actual, *mixture.select_batch(0))


def test_consider_update_matches_the_joseph_form():
    consider_mask, y = np.array([0, 1, 0, 1.0]), np.array([4.0, 5])
    mean, covariance = PRIOR
    gain = (1 - consider_mask[:, None]) * (
        covariance @ H.T @ np.linalg.inv(H @ covariance @ H.T + R)
    )
    complement = np.eye(4) - gain @ H
    innovation = kalman.compute_innovation(
        PRIOR, kalman.build_linear_model(H, PRIOR), Gaussian(y, R).select_batch(None)
    )
    actual = kalman.update_pda(PRIOR, innovation, np.ones(1), consider_mask)
    assert_gaussian_equal(
        actual,
        mean + gain @ (y - H @ mean),
        complement @ covariance @ complement.T + gain @ R @ gain.T,
    )


@pytest.mark.parametrize("dt", [1e-4, 1 / 30, 2.0])
def test_singer_transition_matches_van_loan(dt):
    a = np.eye(3, k=1) - np.diag([0, 0, 1 / 5])
    van_loan = expm(np.block([[-a, np.diag([0, 0, 2 * 4 / 5])], [0 * a, a.T]]) * dt)
    matrix, noise = build_singer_transition(dt, time_constant=5, variance=4)
    assert_allclose(matrix, van_loan[3:, 3:].T, rtol=1e-6, atol=1e-14)
    assert_allclose(noise, matrix @ van_loan[:3, 3:], rtol=1e-5, atol=1e-18)


def test_each_mode_predicts_its_trajectory():
    model, means = ImmManeuverModel(2.0, time_constant=1e4), np.tile([0, 0, 10, 0, -1, 2.0], (4, 1))
    for _ in range(100):
        transition = model.build_transition(0.02, means)
        assert np.linalg.eigvalsh(transition.noise).min() > -1e-12
        means = multiply_matrix_vector(transition.matrix, means)
    on_circle = [50 * np.sin(0.4), 50 * (1 - np.cos(0.4))]
    assert_allclose(means[:3, :2], [[20, 0], [18, 0], on_circle], atol=0.02)


def test_repeated_transition_matches_single_steps():
    model, state = DiscreteLinearModel(0.25, (0.9, 0.25, -0.05, 0.9), (1, 2)), PRIOR
    for _ in range(11):
        state = kalman.predict_state(state, model.build_transition(0.25))
    assert_gaussian_equal(kalman.predict_state(PRIOR, model.build_transition(2.75)), *state)


def compute_marginals(odds):
    weighted = odds * compute_lbp_messages(odds, np.indices(odds.shape)[1])
    return weighted / (1 + weighted.sum(1, keepdims=True))


def enumerate_marginals(odds):
    """Sum over every assignment of tracks to distinct measurements, or to none (-1)."""
    track_count, measurement_count = odds.shape
    padded, totals = (
        np.c_[odds, np.ones(track_count)],
        np.zeros((track_count, measurement_count + 1)),
    )
    for assignment in itertools.product(range(-1, measurement_count), repeat=track_count):
        assigned = [index for index in assignment if index >= 0]
        if len(set(assigned)) == len(assigned):
            totals[range(track_count), assignment] += padded[range(track_count), assignment].prod()
    return totals[:, :-1] / totals.sum(1, keepdims=True)


def test_association_marginals_are_exact_on_a_tree():
    odds = np.array([[30.0, 2, 0], [0, 5, 8], [0, 0, 3]])
    assert_allclose(compute_marginals(odds), enumerate_marginals(odds), atol=1e-9)


def test_association_marginals_approximate_enumeration_on_a_graph_with_loops(rng):
    errors, independent_errors = [], []
    for odds in np.exp(rng.normal(0, 1.5, (40, 4, 4))):
        expected = enumerate_marginals(odds)
        errors.append(np.abs(compute_marginals(odds) - expected).max())
        independent = odds / (1 + odds.sum(1, keepdims=True))
        independent_errors.append(np.abs(independent - expected).max())
    assert np.mean(errors) < 0.02
    assert max(errors) < 0.05
    assert np.mean(errors) < np.mean(independent_errors) / 10
