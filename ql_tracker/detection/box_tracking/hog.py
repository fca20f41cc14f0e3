"""Histograms of oriented gradients, after Felzenszwalb and others, and mean colors."""

import functools

import cv2
import numpy as np

CELL_SIDE = 4
ORIENTATION_COUNT = 12
"""Signed orientations; opposite ones are also summed."""
TRUNCATION = 0.45
MIN_GRADIENT = 2.0
_OPPONENT = np.array([[0.12, 0.12, 0.12], [1, -1, 0], [0.5, 0.5, -1]], np.float32) / 100


def compute_hog(gray: np.ndarray) -> np.ndarray:
    """Return the (18, H / 4, W / 4) float32 features of an (H, W) image in 0..255."""
    rows, columns = gray.shape[0] // CELL_SIDE, gray.shape[1] // CELL_SIDE
    magnitude, angle = cv2.cartToPolar(
        cv2.Sobel(gray, cv2.CV_32F, 1, 0, ksize=1), cv2.Sobel(gray, cv2.CV_32F, 0, 1, ksize=1)
    )
    bins = (angle * np.float32(ORIENTATION_COUNT / (2 * np.pi)) + np.float32(0.5)).astype(np.intp)
    bins += _get_cell_offsets(*gray.shape)
    sums = np.bincount(
        bins.ravel(), magnitude.ravel(), 4 * rows * columns * (ORIENTATION_COUNT + 1)
    )
    histograms = sums.astype(np.float32).reshape(2 * rows, 2 * columns, -1)
    signed = np.ascontiguousarray(cv2.pyrDown(histograms).transpose(2, 0, 1))
    signed[0] += signed[-1]  # The last bin wraps around.
    half = ORIENTATION_COUNT // 2
    unsigned = signed[:half] + signed[half:-1]
    energy = cv2.GaussianBlur(np.einsum("cyx,cyx->yx", unsigned, unsigned), (3, 3), 0)
    features = np.concatenate([signed[:-1], unsigned])
    features *= 1 / np.sqrt(energy + np.float32(4 * MIN_GRADIENT) ** 2)
    return np.minimum(features, TRUNCATION, out=features)


def compute_features(patch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient (18, H / 4, W / 4) and color (3, H / 4, W / 4) features of a patch."""
    hog = compute_hog(cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY))
    colors = cv2.resize(patch, hog.shape[:0:-1], interpolation=cv2.INTER_AREA).reshape(-1, 3)
    colors = _OPPONENT @ colors.T.astype(np.float32)
    colors -= colors.mean(axis=1, keepdims=True)
    return hog, np.tanh(2 * colors).reshape(3, *hog.shape[1:])


@functools.lru_cache(maxsize=8)
def _get_cell_offsets(height: int, width: int) -> np.ndarray:
    """Return each pixel's offset into histograms of half cells, which are then smoothed."""
    rows, columns = np.indices((height, width)) // (CELL_SIDE // 2)
    return (rows * (width * 2 // CELL_SIDE) + columns) * (ORIENTATION_COUNT + 1)
