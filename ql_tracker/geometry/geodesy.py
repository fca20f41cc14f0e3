"""Conversion between east-north-up coordinates and WGS 84 geodetic coordinates."""

from typing import NamedTuple

import numpy as np
import pymap3d

from ql_tracker.gaussian import Array


class Datum(NamedTuple):
    """The world frame's origin: degrees north, degrees east, meters above the ellipsoid."""

    latitude: float
    longitude: float
    altitude: float = 0.0

    def to_geodetic(self, points: Array) -> Array:
        """Return latitude, longitude and altitude (..., 3) of world `points` (..., 3)."""
        return np.stack(pymap3d.enu2geodetic(*np.moveaxis(points, -1, 0), *self), axis=-1)

    def to_world(self, geodetic_positions: Array) -> Array:
        """Return the world points (..., 3) of latitude, longitude and altitude (..., 3)."""
        return np.stack(
            pymap3d.geodetic2enu(*np.moveaxis(geodetic_positions, -1, 0), *self), axis=-1
        )
