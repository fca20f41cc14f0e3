"""Tracks static ground features from keyframe to keyframe.

Only keyframes are processed. The previous keyframe is first warped onto the current one by a
homography, so that Lucas–Kanade, which models a translation, has no bias under rotation and scale.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.image_alignment import estimate_homography, track_points
from ql_tracker.gaussian import Array, transpose
from ql_tracker.types import Candidate, GroundFeatures

KEYFRAME_INTERVAL_NS = 320_000_000
MIN_FEATURE_IMAGE_SIDE = 120
"""An image with a shorter side has no room for corners."""
MAX_WORKING_PIXEL_COUNT = 480 * 360
"""Images are reduced by an integer factor to this size. Lengths below are in its pixels."""
CELL_COUNT = 63
"""New corners are the strongest of each empty cell of a grid of about this many cells."""
BLUR_STD = 0.8
WINDOW_SIDE = 19
PYRAMID_LEVEL_COUNT = 2
MIN_CORNER_DISTANCE = 12
MIN_CORNER_TO_NOISE_RATIO = 0.7
"""A corner's minimum RMS gradient in its weakest direction, as a multiple of the noise std."""
MAX_MATCH_STD = 0.3
"""Reject a match whose std, predicted from its residual and its gradients, exceeds this."""
MIN_MATCH_COUNT = 4
MIN_OBJECT_CONFIDENCE = 0.1
UNKNOWN_OBJECT_SIZE_FRACTION = 0.15
"""The assumed size of an object without a box, as a fraction of the image's longer side."""

_BORDER = WINDOW_SIDE // 2 + 2
_WINDOW_OFFSETS = (np.mgrid[: WINDOW_SIDE + 2, : WINDOW_SIDE + 2].T - (WINDOW_SIDE + 1) / 2).astype(
    "f4"
)
_RESIDUAL_CORRELATION_AREA = 4.0
_NOISE_KERNEL = np.outer([1, -2, 1], [1, -2, 1]).astype(np.float32) / 6


class _Keyframe(NamedTuple):
    stamp: int
    image_shape: tuple[int, ...]
    gray: Array
    """The reduced image, uint8, with normalized mean and contrast."""
    texture: Array
    """Its high-pass component, uint8."""
    ids: Array
    points: Array
    """(n, 2) float32, in the reduced image."""


class FeatureTracker:
    """Matches corners between the keyframes of one camera."""

    def __init__(self) -> None:
        self._keyframe: _Keyframe | None = None
        self._homography: Array | None = None
        self._next_id = 0

    def track_features(
        self, image: np.ndarray, stamp: int, objects: Sequence[Candidate] = ()
    ) -> GroundFeatures | None:
        """Return the matches, away from `objects`, if `image` is a keyframe and has any."""
        previous = self._keyframe
        if previous and (stamp < previous.stamp or image.shape != previous.image_shape):
            previous = None
        if previous and stamp - previous.stamp < KEYFRAME_INTERVAL_NS:
            return None
        factor = math.ceil(math.sqrt(image.shape[0] * image.shape[1] / MAX_WORKING_PIXEL_COUNT))
        gray, texture, noise_std = _preprocess_image(image, factor)
        mask = _build_mask(gray.shape, objects, factor)
        features, ids, points = None, np.zeros(0, np.int64), np.zeros((0, 2), np.float32)
        if previous and len(previous.ids) >= MIN_MATCH_COUNT:
            indices, matches = self._match_points(previous, gray, texture, mask)
            if len(indices) >= MIN_MATCH_COUNT:
                ids, points = previous.ids[indices], matches
                pixels = (np.array([previous.points[indices], points], float) + 0.5) * factor - 0.5
                features = GroundFeatures(stamp, previous.stamp, ids, pixels[0], pixels[1])
        corners = _detect_corners(texture, noise_std, mask, points)
        ids = np.append(ids, self._next_id + np.arange(len(corners)))
        self._next_id += len(corners)
        points = np.vstack([points, corners])
        self._keyframe = _Keyframe(stamp, image.shape, gray, texture, ids, points)
        return features

    def _match_points(
        self, previous: _Keyframe, gray: Array, texture: Array, mask: Array
    ) -> tuple[Array, Array]:
        """Return the indices (m,) of the matched `previous.points`, and their new positions."""
        self._homography = homography = estimate_homography(previous.gray, gray, self._homography)
        if homography is None:
            return np.zeros(0, int), np.zeros((0, 2))
        warped = cv2.warpPerspective(
            previous.texture, homography, texture.shape[::-1], borderValue=(128,)
        )
        predicted = cv2.perspectiveTransform(previous.points[None], homography)[0]
        indices = np.flatnonzero(_is_in_mask(predicted, mask))
        if len(indices) < MIN_MATCH_COUNT:
            return indices, predicted[indices]
        predicted = predicted[indices]
        points, is_valid = track_points(
            warped, texture, predicted, WINDOW_SIDE, PYRAMID_LEVEL_COUNT
        )
        is_valid &= _is_in_mask(points, mask)
        patches = _extract_patches(warped, predicted), _extract_patches(texture, points)
        is_valid &= _is_match_precise(*patches)
        return indices[is_valid], points[is_valid]


def _preprocess_image(image: np.ndarray, factor: int) -> tuple[Array, Array, float]:
    """Return `_Keyframe.gray`, `_Keyframe.texture`, and the noise std in the latter's units."""
    height, width = (side // factor for side in image.shape[:2])
    image = image[: height * factor, : width * factor]
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    # Down to half size in floating point, since rounding would erase the texture of a dark image.
    if factor > 2:
        gray = cv2.resize(gray, (2 * width, 2 * height), interpolation=cv2.INTER_AREA)
    gray = cv2.resize(gray.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    # The median absolute deviation of a filter that cancels edges (Immerkær, 1996).
    noise_std = 1.48 * float(np.median(np.abs(cv2.filter2D(gray, -1, _NOISE_KERNEL)[::5, ::5])))
    gray = cv2.GaussianBlur(gray, (7, 7), BLUR_STD)
    high_pass = gray - cv2.blur(gray, (WINDOW_SIDE, WINDOW_SIDE))
    mean, std = (value.item() for value in cv2.meanStdDev(gray))
    gain = 14 / (cv2.norm(high_pass, cv2.NORM_L1) / high_pass.size + 1e-4 * abs(mean) + 1e-30)
    return (
        _scale_to_uint8(gray - mean, 45 / (max(std, 8 * noise_std) + 1e-4 * abs(mean) + 1e-30)),
        _scale_to_uint8(high_pass, gain),
        gain * noise_std,
    )


def _scale_to_uint8(image: Array, gain: float) -> Array:
    return cv2.addWeighted(image, gain, image, 0, 128, dtype=cv2.CV_8U)


def _build_mask(shape: tuple[int, ...], objects: Sequence[Candidate], factor: int) -> Array:
    """Return a uint8 mask that is 1 where a window touches neither an object nor the border."""
    mask = np.zeros(shape, np.uint8)
    mask[_BORDER:-_BORDER, _BORDER:-_BORDER] = 1
    for candidate in objects:
        if candidate.confidence >= MIN_OBJECT_CONFIDENCE:
            size = np.full(2, UNKNOWN_OBJECT_SIZE_FRACTION * max(shape))
            if candidate.box_size is not None:
                size = candidate.box_size / factor
            corners = candidate.pixel / factor + np.outer([-1, 1], 0.6 * size + _BORDER)
            (left, top), (right, bottom) = corners.clip(0, shape[::-1]).astype(int)
            mask[top : bottom + 1, left : right + 1] = 0
    return mask


def _is_in_mask(points: Array, mask: Array) -> Array:
    columns, rows = np.nan_to_num(points).clip(0, np.array(mask.shape[::-1]) - 1).astype(int).T
    return mask[rows, columns] > 0


def _detect_corners(texture: Array, noise_std: float, mask: Array, points: Array) -> Array:
    """Return the strongest corner (m, 2) of each grid cell that contains none of `points`."""
    mask = mask.copy()
    for point in points.round().astype(int).tolist():
        cv2.circle(mask, point, MIN_CORNER_DISTANCE, (0,), -1)
    # OpenCV scales a uint8 image's gradients by 2 / 255 here.
    response = cv2.cornerMinEigenVal(texture, WINDOW_SIDE - 6) * mask
    threshold = (2 / 255 * max(MIN_CORNER_TO_NOISE_RATIO * noise_std, 1.0)) ** 2
    height, width = texture.shape
    row_count = max(1, round(math.sqrt(CELL_COUNT * height / width)))
    column_count = round(CELL_COUNT / row_count)
    cell_size = np.array([width / column_count, height / row_count])
    occupied = set(map(tuple, (points // cell_size).astype(int).tolist()))
    cells = [cell for cell in np.ndindex(column_count, row_count) if cell not in occupied]
    corners = []
    for cell in cells:
        (left, top), (right, bottom) = (np.add(cell, [[0], [1]]) * cell_size).astype(int).tolist()
        _, peak, _, (u, v) = cv2.minMaxLoc(response[top:bottom, left:right])
        if peak > threshold:
            corners.append((peak, left + u, top + v))
            cv2.circle(response, (left + u, top + v), MIN_CORNER_DISTANCE, (0,), -1)
    strongest = sorted(corners, reverse=True)[: max(0, CELL_COUNT - len(points))]
    return np.array(strongest, np.float32).reshape(-1, 3)[:, 1:]


def _extract_patches(image: Array, points: Array) -> Array:
    """Return the windows (n, side + 2, side + 2) around `points` (n, 2)."""
    coordinates = points[:, None, None] + _WINDOW_OFFSETS
    patches = cv2.remap(image, np.vstack(list(coordinates)), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
    return patches.reshape(coordinates.shape[:3]).astype(np.float32)


def _is_match_precise(first: Array, second: Array) -> Array:
    """Return whether each pair of aligned patches (n, h, w) fixes a position to `MAX_MATCH_STD`.

    The structure tensor multiplies the gradients of different patches, so noise does not bias it.
    """
    gradients = [
        np.stack(np.gradient(patches, axis=(1, 2)), axis=1).reshape(len(patches), 2, -1)
        for patches in (first, second)
    ]
    tensor = gradients[0] @ transpose(gradients[1])
    min_information = np.linalg.eigvalsh(tensor + transpose(tensor))[:, 0] / 2
    residual_variance = _RESIDUAL_CORRELATION_AREA * (first - second).var(axis=(1, 2))
    return residual_variance < MAX_MATCH_STD**2 * min_information
