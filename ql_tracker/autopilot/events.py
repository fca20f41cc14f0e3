"""What an autopilot's messages are converted to. Frames follow REP 103; stamps are nanoseconds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ql_tracker.gaussian import Array
from ql_tracker.types import Odometry


@dataclass(frozen=True)
class GlobalPosition:
    """The drone's own position on the earth."""

    stamp: int
    latitude: float
    longitude: float
    altitude: float
    """Above the WGS 84 ellipsoid, m; NaN if unknown."""
    amsl_altitude: float = math.nan
    """Above mean sea level, m; NaN if unknown."""
    variance: float = 0.0
    """Of each horizontal axis, m², if the error is independent of the odometry's."""


@dataclass(frozen=True)
class GimbalAttitude:
    """A gimbal's forward-left-up axes in a level frame."""

    stamp: int
    orientation: Array
    is_heading_relative: bool
    """Whether the level frame's x axis is the drone's heading, and not east."""


@dataclass(frozen=True)
class RangeMeasurement:
    """The distance to the ground along the body's down axis, m."""

    stamp: int
    distance: float


@dataclass(frozen=True)
class HomePosition:
    """The take-off point."""

    stamp: int
    position: Array
    """(3,), in the odometry's frame."""
    coordinates: tuple[float, float] | None = None
    """Its latitude and longitude."""


Event = Odometry | GlobalPosition | GimbalAttitude | RangeMeasurement | HomePosition


class AutopilotTopic(NamedTuple):
    """One subscription."""

    name: str
    """Relative to the autopilot's prefix, without a version suffix."""
    type_name: str
    convert_message: Callable[[Any], Sequence[Event]]
    is_pose: bool = False
    """Whether this is the one topic that the interface cannot do without."""
