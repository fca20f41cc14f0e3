"""Synthetic training images: a cutout of the target and distractors, composited on ground."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ql_tracker.detection.pyramid import Pyramid
from ql_tracker.gaussian import Array
from ql_tracker.training.cutout import (
    LENGTH,
    SIDE,
    SpritePyramid,
    build_color_transform,
    center_cutout,
    randomize_shading,
)
from ql_tracker.training.sampling import (
    COLOR_MODEL_INFO,
    GRAY_FRACTION,
    NO_TARGETS,
    CameraAugmentation,
    LabeledImage,
    sample_affine_transform,
    sample_log_uniform,
)


class CompositeDataset:
    """The target on ground of any color and scale, among recolored copies and random shapes.

    The target's hue varies by up to `hue_tolerance` degrees. Distractors differ by at least twice
    that.
    """

    info = COLOR_MODEL_INFO
    channels = 3
    window = 32

    def __init__(
        self,
        cutout: np.ndarray,
        grounds: Sequence[np.ndarray],
        hue_tolerance: float,
        rng: np.random.Generator,
    ) -> None:
        sprite = center_cutout(cutout)
        self._tolerance = hue_tolerance
        self._targets = [SpritePyramid(sprite)] * 16 + [
            SpritePyramid(randomize_shading(sprite, rng)) for _ in range(16)
        ]
        colors = sprite[sprite[..., 3] > 0.9][:, :3]
        self._is_colorful = colors.std(axis=1).mean() > 0.15 * colors.mean()
        self._shapes = [
            SpritePyramid(_generate_distractor_shape(sprite, colors, rng)) for _ in range(120)
        ]
        self._grounds = [Pyramid(ground, 3).levels[:4] for ground in grounds]
        self._augmentation = CameraAugmentation(rng)

    def sample_patch(
        self, rng: np.random.Generator, side: int, center: Array | None, length: float
    ) -> LabeledImage:
        """See `PatchSampler`. A negative patch often has a distractor at its center."""
        is_gray = rng.random() < GRAY_FRACTION
        return self._augmentation.apply_effects(
            rng, self._compose_scene(rng, side, center, length, is_gray), is_gray
        )

    def generate_frames(self, rng: np.random.Generator, count: int) -> Iterator[LabeledImage]:
        """Whole uint8 frames, a fifth of them without the target."""
        for _ in range(count):
            center = rng.uniform(40, 344, 2) if rng.random() < 0.8 else None
            scene = self._compose_scene(
                rng, 384, center, sample_log_uniform(rng, 20, 110), is_gray=False
            )
            image, targets, _ = self._augmentation.apply_effects(
                rng, scene, is_gray=False, reduced=False
            )
            yield LabeledImage((255 * image).round().clip(0, 255).astype(np.uint8), targets)

    def _compose_scene(
        self,
        rng: np.random.Generator,
        side: int,
        center: Array | None,
        length: float,
        is_gray: bool,
    ) -> LabeledImage:
        image = self._sample_ground(rng, side)
        for _ in range(min(rng.poisson(0.15 * side / length), 4)):
            position = side * (1.4 * rng.random(2) - 0.2)
            if center is None or np.hypot(*(position - center)) > 0.6 * length:
                self._paste_distractor(rng, image, position, length, is_gray)
        focus_position = rng.normal(side / 2, 1.2, 2) if center is None else center
        if rng.random() < 0.3:  # A close neighbor, which the network could merge with it.
            neighbor_offset = sample_affine_transform(rng, length * rng.uniform(0.5, 1.25))[0]
            self._paste_distractor(rng, image, focus_position + neighbor_offset, length, is_gray)
        if center is None:
            if rng.random() < 0.75:
                self._paste_distractor(rng, image, focus_position, length, is_gray)
            return LabeledImage(image, NO_TARGETS)

        hue, saturation, occlusion_draw = (2 * rng.random(3) - 1).tolist()
        colors = build_color_transform(
            self._tolerance * hue, 1 + 0.1 * saturation, sample_log_uniform(rng, 0.7, 1.2)
        )
        background = image.copy()
        self._targets[rng.integers(len(self._targets))].paste(rng, image, center, length, colors)
        if occlusion_draw > 0.88:  # Partial occlusion.
            occluder_center = (
                center + sample_affine_transform(rng, length * rng.uniform(0.4, 0.6))[0]
            )
            disc = np.zeros((side, side), np.uint8)
            cv2.circle(
                disc, occluder_center.round().astype(int).tolist(), round(0.3 * length), (1,), -1
            )
            image[disc > 0] = background[disc > 0]
        return LabeledImage(image, np.array([[*center, length]]))

    def _sample_ground(self, rng: np.random.Generator, side: int) -> np.ndarray:
        ground_draw, level_draw, x, y, augmentation_draw, hue = rng.random(6).tolist()
        levels = self._grounds[int(ground_draw * len(self._grounds))]
        level = levels[int(level_draw * len(levels))]
        transform = sample_affine_transform(rng, sample_log_uniform(rng, 0.6, 1.5))
        corner = (
            np.array([x * level.shape[1], y * level.shape[0]]) - transform.sum(axis=1) * side / 2
        )
        image = cv2.warpAffine(
            level,
            np.column_stack([transform, corner]),
            (side, side),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        )
        mean = sum(cv2.mean(image)) / 3 + 8
        brightness = sample_log_uniform(rng, 0.1, 0.8)
        contrast = sample_log_uniform(rng, 0.7, 2.5) if augmentation_draw > 0.3 else 1.0
        if augmentation_draw > 0.55:
            colors = build_color_transform(360 * hue, sample_log_uniform(rng, 0.3, 2.5), contrast)
        else:
            colors = build_color_transform(
                40 * (hue - 0.5), sample_log_uniform(rng, 0.6, 1.3) / contrast, contrast
            )
        tone = np.column_stack([colors / mean, np.full(3, 1 - contrast)]) * brightness
        return cv2.transform(image.astype(np.float32), tone).clip(0.01, 1)

    def _paste_distractor(
        self,
        rng: np.random.Generator,
        image: np.ndarray,
        position: Array,
        length: float,
        is_gray: bool,
    ) -> None:
        type_draw, sign = rng.random(2).tolist()
        gain = sample_log_uniform(rng, 0.7, 1.2)
        if type_draw < 0.65 and self._is_colorful and not is_gray:
            sprite = self._targets[rng.integers(len(self._targets))]
            if type_draw < 0.55:
                hue = 2 * self._tolerance * (90 / self._tolerance) ** (rng.random() ** 1.7)
                colors = build_color_transform(
                    hue if sign < 0.5 else -hue, rng.uniform(0.85, 1.15), gain
                )
            else:
                colors = build_color_transform(
                    360 * sign, rng.uniform(0, 0.45), sample_log_uniform(rng, 0.25, 2.8)
                )
        else:
            sprite = self._shapes[rng.integers(len(self._shapes))]
            colors = build_color_transform(720 * max(sign - 0.5, 0), rng.uniform(0.5, 1.1), gain)
            length *= sample_log_uniform(rng, 0.6, 1.6)
        sprite.paste(rng, image, position, length, colors)


def _generate_distractor_shape(
    sprite: np.ndarray, colors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A distractor: random boxes and ellipses, in the target's colors or in grays."""
    shape = np.zeros_like(sprite)
    for part in range(rng.integers(1, 5)):
        color = rng.choice(colors) if rng.random() < 0.7 else np.full(3, rng.random())
        sides = LENGTH * rng.uniform([0.6, 0.15], 1.0) * (0.6 if part else 1)
        center = SIDE / 2 + rng.normal(0, 20 if part else 2, 2)
        box = center.tolist(), sides.tolist(), 90 * rng.integers(2) + rng.normal(0, 15)
        rgba = [*color.tolist(), 1.0]
        if rng.random() < 0.5:
            cv2.ellipse(shape, box, rgba, -1)
        else:
            cv2.fillConvexPoly(shape, cv2.boxPoints(box).round().astype(np.int32), rgba)
    return shape
