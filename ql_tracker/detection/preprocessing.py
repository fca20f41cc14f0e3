"""Resize and normalize an image for a network that takes the whole image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.pyramid import convert_channels, get_full_scale
from ql_tracker.gaussian import Array

PADDING_VALUE = 114 / 255
"""The letterbox padding of YOLO's training, as a fraction of full scale."""


class NetworkInput(NamedTuple):
    """A preprocessed image and its mapping to image coordinates."""

    tensor: np.ndarray
    """(C, H, W) float32."""
    step: Array
    """(2,): image pixels per input pixel."""
    origin: Array
    """(2,): the corner of the image, in input pixels."""
    content: np.ndarray
    """(2, 2): the first input pixel that is not padding, and the one after the last."""

    def convert_to_image(self, pixel: Array) -> Array:
        """Convert (..., 2) input pixels to image pixels."""
        return (pixel - self.origin + 0.5) * self.step - 0.5


@dataclass(frozen=True)
class Preprocessor:
    """Resizes to `size`, scales to 0..`white`, and maps each channel to (value − mean) / std."""

    size: tuple[int, int]
    """The input's width and height, px."""
    channel_count: int
    white: float = 1.0
    mean: Sequence[float] = (0.0,)
    """One value for all channels, or one for each in the network's channel order."""
    std: Sequence[float] = (1.0,)
    bgr: bool = False
    """Whether the network takes blue first."""
    letterbox: bool = False
    """Keep the aspect ratio and pad; otherwise stretch."""
    is_centered: bool = True
    """Pad on both sides; otherwise at the right and the bottom."""

    @property
    def gains(self) -> Array:
        """(C,): the change of each input channel from black to white."""
        return self.white / np.resize(self.std, self.channel_count)

    def apply(self, image: np.ndarray) -> NetworkInput:
        """Preprocess an (H, W) gray or (H, W, 3) RGB image: unsigned, or float in 0..1."""
        image_size, size = np.array(image.shape[1::-1]), np.array(self.size)
        scaled_size = size
        if self.letterbox:
            scaled_size = np.round(image_size * (size / image_size).min()).astype(int).clip(1)
        origin = (size - scaled_size) // 2 * self.is_centered
        (width, height), (left, top) = scaled_size.tolist(), origin.tolist()
        interpolation = cv2.INTER_AREA if width < image_size[0] else cv2.INTER_LINEAR
        resized = cv2.resize(image, (width, height), interpolation=interpolation)
        planes = cv2.split(convert_channels(resized, self.channel_count))
        full_scale = get_full_scale(image)
        offsets = np.resize(np.divide(self.mean, self.std), self.channel_count)
        tensor = np.empty((self.channel_count, *self.size[::-1]), np.float32)
        for channel, plane, gain, offset in zip(
            tensor, planes[::-1] if self.bgr else planes, self.gains, offsets, strict=True
        ):
            channel.fill(PADDING_VALUE * gain)
            region = channel[top : top + height, left : left + width]
            np.multiply(plane, np.float32(gain / full_scale), out=region)
            if offset:
                channel -= np.float32(offset)
        content = np.array([origin, origin + scaled_size])
        return NetworkInput(tensor, image_size / scaled_size, origin, content)
