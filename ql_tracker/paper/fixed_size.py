"""The `ImageAdapter` of the paper's models, which take images of one size without resampling."""

import math
from functools import cached_property

import numpy as np
import onnxruntime

from ql_tracker.detection.model import Model, extract_subgraph
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.detection.pyramid import Pyramid, convert_channels, get_full_scale
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network import open_session

MAX_LOG_NOISE_STD = 10


class FixedSizeAdapter:
    """Passes pixels to the network unchanged, and reads the noise level from its `noise` output."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.correlated_fraction = 1 - model.info.white_share

    @cached_property
    def _noise_session(self) -> onnxruntime.InferenceSession:
        return open_session(extract_subgraph(self._model.network, "noise", any_size=True))

    def normalize_range(self, image: np.ndarray) -> tuple[np.ndarray, float]:
        return image, 1.0

    def estimate_noise(self, image: np.ndarray) -> PixelNoise:
        side, (height, width) = self._model.info.image_side, image.shape[:2]
        if (height, width) != (side, side):
            raise InputError(f"the model takes {side}x{side} images, not {width}x{height}")
        gray = convert_channels(image, 1)[None, None, ..., 0] / np.float32(get_full_scale(image))
        log_std = self._noise_session.run(None, {"image": gray})[0].item()
        return PixelNoise.from_model(math.exp(min(log_std, MAX_LOG_NOISE_STD)), self._model.info)

    def build_pyramid(self, image: np.ndarray, channel_count: int) -> Pyramid:
        return Pyramid(image, channel_count, reduce=False)

    def compute_gains(self, images: np.ndarray) -> None:
        return None

    def locate_window(self, pixel: Array, length: float) -> tuple[Array, float]:
        return np.floor(pixel) + 0.5, 1.0  # On the pixel grid, so that nothing is interpolated.

    def get_input_noise_std(self, noise: PixelNoise, step: float) -> float:
        return noise.std
