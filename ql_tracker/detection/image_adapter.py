"""How images and their noise are presented to a network."""

from typing import Protocol

import numpy as np

from ql_tracker.detection.model import Model, ModelInfo
from ql_tracker.detection.noise import PixelNoise, estimate_noise
from ql_tracker.detection.pyramid import Pyramid, compute_brightness_gains
from ql_tracker.detection.value_range import normalize_range
from ql_tracker.gaussian import Array
from ql_tracker.paper.fixed_size import FixedSizeAdapter


class ImageAdapter(Protocol):
    """The resampling, normalization and noise model that a network was trained with."""

    correlated_fraction: float
    """The fraction of the noise variance at the network's input that is spatially correlated."""

    def normalize_range(self, image: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the image in the network's value range, and the gain that was applied."""

    def estimate_noise(self, image: np.ndarray) -> PixelNoise:
        """Estimate the image's noise. Raises `InputError` for an unsupported image size."""

    def build_pyramid(self, image: np.ndarray, channel_count: int) -> Pyramid:
        """Build the pyramid levels that the network searches."""

    def compute_gains(self, images: np.ndarray) -> Array | None:
        """Return (N,) brightness gains for `build_network_input`, or None for no normalization."""

    def locate_window(self, pixel: Array, length: float) -> tuple[Array, float]:
        """Return the center and the step of the refinement window for an object of `length` px."""

    def get_input_noise_std(self, noise: PixelNoise, step: float) -> float:
        """Return the noise std after resampling to `step` image pixels per input pixel."""


class ResamplingAdapter:
    """Takes images of any size and brightness."""

    correlated_fraction = 0.0

    def __init__(self, info: ModelInfo) -> None:
        self._info = info

    def normalize_range(self, image: np.ndarray) -> tuple[np.ndarray, float]:
        return normalize_range(image)

    def estimate_noise(self, image: np.ndarray) -> PixelNoise:
        return estimate_noise(image, self._info)

    def build_pyramid(self, image: np.ndarray, channel_count: int) -> Pyramid:
        return Pyramid(image, channel_count)

    def compute_gains(self, images: np.ndarray) -> Array:
        return compute_brightness_gains(images)

    def locate_window(self, pixel: Array, length: float) -> tuple[Array, float]:
        return pixel, length / self._info.length

    def get_input_noise_std(self, noise: PixelNoise, step: float) -> float:
        return noise.get_equivalent_std(step)


def create_image_adapter(model: Model) -> ImageAdapter:
    """Create the adapter that the model's metadata specifies."""
    return FixedSizeAdapter(model) if model.info.image_side else ResamplingAdapter(model.info)
