"""Sprites of the objects that move on the ground."""

import colorsys
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ql_tracker.gaussian import Array

RED = (0.72, 0.12, 0.11)
"""The target vehicle's color."""

Color = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Sprite:
    """A top-down image, centered on the object's position, with its front to the right."""

    image: Array
    """(H, W, C + 1) float32: premultiplied colors in the ground's units, then alpha (0..1)."""
    scale: float
    """Meters per pixel."""

    @cached_property
    def downsampled(self) -> "Sprite":
        """The next mipmap level; this one if a side is odd."""
        height, width = self.image.shape[:2]
        if height % 2 or width % 2:
            return self
        size = (width // 2, height // 2)
        return Sprite(cv2.resize(self.image, size, interpolation=cv2.INTER_AREA), 2 * self.scale)

    def select_mipmap(self, footprint: float) -> "Sprite":
        """Return the mipmap level for camera pixels that cover `footprint` meters."""
        is_too_fine = self.scale * 1.5 < footprint and self.downsampled is not self
        return self.downsampled.select_mipmap(footprint) if is_too_fine else self


def create_vehicle(color: Color = RED) -> Sprite:
    """Create a car of 4.5 × 1.8 m in an RGB `color` (0..1)."""
    scale = 0.0125
    x, y = np.meshgrid((np.arange(384) - 191.5) * scale, (np.arange(160) - 79.5) * scale)
    lateral = np.abs(y)
    body = (np.abs(x) / 2.25) ** 10 + (lateral / 0.9) ** 5 <= 1
    curve = x + 0.25 * np.sign(x) * lateral**2
    image = np.array(color) * (1.04 - 0.22 * (lateral / 0.9) ** 4)[..., None]
    windshield = (curve > 0.5) & (curve < 1.1) & (lateral < 0.6 + 0.25 * (x - 0.4))
    rear = (curve < -1.15) & (curve > -1.55) & (lateral < 0.64)
    windows = (
        (x > -1.05) & (x < 0.5) & (lateral > 0.66) & (lateral < 0.79) & (np.abs(x + 0.25) > 0.05)
    )
    image[windshield | rear | windows] = (0.11, 0.14, 0.17)
    image[(curve > 2.14) & (lateral > 0.4)] = (0.85, 0.85, 0.78)
    return _create_sprite(255 * image, body, scale)


def create_distractor(rng: np.random.Generator, direction: float) -> Sprite:
    """Create a car whose hue is 10–18° from the target's, in `direction` +1 (orange) or −1."""
    hue, saturation, value = colorsys.rgb_to_hsv(*RED)
    hue += direction * rng.uniform(10, 18) / 360
    saturation, value = np.array([saturation, value]) * rng.uniform(0.9, 1.1, 2)
    return create_vehicle(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def create_distractors(rng: np.random.Generator) -> list[Sprite]:
    """Create a distractor of each direction, in random order."""
    distractors = [create_distractor(rng, 1), create_distractor(rng, -1)]
    rng.shuffle(distractors)  # type: ignore[arg-type]
    return distractors


def create_pedestrian(rng: np.random.Generator) -> Sprite:
    """Create a head over shoulders 0.7 m wide, in a random color."""
    scale = 0.0125
    x, y = np.meshgrid(*[(np.arange(64) - 31.5) * scale] * 2)
    colors = np.where((np.hypot(x, y) < 0.12)[..., None], (50, 38, 30), rng.uniform(30, 240, 3))
    return _create_sprite(colors, np.hypot(x / 0.22, y / 0.35) <= 1, scale)


def create_marker() -> Sprite:
    """Create a landing pad of 1 m diameter: an orange disc with a white rim and a white H."""
    scale = 1 / 480
    x, y = np.abs(np.meshgrid(*[(np.arange(512) - 255.5) * scale] * 2))
    radius = np.hypot(x, y)
    letter = ((x < 0.22) & (y > 0.1) & (y < 0.18)) | ((x < 0.04) & (y < 0.18))
    white = letter | (radius > 0.42)
    return _create_sprite(
        np.where(white[..., None], (235, 235, 230), (238, 112, 24)), radius <= 0.5, scale
    )


def create_paper_target() -> Sprite:
    """The paper's Eqs. 46–47: an elliptical sinc, cropped to an ellipse."""
    x, y = np.meshgrid(np.arange(-16, 17) / 16, np.arange(-14, 15) / 14)
    squared_radius = x**2 + y**2
    return _create_sprite(
        1.5 * np.sinc(1.5 * np.sqrt(squared_radius))[..., None], squared_radius <= 1.25, 1.0
    )


def _create_sprite(colors: Array, mask: Array, scale: float) -> Sprite:
    return Sprite(np.dstack([colors * mask[..., None], mask]).astype(np.float32), scale)
