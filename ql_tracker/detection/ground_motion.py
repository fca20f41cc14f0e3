"""Adds the ground's motion to scans: matched features, or the flow of small images."""

from dataclasses import replace

import numpy as np

from ql_tracker.detection.features import MIN_FEATURE_IMAGE_SIDE, FeatureTracker
from ql_tracker.paper.ground_flow import GroundFlowEstimator
from ql_tracker.types import Scan


class GroundMotionEstimator:
    """Holds the previous images of one camera."""

    def __init__(self) -> None:
        self._feature_tracker, self._flow_estimator = FeatureTracker(), GroundFlowEstimator()

    def add_flow(self, image: np.ndarray, scan: Scan) -> Scan:
        """Return `scan` with `flow`, if `image` is too small for features."""
        if min(image.shape[:2]) >= MIN_FEATURE_IMAGE_SIDE:
            return scan
        return replace(scan, flow=self._flow_estimator.measure_flow(image, scan.stamp))

    def add_features(self, image: np.ndarray, scan: Scan) -> Scan:
        """Return `scan` with `features` away from its candidates, if `image` is a keyframe."""
        if min(image.shape[:2]) < MIN_FEATURE_IMAGE_SIDE:
            return scan
        features = self._feature_tracker.track_features(image, scan.stamp, scan.candidates)
        return replace(scan, features=features)
