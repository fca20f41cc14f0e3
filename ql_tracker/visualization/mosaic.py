"""A map of the ground, from keyframes projected onto a level plane."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.visualization.frame_recorder import Keyframe

MAX_SIDE = 1600
GRID_STEP = 8
"""The projection is computed every this many map pixels, and interpolated between them."""
MAX_RANGE_RATIO = 4.0
"""An oblique image is used out to this many times the camera's height."""
MIN_SHIFT_FRACTION = 0.15
"""A keyframe is skipped if its footprint is within this fraction of its size from another's."""
BACKGROUND = 48


class Mosaic(NamedTuple):
    """A north-up image, and the corners (2,) that it spans in meters."""

    jpeg: bytes
    lower: Array
    upper: Array


def build_mosaic(keyframes: Sequence[Keyframe], height: float, points: Array) -> Mosaic | None:
    """Return a map at z = `height` that includes `points` (n, 2); None without posed keyframes."""
    views = [
        (keyframe.plain, keyframe.camera, keyframe.pose)
        for keyframe in keyframes
        if keyframe.camera and keyframe.pose and keyframe.pose.position[2] > height
    ]
    if not views:
        return None
    footprints = [_compute_footprint(camera, pose, height) for _, camera, pose in views]
    indices: list[int] = []
    for index, footprint in enumerate(footprints):
        min_shift = MIN_SHIFT_FRACTION * np.ptp(footprint, axis=0).max()
        if all(np.abs(footprint - footprints[other]).max() > min_shift for other in indices):
            indices.append(index)
    views, footprints = [views[i] for i in indices], [footprints[i] for i in indices]
    extent = np.vstack([points, *footprints])
    lower, upper = extent.min(axis=0), extent.max(axis=0)
    cell = max((upper - lower).max(), 1.0) / MAX_SIDE * GRID_STEP
    cell_counts = np.ceil((upper - lower) / cell).astype(int) + 1
    upper = lower + cell * cell_counts
    canvas = np.full((*GRID_STEP * cell_counts[::-1], 3), BACKGROUND, np.uint8)
    best_costs = np.full(canvas.shape[:2], np.inf, np.float32)
    for (jpeg, camera, pose), footprint in zip(views, footprints, strict=True):
        cells = (footprint - [lower[0], upper[1]]) / [cell, -cell]
        left, top = np.maximum(cells.min(axis=0) - 2, 0).astype(int)
        right, bottom = np.minimum(cells.max(axis=0) + 3, cell_counts).astype(int)
        x, y = np.meshgrid(np.arange(left, right) + 0.5, np.arange(top, bottom) + 0.5)
        grid = np.dstack([lower[0] + cell * x, upper[1] - cell * y, np.full_like(x, height)])
        local = pose.to_local(grid)
        # Beyond the corners' angle a distortion model folds back into the image.
        max_slope = (
            1.3 * np.linalg.norm(camera.undistort_points(camera.get_corners()), axis=1).max()
        )
        is_ahead = np.linalg.norm(local[..., :2], axis=-1) < max_slope * local[..., 2]
        fractions = (camera.project(local) + 0.5) / [camera.width, camera.height]
        ranges = np.linalg.norm(local, axis=-1)
        coarse = np.dstack([np.where(is_ahead[..., None], fractions, -1e3), ranges]).astype(
            np.float32
        )
        fine = cv2.resize(coarse, None, fx=GRID_STEP, fy=GRID_STEP)
        window = np.s_[GRID_STEP * top : GRID_STEP * bottom, GRID_STEP * left : GRID_STEP * right]
        is_inside = cv2.inRange(fine, np.zeros(3), np.array([1, 1, np.inf])) > 0
        is_best = is_inside & (fine[..., 2] < best_costs[window])
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert image is not None
        u, v = (fine[..., axis] * image.shape[1 - axis] - 0.5 for axis in (0, 1))
        warped = cv2.remap(image, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        np.copyto(canvas[window], warped, where=is_best[..., None])
        np.copyto(best_costs[window], fine[..., 2], where=is_best)
    return Mosaic(
        cv2.imencode(".jpg", canvas, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes(), lower, upper
    )


def _compute_footprint(camera: Camera, pose: Pose, height: float) -> Array:
    """Return the image's corners (4, 2) on the ground, limited to `MAX_RANGE_RATIO`."""
    rays = camera.unproject_pixels(camera.get_corners()) @ pose.rotation.T
    descents = np.maximum(-rays[:, 2], np.linalg.norm(rays[:, :2], axis=1) / MAX_RANGE_RATIO)
    return pose.position[:2] + rays[:, :2] / descents[:, None] * (pose.position[2] - height)
