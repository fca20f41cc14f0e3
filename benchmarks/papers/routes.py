"""A vehicle's routes, repeating or random, and the default motion model's track of them."""

import itertools
from collections.abc import Iterator

import numpy as np

from ql_tracker.filtering import imm, kalman
from ql_tracker.filtering.motion import ImmManeuverModel
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.sim import vehicle_trajectory
from ql_tracker.tracking.settings import TargetSettings

STEP_S = 0.2
POSITION_STD = 0.1
"""Of each measured position, m."""
MODEL = ImmManeuverModel(TargetSettings().acceleration)
_TICKS_PER_STEP = round(STEP_S * vehicle_trajectory.TICK_RATE_HZ)


def generate_random_route(rng: np.random.Generator, steps: int) -> Array:
    """The simulator's drive, as positions (steps, 2)."""
    states = itertools.islice(
        vehicle_trajectory.generate_vehicle_trajectory(rng, 12.0, 3.0),
        0,
        steps * _TICKS_PER_STEP,
        _TICKS_PER_STEP,
    )
    return np.array([[m.position.real, m.position.imag] for m in states])


def generate_repeating_route(rng: np.random.Generator, steps: int) -> Array:
    """A circuit of four equal legs of that drive, each from one stop over a turn to the next.

    The speed of each leg varies by 5%.
    """
    states = next(_iter_turning_legs(rng))
    leg = np.array([state.position for state in states])
    turn = 1j * np.sign(states[-1].heading - states[0].heading)
    lap = np.cumsum(np.concatenate([np.diff(leg) * turn**side for side in range(4)]))
    speed_factor = rng.normal(1, 0.05, steps).repeat(len(leg) // _TICKS_PER_STEP)[:steps]
    ticks = np.cumsum(speed_factor) * _TICKS_PER_STEP % len(lap)
    positions = np.interp(ticks, np.arange(len(lap)), lap - lap.mean())
    return np.column_stack([positions.real, positions.imag])


def _iter_turning_legs(rng: np.random.Generator) -> Iterator[list[vehicle_trajectory.VehicleState]]:
    """Stretches from one start to the next that hold exactly one turn."""
    leg: list[vehicle_trajectory.VehicleState] = []
    for previous, state in itertools.pairwise(
        vehicle_trajectory.generate_vehicle_trajectory(rng, 12.0, 3.0)
    ):
        if previous.velocity == 0 != state.velocity:
            if leg and np.isclose(abs(state.heading - leg[0].heading), np.pi / 2):
                yield leg
            leg = [state]
        elif leg:
            leg.append(state)


class ImmPositionFilter:
    """The tracker's interacting multiple-model filter, on measured positions alone."""

    def __init__(self, position: Array) -> None:
        variances = [
            [POSITION_STD**2, TargetSettings().speed ** 2, a] for a in MODEL.acceleration_variances
        ]
        covariances = np.repeat(variances, 2, axis=1)[..., None] * np.eye(6)
        self._states = Gaussian(np.tile(np.pad(position, (0, 4)), (len(variances), 1)), covariances)
        self._modes = MODEL.mode_probabilities

    def update_position(self, position: Array) -> Array:
        """Predict one step, update, and return the position, velocity and acceleration (6,)."""
        states, modes = _predict_modes(self._states, self._modes)
        measured = Gaussian(position[None], POSITION_STD**2 * np.eye(2)[None])
        innovation = kalman.compute_innovation(
            states, kalman.build_linear_model(np.eye(2, 6), states), measured
        )
        self._states = kalman.update_pda(states, innovation, np.ones((len(modes), 1)))
        likelihood = innovation.log_likelihood[:, 0]
        modes = modes * np.exp(likelihood - likelihood.max())
        self._modes = modes / modes.sum()
        return self._modes @ self._states.mean

    def predict_position(self, steps: int) -> Gaussian:
        """The position after `steps` with no measurement."""
        states, modes = self._states, self._modes
        for _ in range(steps):
            states, modes = _predict_modes(states, modes)
        return imm.combine_modes(states, modes).get_marginal(slice(2))


def _predict_modes(states: Gaussian, modes: Array) -> tuple[Gaussian, Array]:
    mixed, modes = imm.mix_modes(states, modes, MODEL.get_mode_transition_matrix(STEP_S))
    return kalman.predict_state(mixed, MODEL.build_transition(STEP_S, mixed.mean)), modes
