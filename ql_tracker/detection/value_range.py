"""Rescaling of images that use only part of their type's range, such as thermal ones."""

import math

import cv2
import numpy as np

from ql_tracker.detection.pyramid import get_full_scale

MIN_GRAY_CONTRAST = 0.35
"""A gray image whose (max − min) / max is below this has an offset, which is subtracted."""
MARGIN = 0.25
"""The space left below the minimum and above the maximum, as a fraction of their difference."""
_THUMBNAIL_PIXEL_COUNT = 20_000


def normalize_range(image: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the image in the range that networks expect, and the gain that was applied.

    8-bit images are unchanged. In others, white is the next power of two above the maximum, so
    that 10, 12 or 14 bits in 16 and floats in 0..255 are read at their own full scale.
    """
    if image.dtype == np.uint8:
        return image, 1.0
    # Averaging suppresses noise and defective pixels.
    factor = max(round(math.sqrt(image.shape[0] * image.shape[1] / _THUMBNAIL_PIXEL_COUNT)), 2)
    size = max(image.shape[1] // factor, 1), max(image.shape[0] // factor, 1)
    thumbnail = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    low, high = float(thumbnail.min()), float(thumbnail.max())
    full_scale, extent = get_full_scale(image), high - low
    has_offset = low < -MARGIN * extent or (image.ndim == 2 and extent < MIN_GRAY_CONTRAST * high)
    if has_offset and extent > 0:
        black, white = low - MARGIN * extent, high + MARGIN * extent
    elif image.dtype == np.float32 and high <= 1.5:
        return image, 1.0
    else:
        min_bit_count = 8 if image.dtype == np.uint16 else 1
        black, white = 0.0, 2.0 ** max(math.ceil(math.log2(max(high, 0) + 1)), min_bit_count) - 1
    if (black, white) == (0, full_scale):
        return image, 1.0
    scaled = image - np.float32(black)
    scaled *= np.float32(1 / (white - black))
    return scaled.clip(0, 1, out=scaled), full_scale / (white - black)
