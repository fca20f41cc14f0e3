"""A directory of images into a `Replay`: plain frames, or geotagged photos with any marks."""

import itertools
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from ql_tracker.errors import InputError, InputWarning
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.io.geotags import Geotag, GeotagOverrides, build_datum, build_odometry
from ql_tracker.io.photo_metadata import read_photo_metadata
from ql_tracker.io.replay import Replay
from ql_tracker.io.user_tables import read_rows
from ql_tracker.messages.images import decode_image
from ql_tracker.survey.bundle_adjustment import GroundPrior, PhotoPrior
from ql_tracker.survey.solver import Mark, Survey, solve_survey
from ql_tracker.survey.tie_points import detect_features
from ql_tracker.tracking.elevation_source import build_elevation_function
from ql_tracker.types import Candidate, Scan, TrackEstimate, TrackState

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".pgm", ".ppm")
PLAIN_FRAME_PERIOD_NS = 100_000_000
MAX_POSED_PHOTO_COUNT = 1000
"""The bundle adjustment's dense system grows with the square of this."""
GROUND_STD_FRACTION = 0.05
"""Std of the ground's height about the take-off point, as a fraction of the flying height."""
RELIEF_STD = 1.75
"""Meters; wider than the tracker's default, since marks and tie points also lie on objects."""
GIVEN_YAW_STD = math.radians(3)
_MARK_ALIASES = {
    "x": "u",
    "y": "v",
    "file": "image",
    "filename": "image",
    "photo": "image",
    "id": "label",
}


def list_images(path: Path) -> list[Path]:
    """Return a directory's images in the order of their names, with numbers compared by value."""
    paths = path.iterdir() if path.is_dir() else [path]
    images = [p for p in paths if p.suffix.lower() in IMAGE_SUFFIXES and not p.name.startswith(".")]
    return sorted(images, key=lambda p: re.sub(r"\d+", lambda m: m[0].zfill(24), p.name.lower()))


def read_image_file(path: Path) -> Array:
    """Return an image file's stored pixels as RGB or gray."""
    pixels = decode_image(path.read_bytes(), "the file")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels


class PhotoReplay:
    """Reads the metadata, refines the poses by the overlap, and then tracks or locates marks."""

    def __init__(
        self, paths: Sequence[Path], overrides: GeotagOverrides, marks_path: Path | None
    ) -> None:
        self._has_given_yaw = overrides.yaw is not None
        self._paths, self._geotags, self._sizes = [], [], []
        for path in paths:
            try:
                geotag, size = read_photo_metadata(path)
            except InputError as error:
                _warn(f"{path.name} is left out: {error}")
                continue
            self._paths.append(path)
            self._geotags.append(overrides.apply_to(geotag, *size))
            self._sizes.append(size)
        if not self._paths:
            raise InputError(f"none of the {len(paths)} images can be read")
        self._posed = [i for i, g in enumerate(self._geotags) if not g.list_missing_values()]
        self._report_missing_values(is_error=marks_path is not None and not self._posed)
        if len(self._posed) > MAX_POSED_PHOTO_COUNT:
            raise InputError(
                f"{len(self._posed)} photos exceed the limit of {MAX_POSED_PHOTO_COUNT}"
            )
        self._stamps = _assign_stamps(self._geotags)
        self._marks = self._read_marks(marks_path) if marks_path else None

    def get_default_parameters(self) -> dict[str, Any]:
        """Return the fusion parameters that suit photos, under any that the user gives."""
        intervals = np.diff(self._stamps) / 1e9
        if not self._posed:
            return {}
        height = np.median([self._geotags[index].height or 0.0 for index in self._posed])
        is_sparse = not len(intervals) or np.median(intervals) >= 1
        return {
            **({"target.motion": "parked", "track.timeout": 3600.0} if is_sparse else {}),
            "ground.height_std": np.clip(GROUND_STD_FRACTION * height, 1, 100),
            "ground.relief_std": RELIEF_STD,
            "odometry.drift_time": 1000.0,
            "odometry.white_share": 0.01,
            # The bundle adjustment has estimated these, and the poses' covariances include them.
            **{
                f"calibration.{name}_std": 0.0 for name in ("mount", "stamp_offset", "readout_time")
            },
        }

    def process_images(self, replay: Replay) -> None:
        """Replay every image."""
        (drone,) = replay.adapter.drones
        replay.has_poses = bool(self._posed)
        replay.recorder.frame_rate = max(1e9 / np.median(np.diff([*self._stamps, 2**62])), 2.0)
        if self._marks is None:
            replay.load_detector(drone)
        survey = self._solve_survey(replay) if self._posed else None
        posed_indices = {index: rank for rank, index in enumerate(self._posed)}
        for index, path in enumerate(tqdm(self._paths, unit="image", disable=None)):
            with replay.record_errors(path.name):
                stamp, rank = self._stamps[index], posed_indices.get(index)
                if survey and rank is not None and self._marks is not None:
                    self._add_marks(replay, survey, index, rank)
                elif survey and rank is not None:
                    adjustment = survey.adjustment
                    camera, pose = adjustment.cameras[rank], adjustment.poses[rank]
                    odometry = build_odometry(stamp, pose, adjustment.pose_covariances[rank])
                    replay.add_estimates(drone.add_odometry(odometry, "map", "camera"))
                    replay.add_image(
                        drone, read_image_file(path), stamp, "", camera, path.name, pose
                    )
                elif self._marks is None:
                    replay.add_image(
                        drone, read_image_file(path), stamp, "", name=path.name, has_pose=False
                    )

    def _report_missing_values(self, is_error: bool) -> None:
        groups: dict[str, list[str]] = {}
        for path, geotag in zip(self._paths, self._geotags, strict=True):
            if missing := geotag.list_missing_values():
                groups.setdefault(
                    "a GPS position" if geotag.latitude is None else ", ".join(missing), []
                ).append(path.name)
        for missing_text, names in groups.items():
            listing = ", ".join(names[:3]) + (
                f" and {len(names) - 3} more" if len(names) > 3 else ""
            )
            message = f"no positions from {listing}: the metadata lacks {missing_text}"
            if is_error:
                raise InputError(message)
            _warn(message)

    def _read_marks(self, path: Path) -> list[Mark]:
        indices = {p.stem.lower(): index for index, p in enumerate(self._paths)}
        indices |= {p.name.lower(): index for index, p in enumerate(self._paths)}
        marks: dict[tuple[int, str], Mark] = {}
        for row in read_rows(path, [("image", "label", "u", "v")], _MARK_ALIASES):
            name, label = re.split(r"[/\\]", row.cells["image"])[-1], row.cells["label"]
            if (index := indices.get(name.lower())) is None:
                raise InputError(f"{row.location}: there is no image {name!r} in the input")
            pixel, (width, height) = (
                np.array([row.parse_number("u"), row.parse_number("v")]),
                self._sizes[index],
            )
            if not ((pixel >= -0.5) & (pixel <= (width, height))).all():
                raise InputError(
                    f"{row.location}: {pixel.tolist()} is outside the {width}x{height} image"
                )
            if not label or (
                (index, label) in marks and (marks[index, label].pixel != pixel).any()
            ):
                raise InputError(f"{row.location}: each mark in an image needs a label of its own")
            if index in self._posed:
                marks[index, label] = Mark(self._posed.index(index), label, pixel)
        if marks and max(mark.pixel.max() for mark in marks.values()) <= 1:
            raise InputError(f"{path}: u and v must be pixels, not fractions of the image")
        return list(marks.values())

    def _solve_survey(self, replay: Replay) -> Survey:
        settings = replay.adapter.settings
        datum = replay.datum or build_datum(self._geotags[self._posed[0]])
        replay.datum = datum
        photos, features = [], []
        for index in tqdm(self._posed, unit="photo", desc="matching", disable=None):
            geotag, given = self._geotags[index], settings.odometry.is_given("position_std")
            assert geotag.camera
            position_std = np.maximum(
                settings.odometry.position_std if given else geotag.position_std, 0.01
            )
            yaw_std = GIVEN_YAW_STD * self._has_given_yaw
            time = self._stamps[index] / 1e9
            photos.append(
                PhotoPrior(
                    time,
                    geotag.camera,
                    geotag.compute_pose(datum),
                    position_std,
                    geotag.focal_std,
                    yaw_std,
                )
            )
            try:
                features.append(detect_features(read_image_file(self._paths[index])))
            except InputError:  # The second pass reports it.
                features.append(detect_features(np.zeros((16, 16), np.uint8)))
        ground = settings.ground
        prior = GroundPrior(ground.height, ground.height_std, ground.slope_std, ground.relief_std)
        if model := replay.bridges[0].elevation.model:
            position, mode = photos[0].pose.position, ground.elevation_datum
            prior = replace(
                prior, elevation=build_elevation_function(model, datum, position, mode, False)
            )
        names = [self._paths[index].name for index in self._posed]
        survey = solve_survey(
            names, photos, features, self._marks or [], prior, settings.target.height
        )
        replay.survey, replay.photo_names = survey, names
        return survey

    def _add_marks(self, replay: Replay, survey: Survey, index: int, rank: int) -> None:
        stamp, pose = self._stamps[index], survey.adjustment.poses[rank]
        candidates = tuple(
            Candidate(mark.pixel, np.eye(2), 1.0, label=mark.label)
            for mark in self._marks or ()
            if mark.photo_index == rank
        )
        velocity = Gaussian(np.zeros(2), np.zeros((2, 2)))
        tracks = [
            TrackEstimate(
                stamp,
                TrackState.TRACKING,
                track_id,
                mark.position,
                mark.position,
                velocity,
                pose,
                label=mark.label,
            )
            for track_id, mark in enumerate(survey.marks, start=1)
            if rank in mark.photo_indices
        ]
        scan = Scan(stamp, candidates, camera=survey.adjustment.cameras[rank])
        replay.add_located_marks(
            read_image_file(self._paths[index]), scan, self._paths[index].name, pose, tracks
        )


def _assign_stamps(geotags: Sequence[Geotag]) -> list[int]:
    """Return increasing stamps: the recorded ones, spread within each second that they share."""
    times = [geotag.time for geotag in geotags if geotag.time is not None]
    if len(times) < len(geotags) or all(geotag.latitude is None for geotag in geotags):
        is_posed = any(not geotag.list_missing_values() for geotag in geotags)
        return [
            index * PLAIN_FRAME_PERIOD_NS * (20 if is_posed else 1) for index in range(len(geotags))
        ]
    stamps: list[int] = []
    for time, group in itertools.groupby(times):
        count = len(list(group))
        stamps += [round((time + rank / count) * 1e6) * 1000 for rank in range(count)]
    if any(later <= earlier for earlier, later in itertools.pairwise(stamps)):
        _warn("the photos' times are not in the order of their names; t follows the names")
    return list(itertools.accumulate(stamps, lambda a, b: b if b > a else a + 2 * 10**9))


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
