"""Proposals for a lost object, anywhere in the image."""

import math

import cv2
import numpy as np

from ql_tracker.detection.box_tracking.color_model import ColorModel
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.gaussian import Array

OBJECT_LENGTH = 6.0
"""The object's length, px, in the reduced image that is searched."""
MAX_PIXEL_COUNT = 160_000
"""Of the reduced image."""
TEMPLATE_WEIGHT = 0.7
DISTANCE_WEIGHT = 0.08


def propose_centers(
    source: PatchSource, color_model: ColorModel, box: Box, position_std: float, count: int
) -> list[Array]:
    """Return the `count` best centers by color contrast, template and distance from `box`."""
    step = max(box.length / OBJECT_LENGTH, math.sqrt(source.size.prod() / MAX_PIXEL_COUNT), 1)
    width, height = np.ceil(source.size / step).astype(int).tolist()
    steps = source.size / (width, height)
    reduced = cv2.resize(source.image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    reduced = cv2.resize(reduced, (width, height), interpolation=cv2.INTER_AREA)
    reduced = source.convert_patch(reduced)

    def get_odd_size(factor: float) -> list[int]:
        return (2 * (factor * box.size / steps / 2).astype(int) + 1).tolist()

    probabilities = color_model.compute_probabilities(reduced)
    inside, around = (cv2.blur(probabilities, get_odd_size(factor)) for factor in (0.8, 2.5))
    merit: np.ndarray = (inside - around) / color_model.contrast
    template = color_model.mean.template[..., 0]
    template = cv2.resize(template, get_odd_size(1.2), interpolation=cv2.INTER_AREA)
    top, left = (side // 2 for side in template.shape)
    luminance: np.ndarray = color_model.convert_colors(reduced)[..., 0].astype(np.float32)
    luminance = cv2.copyMakeBorder(luminance, top, top, left, left, cv2.BORDER_REPLICATE)
    merit += TEMPLATE_WEIGHT * cv2.matchTemplate(luminance, template, cv2.TM_CCOEFF_NORMED)
    us, vs = ((np.arange(n) + 0.5) * s - 0.5 for n, s in zip((width, height), steps, strict=True))
    squares = (np.square((x - c) / position_std) for x, c in zip((us, vs), box.center, strict=True))
    merit -= DISTANCE_WEIGHT * np.log1p(np.add.outer(*(s.astype("f4") for s in squares))).T

    centers = []
    for _ in range(count):
        u, v = cv2.minMaxLoc(merit)[3]
        centers.append(np.array([us[u], vs[v]]))
        du, dv = get_odd_size(1.0)
        merit[max(v - dv, 0) : v + dv + 1, max(u - du, 0) : u + du + 1] = -np.inf
    return centers
