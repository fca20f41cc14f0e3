"""The slides' recurrent perceptron learns a target's motion, to predict through an occlusion.

It reads the track's position, velocity and acceleration, and gives how far the target will be,
after two seconds, from where its velocity points. Its label is the track two seconds later.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from benchmarks.markdown import format_table
from benchmarks.papers import routes
from benchmarks.papers.rmlp import KalmanTrainer, RecurrentPerceptron
from ql_tracker.evaluation.metrics import bootstrap_mean
from ql_tracker.gaussian import CHI2_95, Array, Gaussian

OCCLUSION_STEP_COUNT = 10
"""The occlusion's length in steps."""
STEPS, TRIAL_INTERVAL = 3000, 5
"""A route's length, and the steps between two trial occlusions."""
UNITS = 20
DEFAULT = "Default motion model"
ROUTES = {"Repeating": routes.generate_repeating_route, "Random": routes.generate_random_route}
SCALES = np.repeat([60.0, 6.0, 2.0], 2)
ERROR_AVERAGING_STEP_COUNT = 400
"""The steps over which the ellipse averages past errors."""


class Training(NamedTuple):
    """The filter's settings, chosen on routes with seeds from 500,000."""

    decoupled: bool
    prior: float
    drift: float
    noise: float


TRAININGS = {
    "Perceptron, full filter": Training(False, 1.0, 1e-6, 30.0),
    "Perceptron, decoupled filter": Training(True, 1.0, 1e-6, 30.0),
}


def track_route(route: Array, rng: np.random.Generator) -> tuple[Array, Gaussian]:
    """The track (steps, 6) of a route, and the default model's forecasts at each trial."""
    measured = route + rng.normal(0, routes.POSITION_STD, route.shape)
    position_filter, track, forecasts = routes.ImmPositionFilter(measured[0]), [], []
    for step, position in enumerate(measured[:STEPS]):
        track.append(position_filter.update_position(position))
        if step % TRIAL_INTERVAL == 0:
            forecasts.append(position_filter.predict_position(OCCLUSION_STEP_COUNT))
    return np.array(track), Gaussian(*map(np.array, zip(*forecasts, strict=True)))


def train_online(track: Array, training: Training, rng: np.random.Generator) -> Gaussian:
    """The perceptron's forecasts at each trial, each from the track up to then."""
    network = RecurrentPerceptron(6, UNITS, 2, rng)
    trainer = KalmanTrainer(network, *training[:3])
    constant_velocity_forecast = track[:, :2] + OCCLUSION_STEP_COUNT * routes.STEP_S * track[:, 2:4]
    predictions, forecasts, error_covariance = [], [], np.eye(2)
    for step, state in enumerate(track):
        if step >= OCCLUSION_STEP_COUNT:
            earlier, desired = (
                predictions.pop(0),
                state[:2] - constant_velocity_forecast[step - OCCLUSION_STEP_COUNT],
            )
            error = desired - earlier.output
            error_covariance += (np.outer(error, error) - error_covariance) / min(
                step, ERROR_AVERAGING_STEP_COUNT
            )
            trainer.update_weights(earlier, desired, training.noise * np.eye(2))
        predictions.append(prediction := network.advance(state / SCALES))
        if step % TRIAL_INTERVAL == 0:
            forecasts.append(
                (
                    constant_velocity_forecast[step] + prediction.output,
                    error_covariance + trainer.output_covariance(prediction),
                )
            )
    return Gaussian(*map(np.array, zip(*forecasts, strict=True)))


def compute_metrics(forecasts: Gaussian, route: Array) -> Array:
    """Each trial's squared error, whether it is covered, and its negative log-likelihood."""
    truth = route[OCCLUSION_STEP_COUNT::TRIAL_INTERVAL]
    error = np.square(forecasts.mean - truth).sum(1)
    return np.array(
        [
            error,
            forecasts.compute_squared_mahalanobis(truth) <= CHI2_95,
            -forecasts.compute_log_density(truth),
        ]
    )


def draw_figure(path: Path, quick: bool) -> str:
    figure, rows = Figure(figsize=(11, 7.5), layout="constrained"), []
    for (route_axes, error_axes), (route_type, generate_route) in zip(
        figure.subplots(2, 2).T, ROUTES.items(), strict=True
    ):
        metrics = {name: [] for name in (DEFAULT, *TRAININGS)}
        for seed in range(3 if quick else 12):
            rng = np.random.default_rng(seed)
            route = generate_route(rng, STEPS + OCCLUSION_STEP_COUNT)
            track, forecasts = track_route(route, rng)
            metrics[DEFAULT].append(compute_metrics(forecasts, route))
            for name, training in TRAININGS.items():
                metrics[name].append(compute_metrics(train_online(track, training, rng), route))
        route_axes.plot(*route.T, "k", lw=0.6)
        route_axes.set(
            title=f"{route_type}: the last route", xlabel="x (m)", ylabel="y (m)", aspect="equal"
        )
        for name, results in metrics.items():
            errors = np.array(results)[:, 0]
            by_minute = np.sqrt(errors.reshape(len(errors), 10, -1).mean((0, 2)))
            error_axes.plot(np.arange(1, 11), by_minute, "o-", label=name)
            late = np.array(results)[..., errors.shape[1] // 2 :].swapaxes(0, 1)
            error, covered, negative_log_likelihood = map(bootstrap_mean, late)
            rows.append(
                [
                    f"{route_type}: {name}",
                    f"{error.compute_sqrt():.2f}",
                    f"{covered:.0%}",
                    f"{negative_log_likelihood:.2f}",
                ]
            )
        error_axes.set(
            xlabel="minute of the track", ylabel="RMSE after 2 s unseen (m)", ylim=(0, None)
        )
    error_axes.legend()
    figure.savefig(path, dpi=100)
    header = "Minutes 6–10", "RMSE (m)", "In the 95% ellipse", "Negative log-likelihood"
    return format_table(header, rows)
