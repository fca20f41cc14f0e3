"""Camera intrinsics, with the three distortion models of `sensor_msgs`."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array, Gaussian, transpose

COEFFICIENT_COUNTS = {"plumb_bob": 5, "rational_polynomial": 8, "equidistant": 4}
"""The number of distortion coefficients of each model."""

_TERMINATION_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9)
_DIFFERENCE_STEP_PX = 0.01
_DIFFERENCE_OFFSETS = _DIFFERENCE_STEP_PX * np.eye(3, 2, -1)
# OpenCV 5 merges the iterative variant into undistortPoints.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


@dataclass(frozen=True, eq=False)
class Camera:
    """Intrinsics. The optical frame is right-down-forward; the first pixel's center is (0, 0)."""

    width: int
    height: int
    matrix: Array
    """K, (3, 3)."""
    distortion: Array = field(default_factory=lambda: np.zeros(0))
    """D; missing coefficients are zero."""
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        matrix = np.array(self.matrix, float).reshape(3, 3)
        given = np.trim_zeros(np.array(self.distortion, float).ravel(), "b")
        if not (np.isfinite(matrix).all() and matrix[0, 0] > 0 and matrix[1, 1] > 0):
            raise InputError(
                "the camera is not calibrated: K must be finite with a positive focal length; "
                f"got fx={matrix[0, 0]:g}, fy={matrix[1, 1]:g}"
            )
        if self.model not in COEFFICIENT_COUNTS:
            known = ", ".join(COEFFICIENT_COUNTS)
            raise InputError(f"unknown distortion model {self.model!r}; expected one of {known}")
        # OpenCV's calibration gives the rational model six further terms.
        standard_count = COEFFICIENT_COUNTS[self.model]
        max_count = 14 if self.model == "rational_polynomial" else standard_count
        if len(given) > max_count or not np.isfinite(given).all():
            raise InputError(
                f"distortion model {self.model} takes at most {max_count} finite coefficients; "
                f"got {given.tolist()}"
            )
        count = standard_count if len(given) <= standard_count else max_count
        object.__setattr__(self, "matrix", matrix)
        object.__setattr__(self, "distortion", np.pad(given, (0, count - len(given))))

    @classmethod
    def from_focal_length(
        cls, width: int, height: int, focal_length: float, distortion: tuple[float, ...] = ()
    ) -> "Camera":
        """Create a camera with square pixels and its principal point at the image center."""
        matrix = np.diag([focal_length, focal_length, 1.0])
        matrix[:2, 2] = (width - 1) / 2, (height - 1) / 2
        return cls(width, height, matrix, np.array(distortion))

    def project(self, points: Array) -> Array:
        """Return the pixels (..., 2) of `points` (..., 3) of the optical frame."""
        project = cv2.fisheye.projectPoints if self.model == "equidistant" else cv2.projectPoints
        flat = np.array(points, float).reshape(-1, 1, 3)
        pixels = project(flat, np.zeros(3), np.zeros(3), self.matrix, self.distortion)[0]  # type: ignore[operator]
        return pixels.reshape(*points.shape[:-1], 2)

    def undistort_points(self, pixels: Array) -> Array:
        """Return the normalized image coordinates (x/z, y/z) (..., 2) of `pixels` (..., 2)."""
        flat = np.array(pixels, float).reshape(-1, 1, 2)
        if self.model == "equidistant":
            points = cv2.fisheye.undistortPoints(flat, self.matrix, self.distortion)
        else:
            points = _undistort(
                flat, self.matrix, self.distortion, R=None, P=None, criteria=_TERMINATION_CRITERIA
            )
        return points.reshape(pixels.shape)

    def unproject_pixels(self, pixels: Array) -> Array:
        """Return the rays (..., 3), with z = 1, of `pixels` (..., 2)."""
        points = self.undistort_points(pixels)
        return np.concatenate([points, np.ones_like(points[..., :1])], axis=-1)

    def linearize_undistortion(self, pixels: Array) -> tuple[Array, Array]:
        """Return `undistort_points` (..., 2) and its Jacobian (..., 2, 2)."""
        points = self.undistort_points(pixels[..., None, :] + _DIFFERENCE_OFFSETS)
        jacobian = transpose(points[..., 1:, :] - points[..., :1, :]) / _DIFFERENCE_STEP_PX
        return points[..., 0, :], jacobian

    def undistort_gaussian(self, pixels: Gaussian) -> Gaussian:
        """Propagate uncertain `pixels` through `undistort_points`, to first order."""
        points, jacobian = self.linearize_undistortion(pixels.mean)
        return Gaussian(points, jacobian @ pixels.covariance @ transpose(jacobian))

    @property
    def focal_length_product(self) -> float:
        """fx·fy: square pixels per unit area of normalized image coordinates."""
        return self.matrix[0, 0] * self.matrix[1, 1]

    @property
    def center(self) -> Array:
        """The pixel (2,) at the image center."""
        return (np.array([self.width, self.height]) - 1) / 2

    @cached_property
    def normalized_bounds(self) -> Array:
        """The least and greatest normalized coordinates (2, 2) at the middles of the edges."""
        if not (self.width and self.height):
            return np.array([[-1.0, -1.0], [1.0, 1.0]])
        offsets = np.diag(self.center + 0.5)
        edges = self.undistort_points(self.center + np.array([-offsets, offsets]))
        return edges.diagonal(axis1=1, axis2=2)

    def get_corners(self) -> Array:
        """Return the image's outer corners (4, 2), clockwise from the top left."""
        return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * [self.width, self.height] - 0.5


def compute_focal_length(width: int, field_of_view: float) -> float:
    """Return the focal length, px, of a pinhole with a horizontal `field_of_view` in degrees."""
    return width / 2 / math.tan(math.radians(field_of_view) / 2)
