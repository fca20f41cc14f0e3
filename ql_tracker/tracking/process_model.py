"""The process model: the transition of the whole state from one scan to the next."""

import math
from typing import Protocol

import numpy as np

from ql_tracker.filtering.kalman import Transition, predict_state
from ql_tracker.filtering.motion import MotionModel, StationaryModel
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.odometry_reset import OdometryReset
from ql_tracker.tracking.platform import PlatformState

SHIFT_ERROR_FRACTION = 0.15
"""The std that a change of the calibration adds to a position, as a fraction of its shift."""
SHIFT_VELOCITY_RATE = 0.3
"""1/s. The same for the velocity."""
HEIGHT_DIFFUSION_TIME = 0.01
"""Seconds. Times the squared speed, it is the growth per second of an own height's variance."""
DORMANT_SPEED_STD = 0.3
"""m/s. The prior of a parked object's velocity when it comes into view again."""
RESET_POSITION_STD = 0.5
"""m. The error that an odometry reset adds to a target, besides its vertical step."""
MAX_RESET_HEIGHT_STEP = 100.0

_IDENTITY = np.eye(2)


class DroneModel(Protocol):
    """How the odometry determines the drone's horizontal states. `dt` is 0 in the first step."""

    def adapt_transition(self, transition: Transition, dt: float, platform: PlatformState) -> None:
        """Write the drone's dynamics into the platform states' `transition`."""

    def apply_input(self, state: Gaussian, dt: float, platform: PlatformState) -> None:
        """Add the odometry to the mean of a predicted `state`, in place."""

    def update_state(self, state: Gaussian, dt: float, platform: PlatformState) -> Gaussian:
        """Apply the odometry as a measurement."""


class OdometryDroneModel:
    """The drone is at the odometry's position, minus white noise."""

    def __init__(self, layout: TrackLayout) -> None:
        self._layout = layout

    def adapt_transition(self, transition: Transition, dt: float, platform: PlatformState) -> None:
        velocity = self._layout.drone_velocity
        if velocity.stop > velocity.start:
            transition.noise[velocity, velocity] = platform.velocity_variance * _IDENTITY

    def apply_input(self, state: Gaussian, dt: float, platform: PlatformState) -> None:
        state.mean[..., self._layout.drone_position] += platform.body.position
        velocity = state.mean[..., self._layout.drone_velocity]
        velocity[:] = platform.velocity[: velocity.shape[-1]]

    def update_state(self, state: Gaussian, dt: float, platform: PlatformState) -> Gaussian:
        return state


class ProcessModel:
    """Combines the drone's model, the detector's Gauss–Markov bias and the target's motion."""

    def __init__(
        self, layout: TrackLayout, drone: DroneModel, target: MotionModel, bias_time: float
    ) -> None:
        self.drone, self.target, self._layout, self._bias_time = drone, target, layout, bias_time
        speed_variance = DORMANT_SPEED_STD**2 * (len(target.mode_probabilities) > 1)
        self._dormant_noise = np.diag(np.repeat([0, speed_variance, 0], 2))
        self._identity = layout.identity[layout.platform, layout.platform]
        self._bias_projector = self._identity * layout.build_mask("detector_bias")[layout.platform]

    def build_platform_transition(
        self, dt: float, bias_variance: float, platform: PlatformState
    ) -> Transition:
        """Return the platform states' transition over `dt` seconds, or their prior if `dt` is 0."""
        retention = math.exp(-(dt or math.inf) / self._bias_time)
        variances = np.zeros(len(self._identity))
        variances[self._layout.pose] = platform.white_variance
        variances[self._layout.detector_bias] = (1 - retention**2) * bias_variance
        transition = Transition(self._bias_projector * retention, self._identity * variances)
        self.drone.adapt_transition(transition, dt, platform)
        return transition

    def build_track_transition(
        self, common: Transition, dt: float, states: Gaussian, is_dormant: Array | None = None
    ) -> Transition:
        """Return the transitions (t, m, n, n) of tracks, given the platform's `common` one."""
        platform, target, height = self._layout.platform, self._layout.target, self._layout.target_z
        matrix, noise = np.zeros((2, *states.covariance.shape))
        matrix[..., platform, platform], noise[..., platform, platform] = common
        motion = self.target.build_transition(dt, states.mean[..., target])
        matrix[..., target, target], noise[..., target, target] = motion
        # An own height changes with the slope of the ground that the target crosses.
        squared_speed = np.square(states.mean[..., None, self._layout.target_velocity]).sum(-1)
        matrix[..., height, height] = 1
        noise[..., height, height] = (HEIGHT_DIFFUSION_TIME * dt * squared_speed)[..., None]
        if is_dormant is not None and is_dormant.any():
            stationary = StationaryModel().build_transition(dt, states.mean)
            matrix[is_dormant, :, target, target] = stationary.matrix
            noise[is_dormant, :, target, target] = stationary.noise + self._dormant_noise
        return Transition(matrix, noise)

    def predict_state(
        self, state: Gaussian, transition: Transition, dt: float, platform: PlatformState
    ) -> Gaussian:
        """Apply `transition` and the odometry's input."""
        state = predict_state(state, transition)
        self.drone.apply_input(state, dt, platform)
        return state

    def rescale_bias(self, state: Gaussian, scale: float, added_variance: float) -> Gaussian:
        """Multiply the detector's bias by `scale`, and add white noise to it."""
        bias, mean, covariance = (
            self._layout.detector_bias,
            state.mean.copy(),
            state.covariance.copy(),
        )
        if scale < 1:
            mean[..., bias] *= scale
            covariance[..., bias, :] *= scale
            covariance[..., bias] *= scale
        covariance[..., bias, bias] += added_variance * _IDENTITY
        return Gaussian(mean, covariance)

    def shift_targets(self, states: Gaussian, shifts: Array) -> Gaussian:
        """Displace the targets of `states` (t, m) by `shifts` (t, 3), which are linearized."""
        layout, squared_lengths = self._layout, np.square(shifts).sum(1)[:, None]
        variances = np.zeros((len(shifts), layout.size))
        variances[:, layout.target_xy] = SHIFT_ERROR_FRACTION**2 * squared_lengths
        variances[:, layout.target_velocity] = SHIFT_VELOCITY_RATE**2 * squared_lengths
        return Gaussian(
            states.mean + (shifts @ layout.position_matrix)[:, None],
            states.covariance + variances[:, None, None] * layout.identity,
        )

    def apply_odometry_reset(self, state: Gaussian, reset: OdometryReset) -> Gaussian:
        """Return `state` in the odometry's new frame. Only the target's position gains variance."""
        layout = self._layout
        cos, sin = math.cos(reset.yaw_delta), math.sin(reset.yaw_delta)
        rotation = np.array([[cos, -sin], [sin, cos]])
        matrix, (noise, shift) = layout.identity.copy(), np.zeros((2, layout.size))
        for block in (layout.target, layout.drone_xy, layout.drone_velocity):
            matrix[block, block] = np.kron(np.eye((block.stop - block.start) // 2), rotation)
        translation = reset.new_position[:2] - rotation @ reset.old_position[:2]
        shift[layout.target_xy] = shift[layout.drone_xy] = translation
        shift[layout.target_z] = height_step = reset.new_position[2] - reset.old_position[2]
        height_error = min(abs(height_step), MAX_RESET_HEIGHT_STEP)
        noise[layout.target_xy] = (RESET_POSITION_STD + height_error) ** 2
        used = slice(state.mean.shape[-1])
        mean, covariance = predict_state(
            state, Transition(matrix[used, used], np.diag(noise[used]))
        )
        return Gaussian(mean + shift[used], covariance)
