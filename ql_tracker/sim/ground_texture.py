"""The texture of the ground."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array

MIN_PHOTO_SCALE = 0.04
"""m/px. Finer photos are downsampled to this, to limit aliasing."""
MAX_PHOTO_SIDE = 16_000
"""px. `cv2.remap` is limited to 16-bit coordinates, and a mirrored pair doubles the side."""
MAX_PADDED_PIXEL_COUNT = 4_000_000
"""A texture up to this size is also stored padded, at four times its area."""


@dataclass(frozen=True, eq=False)
class GroundTexture:
    """An image with north at the top and the origin at its center, tiled by mirroring."""

    image: Array
    """(H, W, 3) uint8 RGB, or (H, W) of any type."""
    scale: float
    """Meters per pixel."""

    @property
    def extent(self) -> Array:
        """The width and height (2,), in meters."""
        return np.array(self.image.shape[1::-1]) * self.scale

    def get_pixel_from_world(self) -> Array:
        """Return the homogeneous transform (3, 3) from world (x, y) to texture pixels."""
        u, v = (np.array(self.image.shape[1::-1]) - 1) / 2
        return np.array([[1 / self.scale, 0, u], [0, -1 / self.scale, v], [0, 0, 1]])

    def sample_colors(self, points: Array, origin: Array) -> Array:
        """Return the colors at float32 `points` (H, W, 2), in meters from `origin`."""
        # Reflect the coordinates so that `origin` lies in the central tile.
        tile = np.round(origin[:2] / self.extent)
        flip = (-1.0) ** tile
        texture, margin, border = self._padded
        matrix = self.get_pixel_from_world()[:2]
        matrix[:, :2] *= flip
        matrix[:, 2] += margin + matrix[:, :2] @ (origin[:2] - tile * self.extent)
        pixels = cv2.transform(points, matrix)
        colors = cv2.remap(texture, pixels, None, cv2.INTER_LINEAR, borderMode=border)  # type: ignore[call-overload]
        return cv2.cvtColor(colors, cv2.COLOR_RGBA2RGB) if colors.shape[2:] == (4,) else colors

    @cached_property
    def _padded(self) -> tuple[Array, Array, int]:
        """The texture to sample, its left and top padding (2,), and its border mode.

        OpenCV is several times faster on four channels than on three, and inside an image than
        beyond its border, so a small color texture is padded to one period of its tiling.
        """
        height, width = self.image.shape[:2]
        if self.image.ndim == 2 or height * width > MAX_PADDED_PIXEL_COUNT:
            return self.image, np.zeros(2), cv2.BORDER_REFLECT
        top, left = height // 2, width // 2
        texture = cv2.cvtColor(self.image, cv2.COLOR_RGB2RGBA)
        texture = cv2.copyMakeBorder(
            texture, top, height - top, left, width - left, cv2.BORDER_REFLECT
        )
        return texture, np.array([left, top]), cv2.BORDER_WRAP

    def render_map(self, center: Array, width: float, pixels: int) -> Array:
        """Return a north-up square image, `width` meters wide, around the world point `center`."""
        axis = ((np.arange(pixels) + 0.5) / pixels - 0.5).astype(np.float32) * np.float32(width)
        return self.sample_colors(np.dstack(np.meshgrid(axis, -axis)), np.asarray(center, float))


def load_ground_photo(path: Path | str, scale: float) -> GroundTexture:
    """Load a top-down photo of `scale` meters per pixel."""
    if not Path(path).is_file():
        raise InputError(f"the ground photo {path} does not exist")
    image = cv2.imread(str(path), cv2.IMREAD_COLOR)
    if image is None:
        raise InputError(f"the ground photo {path} is not an image that can be read")
    factor = min(1.0, scale / MIN_PHOTO_SCALE, MAX_PHOTO_SIDE / max(image.shape))
    size = [max(1, round(side * factor)) for side in image.shape[1::-1]]
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    return GroundTexture(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), scale / factor)


def generate_paper_ground(rng: np.random.Generator, size: int = 240) -> GroundTexture:
    """The paper's Eq. 45: B = 1₂ₓ₂ ⊗ B₁ + G ⊗ B₂³, scaled so that max |B| = 3."""
    fine, coarse = rng.standard_normal((2, size, size), dtype=np.float32)
    image = cv2.boxFilter(fine, -1, (2, 2), normalize=False) + cv2.GaussianBlur(
        coarse * coarse * coarse, (0, 0), 2.0
    )
    return GroundTexture(image * (3 / np.abs(image).max()), 1.0)
