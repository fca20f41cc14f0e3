"""Ties the odometry's frame to the earth through the drone's concurrent global position."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from ql_tracker.autopilot.events import GlobalPosition
from ql_tracker.autopilot.projections import (
    PROJECTIONS,
    Geodetic,
    compute_offset,
    solve_origin,
)
from ql_tracker.errors import Cause, InputError
from ql_tracker.filtering.buffers import InsertResult, TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.types import NANOSECONDS_PER_SECOND

MAX_PENDING_FIX_COUNT = 200
MIN_RESET_STEP = 1.0
"""m. A position this far from the extrapolation, beyond MAX_ACCELERATION, starts a new frame."""
MAX_ACCELERATION = 10.0
CHECK_DISTANCE = 10.0
"""m. A fix is verified once it has moved this far together with the odometry."""
MIN_PROJECTION_ERROR = 0.03
"""m. A smaller misfit does not distinguish between projections."""


class GeoTransform(NamedTuple):
    """The map from the odometry's frame to the earth at one time."""

    projection: str
    """A key of `PROJECTIONS`."""
    origin: Geodetic
    altitude_offset: float = 0.0
    """From the origin's altitude datum to the ellipsoid, m; NaN if unknown."""
    amsl_offset: float = math.nan
    """The same to mean sea level."""
    variance: float = 0.0
    """The fix's own horizontal variance, m²."""

    @classmethod
    def from_datum(cls, datum: Datum) -> "GeoTransform":
        return cls("tangent plane", datum)

    def to_geodetic(self, points: Array) -> Array:
        """Return latitude, longitude and ellipsoidal altitude (..., 3) of `points` (..., 3)."""
        unproject = PROJECTIONS[self.projection]
        rows = [unproject(self.origin, point) for point in points.reshape(-1, 3).tolist()]
        return np.reshape(rows, points.shape) + np.array([0, 0, self.altitude_offset])

    def fit_datum(self, point: Array) -> Datum:
        """Return the tangent frame that agrees with this transform at `point` (3,)."""
        latitude, longitude, altitude = PROJECTIONS[self.projection](self.origin, point.tolist())
        geodetic = latitude, longitude, altitude + np.nan_to_num(self.altitude_offset)
        return Datum(*solve_origin(PROJECTIONS["tangent plane"], point.tolist(), geodetic))

    def get_amsl_altitude(self, point: Array) -> float:
        """Return the altitude of `point` (3,) above mean sea level; NaN if unknown."""
        return PROJECTIONS[self.projection](self.origin, point.tolist())[2] + self.amsl_offset


class _Correspondence(NamedTuple):
    point: list[float]
    fix: GlobalPosition

    @property
    def geodetic(self) -> Geodetic:
        altitudes = filter(math.isfinite, (self.fix.altitude, self.fix.amsl_altitude))
        return self.fix.latitude, self.fix.longitude, next(altitudes, 0.0)


class Georeference:
    """Pairs each fix with the odometry at its stamp, and solves for the frame's origin.

    Unless the projection `is_known`, the one that fits the pairs best replaces `projection`.
    Unless the fix `is_trusted` to be the drone's, it must move with the odometry.
    """

    def __init__(
        self, projection: str = "tangent plane", is_known: bool = False, is_trusted: bool = False
    ) -> None:
        self.projection, self.is_known, self._is_trusted = projection, is_known, is_trusted
        self._pass_count = self._failure_count = 0
        self.mismatch = ""
        """Why the fix is not used; empty if it is."""
        self._positions: TimeSeriesBuffer[Array] = TimeSeriesBuffer()
        self._pending: deque[GlobalPosition] = deque(maxlen=MAX_PENDING_FIX_COUNT)
        self._pairs: TimeSeriesBuffer[_Correspondence | None] = TimeSeriesBuffer()
        """None marks a reset of the odometry."""
        self._anchor: _Correspondence | None = None
        self._check_start: _Correspondence | None = None
        self._fit_stamp = self._reset_stamp = -math.inf
        self._origin: Geodetic | None = None

    @property
    def is_verified(self) -> bool:
        """Whether the fix has moved with the odometry, and has never contradicted it."""
        return self._pass_count > 0 and not self._failure_count

    @property
    def is_contradicted(self) -> bool:
        """Whether the fix has contradicted the odometry more often than it has moved with it."""
        return self._failure_count > self._pass_count

    def add_position(self, stamp: int, position: Array) -> None:
        """Add the odometry's position (3,)."""
        if stamp in self._positions.stamps[-2:]:
            return
        if self._positions.add_sample(stamp, position) is InsertResult.RESTARTED:
            self._pairs, self._fit_stamp = TimeSeriesBuffer(), -math.inf
            self._pending.clear()
            self._start_frame(self._positions.stamps[0])
        elif self._positions.stamps[-1] == stamp and self._has_step():
            self._start_frame(stamp)
        self._pair_fixes()

    def add_fix(self, fix: GlobalPosition) -> None:
        """Add the drone's global position. Raise InputError while it contradicts the odometry."""
        if not (abs(fix.latitude) <= 90 and abs(fix.longitude) <= 180):
            raise InputError(f"invalid latitude and longitude: {fix.latitude}, {fix.longitude}")
        if fix.latitude or fix.longitude:  # Zeros mean that there is no fix yet.
            self._pending.append(fix)
            self._pair_fixes()
        if self.mismatch:
            raise InputError(self.mismatch, Cause.MULTIPLE_SOURCES)

    def set_anchor(self, position: Array, coordinates: tuple[float, float]) -> None:
        """Give another point's coordinates, such as home's, to identify the projection by."""
        self._anchor = _Correspondence(position.tolist(), GlobalPosition(0, *coordinates, 0.0))

    def get_transform(self, stamp: int) -> GeoTransform | None:
        """Return the transform at `stamp`; None without a valid fix since the last reset."""
        index = max(self._pairs.count_until(stamp) - 1, 0)
        candidates = self._pairs.samples[index : index + 2]
        if self.mismatch or (pair := next(filter(None, candidates), None)) is None:
            return None
        geodetic, fix = pair.geodetic, pair.fix
        self._origin = solve_origin(
            PROJECTIONS[self.projection], pair.point, geodetic, self._origin
        )
        offsets = fix.altitude - geodetic[2], fix.amsl_altitude - geodetic[2]
        return GeoTransform(self.projection, self._origin, *offsets, fix.variance)

    def _has_step(self) -> bool:
        if len(self._positions.stamps) < 3 or self._positions.stamps[-2] == self._reset_stamp:
            return False
        (t0, t1, t2), (p0, p1, p2) = self._positions.stamps[-3:], self._positions.samples[-3:]
        step = math.hypot(*(p2 - p1 - (p1 - p0) * ((t2 - t1) / (t1 - t0))).tolist())
        return step > MIN_RESET_STEP + MAX_ACCELERATION * ((t2 - t0) / NANOSECONDS_PER_SECOND) ** 2

    def _start_frame(self, stamp: int) -> None:
        self._pairs.add_sample(stamp - 1, None)
        self._reset_stamp = stamp
        self._anchor = self._check_start = None

    def _pair_fixes(self) -> None:
        while self._pending and self._positions.has_data_at(self._pending[0].stamp):
            fix = self._pending.popleft()
            bracket = self._positions.find_bracket(fix.stamp)
            if bracket is None or fix.stamp < self._reset_stamp:
                continue
            before, after = (self._positions.samples[index] for index in bracket[:2])
            pair = _Correspondence((before + bracket.fraction * (after - before)).tolist(), fix)
            if not self._is_trusted:
                self._check_motion(pair)
            self._pairs.add_sample(fix.stamp, pair)
            if not self.is_known and fix.stamp >= self._fit_stamp + NANOSECONDS_PER_SECOND:
                self._fit_stamp = fix.stamp
                self._select_projection(pair)

    def _check_motion(self, pair: _Correspondence) -> None:
        start = self._check_start = self._check_start or pair
        fix_motion = compute_offset(start.geodetic, pair.geodetic)
        odometry_motion = np.subtract(pair.point, start.point)[:2].tolist()
        distances = math.hypot(*fix_motion), math.hypot(*odometry_motion)
        error = math.dist(fix_motion, odometry_motion)
        fix_std = math.sqrt(pair.fix.variance) or 0.5
        if error > 1 + 0.2 * max(distances) + 4 * fix_std:
            self.mismatch = (
                f"the fix moved {distances[0]:.1f} m and the odometry {distances[1]:.1f} m, "
                f"{error:.1f} m apart, so there is no latitude or longitude: the fix must be the "
                "drone's own, and the odometry's frame east-north-up"
            )
            self._failure_count, self._check_start = self._failure_count + 1, pair
        elif max(distances) > CHECK_DISTANCE + 4 * fix_std:
            self.mismatch, self._pass_count, self._check_start = "", self._pass_count + 1, pair

    def _select_projection(self, pair: _Correspondence) -> None:
        anchor = self._anchor = self._anchor or pair
        errors = {}
        for name, unproject in PROJECTIONS.items():
            origin = solve_origin(unproject, pair.point, pair.geodetic, self._origin)
            offset = compute_offset(unproject(origin, anchor.point), anchor.geodetic)
            errors[name] = math.hypot(*offset)
        best = min(errors, key=errors.__getitem__)
        if errors[self.projection] > MIN_PROJECTION_ERROR + 3 * errors[best]:
            self.projection = best
