"""`sensor_msgs/CameraInfo`."""

import array
import math
from typing import Any

import numpy as np

from ql_tracker.errors import Cause, InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera

MAX_PINHOLE_FIELD_OF_VIEW = 160.0
"""Degrees. A focal length in millimeters, or normalized by the width, implies more."""


def read_camera(
    message: Any, rectified: bool = False, max_principal_offset: float = 0.15
) -> Camera:
    """Return the intrinsics of the published images, after any cropping and binning.

    K and D describe raw images, and P `rectified` ones; either matrix substitutes for the other.
    """
    raw, projection = np.reshape(message.k, (3, 3)), np.reshape(message.p, (3, 4))[:, :3]
    matrix = next(
        filter(_is_calibrated, (projection, raw) if rectified else (raw, projection)), None
    )
    if matrix is None:
        raise InputError(
            "the camera is not calibrated: neither K nor P has a focal length", Cause.NO_CALIBRATION
        )
    distortion = np.zeros(0) if rectified else np.array(message.d, float)
    model = "equidistant" if message.distortion_model == "fisheye" else message.distortion_model
    if rectified or (model != "equidistant" and not distortion.any()):
        model = "plumb_bob"  # Without coefficients the name, often empty, is irrelevant.
    elif model == "plumb_bob" and distortion[5:].any():
        model = "rational_polynomial"

    roi, sensor_size = message.roi, np.array([message.width, message.height])
    binning = np.maximum([message.binning_x, message.binning_y], 1)
    matrix = np.vstack([matrix[:2], [0, 0, 1]])
    if sensor_size.all():
        binned_offset = _compute_principal_offset(matrix, sensor_size / binning).max()
        if binned_offset < min(_compute_principal_offset(matrix, sensor_size).max(), 0.1):
            # The calibration was made on binned images, against the message's definition.
            matrix = np.linalg.solve(_build_window_matrix(binning, np.zeros(2)), matrix)
        _validate_matrix(matrix, sensor_size, model, max_principal_offset)
    window = _build_window_matrix(binning, np.array([roi.x_offset, roi.y_offset]))
    width, height = ([roi.width or message.width, roi.height or message.height] // binning).tolist()
    try:
        return Camera(width, height, window @ matrix, distortion, model)
    except InputError as error:
        raise InputError(str(error), Cause.INVALID_CALIBRATION) from error


def read_rectification(message: Any) -> Array | None:
    """Return R, which rotates the optical frame's rays into the rectified image's; None for I."""
    rotation = np.reshape(message.r, (3, 3))
    if not rotation.any() or np.allclose(rotation, np.eye(3), atol=1e-9):
        return None
    if not (np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) and rotation.trace() > 2):
        raise InputError(
            f"R is not a rotation of under 60°: {rotation.ravel().tolist()}; calibrate again",
            Cause.INVALID_CALIBRATION,
        )
    return rotation


def write_camera(message: Any, camera: Camera) -> None:
    """Write `camera` into a `CameraInfo`."""
    message.width, message.height = camera.width, camera.height
    message.distortion_model = camera.model
    message.d = array.array("d", camera.distortion)
    message.k = camera.matrix.flatten()
    message.r = np.eye(3).ravel()
    message.p = np.pad(camera.matrix, ((0, 0), (0, 1))).ravel()


def _is_calibrated(matrix: Array) -> bool:
    """Uncalibrated drivers send zeros, or the identity."""
    return bool(np.isfinite(matrix).all() and min(matrix[0, 0], matrix[1, 1]) > 1)


def _build_window_matrix(binning: Array, offset: Array) -> Array:
    """Map sensor pixels to published ones. A binned pixel's center is the mean of its pixels'."""
    matrix = np.diag([*(1 / binning), 1.0])
    matrix[:2, 2] = -(offset + (binning - 1) / 2) / binning
    return matrix


def _compute_principal_offset(matrix: Array, size: Array) -> Array:
    return np.abs(matrix[:2, 2] / size - 0.5)


def _validate_matrix(matrix: Array, size: Array, model: str, max_principal_offset: float) -> None:
    offset, size_text = _compute_principal_offset(matrix, size), "{}x{}".format(*size)
    if offset.min() > max_principal_offset or offset.max() > max(0.45, max_principal_offset):
        raise InputError(
            f"the principal point ({matrix[0, 2]:.0f}, {matrix[1, 2]:.0f}) is far from the center "
            f"of a {size_text} image; calibrate at this resolution, or raise max_principal_offset "
            "if the image is cropped",
            Cause.INVALID_CALIBRATION,
        )
    field_of_view = 2 * math.degrees(math.atan((size / 2 / matrix.diagonal()[:2]).max()))
    if field_of_view > (170.0 if model == "equidistant" else MAX_PINHOLE_FIELD_OF_VIEW):
        raise InputError(
            f"the calibration's focal length of {matrix[0, 0]:g} is too short for a {size_text} "
            "image; K must be in pixels",
            Cause.INVALID_CALIBRATION,
        )
