"""A cutout of the target, prepared for compositing at any size, angle and color."""

import math
from pathlib import Path

import cv2
import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.training.sampling import read_image, sample_affine_transform

LENGTH = 128
"""The target's length in a centered cutout, px."""
SIDE = 192
PYRAMID_SIDES = np.unique(np.geomspace(6, SIDE, 21).round().astype(int)).tolist()
GRAY_PROJECTION = np.full((3, 3), 1 / 3)
HUE_ROTATION_GENERATOR = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def read_cutout(path: Path) -> np.ndarray:
    """Read an (H, W, 4) float32 RGBA image in 0..1, with premultiplied alpha.

    An image without transparency is treated as a tight crop, and GrabCut removes its background.
    """
    image = read_image(path, cv2.IMREAD_UNCHANGED)
    image = image.astype(np.float32) / (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)
    scale_factor = min(1.0, 2 * LENGTH / max(image.shape))
    if image.shape[2] == 4 and image[..., 3].min() < 0.5:
        image[..., :3] *= image[..., 3:]
        image = cv2.resize(
            image, None, fx=scale_factor, fy=scale_factor, interpolation=cv2.INTER_AREA
        )
    elif min(image.shape[:2]) * scale_factor >= 8:
        image = cv2.resize(
            image[..., :3], None, fx=scale_factor, fy=scale_factor, interpolation=cv2.INTER_AREA
        )
        image = (
            np.dstack([image, np.ones_like(image[..., 0])]) * _segment_foreground(image)[..., None]
        )
    if image.shape[2] < 4 or (image[..., 3] > 0.5).sum() < 64:
        raise InputError(f"{path} shows too little of a target: it needs 8x8 opaque pixels")
    return image


def _segment_foreground(image: np.ndarray) -> np.ndarray:
    """The alpha mask of the crop's central object; all ones if segmentation fails."""
    height, width = image.shape[:2]
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    radius = np.hypot(x, y)
    labels = np.select(
        [radius < 0.2, radius < 0.9, radius < 1.3],
        [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD],
        cv2.GC_BGD,
    ).astype(np.uint8)
    cv2.setRNGSeed(0)
    colors = np.zeros((1, 65)), np.zeros((1, 65))
    cv2.grabCut(np.uint8(255 * image), labels, None, *colors, 4, cv2.GC_INIT_WITH_MASK)  # type: ignore[call-overload]
    outlines, _ = cv2.findContours(labels & 1, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(max(outlines, key=cv2.contourArea))
    mask = cv2.fillConvexPoly(np.zeros((height, width), np.float32), hull, (1.0,))
    return mask if mask.mean() > 0.06 else np.ones_like(mask)


def center_cutout(cutout: np.ndarray) -> np.ndarray:
    """Scale the cutout to `LENGTH`, and center its bounding rectangle in a square of `SIDE`."""
    rows, columns = np.nonzero(cutout[..., 3] > 0.5)
    center, sides, _ = cv2.minAreaRect(np.column_stack([columns, rows]).astype(np.float32))
    scale = 4 * LENGTH / (max(sides) + 1)
    warp = np.column_stack([scale * np.eye(2), 2 * SIDE - 0.5 - scale * np.array(center)])
    large = cv2.warpAffine(cutout, warp, (4 * SIDE, 4 * SIDE))
    return cv2.resize(large, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def randomize_shading(sprite: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Perturb a centered cutout's parallax, gamma and illumination gradient."""
    grid = np.dstack(np.meshgrid(*[np.arange(SIDE, dtype=np.float32)] * 2))
    depth = cv2.distanceTransform(np.uint8(sprite[..., 3] > 0.5), cv2.DIST_L2, 3)  # type: ignore[call-overload]
    height = (2 * depth / depth.max()).clip(0, 1)[..., None]
    shift = rng.normal(0, 0.2 * depth.max(), 2) * height
    sprite = cv2.remap(sprite, (grid + shift).astype(np.float32), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
    opacity = np.maximum(sprite[..., 3:], 1e-6)
    light = 1 + (grid / SIDE - 0.5) @ rng.normal(0, 0.4, (2, 1))
    sprite[..., :3] = (sprite[..., :3] / opacity) ** rng.uniform(0.8, 1.25) * opacity * light
    return sprite


def build_color_transform(hue: float, saturation: float, gain: float) -> Array:
    """The (3, 3) RGB transform that rotates by `hue` degrees, and scales saturation and gain."""
    angle = math.radians(hue)
    chroma = (
        math.cos(angle) * (np.eye(3) - GRAY_PROJECTION) + math.sin(angle) * HUE_ROTATION_GENERATOR
    )
    return gain * (GRAY_PROJECTION + saturation * chroma)


class SpritePyramid:
    """A centered cutout at many resolutions."""

    def __init__(self, sprite: np.ndarray) -> None:
        self._levels = [
            cv2.resize(sprite, (n, n), interpolation=cv2.INTER_AREA) for n in PYRAMID_SIDES
        ]

    def paste(
        self,
        rng: np.random.Generator,
        image: np.ndarray,
        center: Array,
        length: float,
        colors: Array,
    ) -> None:
        """Composite onto `image` with a random heading and shadow, through `colors` (3, 3)."""
        sharpness, shadow, east, south = rng.random(4).tolist()
        required_side = length * SIDE / LENGTH * (0.9 + 0.45 * sharpness)
        level = next(
            (level for level in self._levels if len(level) >= required_side), self._levels[-1]
        )
        transform = sample_affine_transform(rng, length * SIDE / LENGTH / len(level), strain=0.12)
        warp = np.column_stack([transform, center - transform.sum(axis=1) * (len(level) - 1) / 2])
        size = image.shape[1], image.shape[0]
        if shadow < 0.35:
            shadow_warp = warp.copy()
            shadow_warp[:, 2] += 0.3 * length * (east - 0.5), 0.3 * length * (south - 0.5)
            image *= (
                1 - (0.2 + 2 * shadow) * cv2.warpAffine(level[..., 3], shadow_warp, size)[..., None]
            )
        warped = cv2.warpAffine(level, warp, size)
        transparency_transform = np.array([[0, 0, 0, -1, 1]] * 3, np.float32)
        image *= cv2.transform(warped, transparency_transform)
        image += cv2.transform(warped, np.column_stack([colors, np.zeros(3)]))
