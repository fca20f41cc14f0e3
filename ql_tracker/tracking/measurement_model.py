"""The measurement model: from a track's state to normalized image coordinates."""

from typing import NamedTuple, Protocol

import numpy as np

from ql_tracker.filtering.linearization import LinearizedModel, Linearizer
from ql_tracker.gaussian import Array, Gaussian, transpose
from ql_tracker.geometry.pose import build_skew_matrix
from ql_tracker.tracking.error_propagation import TrackGeometry
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet

MIN_DEPTH_FRACTION = 0.02
"""The smallest depth that the projection divides by, as a fraction of the range."""
MAX_DEPTH_STD_FRACTION = 0.1
"""The largest standard deviation of the depth to linearize over, as a fraction of the depth."""

_IDENTITY = np.eye(3)


class MeasurementModel(Protocol):
    """Predicts a track's detection."""

    def linearize(
        self, states: Gaussian, geometry: TrackGeometry, measurements: MeasurementSet
    ) -> LinearizedModel:
        """Linearize about each of `states` (t, m)."""


class CameraProjection(NamedTuple):
    """Maps the target minus the drone and the attitude error (..., 6) to the image (..., 2)."""

    rotation: Array
    """The optical axes in the world frame, as reported."""
    lever_arm: Array
    """The camera minus the body's origin (3,), in world axes."""

    @classmethod
    def from_measurements(cls, measurements: MeasurementSet) -> "CameraProjection":
        """Return the projection of the camera that made `measurements`."""
        position, rotation = measurements.view.pose
        return cls(rotation, position - measurements.platform.body.position)

    def __call__(self, points: Array) -> Array:
        return self.differentiate(points)[0]

    def differentiate(self, points: Array) -> tuple[Array, Array]:
        """With r the target minus the drone and θ the attitude error, c = Rᵀ(r − θ×r − lever)."""
        line_of_sight = points[..., :3]
        attitude_jacobian = build_skew_matrix(line_of_sight)
        position_jacobian = _IDENTITY - build_skew_matrix(points[..., 3:])
        rotated = (position_jacobian @ line_of_sight[..., None])[..., 0]
        optical = (rotated - self.lever_arm) @ self.rotation
        min_depth = MIN_DEPTH_FRACTION * np.abs(optical).sum(-1, keepdims=True) + 1e-6
        depth = np.maximum(optical[..., 2:], min_depth)
        image_point = optical[..., :2] / depth
        axes = self.rotation.T
        jacobian = (axes[:2] - image_point[..., None] * axes[2]) / depth[..., None]
        return image_point, jacobian @ np.concatenate([position_jacobian, attitude_jacobian], -1)

    def limit_depth_variance(self, inputs: Gaussian) -> Gaussian:
        """Narrow the prior where it would reach zero depth, where E[1/depth] is undefined.

        That happens when a drone 2 m above the ground has a height std of 0.5 m.
        """
        axis = self.rotation[:, 2]
        depth = (inputs.mean[..., :3] - self.lever_arm) @ axis
        variance = inputs.covariance[..., :3, :3] @ axis @ axis
        scale = np.minimum(1, np.square(MAX_DEPTH_STD_FRACTION * depth) / (variance + 1e-300))
        return Gaussian(inputs.mean, inputs.covariance * scale[..., None, None])


class CameraMeasurementModel:
    """The pinhole projection of a target on the terrain, plus the detector's bias."""

    def __init__(self, layout: TrackLayout, linearizer: Linearizer) -> None:
        self._layout, self._linearizer = layout, linearizer

    def linearize(
        self, states: Gaussian, geometry: TrackGeometry, measurements: MeasurementSet
    ) -> LinearizedModel:
        """Linearize about each of `states` (t, m), over the projection's six inputs."""
        layout, projection = self._layout, CameraProjection.from_measurements(measurements)
        matrix, height = add_surface(layout.projection_matrix, geometry, layout)
        # The modes of a track lie close together, so they share one linearization.
        mode_inputs = states.mean @ transpose(matrix)
        inputs = Gaussian(states.mean.mean(1), states.covariance.mean(1)).transform(matrix)
        offsets = mode_inputs - inputs.mean[:, None]
        inputs.mean[:, 2] += height
        mean, jacobian, error = self._linearizer(
            projection, projection.limit_depth_variance(inputs)
        )
        mean = (
            mean[:, None] + offsets @ transpose(jacobian) + states.mean[..., layout.detector_bias]
        )
        jacobian = (jacobian @ matrix + layout.bias_matrix)[:, None]
        return LinearizedModel(mean, jacobian, error[:, None] if error.ndim else error)

    def initialize_states(
        self,
        platform_state: Gaussian,
        points: Gaussian,
        height_variances: Array,
        geometry: TrackGeometry,
        measurements: MeasurementSet,
    ) -> Gaussian:
        """Return the states (k,) of targets at the anchors, which are detected at `points` (k,).

        This solves the projection for each target, which so inherits the white errors of the drone
        and the errors of the detector. `height_variances` (k,) are those of their own heights.
        """
        layout, projection = self._layout, CameraProjection.from_measurements(measurements)
        count, platform, target_xy = len(geometry.anchor), layout.platform, layout.target_xy
        mean, covariance = (
            np.zeros((count, layout.size)),
            np.zeros((count, layout.size, layout.size)),
        )
        mean[:, platform], covariance[:, platform, platform] = platform_state
        mean += geometry.anchor @ layout.position_matrix
        covariance[:, layout.target_z, layout.target_z] = height_variances[:, None, None]
        matrix, height = add_surface(layout.projection_matrix, geometry, layout)
        inputs = (matrix @ mean[..., None])[..., 0]
        inputs[:, 2] += height
        jacobian = projection.differentiate(inputs)[1] @ matrix + layout.bias_matrix
        inverse = np.linalg.pinv(np.nan_to_num(jacobian[..., target_xy]))
        augmentation = np.tile(layout.identity, (count, 1, 1))
        augmentation[:, target_xy] = -inverse @ jacobian
        covariance = augmentation @ covariance @ transpose(augmentation)
        covariance[:, target_xy, target_xy] += inverse @ points.covariance @ transpose(inverse)
        return Gaussian(mean, covariance)


def add_surface(matrix: Array, geometry: TrackGeometry, layout: TrackLayout) -> tuple[Array, Array]:
    """Put the terrain into the third row of `matrix` (k, n), for targets that lie on it.

    Returns a matrix (t, k, n) for each track, and the constant (t,) to add to that row's result.
    """
    matrices = np.zeros((len(geometry.anchor), 1, 1)) + matrix
    on_terrain = ~geometry.has_own_height
    matrices[on_terrain, 2, layout.target_z] = 0
    matrices[:, 2, layout.target_xy] += geometry.gradient
    offset = geometry.anchor[:, 2] - (geometry.gradient * geometry.anchor[:, :2]).sum(1)
    return matrices, offset * on_terrain
