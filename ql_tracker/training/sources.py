"""The training and calibration data for each way of specifying the target."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.sim.landscape import generate_ground_texture
from ql_tracker.sim.scenarios import SCENARIOS
from ql_tracker.training.composite import CompositeDataset
from ql_tracker.training.cutout import read_cutout
from ql_tracker.training.labeled_dataset import LabeledFrameDataset
from ql_tracker.training.labels import LabeledFrame, generate_calibration_frames
from ql_tracker.training.paper import PaperPatchSampler
from ql_tracker.training.sampling import LabeledImage, PatchSampler, find_image_files, read_image
from ql_tracker.training.simulated_frames import (
    CALIBRATION_FRAME_COUNTS,
    TUNING_SEED,
    generate_simulated_frames,
)

HELD_OUT_FRACTION = 0.25
"""The fraction of the user's data that is held out for calibration and validation."""
MIN_POSITIVE_FRAME_COUNT = 16
COMPOSITE_FRAME_COUNT = 1800
MAX_GROUND_PIXEL_COUNT = 100_000_000
"""Photos are reduced to this many pixels in all."""


class GroundPhotos(NamedTuple):
    """Files or directories of ground photos without the target."""

    training: Sequence[Path]
    held_out: Sequence[Path]


class TrainingData(NamedTuple):
    """A training sampler, and calibration frames that share no ground with it."""

    sampler: PatchSampler
    frames: Iterable[LabeledImage]
    cutout: np.ndarray | None = None
    photos: Sequence[np.ndarray] = ()
    """The whole ground photos, in which false positives are mined."""


def from_cutout(
    path: Path,
    photos: GroundPhotos,
    hue_tolerance: float,
    step_scale: float,
    rng: np.random.Generator,
) -> TrainingData:
    """Without held-out photos, a strip of each photo is kept out of the composites."""
    cutout = read_cutout(path)
    training, held_out = _read_ground_photos(photos.training), _read_ground_photos(photos.held_out)
    whole_photos = training
    if not held_out:
        strips = [
            np.hsplit(photo, [math.ceil(HELD_OUT_FRACTION * photo.shape[1])]) for photo in training
        ]
        held_out = [np.ascontiguousarray(strip) for strip, _ in strips]
        training = [np.ascontiguousarray(rest) for _, rest in strips]
    sampler = CompositeDataset(cutout, _add_procedural_ground(training, rng), hue_tolerance, rng)
    held_out_dataset = CompositeDataset(
        cutout, held_out or [generate_ground_texture(rng).image], hue_tolerance, rng
    )
    return TrainingData(
        sampler,
        held_out_dataset.generate_frames(
            rng, _scale_frame_count(COMPOSITE_FRAME_COUNT, step_scale)
        ),
        cutout,
        whole_photos,
    )


def from_scenario(
    name: str,
    photos: GroundPhotos,
    hue_tolerance: float,
    step_scale: float,
    rng: np.random.Generator,
) -> TrainingData:
    """The scenario's target is trained as a cut-out is, and calibrated on simulated flights."""
    _read_ground_photos(photos.held_out)  # Validate the photos before training.
    held_out = [file for path in photos.held_out for file in find_image_files(path)]
    frames = generate_simulated_frames(
        name, held_out, TUNING_SEED, _scale_frame_count(CALIBRATION_FRAME_COUNTS[name], step_scale)
    )
    if name == "paper":
        return TrainingData(PaperPatchSampler(rng), frames)
    cutout = SCENARIOS[name].create_target_sprite().image / np.array([255, 255, 255, 1], np.float32)
    grounds = _add_procedural_ground(_read_ground_photos(photos.training), rng)
    return TrainingData(CompositeDataset(cutout, grounds, hue_tolerance, rng), frames)


def from_frames(frames: list[LabeledFrame], rng: np.random.Generator) -> TrainingData:
    """The last frames by name are held out, since adjacent video frames are correlated."""
    positive_frames = [frame for frame in frames if len(frame.boxes)]
    negative_frames = [frame for frame in frames if not len(frame.boxes)]
    if len(positive_frames) < MIN_POSITIVE_FRAME_COUNT:
        raise InputError(
            f"{len(positive_frames)} frames show the target, "
            f"and training needs {MIN_POSITIVE_FRAME_COUNT}; "
            "with fewer, crop the target from one and use --target"
        )
    a, b = (
        math.ceil((1 - HELD_OUT_FRACTION) * len(group))
        for group in (positive_frames, negative_frames)
    )
    return TrainingData(
        LabeledFrameDataset(positive_frames[:a], negative_frames[:b], rng),
        generate_calibration_frames(positive_frames[a:] + negative_frames[b:]),
    )


def _scale_frame_count(frames: int, step_scale: float) -> int:
    return max(round(frames * min(step_scale, 1)), 120)


def _read_ground_photos(paths: Sequence[Path]) -> list[np.ndarray]:
    files = [file for path in paths for file in find_image_files(path)]
    if paths and not files:
        raise InputError(f"{paths[0]} holds no images")
    photos = []
    for file in files:
        photo = read_image(file)
        if min(photo.shape[:2]) < 32:
            raise InputError(f"{file} is too small to serve as ground: it needs 32 pixels a side")
        scale_factor = min(
            math.sqrt(3 * MAX_GROUND_PIXEL_COUNT / len(files) / photo.size), 8000 / max(photo.shape)
        )
        if scale_factor < 1:
            photo = cv2.resize(
                photo, None, fx=scale_factor, fy=scale_factor, interpolation=cv2.INTER_AREA
            )
        photos.append(photo)
    return photos


def _add_procedural_ground(photos: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """The photos and procedural ground, the photos drawn at least twice as often."""
    procedural = [generate_ground_texture(rng).image for _ in range(3)]
    return procedural + photos * math.ceil(2 * len(procedural) / max(len(photos), 1))
