"""The state of the calibration filter, an extended Kalman filter (EKF) over keyframes."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.platform_errors import (
    DRIFT,
    ERROR_LAYOUT,
    FOCAL,
    INSTALLATION,
    MOUNT,
    READOUT,
    CameraView,
    compute_point_jacobian,
    correct_focal_length,
)
from ql_tracker.filtering.state_layout import StateLayout
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.terrain import Terrain, TerrainPrior

INSTALLATION_TIME_CONSTANT = 20_000.0
"""Seconds in which the installation's random walk accumulates the variance of its prior."""
HEIGHT_DRIFT_STD_RATIO = 4.0
MAX_ANTICIPATED_HEIGHT_STD = 1.0
"""The height drift's std is at least its estimate, and up to this many meters that multiple."""
HEIGHT_STEP_STD_RATIO = 6.0

_FOCAL_STEP = 1e-3 * ERROR_LAYOUT.build_mask("focal")


class CalibrationPrior(NamedTuple):
    """What is known before the flight."""

    installation_mean: tuple[float, ...]
    installation_std: tuple[float, ...]
    """Both are indexed like `platform_errors.INSTALLATION`, in radians and seconds."""
    terrain: TerrainPrior
    is_terrain_referenced: bool
    """If not, the terrain's reference is the drone's first position."""
    drift_time: float
    """The correlation time of the odometry's drift, s."""
    feature_std: float
    """Of a feature's displacement between keyframes, px."""
    stamp_offset: float
    """The configured offset, s, to which the estimated one is added."""

    @property
    def installation(self) -> tuple[object, ...]:
        """The fields that describe the installation."""
        return self.installation_mean, self.installation_std, self.stamp_offset


class CalibratorLayout(StateLayout):
    """The platform's errors, two cloned poses, the terrain's support heights and the landmarks."""

    def __init__(self, support_count: int, landmark_count: int) -> None:
        # A clone is the whole pose error at a keyframe: the drift plus the white noise.
        super().__init__(
            drift=6,
            installation=6,
            previous_clone=6,
            clone=6,
            terrain=support_count,
            log_depth=landmark_count,
        )
        self.errors = self.get_slice("drift", "installation")
        self.previous_clone, self.clone = map(self.get_slice, ("previous_clone", "clone"))
        self.terrain, self.log_depth = map(self.get_slice, ("terrain", "log_depth"))
        self.previous_errors = self.get_indices("previous_clone", "installation")
        self.current_errors = self.get_indices("clone", "installation")
        """These two index the errors of each keyframe, in the order of `ERROR_LAYOUT`."""


get_layout = lru_cache(64)(CalibratorLayout)


class Keyframe(NamedTuple):
    """An image's reported view, and the pixels of the landmarks in it."""

    stamp: int
    """On the odometry's clock, without the estimated time offset."""
    view: CameraView
    camera: Camera
    pixels: Array
    """(n, 2)"""

    def unproject_landmarks(self, errors: Array, log_depths: Array) -> tuple[Array, Array]:
        """Return the landmarks' world points (n, 3), and their Jacobian (n, 3, 13).

        Its columns are the `errors`, and then each landmark's own log depth.
        """
        view = self.view.apply_corrections(errors)
        rays, ray_slopes = self.compute_rays(errors)
        line_of_sight = rays @ view.pose.rotation.T * np.exp(log_depths)[:, None]
        points = view.pose.position + line_of_sight
        jacobian = self.compute_jacobian(view, points, ray_slopes)
        points = points + jacobian[..., READOUT] * errors[READOUT]
        return points, np.concatenate([jacobian, line_of_sight[..., None]], axis=-1)

    def compute_rays(self, errors: Array) -> tuple[Array, Array]:
        """Return the landmarks' optical rays (n, 3), and their derivative by the focal error."""
        pixels = correct_focal_length(self.pixels, self.camera, errors)
        stepped = correct_focal_length(self.pixels, self.camera, errors + _FOCAL_STEP)
        rays, stepped_rays = self.camera.unproject_pixels(np.array([pixels, stepped]))
        return rays, (stepped_rays - rays) / _FOCAL_STEP[FOCAL]

    def compute_jacobian(self, view: CameraView, points: Array, ray_slopes: Array) -> Array:
        """Return `compute_point_jacobian`, with the lens distortion in its focal column."""
        jacobian, (position, rotation) = (
            compute_point_jacobian(view, self.camera, points),
            view.pose,
        )
        jacobian[..., FOCAL] = ray_slopes @ rotation.T * ((points - position) @ rotation[:, 2:])
        return jacobian


class CalibratorState(NamedTuple):
    """Immutable. Each landmark is the logarithm of its depth along its ray in the last keyframe.

    In this robocentric form, the unobservable pose and scale are directions of the state that do
    not depend on the estimate, which keeps the filter consistent. It also matches a feature
    tracker, whose error accumulates from frame to frame.
    """

    stamp: int
    gaussian: Gaussian
    drift_variance: Array
    """(6,): the stationary variance at `stamp`."""
    terrain: Terrain
    keyframe: Keyframe | None = None
    landmark_ids: Array = np.zeros(0, int)
    feature_variance: float = 0.0
    """The measured variance of a feature's displacement, px²; 0 until it has been measured."""
    white_variance_scale: float = 1.0
    """The measured factor on the odometry's white variance."""

    @classmethod
    def create_initial(
        cls, stamp: int, installation: Gaussian, terrain: TerrainPrior, drift_variance: Array
    ) -> "CalibratorState":
        """Return a state without landmarks, whose drift has its stationary distribution."""
        size = get_layout(0, 0).size
        mean, covariance = np.zeros(size), np.zeros((size, size))
        mean[INSTALLATION], covariance[INSTALLATION, INSTALLATION] = installation
        covariance[DRIFT, DRIFT] = np.diag(drift_variance)
        return cls(stamp, Gaussian(mean, covariance), drift_variance, Terrain.from_support(terrain))

    @property
    def layout(self) -> CalibratorLayout:
        """The blocks of `gaussian`."""
        return get_layout(len(self.terrain.support_points), len(self.landmark_ids))

    def replace_gaussian(self, gaussian: Gaussian) -> "CalibratorState":
        """Return the state with another `gaussian` of the same layout."""
        terrain = self.terrain._replace(support_heights=gaussian.mean[self.layout.terrain])
        return self._replace(gaussian=gaussian, terrain=terrain)

    def select_landmarks(self, indices: Array) -> "CalibratorState":
        """Marginalize all landmarks except those at `indices`."""
        start = self.layout.log_depth.start
        keyframe = self.keyframe and self.keyframe._replace(pixels=self.keyframe.pixels[indices])
        return self._replace(
            gaussian=select_variables(self.gaussian, np.r_[:start, start + indices]),
            keyframe=keyframe,
            landmark_ids=self.landmark_ids[indices],
        )

    def predict_errors(
        self, stamp: int, drift_variance: Array, prior: CalibrationPrior
    ) -> "CalibratorState":
        """Apply the time update of the drift and the installation."""
        dt, drift_variance = max(stamp - self.stamp, 0) / 1e9, drift_variance.copy()
        # A height that has drifted further than reported will go on doing so.
        height_drift = abs(self.gaussian.mean[DRIFT][2])
        anticipated = min(HEIGHT_DRIFT_STD_RATIO * height_drift, MAX_ANTICIPATED_HEIGHT_STD)
        drift_variance[2] = max(drift_variance[2], height_drift**2, anticipated**2)
        retention, noise = np.ones(len(self.gaussian.mean)), np.zeros(len(self.gaussian.mean))
        retention[DRIFT], noise[DRIFT] = compute_drift_transition(
            dt, self.drift_variance, drift_variance, prior.drift_time
        )
        noise[INSTALLATION] = np.square(prior.installation_std) * dt / INSTALLATION_TIME_CONSTANT
        covariance = self.gaussian.covariance * np.outer(retention, retention) + np.diag(noise)
        return self._replace(
            stamp=max(stamp, self.stamp),
            gaussian=Gaussian(self.gaussian.mean * retention, covariance),
            drift_variance=drift_variance,
        )

    def discount_height_step(self, view: CameraView) -> "CalibratorState":
        """Add noise to the height's drift over the step from the last keyframe to `view`.

        In level flight a drifting height looks like a tilted mount, and a real estimator's height
        can drift by a meter in seconds. This noise is a multiple of what the mount's uncertainty
        explains, so later steps outweigh such a burst, and a known mount reveals it.
        """
        assert self.keyframe
        position, rotation = view.pose
        east, north, _ = position - self.keyframe.view.pose.position
        jacobian = HEIGHT_STEP_STD_RATIO * np.array([north, -east, 0]) @ rotation
        covariance = self.gaussian.covariance.copy()
        covariance[2, 2] += jacobian @ covariance[MOUNT, MOUNT] @ jacobian
        return self._replace(gaussian=Gaussian(self.gaussian.mean, covariance))

    def forget_horizontal_drift(self) -> "CalibratorState":
        """Return the horizontal drift to its prior, and keep the clones' differences from it.

        Features measure only its increments. Inferring its level from those takes minutes of
        visual odometry, whose own error grows faster than that gains.
        """
        layout = self.layout
        rows = np.add.outer([DRIFT.start, layout.previous_clone.start, layout.clone.start], [0, 1])
        mean, covariance = self.gaussian.mean.copy(), self.gaussian.covariance.copy()
        mean[rows] -= mean[rows[0]]
        covariance[rows] -= covariance[rows[0]]
        covariance[:, rows] -= covariance[:, None, rows[0]]
        covariance[np.ix_(rows.ravel(), rows.ravel())] += np.tile(
            np.diag(self.drift_variance[:2]), (3, 3)
        )
        return self._replace(gaussian=Gaussian(mean, covariance))

    def clone_pose(self, white_variance: Array) -> "CalibratorState":
        """Move the clone to the previous clone, and clone the current drift plus white noise."""
        layout = self.layout
        indices = np.arange(layout.size)
        indices[layout.previous_clone] = indices[layout.clone]
        indices[layout.clone] = np.arange(ERROR_LAYOUT.size)[DRIFT]
        gaussian = select_variables(self.gaussian, indices)
        gaussian.covariance[layout.clone, layout.clone] += np.diag(white_variance)
        return self._replace(gaussian=gaussian)


def compute_drift_transition(
    dt: float, previous_variance: Array, variance: Array, drift_time: float
) -> tuple[Array, Array]:
    """Return the retention (6,) and the noise variance (6,) of the Gauss–Markov drift.

    Where the stationary variance grows, a new error has been added; where it shrinks, a part of
    the error has been corrected.
    """
    retention = math.exp(-dt / drift_time) * np.minimum(1, variance / (previous_variance + 1e-300))
    return retention, variance - retention * retention * previous_variance


def select_variables(gaussian: Gaussian, indices: Array) -> Gaussian:
    """Return the joint distribution of the variables at `indices`, which may repeat."""
    return Gaussian(gaussian.mean[indices], gaussian.covariance[indices][:, indices])


def augment_gaussian(gaussian: Gaussian, mean: Array, jacobian: Array, noise: Array) -> Gaussian:
    """Append the variables `mean` + `jacobian`·(x − E[x]) + w, where w has covariance `noise`."""
    cross = jacobian @ gaussian.covariance
    covariance = np.block([[gaussian.covariance, cross.T], [cross, cross @ jacobian.T + noise]])
    return Gaussian(np.append(gaussian.mean, mean), covariance)
