"""Boxes, and brightness-normalized 8-bit RGB patches of an image."""

from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.pyramid import get_full_scale
from ql_tracker.gaussian import Array

MIN_MEAN_BRIGHTNESS = 90
"""A darker image is amplified to this mean, of 255."""


class Box(NamedTuple):
    """An axis-aligned box; the center of the first pixel is (0, 0)."""

    center: Array
    size: Array

    @property
    def length(self) -> float:
        """The geometric mean of the sides."""
        return float(self.size[0] * self.size[1]) ** 0.5

    def clip_to_image(self, image_size: Array) -> "Box":
        """Return the part of the box inside the image, if that is at least 4 px a side."""
        low = np.maximum(self.center - self.size / 2, -0.5)
        high = np.minimum(self.center + self.size / 2, image_size - 0.5)
        return Box((low + high) / 2, high - low) if (high - low).min() >= 4 else self


class PatchSource:
    """One image, from which patches are resampled."""

    def __init__(self, image: np.ndarray) -> None:
        self.image = image
        self.size = np.array(image.shape[1::-1])
        self._mean = mean = cv2.mean(cv2.resize(image, (24, 16), interpolation=cv2.INTER_NEAREST))
        brightness = sum(mean) / (3 if image.ndim == 3 else 1) / get_full_scale(image)
        self.gain = max(255.0, MIN_MEAN_BRIGHTNESS / max(brightness, 0.01))
        """Patch values per fraction of the image's full scale."""

    def extract_patch(self, center: Array, step: Array, shape: tuple[int, int]) -> np.ndarray:
        """Return (height, width, 3) uint8 for `shape` (width, height), at `step` px per pixel."""
        (u, v), (du, dv), (width, height) = center.tolist(), step.tolist(), shape
        transform = np.array(
            [[du, 0, u - du * (width - 1) / 2], [0, dv, v - dv * (height - 1) / 2]]
        )
        patch = cv2.warpAffine(
            self.image,
            transform,
            shape,
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderValue=self._mean,
        )
        return self.convert_patch(patch)

    def convert_patch(self, patch: np.ndarray) -> np.ndarray:
        """Convert pixels of the image to normalized 8-bit RGB."""
        if patch.dtype != np.uint8 or self.gain != 255:
            patch = cv2.convertScaleAbs(patch, alpha=self.gain / get_full_scale(patch))
        return patch if patch.ndim == 3 else cv2.cvtColor(patch, cv2.COLOR_GRAY2RGB)
