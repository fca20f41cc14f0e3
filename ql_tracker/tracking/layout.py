"""A track's state vector: the drone's pose, the detector's bias, and the target."""

import numpy as np

from ql_tracker.filtering.state_layout import StateLayout
from ql_tracker.tracking.settings import TrackerSettings


class TrackLayout(StateLayout):
    """The blocks of a track's state, and the matrices that the models derive from them.

    Positions are apparent: they take the estimated drift, installation and terrain as exact.
    `error_propagation` adds the uncertainty of those.
    """

    def __init__(self, settings: TrackerSettings) -> None:
        is_drone_filtered = settings.drone.motion == "linear"
        super().__init__(
            # The position (m), and the white error (rad) of the attitude.
            drone_xy=2,
            drone_z=1,
            attitude_error=3,
            drone_velocity=2 * (is_drone_filtered or bool(settings.detection.network)),
            # Gauss–Markov, in normalized image coordinates.
            detector_bias=2,
            # The ground point at the center of the previous image, for ground flow.
            ground_landmark=2 * is_drone_filtered,
            # Used by parked targets and markers; the z of others is a function of the terrain.
            target_z=int(not is_drone_filtered),
            target_xy=2,
            target_velocity=2,
            target_acceleration=2,
        )
        self.has_target_z = not is_drone_filtered
        self.drone_xy = self.get_slice("drone_xy")
        self.drone_z = self.get_slice("drone_z")
        self.drone_position = self.get_slice("drone_xy", "drone_z")
        self.drone_velocity = self.get_slice("drone_velocity")
        self.pose = self.get_slice("drone_xy", "attitude_error")
        self.detector_bias = self.get_slice("detector_bias")
        self.platform = self.get_slice("drone_xy", "ground_landmark")
        """The states that are defined before any target is detected."""
        self.target = self.get_slice("target_xy", "target_acceleration")
        self.target_z = self.get_slice("target_z")
        self.target_xy = self.get_slice("target_xy")
        self.target_velocity = self.get_slice("target_velocity")

        select = self.build_selection_matrix
        height_row = self.build_mask("target_z")
        self.position_matrix = np.vstack([select("target_xy"), height_row])
        """Gives the target's position (3,), if it has its own height."""
        self.drone_matrix = select("drone_xy", "drone_z")
        self.projection_matrix = np.vstack(
            [self.position_matrix - self.drone_matrix, select("attitude_error")]
        )
        """Gives the six inputs of the camera's projection, likewise."""
        self.bias_matrix = select("detector_bias")
        self.consider_mask = self.build_mask("drone_z", "attitude_error")
        """Marks the consider parameters, which one moving target leaves unobservable."""
