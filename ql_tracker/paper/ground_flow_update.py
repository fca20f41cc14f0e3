"""Ground flow as a measurement of the drone's motion between two images.

The ground point at the center of one image is a landmark, which the flow locates in the next.
This lets the filter average the odometry's white errors over many images.
"""

from typing import NamedTuple

import numpy as np

from ql_tracker.filtering import kalman
from ql_tracker.filtering.kalman import Transition
from ql_tracker.filtering.linearization import LinearizedModel, Linearizer
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import build_skew_matrix
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurement_model import CameraProjection
from ql_tracker.tracking.measurements import MeasurementSet

FLOW_GATE = 20.0
"""A flow beyond this squared Mahalanobis distance from its prediction is a false match."""
MIN_DESCENT = 0.5
"""The smallest downward component of the central ray for which the flow is used."""


class GroundLandmark(NamedTuple):
    """The landmark is `rows`·x + `offset`, where x is the platform state at the earlier image."""

    rows: Array
    offset: Array
    """(3,)"""
    point: Gaussian
    """Its position in the later image, in normalized coordinates."""


class GroundFlowModel:
    """Augments the state with a landmark, and updates by its next observation."""

    def __init__(self, layout: TrackLayout, linearizer: Linearizer, flow_std: float) -> None:
        self._layout, self._linearizer, self._flow_std = layout, linearizer, flow_std
        self._projection_matrix = layout.projection_matrix.copy()
        select = layout.build_selection_matrix
        self._projection_matrix[:2] = select("ground_landmark") - select("drone_xy")

    def create_landmark(
        self, earlier: MeasurementSet | None, later: MeasurementSet
    ) -> GroundLandmark | None:
        """Return None unless the flow joins these two images in one frame, in a steep view."""
        flow, layout = later.flow, self._layout
        if not (earlier and flow and flow.interval == later.stamp - earlier.stamp):
            return None
        ray = earlier.camera.unproject_pixels(earlier.camera.center)
        point = earlier.view.pose.intersect_plane(ray, earlier.calibration.terrain.prior.height)
        is_steep = earlier.view.pose.rotation[2] @ ray <= -MIN_DESCENT
        if later.platform.resets or not is_steep or np.isnan(point[0]):
            return None
        body = earlier.platform.body.position
        rows = np.zeros((2, layout.platform.stop))
        line_of_sight = point - body
        rigid = np.hstack([np.eye(3), -build_skew_matrix(line_of_sight)])
        rows[:, layout.pose] = rigid[:2] - np.outer(line_of_sight[:2] / line_of_sight[2], rigid[2])
        height_jacobian = rows[:, layout.drone_z]
        offset = np.append(line_of_sight[:2] - height_jacobian[:, 0] * body[2], point[2])
        pixel = Gaussian(later.camera.center + flow.shift, self._flow_std**2 * np.eye(2))
        return GroundLandmark(rows, offset, later.camera.undistort_gaussian(pixel))

    def augment_transition(self, transition: Transition, landmark: GroundLandmark) -> None:
        """Make the platform states' `transition` store `landmark`, in place."""
        transition.matrix[self._layout.get_slice("ground_landmark")] = landmark.rows

    def update_state(
        self, state: Gaussian, landmark: GroundLandmark, measurements: MeasurementSet
    ) -> Gaussian:
        """Update by the position of `landmark` in the image of `measurements`."""
        size = state.mean.shape[-1]
        matrix = self._projection_matrix[:, :size]
        inputs = state.transform(matrix)
        inputs.mean[..., :3] += landmark.offset
        projection = CameraProjection.from_measurements(measurements)
        mean, jacobian, error_covariance = self._linearizer(projection, inputs)
        model = LinearizedModel(mean, jacobian @ matrix, error_covariance)
        innovation = kalman.compute_innovation(state, model, landmark.point.select_batch(None))
        weights = 1.0 * (innovation.squared_mahalanobis < FLOW_GATE)
        return kalman.update_pda(state, innovation, weights, self._layout.consider_mask[:size])
