"""A camera's intrinsics over time, so that each image gets those of its own stamp."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from ql_tracker.errors import Cause, InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.messages.camera_info import read_camera, read_rectification
from ql_tracker.messages.fields import read_stamp
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.types import NANOSECONDS_PER_SECOND, Candidate, GroundFeatures, Scan

MAX_INTERPOLATION_GAP_NS = 1_100_000_000
"""Intrinsics that change after a longer gap were published on change, and apply from then."""
MAX_INTERPOLATED_CHANGE = 0.05
"""The largest relative change of K across which an image's intrinsics are interpolated."""
HISTORY_DURATION_NS = 10 * NANOSECONDS_PER_SECOND
MAX_CHANGE_COUNT = 1000
ALTERNATION_MESSAGE_COUNT = 30
"""No intrinsics are used for this many messages after they returned abruptly to earlier values."""


class Intrinsics(NamedTuple):
    """A camera, and the homography that undoes its images' rectifying rotation, if any."""

    camera: Camera
    homography: Array | None = None

    def check_image_size(self, size: tuple[int, int]) -> None:
        """Raise if the calibration is for another width and height; zeros mean "unknown"."""
        camera = self.camera
        if all(size) and camera.width and size != (camera.width, camera.height):
            raise InputError(
                f"they are {size[0]}x{size[1]}, but the calibration is for "
                f"{camera.width}x{camera.height}; calibrate at the images' resolution",
                Cause.INVALID_CALIBRATION,
            )

    def unrotate_result(self, value: Scan | GroundFeatures) -> Scan | GroundFeatures:
        """Map an image's results to the pixels of `camera` in the optical frame."""
        if self.homography is None:
            return value
        if isinstance(value, Scan):
            return replace(value, candidates=tuple(map(self._unrotate_candidate, value.candidates)))
        previous, current = map(self._unrotate_pixels, (value.previous_pixels, value.pixels))
        return replace(value, previous_pixels=previous, pixels=current)

    def _unrotate_pixels(self, pixels: Array) -> Array:
        if self.homography is None or not len(pixels):
            return pixels
        return cv2.perspectiveTransform(np.array(pixels, float)[None], self.homography)[0]

    def _unrotate_candidate(self, candidate: Candidate) -> Candidate:
        points = self._unrotate_pixels(candidate.pixel + np.eye(3, 2, -1))
        jacobian, axes = (points[1:] - points[0]).T, candidate.marker_axes
        return replace(
            candidate,
            pixel=points[0],
            covariance=jacobian @ candidate.covariance @ jacobian.T,
            noise_covariance=jacobian @ candidate.noise_covariance @ jacobian.T,
            marker_axes=axes and axes._replace(jacobian=jacobian @ axes.jacobian),
        )


@dataclass
class _Interval:
    """Consecutive messages with equal contents."""

    first_stamp: int
    last_stamp: int
    value: Intrinsics | InputError


class IntrinsicsHistory:
    """The `CameraInfo` messages of one optical frame."""

    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings
        self._intervals: deque[_Interval] = deque(maxlen=MAX_CHANGE_COUNT)
        self._contents: tuple[Any, ...] = ()
        self._recent_stamps: deque[int] = deque(maxlen=16)
        self._image_stamp: int | None = None
        self._matched_image_count = 0
        self._ambiguous_message_count = 0

    def add_message(self, message: Any) -> Intrinsics:
        """Add a `CameraInfo`, and return its intrinsics. A repetition costs only a comparison."""
        roi, stamp = message.roi, read_stamp(message)
        contents = (
            *(bytes(numbers) for numbers in (message.k, message.p, message.d, message.r)),
            *(message.width, message.height, message.binning_x, message.binning_y),
            *(roi.x_offset, roi.y_offset, roi.width, roi.height, message.distortion_model),
        )
        self._recent_stamps.append(stamp)
        self._ambiguous_message_count = max(self._ambiguous_message_count - 1, 0)
        if contents != self._contents:
            self._contents = contents
            self._add_interval(_Interval(stamp, stamp, self._parse_message(message)))
        self._intervals[-1].last_stamp = stamp
        self._check_ambiguity()
        return _unwrap_value(self._intervals[-1])

    def is_message_expected(self, stamp: int) -> bool:
        """Return whether a message that is still to come should describe the image at `stamp`."""
        newest = self._intervals[-1]
        if not 0 < stamp - newest.last_stamp < HISTORY_DURATION_NS:
            return False
        is_changing = len(self._intervals) > 2 and (
            stamp - self._intervals[-2].first_stamp < 2 * MAX_INTERPOLATION_GAP_NS
        )
        return is_changing or self._matched_image_count >= 2

    def get_intrinsics(self, stamp: int) -> Intrinsics:
        """Return the intrinsics of the image at `stamp`; raise if they are unknown or invalid."""
        self._check_ambiguity()
        # The previous image's message counts too, in case messages follow their images.
        is_matched = stamp in self._recent_stamps or self._image_stamp in self._recent_stamps
        self._image_stamp = stamp
        self._matched_image_count = self._matched_image_count + 1 if is_matched else 0
        following = None
        for interval in reversed(self._intervals):
            if interval.first_stamp <= stamp:
                break
            following = interval
        else:
            has_same_clock = interval.first_stamp - stamp < HISTORY_DURATION_NS
            return _unwrap_value(interval if has_same_clock else self._intervals[-1])
        gap = following.first_stamp - interval.last_stamp if following else 0
        if not following or stamp <= interval.last_stamp or gap > MAX_INTERPOLATION_GAP_NS:
            return _unwrap_value(interval)
        start, end = _unwrap_value(interval), _unwrap_value(following).camera
        if (change := _compute_change(start.camera, end)) > MAX_INTERPOLATED_CHANGE:
            raise InputError(
                f"the intrinsics changed by {change:.0%} between the CameraInfo messages around "
                "an image; publish one for each image, with its stamp",
                Cause.NO_CALIBRATION,
            )
        step = (stamp - interval.last_stamp) / gap * (end.matrix - start.camera.matrix)
        return start._replace(camera=replace(start.camera, matrix=start.camera.matrix + step))

    def _parse_message(self, message: Any) -> Intrinsics | InputError:
        settings = self._settings
        try:
            camera = read_camera(message, settings.rectified, settings.max_principal_offset)
            rotation = read_rectification(message) if settings.rectified else None
        except InputError as error:
            return error
        if rotation is None:
            return Intrinsics(camera)
        return Intrinsics(camera, camera.matrix @ rotation.T @ np.linalg.inv(camera.matrix))

    def _add_interval(self, interval: _Interval) -> None:
        intervals = self._intervals
        values = [intervals[i].value for i in (-2, -1) if len(intervals) > 1] + [interval.value]
        cameras = [value.camera for value in values if isinstance(value, Intrinsics)]
        if (
            len(cameras) == 3
            and abs(interval.first_stamp - intervals[-2].last_stamp) < MAX_INTERPOLATION_GAP_NS
            and _compute_change(cameras[0], cameras[2]) == 0
            and _compute_change(cameras[1], cameras[2]) > 0.01
        ):
            self._ambiguous_message_count = ALTERNATION_MESSAGE_COUNT
        intervals.append(interval)

    def _check_ambiguity(self) -> None:
        if self._ambiguous_message_count:
            raise InputError(
                "two different calibrations alternate under one frame ID; "
                "give each camera its own topics",
                Cause.MULTIPLE_SOURCES,
            )


def _unwrap_value(interval: _Interval) -> Intrinsics:
    if isinstance(interval.value, InputError):
        raise InputError(str(interval.value), interval.value.cause)
    return interval.value


def _compute_change(first: Camera, second: Camera) -> float:
    """Return the largest difference of K, relative to the focal length; 1 for another size."""
    if (first.width, first.height) != (second.width, second.height):
        return 1.0
    return float(np.abs(second.matrix - first.matrix).max() / first.matrix[0, 0])
