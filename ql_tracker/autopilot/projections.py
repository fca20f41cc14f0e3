"""The maps from a local east-north-up frame to latitude, longitude (°) and altitude (m).

Neither autopilot's frame is a tangent plane: taken as one, it is up to 6.7 m off per kilometer.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ql_tracker.geometry.geodesy import Datum

Geodetic = tuple[float, float, float]
Projection = Callable[[Geodetic, Sequence[float]], Geodetic]
"""Takes the frame's origin and a local point."""

PX4_EARTH_RADIUS = 6_371_000.0
ARDUPILOT_METERS_PER_DEGREE = 111_318.845
ORIGIN_TOLERANCE_DEGREES = 1e-10
MAX_ITERATION_COUNT = 30


def unproject_px4(origin: Geodetic, point: Sequence[float]) -> Geodetic:
    """Invert PX4's azimuthal equidistant projection of a sphere."""
    east, north = point[0] / PX4_EARTH_RADIUS, point[1] / PX4_EARTH_RADIUS
    arc = math.hypot(east, north)
    sinc, cos_arc = math.sin(arc) / arc if arc else 1.0, math.cos(arc)
    sin_origin, cos_origin = math.sin(math.radians(origin[0])), math.cos(math.radians(origin[0]))
    x, y = cos_origin * cos_arc - north * sinc * sin_origin, east * sinc
    latitude = math.atan2(sin_origin * cos_arc + north * sinc * cos_origin, math.hypot(x, y))
    longitude = origin[1] + math.degrees(math.atan2(y, x))
    return math.degrees(latitude), math.remainder(longitude, 360), origin[2] + point[2]


def unproject_ardupilot(origin: Geodetic, point: Sequence[float]) -> Geodetic:
    """Invert ArduPilot's equirectangular projection about the mean latitude."""
    latitude = origin[0] + point[1] / ARDUPILOT_METERS_PER_DEGREE
    scale = max(math.cos(math.radians(latitude + origin[0]) / 2), 0.01)
    longitude = origin[1] + point[0] / (ARDUPILOT_METERS_PER_DEGREE * scale)
    return latitude, math.remainder(longitude, 360), origin[2] + point[2]


def unproject_tangent_plane(origin: Geodetic, point: Sequence[float]) -> Geodetic:
    """Convert a point of the WGS 84 tangent frame."""
    latitude, longitude, altitude = Datum(*origin).to_geodetic(np.array(point, float)).tolist()
    return latitude, longitude, altitude


PROJECTIONS: dict[str, Projection] = {
    "tangent plane": unproject_tangent_plane,
    "ardupilot": unproject_ardupilot,
    "px4": unproject_px4,
}


def solve_origin(
    projection: Projection,
    point: Sequence[float],
    geodetic: Geodetic,
    start: Geodetic | None = None,
) -> Geodetic:
    """Return the origin at which `point` maps to `geodetic`, by fixed-point iteration."""
    origin = start or geodetic
    for _ in range(MAX_ITERATION_COUNT):
        north, east, up = (a - b for a, b in zip(geodetic, projection(origin, point), strict=True))
        east = math.remainder(east, 360)
        origin = min(max(origin[0] + north, -90), 90), origin[1] + east, origin[2] + up
        if math.hypot(north, east) < ORIGIN_TOLERANCE_DEGREES:
            break
    return origin


def compute_offset(start: Sequence[float], end: Sequence[float]) -> tuple[float, float]:
    """Return the meters east and north between nearby latitudes and longitudes, to within 1%."""
    east = math.remainder(end[1] - start[1], 360) * math.cos(math.radians(start[0]))
    return ARDUPILOT_METERS_PER_DEGREE * east, ARDUPILOT_METERS_PER_DEGREE * (end[0] - start[0])
