"""A discriminative correlation filter, confined to the object's box and learned online."""

import math
from functools import partial

import cv2
import numpy as np
from scipy import fft

from ql_tracker.detection.box_tracking.appearance import Match
from ql_tracker.detection.box_tracking.color_model import ColorModel
from ql_tracker.detection.box_tracking.hog import CELL_SIDE, compute_features
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.detection.box_tracking.size_filter import SizeFilter
from ql_tracker.gaussian import Array

GRID_SIDE = 32
"""The side of the search region, in cells."""
OBJECT_CELL_COUNT = 8.0
"""The object's length, in cells."""
MIN_CELL_SIDE = 1.6
"""In image pixels, so that a small object has a large enough search region."""
LABEL_STD = 0.6
"""Of the desired response, in cells."""
INITIAL_DAMPING, DAMPING = 5.0, 50.0
"""Of the Newton steps on the first image, and on later ones."""
INITIAL_STEP_COUNT = 8
WEIGHT_DECAY = 0.02
COLOR_EXPONENT = 0.6
"""Of the color probability, which multiplies the response when the peak is chosen."""
COLOR_GATING = 0.7
"""The fraction of the gradient features that the color probability scales."""
COLOR_CHANNEL_WEIGHT = 2.0
MIN_ANTIALIASING_STEP = 2.0

_SHAPE = (GRID_SIDE, GRID_SIDE)
_OFFSETS = np.arange(GRID_SIDE, dtype=np.float32) - GRID_SIDE // 2
_WINDOW = cv2.createHanningWindow(_SHAPE, cv2.CV_32F)
_FREQUENCIES = 2j * np.pi * fft.rfftfreq(GRID_SIDE), 2j * np.pi * fft.fftfreq(GRID_SIDE)[:, None]


class CorrelationFilter:
    """Separates the object's gradients and colors from those around it."""

    name = "correlation_filter"

    def __init__(self, source: PatchSource, box: Box, color_model: ColorModel) -> None:
        self._color_model, self._size_filter = color_model, SizeFilter(source, box)
        cell_counts = box.size / max(box.length / OBJECT_CELL_COUNT, MIN_CELL_SIDE)
        self._cell_counts = cell_counts.clip(min(4.0, cell_counts.max()), GRID_SIDE / 2.2)
        coverage = ((self._cell_counts[:, None] + 1) / 2 - np.abs(_OFFSETS + 0.5)).clip(0, 1)
        self._mask = np.outer(coverage[1], coverage[0]).astype(np.float32)
        label = np.exp(-np.add.outer(_OFFSETS**2, _OFFSETS**2) / (2 * LABEL_STD**2))
        self._label = fft.rfft2(fft.ifftshift(label))
        sample, _ = self._compute_spectrum(self._extract_patch(source, box)[0])
        self._filter = np.zeros_like(sample)
        for _ in range(INITIAL_STEP_COUNT):
            self._train_filter(sample, INITIAL_DAMPING)

    def find_match(self, source: PatchSource, box: Box, position_std: float) -> Match:
        patch, step = self._extract_patch(source, box)
        sample, colors = self._compute_spectrum(patch)
        response = self._compute_response(sample)
        colors = cv2.blur(colors, ((self._cell_counts * 0.4).astype(int).clip(1) * 2).tolist())
        distances = np.square(_OFFSETS * (step[::-1, None] * CELL_SIDE / position_std).astype("f4"))
        merit = cv2.GaussianBlur(response, (3, 3), 0.6).clip(0) + 0.02
        merit *= (colors + 0.05) ** COLOR_EXPONENT / np.sqrt(1 + np.add.outer(*distances))
        u, v = cv2.minMaxLoc(merit[1:-1, 1:-1])[3]
        peak, cell = np.s_[v : v + 3, u : u + 3], np.array([u, v]) + 1 - GRID_SIDE // 2

        def locate_peak(response: np.ndarray) -> Array:
            return box.center + (cell + _interpolate_peak(response[peak])) * CELL_SIDE * step

        found = Box(locate_peak(response), box.size)
        return Match(
            found,
            math.log(max(response[peak].max(), 0.01)),
            patch,
            step,
            1.0 if step.max() < MIN_ANTIALIASING_STEP else 2.0,
            found.center,
            lambda patch: locate_peak(self._compute_response(self._compute_spectrum(patch)[0])),
            partial(self._adapt_model, source, found, sample, box.center),
        )

    def _adapt_model(
        self, source: PatchSource, found: Box, sample: np.ndarray, sample_center: Array
    ) -> Box:
        box = Box(found.center, self._size_filter.update_size(source, found))
        box = self._color_model.refine_box(source, box)
        shift = (box.center - sample_center) * self._cell_counts / found.size
        phase = np.exp(_FREQUENCIES[0] * shift[0]) * np.exp(_FREQUENCIES[1] * shift[1])
        self._train_filter(sample * phase.astype(np.complex64), DAMPING)
        return box

    def _extract_patch(self, source: PatchSource, box: Box) -> tuple[np.ndarray, Array]:
        step, side = box.size / (self._cell_counts * CELL_SIDE), GRID_SIDE * CELL_SIDE
        if step.max() < MIN_ANTIALIASING_STEP:
            return source.extract_patch(box.center, step, (side, side)), step
        patch = source.extract_patch(box.center, step / 2, (2 * side, 2 * side))
        return cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA), step

    def _compute_spectrum(self, patch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the spectrum of the windowed features, and each cell's color probability."""
        reduced = cv2.resize(patch, (2 * GRID_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        colors = self._color_model.compute_probabilities(reduced)
        colors = cv2.resize(colors, _SHAPE, interpolation=cv2.INTER_AREA)
        gradients, mean_colors = compute_features(patch)
        gradients *= 1 - COLOR_GATING + COLOR_GATING * cv2.dilate(colors, np.ones((3, 3)))
        probabilities = COLOR_CHANNEL_WEIGHT * (colors - colors.mean())
        features = np.concatenate([gradients, mean_colors, probabilities[None]])
        features *= _WINDOW / math.sqrt(np.vdot(features, features) / features.size + 1e-9)
        return fft.rfft2(features), colors

    def _compute_response(self, sample: np.ndarray) -> np.ndarray:
        return fft.fftshift(fft.irfft2((sample * self._filter.conj()).sum(axis=0), _SHAPE))

    def _train_filter(self, sample: np.ndarray, damping: float) -> None:
        """Take a damped Newton step toward the label, projected onto the box's mask."""
        conjugate = sample.conj()
        energy = (sample * conjugate).real.sum(axis=0)
        residual = self._label - (conjugate * self._filter).sum(axis=0)
        change = sample * (residual / (energy + GRID_SIDE**2 * damping))
        self._filter *= np.float32(1 - WEIGHT_DECAY)
        self._filter += fft.rfft2(fft.irfft2(change, _SHAPE) * self._mask)


def _interpolate_peak(values: np.ndarray) -> Array:
    """Return the offset of the peak from the center of (3, 3) values, by Gaussian fits."""
    profiles = np.array([values[1], values[:, 1]], float).clip(0.05 * abs(values.max()) + 1e-9)
    before, center, after = np.log(profiles).T
    return ((after - before) / (2 * np.maximum(2 * center - before - after, 1e-6))).clip(-1, 1)
