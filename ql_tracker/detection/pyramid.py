"""An image pyramid, and windows extracted from it at any scale."""

import math

import cv2
import numpy as np

from ql_tracker.gaussian import Array

MIN_LEVEL_SIDE = 12
"""Minimum side of a reduced level, px."""


def get_full_scale(image: np.ndarray) -> float:
    """Return the value of white: the maximum of an integer type, and 1 for floats."""
    return 256.0**image.itemsize - 1 if image.dtype.kind == "u" else 1.0


def convert_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Convert an (H, W) gray or (H, W, 3) RGB image to (H, W, channels), for 1 or 3 channels."""
    if (image.ndim == 3) != (channels == 3):
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY)
    return image.reshape(*image.shape[:2], channels)


def compute_brightness_gains(images: np.ndarray) -> np.ndarray:
    """Return (N,) gains that scale each of (N, ...) images to a mean of 1."""
    return np.array([1 / max(cv2.mean(image.reshape(1, -1))[0], 1e-4) for image in images])


def build_network_input(images: np.ndarray, gains: np.ndarray | None) -> np.ndarray:
    """Convert (N, H, W, C) images to (N, C, H, W) float32; with `gains`, to gain · value − 1."""
    batch = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if gains is not None:
        batch *= gains.astype(np.float32)[:, None, None, None]
        batch -= 1
    return batch


class Pyramid:
    """Level l is the image reduced 2ˡ times by averaging, in the image's own type."""

    def __init__(self, image: np.ndarray, channels: int, *, reduce: bool = True) -> None:
        self.channels = channels
        self.full_scale = get_full_scale(image)
        self.levels = [image]
        while reduce and min(image.shape[:2]) >= 2 * MIN_LEVEL_SIDE:
            height, width = image.shape[0] // 2, image.shape[1] // 2
            even = image[: 2 * height, : 2 * width]
            image = cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
            self.levels.append(image)

    def extract_window(self, center: Array, step: float, side: int) -> np.ndarray:
        """Return (side, side, C) float32 at `step` image pixels per pixel; 0 outside the image."""
        level = min(max(math.floor(math.log2(step) + 0.25), 0), len(self.levels) - 1)
        step /= 2**level
        corner = (center + 0.5) / 2**level - 0.5 - step * (side - 1) / 2
        left, top = (max(math.floor(value), 0) for value in corner)
        extent = math.ceil(step * side) + 2
        # Convert only this region to float, so that interpolation does not round.
        region = self.levels[level][top : top + extent, left : left + extent]
        if not region.size:
            return np.zeros((side, side, self.channels), np.float32)
        transform = np.array([[step, 0, corner[0] - left], [0, step, corner[1] - top]])
        window = cv2.warpAffine(
            region * np.float32(1 / self.full_scale),
            transform,
            (side, side),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )
        return convert_channels(window, self.channels)
