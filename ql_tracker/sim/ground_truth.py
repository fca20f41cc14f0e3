"""The true state of the simulated world."""

from dataclasses import dataclass
from typing import NamedTuple

from ql_tracker.gaussian import Array


class PlanarPose(NamedTuple):
    """An object's pose on the ground."""

    position: Array
    """(2,), m."""
    heading: float
    """Radians counterclockwise from east."""


@dataclass(frozen=True)
class GroundTruthState:
    """The world at one tick."""

    stamp: int
    """Nanoseconds from the flight's start."""
    position: Array
    """The drone's position (3,), m."""
    velocity: Array
    """The drone's velocity (3,), m/s, in world axes."""
    orientation: Array
    """The body's orientation, as a quaternion."""
    target: PlanarPose
    speed: float
    """The target's speed, m/s."""
    others: tuple[PlanarPose, ...] = ()
    """The objects other than the target."""
    visible: bool = True
    """False while the target is occluded."""
    light: float = 1.0
    """The illumination, as a fraction of that of the `steady` conditions."""
    occluded_others: frozenset[int] = frozenset()
    """Indices into `others`."""


@dataclass(frozen=True)
class Frame:
    """An image and its ground truth. A tracker may use only `stamp` and `image`."""

    stamp: int
    """The image's stamp: `truth.stamp`, the time of the exposure, plus any stamp delay."""
    arrival_stamp: int
    """The time at which the image is published, on the same clock."""
    image: Array
    target: Array
    """The target's position (3,) in the world at the exposure."""
    pixel: Array
    """The target's pixel (2,), whether or not it is visible."""
    visible: bool
    noise_std: float
    """In the image's units."""
    truth: GroundTruthState
