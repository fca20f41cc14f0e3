"""The map to the earth over a whole recording."""

import array
import math

import numpy as np

from ql_tracker.autopilot.georeference import GeoTransform
from ql_tracker.autopilot.projections import compute_offset
from ql_tracker.gaussian import Array

MIN_ORIGIN_CHANGE = 0.015
"""m. Smaller changes are the rounding of MAVLink's coordinates, and are not stored."""


class TransformHistory:
    """A piecewise constant `GeoTransform`; the first one also serves the stamps before it."""

    def __init__(self) -> None:
        self.transforms: list[GeoTransform] = []
        self._stamps = array.array("q")

    def __bool__(self) -> bool:
        return bool(self.transforms)

    def add_transform(self, stamp: int, transform: GeoTransform) -> None:
        """Add the transform from `stamp` on, unless a later one exists."""
        if self.transforms:
            last = self.transforms[-1]
            change = math.hypot(*compute_offset(last.origin, transform.origin))
            is_same = change < MIN_ORIGIN_CHANGE and last.projection == transform.projection
            if is_same or stamp <= self._stamps[-1]:
                return
        self._stamps.append(stamp)
        self.transforms.append(transform)

    def to_geodetic(self, stamps: Array | int, points: Array) -> Array:
        """Return latitude, longitude and altitude (n, 3) of `points` (n, 3); NaN if unknown."""
        geodetic = np.full(points.shape, np.nan)
        indices = (np.searchsorted(self._stamps, stamps, "right") - 1).clip(0)
        for row, index in enumerate(np.broadcast_to(indices, len(points)) if self else ()):
            geodetic[row] = self.transforms[index].to_geodetic(points[row])
        return geodetic
