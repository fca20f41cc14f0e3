"""Ties each drone's odometry frame to the fleet's common frame, by TF or by the drones' fixes."""

import math
from collections.abc import Sequence

import numpy as np

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.georeference import GeoTransform
from ql_tracker.autopilot.projections import compute_offset
from ql_tracker.errors import InputError
from ql_tracker.geometry.pose import Pose
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.drone import DroneAdapter


class DroneOrigins:
    """Sets `adapter.find_origin`. The common frame is the reference drone's odometry frame."""

    def __init__(self, adapter: MessageAdapter, bridges: Sequence[AutopilotBridge]) -> None:
        self._adapter = adapter
        self._bridges = {bridge.drone.namespace: bridge for bridge in bridges}
        adapter.find_origin = self._find_origin

    @property
    def reference(self) -> AutopilotBridge:
        """The bridge of the drone whose frame every output is in."""
        return self._bridges[self._adapter.reference.namespace]

    def get_transform(self, image_stamp: int) -> GeoTransform | None:
        """Return the common frame's map to the earth."""
        return self.reference.get_transform(image_stamp)

    def _find_origin(self, drone: DroneAdapter, stamp: int) -> Pose | None:
        reference = self._adapter.reference
        try:
            transforms = self._adapter.transforms
            if pose := transforms.lookup_transform(drone.world_frame, reference.world_frame, stamp):
                return pose
        except InputError:
            pass  # A stale transform leaves the fixes.
        positions, coordinates = [], []
        for each in (reference, drone):
            transform = self._bridges[each.namespace].get_transform(stamp)
            if not (transform and (samples := each.tracker.platform.odometry.samples)):
                return None
            position = samples[-1].position
            positions.append(position)
            coordinates.append(
                [*transform.to_geodetic(position), transform.get_amsl_altitude(position)]
            )
        first, second = coordinates
        east, north = compute_offset((*first[:2], 0.0), (*second[:2], 0.0))  # type: ignore[arg-type]
        # Both altitudes must be above the ellipsoid, or both above sea level.
        up = next(filter(math.isfinite, np.subtract(second, first)[2:]), None)
        if up is None:
            return None
        return Pose(positions[0] + [east, north, up] - positions[1], np.eye(3))
