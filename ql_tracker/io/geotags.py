"""What a photo's metadata or a video's subtitles say of the camera, and options that fill gaps."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera, compute_focal_length
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.pose import NADIR, OPTICAL_FROM_FORWARD, Pose
from ql_tracker.types import Odometry

FULL_FRAME_DIAGONAL = math.hypot(36, 24)
GPS_STD = (1.5, 1.5, 1.0)
"""Meters, for a receiver that reports no accuracy."""


@dataclass(frozen=True)
class Geotag:
    """One image's metadata; None where it is missing. Angles are in degrees."""

    time: float | None = None
    """Seconds."""
    latitude: float | None = None
    longitude: float | None = None
    altitude: float | None = None
    """Meters, in the receiver's vertical datum."""
    height: float | None = None
    """Meters above the take-off point."""
    roll: float = 0.0
    pitch: float | None = None
    """Negative below the horizon."""
    yaw: float | None = None
    """Clockwise from north."""
    camera: Camera | None = None
    focal_std: float = 0.03
    """Relative."""
    position_std: tuple[float, ...] = GPS_STD

    def list_missing_values(self) -> list[str]:
        """Name what is missing for a pose and intrinsics, each with the option that gives it."""
        height_option = "--height" + (" or --takeoff-altitude" if self.altitude is not None else "")
        required = {
            "the GPS position": None if self.longitude is None else self.latitude,
            f"the height above take-off (give {height_option})": self.height,
            "the gimbal's pitch (give --pitch)": self.pitch,
            "the gimbal's yaw (give --yaw)": self.yaw,
            "the focal length (give --focal or --fov)": self.camera,
        }
        return [name for name, value in required.items() if value is None]

    def compute_pose(self, datum: Datum) -> Pose:
        """Return the optical frame in the world frame, whose z = 0 is the take-off height."""
        position = datum.to_world(np.array([self.latitude, self.longitude, datum.altitude]))
        angles = np.array([self.yaw, self.pitch, self.roll]) * [-1, -1, 1] + [90, 0, 0]
        rotation = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()
        return Pose(np.array([*position[:2], self.height]), rotation @ OPTICAL_FROM_FORWARD)


@dataclass(frozen=True)
class GeotagOverrides:
    """Values that replace those of every image."""

    height: float | None = None
    takeoff_altitude: float | None = None
    pitch: float | None = None
    """Degrees below the horizon, as in `mount.angles`."""
    yaw: float | None = None
    focal: float | None = None
    fov: float | None = None

    def apply_to(self, geotag: Geotag, width: int, height: int) -> Geotag:
        """Return `geotag` with these values, for an image of this size."""
        if self.takeoff_altitude is not None and geotag.altitude is not None:
            geotag = replace(geotag, height=geotag.altitude - self.takeoff_altitude)
        if self.height is not None:
            geotag = replace(geotag, height=self.height)
        if self.pitch is not None:
            geotag = replace(geotag, pitch=-self.pitch)
        if self.yaw is not None:
            geotag = replace(geotag, yaw=self.yaw)
        if focal := self.focal or (self.fov and compute_focal_length(width, self.fov)):
            geotag = replace(geotag, camera=Camera.from_focal_length(width, height, focal))
        return geotag


def convert_equivalent_focal_length(millimeters: float, width: int, height: int) -> float:
    """Return a 35 mm equivalent focal length in pixels. A 16:9 image is a 4:3 sensor's crop."""
    long_side, short_side = max(width, height), min(width, height)
    short_side = short_side if long_side < 1.6 * short_side else round(0.75 * long_side)
    return millimeters / FULL_FRAME_DIAGONAL * math.hypot(long_side, short_side)


def build_datum(geotag: Geotag) -> Datum:
    """Return the point at the take-off height below an image that has a pose."""
    altitude = geotag.altitude - geotag.height if geotag.altitude and geotag.height else 0.0
    return Datum(geotag.latitude or 0.0, geotag.longitude or 0.0, altitude)


def build_odometry(stamp: int, camera_pose: Pose, covariance: Array) -> Odometry:
    """Return the odometry of a body on which the default nadir mount gives `camera_pose`."""
    orientation = Rotation.from_matrix(camera_pose.rotation @ NADIR.T).as_quat()
    return Odometry(stamp, camera_pose.position, orientation, pose_covariance=covariance)
