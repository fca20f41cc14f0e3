"""Training patches cropped from labeled frames."""

import math

import cv2
import numpy as np
from tqdm import tqdm

from ql_tracker.detection.pyramid import Pyramid
from ql_tracker.gaussian import Array
from ql_tracker.training.labels import LabeledFrame, subsample_frames
from ql_tracker.training.sampling import (
    COLOR_MODEL_INFO,
    GRAY_FRACTION,
    CameraAugmentation,
    LabeledImage,
    sample_affine_transform,
    sample_log_uniform,
)

MAX_FRAME_COUNT = 600
"""Larger data sets are subsampled evenly, to bound memory and time."""
MAX_PIXEL_COUNT = 1_000_000
"""Larger frames are halved, as long as their targets stay 24 px long."""


class LabeledFrameDataset:
    """Random crops of the frames, at any heading, scale and exposure."""

    info = COLOR_MODEL_INFO
    channels = 3
    window = 32

    def __init__(
        self,
        positive_frames: list[LabeledFrame],
        negative_frames: list[LabeledFrame],
        rng: np.random.Generator,
    ) -> None:
        selected = subsample_frames(positive_frames, MAX_FRAME_COUNT * 3 // 4) + subsample_frames(
            negative_frames, MAX_FRAME_COUNT // 4
        )
        self._frames = [
            _load_pyramid(frame)
            for frame in tqdm(selected, desc="frames", mininterval=1.0, disable=None)
        ]
        self._targets = [(frame, target) for frame in self._frames for target in frame[1]]
        self._augmentation = CameraAugmentation(rng)

    def sample_patch(
        self, rng: np.random.Generator, side: int, center: Array | None, length: float
    ) -> LabeledImage:
        """See `PatchSampler`. Other targets inside the patch are labeled too."""
        (levels, targets), target = self._targets[rng.integers(len(self._targets))]
        source_center, scale = target[:2], length / target[2]
        if center is None:
            levels, targets = self._frames[rng.integers(len(self._frames))]
            center, source_center = np.full(2, side / 2), rng.random(2) * levels[0].shape[1::-1]
            scale *= sample_log_uniform(rng, 0.3, 3)
        level = min(max(math.floor(0.25 - math.log2(scale)), 0), len(levels) - 1)
        transform = sample_affine_transform(rng, scale, strain=0.1)
        origin = center - transform @ (source_center - (2**level - 1) / 2)
        image = cv2.warpAffine(
            levels[level], np.column_stack([transform * 2**level, origin]), (side, side)
        )
        transformed_targets = np.column_stack(
            [(targets[:, :2] - source_center) @ transform.T + center, targets[:, 2] * scale]
        )
        scene = LabeledImage(
            image * np.float32(sample_log_uniform(rng, 0.6, 1.2) / 255), transformed_targets
        )
        return self._augmentation.apply_effects(rng, scene, is_gray=rng.random() < GRAY_FRACTION)


def _load_pyramid(frame: LabeledFrame) -> tuple[list[np.ndarray], Array]:
    image, targets, _ = frame.read()
    levels = Pyramid(image, 3).levels
    while levels[0].size > 3 * MAX_PIXEL_COUNT and (targets[:, 2] >= 48).all() and len(levels) > 1:
        levels, targets = levels[1:], (targets - [0.5, 0.5, 0]) / 2
    return levels, targets
