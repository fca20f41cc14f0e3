"""The types that pass between packages. Stamps are integer nanoseconds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose

NANOSECONDS_PER_SECOND = 1_000_000_000
BOX_STD_FRACTION = 0.08
"""The default std of a box's center, as a fraction of its longer side."""
MAX_PIXEL_COUNT = 64_000_000
"""The size limit of an image."""


@dataclass(frozen=True)
class Odometry:
    """The unvalidated contents of a `nav_msgs/Odometry`. An invalid variance means "unknown"."""

    stamp: int
    position: Array
    """(3,), m, in the world frame."""
    orientation: Array
    """The body's orientation in the world frame, as a quaternion (x, y, z, w)."""
    velocity: Array = field(default_factory=lambda: np.zeros(3))
    """(3,), m/s, in the frame that `odometry.twist_frame` names."""
    pose_covariance: Array = field(default_factory=lambda: np.zeros((6, 6)))
    """Of the position (m) and of rotations about the world axes (rad)."""
    velocity_covariance: Array = field(default_factory=lambda: np.zeros((3, 3)))
    reset_count: int | None = None
    """The estimator's reset counter. If it is given, only a change of it is a reset."""


class MarkerAxes(NamedTuple):
    """The image of a fiducial's plane at its origin, which gives its range and yaw."""

    jacobian: Array
    """(2, 2), px/m: the columns are the marker's x (right) and y (up) axes in the image."""
    std: float
    """The standard deviation of each element, px/m."""


@dataclass(frozen=True)
class Candidate:
    """One detected object in an image."""

    pixel: Array
    """(u, v); the center of the first pixel is (0, 0)."""
    covariance: Array
    """(2, 2), px²: the total error of `pixel`, given that the detection is true."""
    confidence: float
    """The probability that the detection is true, from this image alone."""
    noise_covariance: Array = field(default_factory=lambda: np.zeros((2, 2)))
    """(2, 2), px²: the part of `covariance` that is pixel noise propagated through the network."""
    box_size: Array | None = None
    """Width and height (2,), px, of the bounding box centered on `pixel`; None if unknown."""
    label: str = ""
    """The class name or the fiducial's ID; empty if unknown."""
    is_calibrated: bool = True
    """False if `covariance` is a default from the box size, and `confidence` a raw score."""
    appearance: Array | None = None
    """(3,): the mean RGB at the box's center, as fractions of full scale; None if unknown."""
    marker_axes: MarkerAxes | None = None


@dataclass(frozen=True)
class GroundFlow:
    """The displacement of the ground at the image center since an earlier image."""

    interval: int
    """Nanoseconds since that image."""
    shift: Array
    """(2,), px."""


@dataclass(frozen=True)
class GroundFeatures:
    """n static points, matched from one keyframe to the next."""

    stamp: int
    """The keyframe's image stamp."""
    previous_stamp: int
    """The previous keyframe's."""
    ids: Array
    """(n,) integers. A point keeps its ID while its `previous_pixels` are its last `pixels`."""
    previous_pixels: Array
    """(n, 2)"""
    pixels: Array
    """(n, 2)"""
    source: str = ""
    camera: Camera | None = None
    mount: Pose | None = None
    """These three are as in `Scan`."""


@dataclass(frozen=True)
class Scan:
    """The candidates of one image, in order of decreasing confidence."""

    stamp: int
    """The image's stamp."""
    candidates: tuple[Candidate, ...] = ()
    noise_std: float = 0.0
    """The image's estimated noise level."""
    flow: GroundFlow | None = None
    source: str = ""
    """The camera's optical frame ID; empty if unknown."""
    camera: Camera | None = None
    """The intrinsics of this image; None selects those of `Tracker.set_camera`."""
    mount: Pose | None = None
    """The extrinsics: the optical frame in the body frame. None selects the configured mount."""
    features: GroundFeatures | None = None
    """The ground features, if this image is a keyframe and they are not passed separately."""


class TrackState(str, Enum):
    """Whether the target is being measured."""

    SEARCHING = "searching"
    TRACKING = "tracking"
    COASTING = "coasting"
    LOST = "lost"


class SmootherStep(NamedTuple):
    """What a Rauch–Tung–Striebel smoother needs of one filter step of one track."""

    state: Gaussian
    """The filtered state."""
    compute_outputs: Callable[[Gaussian], tuple[Gaussian, Gaussian, Gaussian]]
    """Maps a state to the position, the relative position and the velocity."""
    predicted: Gaussian | None = None
    """The prediction of `state`; None for a new track and across an odometry reset."""
    cross_covariance: Array | None = None
    """Cov[previous state, `predicted`]."""


@dataclass(frozen=True)
class TrackEstimate:
    """One track at one time, in the odometry frame, in meters and seconds."""

    stamp: int
    """The image's own stamp, without `detection.stamp_offset`."""
    status: TrackState
    track_id: int
    """Unique for the lifetime of the tracker."""
    position: Gaussian
    """(3,). The covariance includes the odometry's drift."""
    relative: Gaussian
    """(3,): the target minus the drone, in world axes. Their common drift cancels."""
    velocity: Gaussian
    """(2,), horizontal."""
    camera_pose: Pose
    """The optical frame in the world frame at the last image."""
    label: str = ""
    smoother_step: SmootherStep | None = field(default=None, repr=False)
    candidate_index: int | None = None
    """The index in the scan of its most probable candidate; None if it was missed."""
    nis: float | None = None
    """That candidate's normalized innovation squared."""
    yaw: tuple[float, float] | None = None
    """A fiducial's yaw (rad, counterclockwise from east to its x axis), and its variance."""
    identity_probability: float | None = None
    """For the selected target: the probability that it is still the object that was chosen."""
