"""Blind estimation of an image's noise."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ql_tracker.detection.model import ModelInfo
from ql_tracker.detection.pyramid import get_full_scale

BLOCK_SIDE = 8
BLOCK_COUNT = 120
"""Approximate number of sampled blocks, for any image size."""
FLAT_FRACTION = 0.3
MIDDLE_BAND_DECAY, LOW_BAND_DECAY = 0.4, 0.2
"""Maximum ratio of a texture's high-band energy to its middle-band and low-band energy."""
NETWORK_FREQUENCY = 0.1
"""The frequency at which a detector is most sensitive to noise, in cycles per input pixel."""
_OPPONENT_COLOR_MATRIX = (
    np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
).astype("f4")
"""Orthonormal transform from RGB to luminance and two color differences."""


class PixelNoise(NamedTuple):
    """The variances, at a full scale of 1, of white noise and of noise blurred by `blur` px."""

    white: float
    correlated: float
    blur: float

    @classmethod
    def from_model(cls, std: float, info: ModelInfo) -> "PixelNoise":
        """Create noise with the spectrum that a model was trained on."""
        return cls(std**2 * info.white_share, std**2 * (1 - info.white_share), info.noise_blur)

    @property
    def std(self) -> float:
        """The standard deviation of one pixel."""
        return math.sqrt(self.white + self.correlated)

    def get_equivalent_std(self, step: float) -> float:
        """Return the std of equivalent white noise at `step` image pixels per pixel.

        It has the same spectral density at `NETWORK_FREQUENCY`. Reduction averages the white part
        away, but much less of the correlated part.
        """
        width = 2 * math.pi * self.blur
        density = width**2 / math.pi * math.exp(-((width * NETWORK_FREQUENCY / step) ** 2))
        return math.sqrt(self.white + self.correlated * density) / step


def estimate_noise(image: np.ndarray, info: ModelInfo) -> PixelNoise:
    """Estimate the noise of an (H, W) or (H, W, 3) image from the DCT of a grid of blocks.

    Texture is mostly in luminance, so a color image's noise is estimated from its color
    differences, unless the luminance has more noise that is common to the channels. Low frequencies
    give the correlated part, which is limited by `info.white_share` because texture adds to them.
    """
    height, width = image.shape[:2]
    stride = max(2, round(math.sqrt(height * width / BLOCK_COUNT)))
    grid = sliding_window_view(image, (BLOCK_SIDE, BLOCK_SIDE, *image.shape[2:]))[
        ::stride, ::stride
    ]
    blocks, full_scale = grid.reshape(grid.shape[0] * grid.shape[1], -1), get_full_scale(image)
    is_clipped = blocks.max(axis=1) == full_scale
    if 0 < np.count_nonzero(is_clipped) < 0.8 * len(blocks):
        blocks = blocks[~is_clipped]
    blocks = blocks * np.float32(1 / full_scale)
    if image.ndim == 2:
        high, middle, low = _compute_flat_band_energies(blocks)
        white = _subtract_texture(high, middle, MIDDLE_BAND_DECAY)
    else:
        planes = (_OPPONENT_COLOR_MATRIX @ blocks.reshape(-1, 3).T).reshape(
            3, -1, BLOCK_SIDE * BLOCK_SIDE
        )
        high, middle, luminance_low = (
            energy / 3 for energy in _compute_flat_band_energies(planes[0])
        )
        shared = _subtract_texture(high, middle, MIDDLE_BAND_DECAY)
        white, _, low = _compute_flat_band_energies(planes[1:].reshape(-1, BLOCK_SIDE * BLOCK_SIDE))
        if white:
            shared = min(shared, _subtract_texture(high, luminance_low, LOW_BAND_DECAY))
        if shared > white:
            white, low = shared, luminance_low
    max_correlated = white * (1 / info.white_share - 1)
    correlated = min(max(low - white, 0) / _compute_low_band_gain(info.noise_blur), max_correlated)
    return PixelNoise(float(white), float(correlated), info.noise_blur)


def _subtract_texture(high: float, lower: float, decay: float) -> float:
    """Return the white part of a spectrum whose texture has `decay` from `lower` to `high`."""
    return min(max(high - decay * lower, 0) / (1 - decay), high)


def _compute_flat_band_energies(blocks: np.ndarray) -> list[float]:
    """Return the three band energies of the (n, 64) blocks with the lowest middle-band energy.

    The bands are independent for white noise, so this selection does not bias the estimate.
    Texture raises all three bands, so textured blocks are excluded.
    """
    basis, bands = _build_band_weights()
    energies = np.square(blocks @ basis) @ bands
    # Exclude constant blocks, such as padding.
    noisy = energies[energies[:, 1] > 1e-12]
    flattest = noisy[noisy[:, 1].argsort(kind="stable")[: math.ceil(FLAT_FRACTION * len(noisy))]]
    return (flattest.sum(0, float) / max(len(flattest), 1)).tolist()


@functools.cache
def _build_band_weights() -> tuple[np.ndarray, np.ndarray]:
    """Return the DCT basis (64, 64) and the averaging weights (64, 3) of the three bands."""
    index = np.arange(BLOCK_SIDE)
    cosines = np.cos(np.pi * np.outer(index + 0.5, index) / BLOCK_SIDE)
    cosines /= np.linalg.norm(cosines, axis=0)
    order = np.add.outer(index, index).reshape(-1, 1)
    bands = (order >= [10, 4, 1]) & (order < [15, 10, 4])
    return np.kron(cosines, cosines).astype("f4"), (bands / bands.sum(axis=0)).astype("f4")


@functools.cache
def _compute_low_band_gain(blur: float) -> float:
    """Return the low band's energy for correlated noise of variance 1."""
    basis, bands = _build_band_weights()
    index = np.arange(BLOCK_SIDE)
    correlation = np.exp(-((np.subtract.outer(index, index) / (2 * blur)) ** 2))
    return float(np.diag(basis.T @ np.kron(correlation, correlation) @ basis) @ bands[:, 2])
