"""Planar motion models over position, velocity and acceleration, each as (x, y).

A model has m modes, between which the target switches as a Markov chain.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from ql_tracker.filtering.kalman import Transition
from ql_tracker.filtering.state_layout import StateLayout
from ql_tracker.gaussian import Array

MOTION_LAYOUT = StateLayout(position=2, velocity=2, acceleration=2)
MIN_HEADING_SPEED = 0.7
"""m/s. Below this speed the heading is undefined, and a maneuver may have any direction."""
STATIONARY_DIFFUSION = 1e-4
"""m²/s: the position's process noise in `StationaryModel`."""
AGILE_TIME_CONSTANT = 1.0
"""Seconds: the correlation time of the acceleration in the agile mode."""

_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(8)
_IDENTITY, _MODE_IDENTITY = np.eye(2), np.eye(4)
_QUARTER_ROTATION = np.array([[0.0, -1.0], [1.0, 0.0]])
_VELOCITY, _ACCELERATION = map(MOTION_LAYOUT.get_slice, ("velocity", "acceleration"))
_CONSTANT_VELOCITY_MODE, _SPEED_CHANGE_MODE, _TURN_MODE, _AGILE_MODE = range(4)


class MotionModel(Protocol):
    """The dynamics of a target."""

    @property
    def mode_probabilities(self) -> Array:
        """The stationary probability (m,) of each mode."""

    @property
    def acceleration_variances(self) -> Array:
        """The variance (m,) of a new target's acceleration in each mode."""

    def get_mode_transition_matrix(self, dt: float) -> Array:
        """Return the probabilities (m, m) of switching from row to column within `dt` seconds."""

    def build_transition(self, dt: float, means: Array) -> Transition:
        """Return the transitions (..., m, 6, 6) over `dt` seconds at `means` (..., m, 6)."""


def build_singer_transition(dt: float, time_constant: float, variance: float) -> Transition:
    """Return one axis (3, 3) of Singer's model: the acceleration is a Gauss–Markov process."""
    # The response to a unit acceleration, at the quadrature nodes and at dt.
    times = np.append(_QUADRATURE_NODES + 1, 2) * (dt / 2)
    decay = -np.expm1(-times / time_constant)
    velocity = time_constant * decay
    response = np.stack([time_constant * (times - velocity), velocity, 1 - decay])
    integral = (response[:, :-1] * _QUADRATURE_WEIGHTS) @ response[:, :-1].T
    matrix = np.column_stack([[1, 0, 0], [dt, 1, 0], response[:, -1]])
    return Transition(matrix, integral * (variance * dt / time_constant))


def build_constant_velocity_transition(
    dt: float, noise_density: float, acceleration_variance: float
) -> Transition:
    """Return one axis (3, 3) whose velocity variance grows by `noise_density` per second.

    The acceleration has no effect. It is redrawn in each step, as the prior of a maneuver.
    """
    noise = noise_density * np.array([[dt**3 / 3, dt**2 / 2, 0], [dt**2 / 2, dt, 0], [0, 0, 0]])
    noise[-1, -1] = acceleration_variance
    return Transition(np.array([[1, dt, 0], [0, 1, 0], [0, 0, 0]]), noise)


def expand_to_plane(axis_matrix: Array) -> Array:
    """Return the matrix (2k, 2k) that applies `axis_matrix` (k, k) to x and to y."""
    return np.kron(axis_matrix, _IDENTITY)


@dataclass(frozen=True)
class ImmManeuverModel:
    """Four modes: constant velocity, speed change, coordinated turn, and agile in any direction.

    Each mode is Singer's model along its active directions, and constant velocity along the others.
    """

    acceleration_std: float
    """Of an ordinary maneuver, m/s²."""
    time_constant: float = 25.0
    """The correlation time of that acceleration, s."""
    agile_acceleration_scale: float = 2.5
    """The agile mode's acceleration std, as a multiple of `acceleration_std`."""
    velocity_noise_ratio: float = 0.003
    """The constant-velocity noise density, as a multiple of the acceleration's variance."""
    mode_resample_time: float = 2.0
    """The mean time between two draws of the mode, s."""
    stationary_distribution: tuple[float, ...] = (0.3, 0.42, 0.27, 0.01)

    @property
    def mode_probabilities(self) -> Array:
        return np.array(self.stationary_distribution)

    @property
    def acceleration_variances(self) -> Array:
        return (self.acceleration_std * np.array([1, 1, 1, self.agile_acceleration_scale])) ** 2

    def get_mode_transition_matrix(self, dt: float) -> Array:
        retention = math.exp(-dt / self.mode_resample_time)
        return retention * _MODE_IDENTITY + (1 - retention) * self.mode_probabilities

    def build_transition(self, dt: float, means: Array) -> Transition:
        batch_shape, min_squared_speed = means.shape[:-1], MIN_HEADING_SPEED**2
        velocity = means[..., _SPEED_CHANGE_MODE:_AGILE_MODE, _VELOCITY]
        squared_speed = (velocity * velocity).sum(-1)[..., None, None]
        along_track = velocity[..., None] * velocity[..., None, :]
        along_track /= np.maximum(squared_speed, min_squared_speed)
        # The projector onto each mode's active directions.
        active = np.zeros((*batch_shape, 2, 2))
        active[..., _SPEED_CHANGE_MODE:_AGILE_MODE, :, :] = np.where(
            squared_speed < min_squared_speed, _IDENTITY, along_track
        )
        active[..., _TURN_MODE:, :, :] = _IDENTITY - active[..., _TURN_MODE:, :, :]
        inactive, increment = _build_axis_transitions(self, round(dt, 6))
        increment = increment * active[..., None, None, :, None, :]
        stacked = inactive + increment.reshape(*batch_shape, *inactive.shape)
        matrix, noise = stacked[..., 0, :, :], stacked[..., 1, :, :]
        # In a turn the acceleration rotates with the velocity.
        left = velocity[..., -1, :] @ _QUARTER_ROTATION.T
        lateral = (left * means[..., _TURN_MODE, _ACCELERATION]).sum(-1)[..., None, None]
        angle = lateral * dt / (squared_speed[..., -1, :, :] + min_squared_speed)
        rotation = np.cos(angle) * _IDENTITY + np.sin(angle) * _QUARTER_ROTATION
        rows = matrix[..., _TURN_MODE, _ACCELERATION, :]
        rows[:] = rotation @ rows
        return Transition(matrix, noise)


@lru_cache(64)
def _build_axis_transitions(model: ImmManeuverModel, dt: float) -> tuple[Array, Array]:
    """Return F and Q (2, 6, 6) of constant velocity, and each mode's increment per active axis."""
    ordinary, *_, agile = model.acceleration_variances
    noise_density = model.velocity_noise_ratio * ordinary
    inactive = np.array(build_constant_velocity_transition(dt, noise_density, ordinary))
    active: Array = np.array(
        [build_singer_transition(dt, model.time_constant, ordinary)] * _AGILE_MODE
        + [build_singer_transition(dt, AGILE_TIME_CONSTANT, agile)]
    )
    return expand_to_plane(inactive), (active - inactive)[..., None, :, None]


class _SingleModeModel:
    mode_probabilities = np.ones(1)
    acceleration_variances = np.zeros(1)

    def get_mode_transition_matrix(self, dt: float) -> Array:
        return np.ones((1, 1))


@dataclass(frozen=True)
class StationaryModel(_SingleModeModel):
    """A parked target: zero velocity, and a position that diffuses by `STATIONARY_DIFFUSION`."""

    def build_transition(self, dt: float, means: Array) -> Transition:
        position = np.diag(MOTION_LAYOUT.build_mask("position"))
        return Transition(position, STATIONARY_DIFFUSION * dt * position)


@dataclass(frozen=True)
class DiscreteLinearModel(_SingleModeModel):
    """Known linear dynamics in discrete time, with any number of states per axis."""

    step: float
    """Seconds."""
    matrix: tuple[float, ...]
    """The transition of one step on one axis, row-major."""
    variances: tuple[float, ...]
    """The process noise of one step."""

    def build_transition(self, dt: float, means: Array | None = None) -> Transition:
        return _repeat_transition(self, max(1, round(dt / self.step)))


@lru_cache(64)
def _repeat_transition(model: DiscreteLinearModel, step_count: int) -> Transition:
    if step_count == 1:
        matrix = np.reshape(model.matrix, (len(model.variances), -1))
        return Transition(expand_to_plane(matrix), expand_to_plane(np.diag(model.variances)))
    first = _repeat_transition(model, step_count // 2)
    second = _repeat_transition(model, step_count - step_count // 2)
    return Transition(
        second.matrix @ first.matrix, second.matrix @ first.noise @ second.matrix.T + second.noise
    )
