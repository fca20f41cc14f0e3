"""Gives a tracker the configured elevation model, once the odometry is tied to the earth."""

import math
import warnings

import numpy as np

from ql_tracker.errors import InputWarning
from ql_tracker.gaussian import Array
from ql_tracker.geometry.elevation import ElevationModel
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.terrain import ElevationFunction
from ql_tracker.tracking.tracker import Tracker

MAX_GEOID_HEIGHT_M = 110.0
GEOID_HEIGHT_STD_M = 30.0
DATUM_UPDATE_INTERVAL_NS = 10**9
MIN_DATUM_SHIFT_M = 3.0
"""A datum closer than this to the last one does not rebuild the model's transformation."""


class ElevationSource:
    """Opens `ground.elevation_model` at once, so that an invalid file is a start-up error."""

    def __init__(self, tracker: Tracker) -> None:
        path = tracker.settings.ground.elevation_model
        self.model = ElevationModel(path) if path else None
        self.datum: Datum | None = None
        """The datum in use; None while the tracker has no elevation model."""
        self._tracker, self._stamp = tracker, 0

    def is_update_due(self, stamp: int) -> bool:
        """Return whether there is a model whose datum is unknown, or was last set long ago."""
        is_stale = self.datum is None or abs(stamp - self._stamp) >= DATUM_UPDATE_INTERVAL_NS
        return self.model is not None and is_stale

    def update_datum(
        self, datum: Datum | None, stamp: int = 0, is_takeoff_point: bool = True
    ) -> None:
        """Set the odometry's origin. This has no effect before the first odometry message."""
        samples = self._tracker.platform.odometry.samples
        if not (self.model and datum and samples):
            return
        self._stamp = stamp
        if self.datum and math.hypot(*self.datum.to_world(np.array(datum))) < MIN_DATUM_SHIFT_M:
            return
        self.datum, position = datum, samples[-1].position
        latitude, longitude, _ = datum.to_geodetic(position).tolist()
        if not self.model.contains_point(latitude, longitude):
            message = f"the drone, at {latitude:.5f}, {longitude:.5f}, is outside {self.model.path}"
            warnings.warn(message, InputWarning, stacklevel=1)
        mode = self._tracker.settings.ground.elevation_datum
        self._tracker.set_elevation(
            build_elevation_function(self.model, datum, position, mode, is_takeoff_point)
        )


def build_elevation_function(
    model: ElevationModel,
    datum: Datum,
    drone_position: Array,
    mode: str = "auto",
    is_takeoff_point: bool = True,
) -> ElevationFunction:
    """Return the ground's z in the frame of `datum`. `mode` is `ground.elevation_datum`.

    If not `is_takeoff_point`, the ground at the origin may have any height, as under a first photo.
    """
    get_height = model.build_local_function(datum)
    (origin_z, z_under_drone), _ = get_height(np.array([[0, 0], drone_position[:2]]))
    offset = offset_variance = 0.0
    if mode == "takeoff":
        offset = origin_z
    elif mode == "auto" and not datum.altitude:
        # No altitude was given: z is an altitude, unless that puts the drone underground.
        offset = origin_z if drone_position[2] < z_under_drone - 3 else 0.0
    elif mode == "auto" and not model.is_ellipsoidal:
        if (
            is_takeoff_point
            and model.contains_point(*datum[:2])
            and abs(origin_z) <= MAX_GEOID_HEIGHT_M
        ):
            offset = origin_z
        else:
            offset_variance = GEOID_HEIGHT_STD_M**2

    def get_ground_z(points: Array) -> tuple[Array, Array]:
        heights, variances = get_height(points)
        return heights - offset, variances + offset_variance

    return get_ground_z
