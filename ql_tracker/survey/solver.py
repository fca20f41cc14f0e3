"""Refines a set of photos by their overlap, and locates marked points in them."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ql_tracker.errors import InputError, InputWarning
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import Pose, rotation_from_angles
from ql_tracker.survey.bundle_adjustment import Adjustment, GroundPrior, PhotoPrior, adjust_bundle
from ql_tracker.survey.tie_points import (
    Features,
    Observations,
    build_tie_points,
    estimate_yaw_errors,
    match_photos,
)

MAX_YAW_ERROR = math.radians(30)
"""A recorded yaw that the overlap contradicts by more is replaced."""
MIN_DEPRESSION = math.radians(3)
MARK_STD_FRACTION = 1e-3
"""The std of a mark's pixel, as a fraction of the image's width."""
MAX_MARK_RESIDUAL = 8.0
"""In stds. Marks of one label that disagree by more are not of one fixed point."""


class Mark(NamedTuple):
    """A point marked in one photo."""

    photo_index: int
    label: str
    pixel: Array


class LocatedMark(NamedTuple):
    """A marked point in the world frame."""

    label: str
    position: Gaussian
    """(3,)"""
    own_error: Gaussian
    """(2,), zero-mean: its horizontal error relative to the centroid of all marks."""
    photo_indices: list[int]
    max_residual: float
    """px."""


class Survey(NamedTuple):
    """The refined photos, and the marks."""

    adjustment: Adjustment
    marks: list[LocatedMark]
    shared_error: Gaussian
    """(2,), zero-mean: the horizontal error of the marks' centroid."""
    tie_point_count: int
    median_tie_residual: float


def solve_survey(
    names: Sequence[str],
    photos: Sequence[PhotoPrior],
    features: Sequence[Features],
    marks: Sequence[Mark],
    ground: GroundPrior,
    mark_height: float = 0.0,
) -> Survey:
    """Adjust all photos and marks together. `InputWarning`s name the inconsistent ones."""
    cameras, poses = [photo.camera for photo in photos], [photo.pose for photo in photos]
    ground_height = float(
        ground.compute_heights(np.array([pose.position for pose in poses])).mean()
    )
    matches = match_photos(features, poses)
    photos = _replace_wrong_yaws(
        names, photos, estimate_yaw_errors(features, matches, cameras, poses)
    )
    ties, tie_points = _initialize_points(
        photos, build_tie_points(features, matches, cameras), ground_height
    )
    labels = list(dict.fromkeys(mark.label for mark in marks))
    while True:
        marks = [mark for mark in marks if mark.label in labels]
        marked, mark_points = _initialize_points(
            photos, _build_observations(photos, marks, labels), ground_height + mark_height
        )
        if len(mark_points) < len(labels):
            labels = _drop_marks_above_horizon(photos, marks, labels, ground_height + mark_height)
            continue
        shifted = ties._replace(point_indices=ties.point_indices + len(labels))
        observations = Observations(*map(np.concatenate, zip(marked, shifted, strict=True)))
        points = np.vstack([mark_points, tie_points])
        if not len(points):
            points, observations = _build_placeholder(photos[0])
        try:
            adjustment = adjust_bundle(
                photos, observations, points, len(labels), ground, mark_height
            )
        except (np.linalg.LinAlgError, ValueError) as error:
            raise InputError(
                "the photos contradict their recorded poses; check the angles and the focal length"
            ) from error
        residuals = adjustment.residuals[: len(marks)]
        if not marks or (scores := residuals / marked.stds).max() < MAX_MARK_RESIDUAL:
            break
        worst = marks[scores.argmax()]
        _warn(
            f"the mark {worst.label!r} is left out: in {names[worst.photo_index]} it is "
            f"{residuals[scores.argmax()]:.0f} px from where its other marks put it"
        )
        labels.remove(worst.label)
    tie_residuals = adjustment.residuals[len(marks) :] if len(tie_points) else [math.nan]
    located, shared_error = _split_errors(adjustment.marks, marks, labels, residuals)
    return Survey(
        adjustment, located, shared_error, len(tie_points), float(np.median(tie_residuals))
    )


def _replace_wrong_yaws(
    names: Sequence[str], photos: Sequence[PhotoPrior], yaw_errors: Array
) -> list[PhotoPrior]:
    corrected = list(photos)
    wrong_indices = np.flatnonzero(np.abs(np.nan_to_num(yaw_errors)) > MAX_YAW_ERROR).tolist()
    for index in wrong_indices:
        position, rotation = photos[index].pose
        pose = Pose(position, rotation_from_angles(0, 0, yaw_errors[index]) @ rotation)
        corrected[index] = photos[index]._replace(pose=pose, extra_yaw_std=MAX_YAW_ERROR)
    if wrong_indices:
        listing = (f"{names[i]} ({abs(math.degrees(yaw_errors[i])):.0f}°)" for i in wrong_indices)
        _warn(f"the overlap contradicts the recorded yaw of {', '.join(listing)}; it is replaced")
    return corrected


def _build_observations(
    photos: Sequence[PhotoPrior], marks: Sequence[Mark], labels: list[str]
) -> Observations:
    return Observations(
        np.array([mark.photo_index for mark in marks], int),
        np.array([labels.index(mark.label) for mark in marks], int),
        np.reshape([mark.pixel for mark in marks], (-1, 2)),
        np.array([max(MARK_STD_FRACTION * photos[m.photo_index].camera.width, 1.0) for m in marks]),
    )


def _intersect_ground(photo: PhotoPrior, pixels: Array, height: float) -> Array:
    """Return the points (n, 3) of `pixels`; NaN for rays too near the horizon."""
    points = photo.pose.intersect_plane(photo.camera.unproject_pixels(pixels), height)
    offsets = photo.pose.position - points
    is_steep = offsets[:, 2] > math.sin(MIN_DEPRESSION) * np.linalg.norm(offsets, axis=1)
    return np.where(is_steep[:, None], points, np.nan)


def _initialize_points(
    photos: Sequence[PhotoPrior], observations: Observations, height: float
) -> tuple[Observations, Array]:
    """Return the observations of the points whose rays all meet the ground, and those points."""
    intersections = np.zeros((len(observations.pixels), 3))
    for index in np.unique(observations.photo_indices):
        rows = observations.photo_indices == index
        intersections[rows] = _intersect_ground(photos[index], observations.pixels[rows], height)
    counts = np.bincount(observations.point_indices)
    points = np.zeros((len(counts), 3))
    np.add.at(
        points, observations.point_indices, intersections / counts[observations.point_indices, None]
    )
    is_valid = np.isfinite(points[:, 0])
    kept = Observations(*(values[is_valid[observations.point_indices]] for values in observations))
    return kept._replace(point_indices=(is_valid.cumsum() - 1)[kept.point_indices]), points[
        is_valid
    ]


def _drop_marks_above_horizon(
    photos: Sequence[PhotoPrior], marks: Sequence[Mark], labels: list[str], height: float
) -> list[str]:
    dropped = {
        m.label
        for m in marks
        if np.isnan(_intersect_ground(photos[m.photo_index], m.pixel[None], height)).any()
    }
    _warn(f"the marks {', '.join(sorted(dropped))} miss the ground; they are left out")
    return [label for label in labels if label not in dropped]


def _build_placeholder(photo: PhotoPrior) -> tuple[Array, Observations]:
    """Return one point with a single observation, which leaves the priors unchanged."""
    point = photo.pose.position + 10 * photo.pose.rotation[:, 2]
    index = np.zeros(1, int)
    return point[None], Observations(
        index, index, photo.camera.matrix[None, :2, 2], np.full(1, 1e4)
    )


def _split_errors(
    joint: Gaussian, marks: Sequence[Mark], labels: Sequence[str], residuals: Array
) -> tuple[list[LocatedMark], Gaussian]:
    """Return each mark with its error about the centroid, and the centroid's error."""
    count = len(labels)
    centroid = np.tile(np.eye(2, 3), count) / max(count, 1)
    errors, located = Gaussian(np.zeros(3 * count), joint.covariance), []
    for index, label in enumerate(labels):
        rows = [row for row, mark in enumerate(marks) if mark.label == label]
        located.append(
            LocatedMark(
                label,
                joint.get_marginal(slice(3 * index, 3 * index + 3)),
                errors.transform(np.eye(2, 3 * count, 3 * index) - centroid),
                [marks[row].photo_index for row in rows],
                float(residuals[rows].max()),
            )
        )
    return located, errors.transform(centroid)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
