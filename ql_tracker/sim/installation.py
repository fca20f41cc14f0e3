"""The camera's true mount, focal length and clock, beside their nominal values."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import NADIR, rotation_from_angles

MOUNT_ERROR_STD = math.radians(1.5)
FOCAL_LENGTH_ERROR_STD = 0.01
STAMP_DELAY_RANGE_S = (0.03, 0.12)


@dataclass(frozen=True, eq=False)
class Installation:
    """A tracker is told only `pitch`. The default is an exact nadir camera."""

    pitch: float = 90.0
    """The nominal angle of the optical axis below the body's horizontal plane, in degrees."""
    mount_error: Array = field(default_factory=lambda: np.zeros(3))
    """The rotation vector (3,), rad, in body axes, from the nominal to the true mount."""
    focal_length_scale: float = 1.0
    """The true focal length divided by the nominal one."""
    stamp_delay: int = 0
    """An image's stamp minus the time of its exposure, in nanoseconds."""
    readout_time: float = 0.0
    """The rolling shutter's delay from the first row to the last, in seconds."""

    @classmethod
    def from_rng(cls, rng: np.random.Generator, pitch: float) -> "Installation":
        """Sample the installation errors of the `field` conditions."""
        return cls(
            pitch,
            rng.normal(0, MOUNT_ERROR_STD, 3),
            rng.normal(1, FOCAL_LENGTH_ERROR_STD),
            round(rng.uniform(*STAMP_DELAY_RANGE_S) * 1e9),
        )

    @cached_property
    def nominal_mount(self) -> Array:
        """The optical axes (3, 3) in the body frame, as configured."""
        return rotation_from_angles(0, math.radians(self.pitch - 90), 0) @ NADIR

    @cached_property
    def true_mount(self) -> Array:
        """The optical axes (3, 3) in the body frame, as installed."""
        return cv2.Rodrigues(self.mount_error)[0] @ self.nominal_mount

    def get_true_camera(self, nominal: Camera) -> Camera:
        """Return the intrinsics that form the image."""
        if self.focal_length_scale == 1:
            return nominal
        return replace(nominal, matrix=nominal.matrix * [*[self.focal_length_scale] * 2, 1])
