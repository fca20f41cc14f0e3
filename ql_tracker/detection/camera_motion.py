"""The global shift between consecutive images, by phase correlation of thumbnails."""

import cv2
import numpy as np

from ql_tracker.gaussian import Array

THUMBNAIL_SIZE = (128, 80)
MIN_PEAK_HEIGHT = 0.08
"""Unrelated images give a lower correlation peak; identical ones give 1."""
_WINDOW = cv2.createHanningWindow(THUMBNAIL_SIZE, cv2.CV_32F)


class CameraMotionEstimator:
    """Measures how far the background has moved since the previous image."""

    def __init__(self) -> None:
        self._previous: tuple[tuple[int, ...], np.ndarray] | None = None

    def estimate_shift(self, image: np.ndarray) -> Array | None:
        """Return the shift (2,), px; None for the first image and for an unrelated one."""
        size = np.array(THUMBNAIL_SIZE)
        thumbnail = cv2.resize(image, (2 * size).tolist(), interpolation=cv2.INTER_LINEAR)
        if thumbnail.ndim == 3:
            thumbnail = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY)
        thumbnail = cv2.pyrDown(thumbnail).astype(np.float32)
        thumbnail = (thumbnail - cv2.mean(thumbnail)[0]) * _WINDOW
        spectrum = cv2.dft(thumbnail, flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64)
        spectrum *= 1 / (np.abs(spectrum) + np.float32(1e-9))
        previous, self._previous = self._previous, (image.shape, spectrum)
        if previous is None or previous[0] != image.shape:
            return None
        product = (spectrum * previous[1].conj()).view(np.float32)
        correlation = np.fft.fftshift(cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT | cv2.DFT_SCALE))
        _, height, _, (u, v) = cv2.minMaxLoc(correlation)
        if not height > MIN_PEAK_HEIGHT:
            return None
        moments = cv2.moments(cv2.getRectSubPix(correlation, (3, 3), (u, v)).clip(0))
        offset = np.array([moments["m10"], moments["m01"]]) / moments["m00"] - 1
        return (np.array([u, v]) + offset - size // 2) * image.shape[1::-1] / size
