"""The paper's drone: known linear dynamics, of which the odometry is a measurement."""

import numpy as np

from ql_tracker.filtering import kalman
from ql_tracker.filtering.kalman import Transition
from ql_tracker.filtering.motion import DiscreteLinearModel
from ql_tracker.gaussian import Gaussian
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.platform import PlatformState
from ql_tracker.tracking.process_model import OdometryDroneModel


class LinearDroneModel(OdometryDroneModel):
    """A `DroneModel` that filters the horizontal position and velocity."""

    def __init__(self, layout: TrackLayout, dynamics: DiscreteLinearModel) -> None:
        super().__init__(layout)
        self._dynamics = dynamics
        self._indices = layout.get_indices("drone_xy", "drone_velocity")
        self._measurement_matrix = layout.identity[self._indices]

    def adapt_transition(self, transition: Transition, dt: float, platform: PlatformState) -> None:
        matrix, noise = transition
        if not dt:
            super().adapt_transition(transition, dt, platform)
            return
        block = np.ix_(self._indices, self._indices)
        matrix[self._indices] = noise[self._indices] = noise[:, self._indices] = 0
        matrix[block], noise[block] = self._dynamics.build_transition(dt)

    def apply_input(self, state: Gaussian, dt: float, platform: PlatformState) -> None:
        if dt:
            state.mean[..., self._layout.drone_z] += platform.body.position[2]
        else:
            super().apply_input(state, dt, platform)

    def update_state(self, state: Gaussian, dt: float, platform: PlatformState) -> Gaussian:
        if not dt:
            return state
        odometry = Gaussian(
            np.append(platform.body.position[:2], platform.velocity[:2]),
            np.diag([*platform.white_variance[:2], *[platform.velocity_variance] * 2]),
        )
        matrix = self._measurement_matrix[:, : state.mean.shape[-1]]
        return kalman.update_state(state, kalman.build_linear_model(matrix, state), odometry)
