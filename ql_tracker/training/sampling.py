"""The interface of training data sources, and the camera augmentation that they share."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from ql_tracker.detection.model import ModelInfo
from ql_tracker.detection.noise import PixelNoise
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.sim.renderer import build_line_kernel
from ql_tracker.sim.sensor import COLOR_CORRELATED_FRACTION, NOISE_BLUR_STD_PX, generate_unit_noise

COLOR_MODEL_INFO = ModelInfo(
    two_stage=True, white_share=1 - COLOR_CORRELATED_FRACTION, noise_blur=NOISE_BLUR_STD_PX
)
NO_TARGETS = np.zeros((0, 3))
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
GRAY_FRACTION = 0.08
"""The fraction of training images that are converted to grayscale."""


class LabeledImage(NamedTuple):
    """An image and its ground truth."""

    image: np.ndarray
    targets: Array
    """(n, 3): each target's u, v and length, px."""
    noise_std: float = 0.0


class PatchSampler(Protocol):
    """An unbounded source of small training images."""

    info: ModelInfo
    channels: int
    window: int
    """The side of the refinement network's input, px."""

    def sample_patch(
        self, rng: np.random.Generator, side: int, center: Array | None, length: float
    ) -> LabeledImage:
        """Sample a (side, side, channels) float32 image with a target of `length` at `center`."""


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    """An image file as RGB, or as RGBA where `flags` keep its opacity."""
    image = cv2.imread(str(path), flags) if path.is_file() else None
    if image is None:
        raise InputError(f"{path} is {'not an image' if path.exists() else 'missing'}")
    conversion = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}
    return cv2.cvtColor(image, conversion[np.atleast_3d(image).shape[2]])


def find_image_files(path: Path) -> Iterator[Path]:
    """The image files under a directory, sorted by name; or `path` itself if it is a file."""
    if not path.is_dir():
        yield path
    files: list[Path] = []
    visited = set()
    for parent, subdirectories, names in os.walk(path, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:  # A cycle of symbolic links.
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        files += (Path(parent, name) for name in names if not name.startswith("."))
    yield from sorted(file for file in files if file.suffix.lower() in IMAGE_SUFFIXES)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A number whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def sample_affine_transform(rng: np.random.Generator, scale: float, strain: float = 0.0) -> Array:
    """A random (2, 2) transform: any rotation, a reflection half the time, and `strain`."""
    angle, mirror, along, across, shear = (2 * rng.random(5) - 1).tolist()
    cos, sin = scale * math.cos(math.pi * angle), scale * math.sin(math.pi * angle)
    along, across = 1 + strain * along / 2, math.copysign(1 + strain * across, mirror)
    shear *= strain
    return np.array(
        [
            [cos * along, cos * shear - sin * across],
            [sin * along, sin * shear + cos * across],
        ]
    )


class CameraAugmentation:
    """Blur, white balance, haze, overexposure and noise, as they look in a reduced image."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._noise_textures = []
        for step in (1.0, 0.7, 1.5, 2.0, 2.7, 3.5, 5.0):
            side = round(400 * step)
            texture = generate_unit_noise((side, side, 3), COLOR_CORRELATED_FRACTION, rng)
            texture = cv2.resize(texture, (400, 400), interpolation=cv2.INTER_AREA)
            self._noise_textures.append(
                (texture, PixelNoise.from_model(1.0, COLOR_MODEL_INFO).get_equivalent_std(step))
            )
        self._kernels = [
            cv2.GaussianBlur(np.pad(build_line_kernel(rng.normal(0, 1.2, 2)), 2), (5, 5), width)
            for width in 0.2 + rng.random(64) ** 2
        ]

    def apply_effects(
        self, rng: np.random.Generator, scene: LabeledImage, is_gray: bool, *, reduced: bool = True
    ) -> LabeledImage:
        """Apply random camera effects to a scene in 0..1 of at most 400 px a side."""
        image, side = scene.image, len(scene.image)
        blur, kernel, texture, top, left, haze, overexposure, *balance = rng.random(10).tolist()
        if blur < 0.3:
            image = cv2.filter2D(image, -1, self._kernels[int(kernel * len(self._kernels))])
        noise_std = sample_log_uniform(rng, 0.004, 0.22)
        gains = [(0.93 + 0.14 * value) * (1 + 0.6 * overexposure**6) for value in balance]
        black_level = 0.3 * haze * noise_std + 0.08 * haze**6
        tint = [
            [gains[0], 0, 0, black_level],
            [0, gains[1], 0, black_level],
            [0, 0, gains[2], black_level],
        ]
        image = cv2.transform(image, np.array(tint)).clip(0, 1)
        noise, std_factor = self._noise_textures[
            int(texture * len(self._noise_textures)) if reduced else 0
        ]
        y, x = int(top * (400 - side)), int(left * (400 - side))
        image = image + noise_std * noise[y : y + side, x : x + side]
        if is_gray:
            image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return LabeledImage(image, scene.targets, noise_std * std_factor)
