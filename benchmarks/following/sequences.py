"""Labeled sequences of UAV123 (10 fps), UAVDT and DTB70, and trials that hide their object."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

TUNING = ("car16_1", "car16_2", "person12_1", "truck4_1", "truck4_2", "wakeboard7")
HELD_OUT = ("bike1", "boat1", "building4", "MountainBike6", "S0310", "S1301", "wakeboard10")
FRAME_PERIOD_NS = 100_000_000
LEAD_COUNT, HIDDEN_COUNT, RECOVERY_COUNT = 20, 20, 10
"""The frames of a trial before, while and after the object is hidden."""
_NOISE_SIZE = 6_000_000
_FIRST_INDICES = {"car16_2": 138, "truck4_2": 192}


class Sequence:
    """Frames in `NAME/` or `NAME/img/`, and rows of left, top, width, height in `NAME.txt`."""

    def __init__(self, name: str) -> None:
        directory = Path(os.environ["QL_TRACKER_VIDEOS"])
        lines = (directory / f"{name}.txt").read_text().strip().splitlines()
        self.name = name
        self.boxes = np.array([re.split(r"[,\s]+", line.strip()) for line in lines], float)
        self.centers = self.boxes[:, :2] + self.boxes[:, 2:] / 2 - 0.5
        paths = sorted((directory / name.partition("_")[0]).rglob("*.jpg"))
        self._paths = paths[_FIRST_INDICES.get(name, 0) :]

    def __len__(self) -> int:
        return len(self.boxes)

    def read_frame(self, index: int) -> np.ndarray:
        """Return one RGB frame."""
        return cv2.cvtColor(cv2.imread(str(self._paths[index])), cv2.COLOR_BGR2RGB)

    def is_hit(self, index: int, pixel: np.ndarray) -> bool:
        """Return whether `pixel` lies within 3 px of the labeled box."""
        return bool((np.abs(pixel - self.centers[index]) < self.boxes[index, 2:] / 2 + 3).all())

    def get_trial_starts(self, count: int) -> list[int]:
        """Return the first frames of `count` evenly spaced trials."""
        span = len(self) - LEAD_COUNT - HIDDEN_COUNT - RECOVERY_COUNT
        return ((np.arange(count) + 0.5) * span / count).astype(int).tolist()

    def iter_trial(self, start: int, is_occluded: bool) -> Iterator[tuple[int, np.ndarray, bool]]:
        """Yield each frame's index, its image, and whether the object is visible."""
        hide_object = _occlude_box if is_occluded else _pan_away
        for offset in range(LEAD_COUNT + HIDDEN_COUNT + RECOVERY_COUNT):
            index = start + offset
            image, is_visible = self.read_frame(index), not 0 <= offset - LEAD_COUNT < HIDDEN_COUNT
            yield index, image if is_visible else hide_object(image, self.boxes[index]), is_visible


def _occlude_box(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Cover 1.5 times the box with a part of the same image."""
    height, width = image.shape[:2]
    left, top = np.maximum(box[:2] - box[2:] / 4 - 3, 0).astype(int)
    right, bottom = (box[:2] + 1.25 * box[2:] + 3).astype(int)
    occluded = image.copy()
    texture = np.roll(image, (height // 2, width // 2), (0, 1))
    occluded[top:bottom, left:right] = texture[top:bottom, left:right]
    return occluded


def _pan_away(image: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Pan until the box has left by the nearer side; the new area mirrors the rest."""
    width, left, right = image.shape[1], int(box[0]) - 20, int(box[0] + box[2]) + 20
    if left > width - right:
        return cv2.copyMakeBorder(image[:, :left].copy(), 0, 0, width - left, 0, cv2.BORDER_REFLECT)
    return cv2.copyMakeBorder(image[:, right:].copy(), 0, 0, 0, right, cv2.BORDER_REFLECT)


@functools.cache
def _generate_noise() -> np.ndarray:
    return np.random.default_rng(1).normal(0, 4, _NOISE_SIZE).round().astype(np.int8)


def darken_to_dusk(image: np.ndarray, rng: np.random.Generator, gain: float = 0.12) -> np.ndarray:
    """Return the image at `gain` times its brightness, with sensor noise of 4 levels."""
    offset = rng.integers(_NOISE_SIZE - image.size)
    noise = _generate_noise()[offset : offset + image.size].reshape(image.shape)
    return cv2.addWeighted(image, gain, noise, 1, 0, dtype=cv2.CV_8U)


def get_tracker_directory(name: str) -> str:
    """Return the `model` setting of a pretrained tracker, or of none for "box"."""
    return name if name == "box" else f"{os.environ['QL_TRACKER_TEST_DATA']}/trackers/{name}"
