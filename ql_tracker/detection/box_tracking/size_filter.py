"""The object's scale and aspect ratio, by correlating gradient features at nearby sizes."""

import cv2
import numpy as np

from ql_tracker.detection.box_tracking.hog import compute_hog
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.gaussian import Array

SAMPLE_SIDE = 32
LOG_STEP = 0.07
LEARNING_RATE = 0.05
GAINS = (0.5, 0.15)
"""The fractions of the measured changes of scale and of aspect ratio that are applied."""
CONTEXT = 1.15
"""The sampled region's size relative to the box."""

_PATCH_SIDE = 3 * SAMPLE_SIDE // 2
_INDICES = np.arange(-2, 3)
_DIRECTIONS = np.array([[1, 1], [1, -1]])


def _build_sampling_map() -> np.ndarray:
    """Return the `cv2.remap` coordinates of all the samples, stacked vertically."""
    factors = np.exp(LOG_STEP * _INDICES[:, None] * _DIRECTIONS[:, None]).reshape(-1, 1, 1, 2)
    offsets = np.dstack(np.meshgrid(*[np.arange(SAMPLE_SIDE) - (SAMPLE_SIDE - 1) / 2] * 2))
    points = (_PATCH_SIDE - 1) / 2 + offsets * factors
    return points.reshape(-1, SAMPLE_SIDE, 2).astype(np.float32)


_SAMPLING_MAP = _build_sampling_map()


class SizeFilter:
    """Follows the object's width and height."""

    def __init__(self, source: PatchSource, box: Box) -> None:
        self._templates = _sample_features(source, box)

    def update_size(self, source: PatchSource, box: Box) -> Array:
        """Return the size of the object at `box`, and learn its appearance."""
        samples = _sample_features(source, box)
        # Comparing every size with every size cancels a template's preference for more context.
        similarities = samples @ self._templates.swapaxes(1, 2)
        scores = [np.diagonal(similarities, -shift, 1, 2).mean(axis=1) for shift in _INDICES]
        offsets = []
        for profile in np.transpose(scores).tolist():
            best = 1 + int(np.argmax(profile[1:-1]))
            before, center, after = profile[best - 1 : best + 2]
            offset = (after - before) / (2 * max(2 * center - before - after, 1e-6))
            offsets.append(_INDICES[best] + min(max(offset, -1), 1))
        positions = np.add.outer(np.multiply(offsets, GAINS), _INDICES).clip(-2, 2)
        weights = (1 - np.abs(positions[..., None] - _INDICES)).clip(0).astype(np.float32)
        self._templates += LEARNING_RATE * (weights @ samples - self._templates)
        return box.size * np.exp(LOG_STEP * np.multiply(offsets, GAINS) @ _DIRECTIONS)


def _sample_features(source: PatchSource, box: Box) -> np.ndarray:
    """Return unit feature vectors (2, sizes, n): along the scale, then the aspect ratio."""
    step = box.size * CONTEXT / (2 * SAMPLE_SIDE)
    patch = source.extract_patch(box.center, step, (2 * _PATCH_SIDE,) * 2)
    gray: np.ndarray = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY).astype(np.float32)
    gray = cv2.resize(gray, (_PATCH_SIDE,) * 2, interpolation=cv2.INTER_AREA)
    features = compute_hog(cv2.remap(gray, _SAMPLING_MAP, None, cv2.INTER_LINEAR))  # type: ignore[call-overload]
    # The first and the last row of cells see the neighboring sample.
    features = features.reshape(len(features), 2 * len(_INDICES), -1, features.shape[2])[:, :, 1:-1]
    features = features.transpose(1, 0, 2, 3).reshape(2, len(_INDICES), -1)
    features -= features.mean(axis=2, keepdims=True)
    return features / (np.linalg.norm(features, axis=2, keepdims=True) + np.float32(1e-6))
