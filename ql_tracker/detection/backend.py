"""The interface between `Detector` and its backends."""

from typing import Protocol

import numpy as np

from ql_tracker.detection.calibration import RawDetection
from ql_tracker.detection.noise import PixelNoise


class DetectorBackend(Protocol):
    """Detects objects in a sequence of validated images."""

    has_confidence_output: bool
    """False for a backend that returns one point for every image."""

    def detect_objects(
        self, image: np.ndarray, noise: PixelNoise, stamp: int
    ) -> list[RawDetection]:
        """Return the detections in an (H, W) or (H, W, 3) RGB image, by decreasing logit."""
