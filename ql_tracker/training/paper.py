"""Training patches of the paper's scenario, cropped from many random ground textures."""

import cv2
import numpy as np

from ql_tracker.detection.model import ModelInfo
from ql_tracker.gaussian import Array
from ql_tracker.sim.ground_texture import generate_paper_ground
from ql_tracker.sim.renderer import build_line_kernel
from ql_tracker.sim.scenarios import PAPER
from ql_tracker.sim.sensor import NOISE_BLUR_STD_PX, PAPER_CORRELATED_FRACTION, generate_unit_noise
from ql_tracker.training.sampling import NO_TARGETS, LabeledImage

SPEED_STD = 1.8
"""The drone's stationary velocity along each axis, in cells."""
_MARGIN = 24
"""Cells rendered around a patch, for the blur and for a target at its border."""


class PaperPatchSampler:
    """The sinc target on the paper's ground, at the noise levels of both conditions."""

    info = ModelInfo(
        two_stage=True,
        image_side=PAPER.camera.width,
        length=11.0,
        white_share=1 - PAPER_CORRELATED_FRACTION,
        noise_blur=NOISE_BLUR_STD_PX,
    )
    channels = 1
    window = 22

    def __init__(self, rng: np.random.Generator, patches_per_ground: int = 100) -> None:
        self._sprite = PAPER.create_target_sprite().image
        self._kernels = [
            build_line_kernel(motion) for motion in rng.normal(0, SPEED_STD, (1024, 2))
        ]
        self._patches_per_ground = patches_per_ground
        self._patch_count = 0

    def sample_patch(
        self, rng: np.random.Generator, side: int, center: Array | None, length: float
    ) -> LabeledImage:
        """See `PatchSampler`. The target has its own length, and lies on a whole cell."""
        if self._patch_count % self._patches_per_ground == 0:
            self._ground = generate_paper_ground(rng).image
            self._noise = generate_unit_noise((160, 160), PAPER_CORRELATED_FRACTION, rng)
        self._patch_count += 1
        reduction = PAPER.supersampling
        cells = reduction * side + 2 * _MARGIN
        top, left = rng.integers(len(self._ground) - cells, size=2)
        scene = self._ground[top : top + cells, left : left + cells].copy()
        targets = NO_TARGETS
        if center is not None:
            cell = np.floor((center.clip(-2, side + 1) + 0.5) * reduction).astype(int)
            height, width = self._sprite.shape[:2]
            x, y = cell + _MARGIN - (width // 2, height // 2)
            background = scene[y : y + height, x : x + width]
            background[:] = background * (1 - self._sprite[..., 1]) + self._sprite[..., 0]
            targets = np.array([[*((cell + 0.5) / reduction - 0.5), self.info.length]])
        view = slice(_MARGIN - 6, 6 - _MARGIN)
        scene = cv2.filter2D(scene[view, view], -1, self._kernels[rng.integers(1024)])
        image = cv2.resize(scene[6:-6, 6:-6], (side, side), interpolation=cv2.INTER_AREA)
        noise_std = min(max(0.25 * rng.lognormal(0.1, 0.7), 0.05), 0.9)
        top, left = rng.integers(len(self._noise) - side, size=2)
        image += noise_std * self._noise[top : top + side, left : left + side]
        return LabeledImage(image[..., None], targets, noise_std)
