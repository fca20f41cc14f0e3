"""Color histograms of the object and of its surroundings, and a color template."""

from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.gaussian import Array

BIN_COUNT = 12
"""Per axis of the opponent color space."""
RANGE_STD_COUNT, MIN_RANGE = 6, 40
"""Each axis spans this many standard deviations of the first box's colors, plus these levels."""
LEARNING_RATE = 0.05
TEMPLATE_LEARNING_RATE = 0.15
REFINEMENT_RATE = 0.3
REFINEMENT_CONTRASTS = (0.42, 0.57)
REFINEMENT_LENGTHS = (20.0, 40.0)
"""The refinement's rate rises from 0 to its full value between these contrasts and lengths (px)."""
SHRINK_WEIGHT = 0.15
"""Shrinking is slower, since it would converge on the most distinct part of the object."""
REGION_SIZE = 0.9
"""The typical size of the color region, from its second moments, relative to the box."""

_OBJECT_SIDE, _PATCH_SIDE, _REGION_SIDE = 20, 50, 48
_MARGIN = (_PATCH_SIDE - _OBJECT_SIDE) // 2
_INNER = np.s_[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
_PROFILE = np.sin(np.pi * (np.arange(_OBJECT_SIDE) + 0.5) / _OBJECT_SIDE)
_KERNEL = np.outer(_PROFILE, _PROFILE).ravel() / _PROFILE.sum() ** 2
_OPPONENT = np.array([[0.33, 0.33, 0.33], [1, -1, 0], [0.5, 0.5, -1]])
_BIN_TABLE = (np.arange(256) * BIN_COUNT // 256).astype(np.uint8)
_BIN_STRIDES = np.array([[BIN_COUNT**2, BIN_COUNT, 1]], np.float32)
_RADII = np.hypot(*(np.indices((_REGION_SIDE,) * 2) - (_REGION_SIDE - 1) / 2)) * 2 / _REGION_SIDE
_REGION_WINDOW = (3 * (1.05 - _RADII)).clip(0, 1).astype(np.float32)


class ColorSample(NamedTuple):
    """The colors of one box."""

    inside: np.ndarray
    """A normalized histogram."""
    outside: np.ndarray
    template: np.ndarray
    """(8, 8, 3) float32 opponent colors of the box and a margin, minus their mean."""


class ColorModel:
    """The probability that a pixel of each color belongs to the object."""

    def __init__(self, source: PatchSource, box: Box) -> None:
        patch = source.extract_patch(box.center, box.size / _OBJECT_SIDE, (_PATCH_SIDE,) * 2)
        colors = np.vstack([patch[_INNER].reshape(-1, 3), patch[::2, ::2].reshape(-1, 3)])
        colors = colors @ _OPPONENT.T
        gains = 256 / (RANGE_STD_COUNT * colors.std(axis=0) + MIN_RANGE)
        self._transform = np.column_stack(
            [gains[:, None] * _OPPONENT, 128 - gains * colors.mean(0)]
        )
        self.mean = self.sample_colors(source, box)
        """The running mean of the object's samples."""
        self.update_model(self.mean)
        # The first box is trusted halfway on where the colors lie within the object.
        offset, size = self._measure_region(source, box)
        self._region_offset, self._region_size = offset / size / 2, np.sqrt(size * REGION_SIZE)

    def sample_colors(self, source: PatchSource, box: Box) -> ColorSample:
        """Return the colors of `box` and of its surroundings."""
        patch = source.extract_patch(box.center, box.size / _OBJECT_SIDE, (_PATCH_SIDE,) * 2)
        opponent = self.convert_colors(patch)
        bins, count = _quantize_colors(opponent), BIN_COUNT**3
        inner = bins[_INNER].ravel()
        outer = np.bincount(bins.ravel(), None, count) - np.bincount(inner, None, count)
        region = opponent[_MARGIN - 2 : 2 - _MARGIN, _MARGIN - 2 : 2 - _MARGIN].astype(np.float32)
        template = cv2.resize(region, (8, 8), interpolation=cv2.INTER_AREA)
        template -= np.array(cv2.mean(template)[:3], np.float32)
        return ColorSample(
            np.bincount(inner, _KERNEL, count), outer / (bins.size - inner.size), template
        )

    def update_model(self, sample: ColorSample) -> None:
        """Blend in the sample of a box that shows the object."""
        rates = LEARNING_RATE, 2 * LEARNING_RATE, TEMPLATE_LEARNING_RATE
        blended = (a + r * (b - a) for a, b, r in zip(self.mean, sample, rates, strict=True))
        self.mean = inside, outside, _ = ColorSample(*blended)
        table = (inside + 2e-4) / (inside + outside + 1e-3)
        self._table = table.astype(np.float32)
        self._threshold = float((inside + outside) @ table) / 2
        self.contrast = max(float((inside - outside) @ table), 0.05)
        """The mean probability inside the box minus that around it."""

    def compare_sample(self, sample: ColorSample) -> list[float]:
        """Return the sample's relative contrast, and its histogram and template similarities."""
        template, other = self.mean.template.ravel(), sample.template.ravel()
        return [
            min(float((sample.inside - sample.outside) @ self._table) / self.contrast, 1.2),
            float(np.sqrt(sample.inside * self.mean.inside).sum()),
            float(2 * template @ other / (template @ template + other @ other + 1)),
        ]

    def convert_colors(self, patch: np.ndarray) -> np.ndarray:
        """Convert an RGB patch to the model's 8-bit opponent colors."""
        return cv2.transform(patch, self._transform)

    def compute_probabilities(self, patch: np.ndarray) -> np.ndarray:
        """Return the (H, W) object probabilities of an RGB patch."""
        return self._table.take(_quantize_colors(self.convert_colors(patch)))

    def refine_box(self, source: PatchSource, box: Box) -> Box:
        """Move a large box toward the region of the object's colors, if they are distinct."""
        weight = REFINEMENT_RATE * _compute_ramp(self.contrast, *REFINEMENT_CONTRASTS)
        weight *= _compute_ramp(box.length, *REFINEMENT_LENGTHS)
        if not weight:
            return box
        offset, size = self._measure_region(source, box)
        weights = weight * np.where(size < self._region_size, SHRINK_WEIGHT, 1)
        return Box(
            box.center + weights * (offset - self._region_offset * size) * box.size,
            box.size * (size / self._region_size) ** weights,
        )

    def _measure_region(self, source: PatchSource, box: Box) -> tuple[Array, Array]:
        """Return the offset and the size of the object's colors, in units of the box's size."""
        side = _REGION_SIDE
        patch = source.extract_patch(box.center, 2 * box.size / side, (side, side))
        probabilities = cv2.GaussianBlur(self.compute_probabilities(patch), (5, 5), 0)
        mask = ((probabilities - self._threshold) * (2 / self.contrast)).clip(0, 1)
        moments = cv2.moments(mask * _REGION_WINDOW)
        if moments["m00"] < 0.01 * side**2:
            return np.zeros(2), np.full(2, REGION_SIZE)
        values = np.array([moments[n] for n in ("m10", "m01", "mu20", "mu02")]) / moments["m00"]
        return (2 * values[:2] + 1) / side - 1, np.sqrt(12 * values[2:] + 1) * 2 / side


def _quantize_colors(opponent: np.ndarray) -> np.ndarray:
    return cv2.transform(cv2.LUT(opponent, _BIN_TABLE).astype(np.uint16), _BIN_STRIDES)


def _compute_ramp(value: float, start: float, stop: float) -> float:
    return min(max((value - start) / (stop - start), 0.0), 1.0)
