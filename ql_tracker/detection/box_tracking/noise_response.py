"""Pixel noise propagated to a match's center, by finite differences along random directions."""

import math

import cv2
import numpy as np

from ql_tracker.detection.box_tracking.appearance import Match
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.gaussian import Array

INITIAL_PROBE_COUNTS = (2, 12)
"""The second image starts afresh, because the model is fitted to the first one's noise."""
PROBE_INTERVAL = 10
"""One probe runs in this many images; it costs as much as a search."""
MIN_PROBE_WEIGHT = 0.12
MIN_PROBE_STD = 1.5
"""In 8-bit levels; a smaller perturbation would be mostly rounding."""
MAX_RESAMPLING_STEP = 1.6
"""At a larger step, interpolation leaves the noise of neighboring pixels about independent."""


class NoiseResponse:
    """A running mean of the center's squared response to noise, in the search patch's units."""

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)
        self._sensitivity = np.zeros((2, 2))
        self._probe_count = self._image_count = 0

    def compute_covariance(self, match: Match, noise: PixelNoise, gain: float) -> Array:
        """Return the (2, 2) covariance, px², of `match`; `gain` is that of `PatchSource`."""
        noise_std = gain * noise.std
        self._image_count += 1
        probe_count = int(self._image_count % PROBE_INTERVAL == 0)
        if self._image_count <= len(INITIAL_PROBE_COUNTS):
            probe_count, self._probe_count = INITIAL_PROBE_COUNTS[self._image_count - 1], 0
        for _ in range(probe_count):
            self._run_probe(match, noise, max(noise_std, MIN_PROBE_STD))
        return noise_std**2 * self._sensitivity * np.outer(match.step, match.step)

    def _run_probe(self, match: Match, noise: PixelNoise, std: float) -> None:
        """Perturb the patch by noise of `std` levels, resampled as the patch was."""
        height, width = match.patch.shape[:2]
        steps = match.step.clip(max=MAX_RESAMPLING_STEP)
        columns, rows = (steps * (width, height) + 2).astype(int).tolist()
        sample = self._rng.random((rows, columns, 3), np.float32)
        sample -= 0.5
        # The equivalent white noise of a reduced patch, relative to that of one pixel.
        reduction = match.reduction
        ratio = noise.get_equivalent_std(reduction) / noise.std if noise.std else 1 / reduction
        sample *= math.sqrt(12) * std * ratio
        transform = np.column_stack([np.diag(steps), self._rng.random(2)])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        resampled = cv2.warpAffine(sample, transform, (width, height), flags=flags)
        patch = cv2.add(match.patch, resampled, dtype=cv2.CV_8U)
        response = (match.relocate(patch) - match.reference) / (match.step * std)
        self._probe_count += 1
        weight = max(1 / self._probe_count, MIN_PROBE_WEIGHT * (self._image_count > 2))
        self._sensitivity += weight * (np.outer(response, response) - self._sensitivity)
