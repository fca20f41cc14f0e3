"""Ground displacement between consecutive images, by cross-correlation."""

import cv2
import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.types import GroundFlow

MAX_WINDOW_SIDE = 160
"""Maximum side, px, of the central window that is correlated."""
MIN_PEAK_TO_STD_RATIO = 5.0
"""Reject a correlation peak below this multiple of the correlation's standard deviation."""


class GroundFlowEstimator:
    """Correlates the high-pass filtered center of each image with that of the previous image."""

    def __init__(self) -> None:
        self._previous: tuple[int, Array] | None = None

    def measure_flow(self, image: Array, stamp: int) -> GroundFlow | None:
        """Return the shift, or None for the first image and when no peak is significant."""
        side = min(MAX_WINDOW_SIDE, *image.shape[:2])
        top, left = ((np.array(image.shape[:2]) - side) // 2).tolist()
        gray = np.atleast_3d(image[top : top + side, left : left + side]).mean(-1, np.float32)
        texture = gray - cv2.GaussianBlur(gray, (0, 0), 1.5)
        spectrum = np.fft.rfft2(texture)
        previous, self._previous = self._previous, (stamp, spectrum)
        if previous is None or previous[0] >= stamp or previous[1].shape != spectrum.shape:
            return None
        correlation = np.fft.fftshift(np.fft.irfft2(spectrum * previous[1].conj(), texture.shape))
        _, peak, _, (u, v) = cv2.minMaxLoc(correlation)
        shift = np.array([u, v]) - side // 2
        if not peak > MIN_PEAK_TO_STD_RATIO * correlation.std() or np.abs(shift).max() > side / 3:
            return None
        offset = _interpolate_peak(correlation[v, u - 1 : u + 2], correlation[v - 1 : v + 2, u])
        return GroundFlow(stamp - previous[0], shift + offset)


def _interpolate_peak(*profiles: Array) -> Array:
    """Return the subpixel offset of each three-sample profile's peak, by an equiangular fit."""
    before, peak, after = np.transpose(profiles)
    return (after - before) / (2 * (peak - np.minimum(before, after)) + 1e-30)
