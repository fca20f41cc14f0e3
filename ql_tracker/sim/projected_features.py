"""Ground features without rendering: projected terrain points with a feature tracker's errors."""

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.sim.relief import Relief
from ql_tracker.types import GroundFeatures

KEYFRAME_INTERVAL_NS = 330_000_000
FEATURE_COUNT = 48
BORDER_PX = 10
WHITE_NOISE_STD_PX = 0.1
DRIFT_STEP_STD_PX = 0.08
"""The std of each keyframe's step of a feature's random walk."""
LOSS_PROBABILITY = 0.05
OUTLIER_PROBABILITY = 0.01
OUTLIER_STD_PX = 3.0


class ProjectedFeatureSource:
    """Emulates `FeatureTracker` for one camera over `relief`."""

    def __init__(self, camera: Camera, relief: Relief, rng: np.random.Generator) -> None:
        self._camera, self._relief, self._rng = camera, relief, rng
        self._bounds = np.full(2, BORDER_PX), np.array([camera.width, camera.height]) - BORDER_PX
        self._stamp: int | None = None
        self._next_id = 0
        self._ids, self._points = np.zeros(0, int), np.zeros((0, 3))
        self._pixels, self._drift = np.zeros((2, 0, 2))

    def project_features(self, pose: Pose, stamp: int) -> GroundFeatures | None:
        """Return the matches if the image at the true `pose` is a keyframe other than the first."""
        if self._stamp is not None and stamp - self._stamp < KEYFRAME_INTERVAL_NS:
            return None
        features = None if self._stamp is None else self._match_points(pose, stamp, self._stamp)
        self._add_points(pose)
        self._stamp = stamp
        return features

    def _match_points(self, pose: Pose, stamp: int, previous_stamp: int) -> GroundFeatures:
        rng, count = self._rng, len(self._ids)
        is_outlier = rng.random((count, 1)) < OUTLIER_PROBABILITY
        step_std = np.where(is_outlier, OUTLIER_STD_PX, DRIFT_STEP_STD_PX)
        drift = self._drift + rng.normal(0, step_std, (count, 2))
        pixels = self._camera.project(pose.to_local(self._points))
        pixels = rng.normal(pixels + drift, WHITE_NOISE_STD_PX)
        is_kept = ((pixels > self._bounds[0]) & (pixels < self._bounds[1])).all(axis=1)
        is_kept &= rng.random(count) > LOSS_PROBABILITY
        previous_pixels = self._pixels[is_kept]
        self._ids, self._points = self._ids[is_kept], self._points[is_kept]
        self._pixels, self._drift = pixels[is_kept], drift[is_kept]
        return GroundFeatures(stamp, previous_stamp, self._ids, previous_pixels, self._pixels)

    def _add_points(self, pose: Pose) -> None:
        count = max(1, FEATURE_COUNT - len(self._ids))
        pixels: Array = self._rng.uniform(*self._bounds, (count, 2))
        directions = self._camera.unproject_pixels(pixels) @ pose.rotation.T
        distances = self._relief.intersect_rays(pose.position, directions.T)
        self._ids = np.append(self._ids, self._next_id + np.arange(count))
        self._next_id += count
        self._points = np.vstack([self._points, pose.position + distances[:, None] * directions])
        self._pixels = np.vstack([self._pixels, self._rng.normal(pixels, WHITE_NOISE_STD_PX)])
        self._drift = np.vstack([self._drift, np.zeros((count, 2))])
