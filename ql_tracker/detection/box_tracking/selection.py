"""The first box of a tracker: validated from the user's, or segmented around a pixel."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array

MIN_BOX_SIDE = 3.0
MIN_REGION_SIDE = 32
"""The smallest of the regions around a pixel in which its object is segmented, px."""
DEFAULT_BOX_FRACTION = 0.05
"""The side of the box around a pixel that shows no distinct object, per image side."""
_SIDE = 48
_COLOR_WEIGHTS = np.array([0.5, 1.0, 1.0])
_BORDER = np.pad(np.zeros((_SIDE - 4, _SIDE - 4), bool), 2, constant_values=True)


def convert_box(values: Sequence[float], image_size: Array) -> Box:
    """Return the part inside the image of (left, top, width, height) from the image's corner."""
    corner, size = np.reshape(values, (2, 2)).astype(float)
    low, high = corner.clip(0, image_size), (corner + size).clip(0, image_size)
    if not (high - low >= MIN_BOX_SIDE).all():
        raise InputError(
            f"the box (left, top, width, height) must cover at least {MIN_BOX_SIDE:g} px a side "
            f"of the {image_size[0]}x{image_size[1]} image; "
            f"got {', '.join(f'{value:g}' for value in values)}"
        )
    return Box((low + high) / 2 - 0.5, high - low)


def segment_box(image: np.ndarray, pixel: Array) -> Box:
    """Return the box of the most distinct object under `pixel`, over all scales."""
    source = PatchSource(image)
    if not ((pixel >= -0.5) & (pixel <= source.size - 0.5)).all():
        raise InputError(f"the selected pixel {pixel.round(1).tolist()} is outside the image")
    best_score, best = 0.0, Box(pixel, np.full(2, max(DEFAULT_BOX_FRACTION * min(source.size), 8)))
    for side in np.geomspace(MIN_REGION_SIDE, max(source.size.min(), MIN_REGION_SIDE), 10):
        step = side / _SIDE
        patch = source.extract_patch(pixel, np.full(2, step / 3), (3 * _SIDE,) * 2)
        patch = cv2.resize(patch, (_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        colors = cv2.cvtColor(patch, cv2.COLOR_RGB2Lab) * _COLOR_WEIGHTS
        # The distance of each color from the background's, which the region's border samples.
        distances = cdist(colors.reshape(-1, 3), colors[_BORDER][::2])
        distances = np.quantile(distances, 0.05, axis=1).reshape(_SIDE, _SIDE)
        mask = cv2.threshold(distances.clip(0, 255).astype(np.uint8), 0, 1, cv2.THRESH_OTSU)[1]
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask)
        for label, (left, top, width, height, area) in enumerate(statistics[1:].tolist(), 1):
            low, size = np.array([left, top]), np.array([width, height])
            is_inside = low.min() > 2 and (low + size).max() < _SIDE - 2
            has_center = (low - 1 <= _SIDE / 2).all() and (low + size + 1 >= _SIDE / 2).all()
            if is_inside and has_center and size.max() >= _SIDE / 6:
                contrast = distances[labels == label].mean() - distances[mask == 0].mean()
                # Prefer the whole object to a more contrasting part of it.
                if (score := contrast * (area * step**2) ** 0.25) > best_score:
                    center = pixel + (low + (size - _SIDE) / 2) * step
                    best_score, best = score, Box(center, (size * step).clip(2 * MIN_BOX_SIDE))
    return best
