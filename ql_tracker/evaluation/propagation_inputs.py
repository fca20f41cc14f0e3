"""Convert image and array files to network inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ql_tracker.detection.preprocessing import Preprocessor
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Shape
from ql_tracker.network.noise import infer_image_layout

SUFFIXES = {".bmp", ".jpeg", ".jpg", ".npy", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class Preprocessing:
    """The options of a `Preprocessor`, for an input in any layout."""

    white: float | None
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False
    image_shape: Sequence[int] | None = None

    def apply(self, image: Array, shape: Shape) -> Array:
        """The input of `shape` for an 8-bit BGR image (h, w, 3)."""
        if self.white is None:
            raise InputError(
                "image inputs need --white: the network's full-scale value, such as 1 or 255"
            )
        image_shape, axis, (rows, columns) = infer_image_layout(shape, self.image_shape)
        channels = image_shape[axis]
        if channels not in (1, 3):
            raise InputError(
                f"the network takes {channels} channels: give its inputs as .npy files"
            )
        if not {len(self.mean), len(self.std)} <= {1, channels} or not all(self.std):
            raise InputError(f"--mean and --std take 1 or {channels} values, and --std no zero")
        size = image_shape[columns], image_shape[rows]
        preprocessor = Preprocessor(size, channels, self.white, self.mean, self.std, self.bgr)
        tensor = preprocessor.apply(image[..., ::-1] / np.float32(255)).tensor
        return np.moveaxis(tensor, 0, axis).reshape(shape)


def read_inputs(
    paths: Sequence[Path], shape: Shape, preprocessing: Preprocessing
) -> dict[str, Array]:
    """Inputs of `shape`, by name. An .npy file holds one or a stack, and is taken as it is."""
    inputs: dict[str, Array] = {}
    for path in (file for input_path in paths for file in _list_files(input_path)):
        if path.suffix.lower() == ".npy":
            stack = _read_stack(path, shape)
            inputs |= {f"{path}[{index}]": x for index, x in enumerate(stack)}
        elif (image := cv2.imread(str(path), cv2.IMREAD_COLOR)) is not None:
            inputs[str(path)] = preprocessing.apply(image, shape)
        else:
            raise InputError(f"{path} is neither an image nor an .npy file")
    if non_finite := [name for name, x in inputs.items() if not np.isfinite(x).all()]:
        raise InputError(f"{non_finite[0]} gives an input with NaN or infinity")
    return inputs


def _list_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = [f for f in path.glob("*") if f.suffix.lower() in SUFFIXES and f.name[0] != "."]
    if not files:
        raise InputError(f"{path} is neither a file nor a directory with images")
    return sorted(files)


def _read_stack(path: Path, shape: Shape) -> Array:
    try:
        array = np.load(path).astype(np.float32)
    except (ValueError, EOFError, AttributeError, TypeError):
        raise InputError(f"{path} is truncated, or is not an array of numbers") from None
    expected, actual = tuple(n for n in shape if n > 1), array.squeeze().shape
    if not array.size or not {actual, actual[1:]} & {expected, (math.prod(shape),)}:
        raise InputError(f"{path} has the shape {array.shape}, but the network takes {shape}")
    return array.reshape(-1, *shape)
