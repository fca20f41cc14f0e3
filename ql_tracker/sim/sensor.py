"""Image sensor models: illumination and noise."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.gaussian import Array

NOISE_BLUR_STD_PX = 1.5
"""The std of the Gaussian that blurs the correlated part of the noise."""
PAPER_CORRELATED_FRACTION = 0.5
COLOR_CORRELATED_FRACTION = 0.3
"""The fraction of the noise variance that is spatially correlated."""
READ_NOISE_STD = 3.0
"""In 8-bit levels."""
SHOT_NOISE_GAIN = 0.15
"""The shot noise variance per 8-bit level of signal."""

_NOISE_BUFFER_MARGIN_PX = 256


def generate_unit_noise(
    shape: tuple[int, ...], correlated_fraction: float, rng: np.random.Generator
) -> Array:
    """Return noise (H, W[, C]) of unit variance, of which `correlated_fraction` is blurred."""
    kernel = cv2.getGaussianKernel(13, NOISE_BLUR_STD_PX, cv2.CV_32F)
    kernel = kernel / np.linalg.norm(kernel)
    padded = rng.standard_normal((shape[0] + 12, shape[1] + 12, *shape[2:]), dtype=np.float32)
    blurred = cv2.sepFilter2D(padded, -1, kernel, kernel)[6:-6, 6:-6].reshape(shape)
    white = rng.standard_normal(shape, dtype=np.float32)
    return math.sqrt(1 - correlated_fraction) * white + math.sqrt(correlated_fraction) * blurred


class Exposure(NamedTuple):
    """A noisy image, and the noise's std at its mean brightness."""

    image: Array
    noise_std: float


class PaperSensor:
    """The paper's Eq. 18, on a float32 image."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def capture_image(self, scene: Array, light: float) -> Exposure:
        """Add noise of std 0.25 / `light` to `scene`."""
        std = 0.25 / light
        noise = generate_unit_noise(scene.shape, PAPER_CORRELATED_FRACTION, self._rng)
        return Exposure(scene + std * noise, std)


class ColorSensor:
    """An 8-bit camera of fixed gain, with read and shot noise.

    Each frame's noise is a random crop of one larger buffer, because sampling it takes longer
    than the frame period.
    """

    def __init__(self, height: int, width: int, rng: np.random.Generator) -> None:
        self._rng = rng
        shape = (height + _NOISE_BUFFER_MARGIN_PX, width + _NOISE_BUFFER_MARGIN_PX, 3)
        self._noise_buffer = generate_unit_noise(shape, COLOR_CORRELATED_FRACTION, rng)

    def capture_image(self, scene: Array, light: float) -> Exposure:
        """Record a uint8 daylight `scene` (H, W, 3) in `light` times daylight."""
        levels = np.arange(256, dtype=np.float32) * np.float32(light)
        std_by_level = np.sqrt(READ_NOISE_STD**2 + SHOT_NOISE_GAIN * levels)
        top, left = self._rng.integers(_NOISE_BUFFER_MARGIN_PX, size=2)
        noise: Array = cv2.LUT(scene, std_by_level)
        crop = self._noise_buffer[top : top + scene.shape[0], left : left + scene.shape[1]]
        image = cv2.addWeighted(
            scene, light, cv2.multiply(noise, crop, noise), 1, 0, None, cv2.CV_8U
        )
        return Exposure(image, float(std_by_level[int(scene[::16, ::16].mean())]))
