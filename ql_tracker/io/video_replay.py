"""A video into a `Replay`, with the poses of its DJI subtitle log where it has one."""

import math
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from ql_tracker.errors import Cause, InputError, InputWarning
from ql_tracker.io.geotags import Geotag, GeotagOverrides, build_datum, build_odometry
from ql_tracker.io.replay import Replay
from ql_tracker.io.result_directory import VIDEO_SUFFIXES
from ql_tracker.io.subtitles import GeotagInterpolator, read_subtitles

ATTITUDE_STD = np.radians([1.0, 1.0, 3.0])
DEFAULT_FRAME_RATE = 10.0
MAX_MISSING_FRAME_FRACTION = 0.02
"""A container's frame count is an estimate; a video shorter by more than this is damaged."""


def find_companion(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """Return the file beside `path` with the same stem and one of `suffixes`, in any case."""
    siblings = (p for p in sorted(path.parent.iterdir()) if p.stem.lower() == path.stem.lower())
    return next((sibling for sibling in siblings if sibling.suffix.lower() in suffixes), None)


class VideoReplay:
    """`path` is the video, or its subtitle file."""

    def __init__(self, path: Path, subtitle_path: Path | None, overrides: GeotagOverrides) -> None:
        if path.suffix.lower() == ".srt":
            subtitle_path, video_path = path, find_companion(path, VIDEO_SUFFIXES)
            if video_path is None:
                geotags = [overrides.apply_to(g, 16, 9) for g in read_subtitles(path, 16, 9)]
                lacks = ", ".join(geotags[0].list_missing_values()) or "nothing"
                raise InputError(
                    f"{path} has {len(geotags)} positions and lacks {lacks}, but there is no "
                    "video of the same name; give the video, and this file with --subtitles"
                )
            path = video_path
        self._capture = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        is_read, self._first_frame = self._capture.read()
        if not is_read:
            raise InputError(
                f"{path} is not a bag, a directory of images or a video that can be decoded"
            )
        self._geotags: list[Geotag] = []
        self.subtitle_path = subtitle_path or find_companion(path, (".srt",))
        try:
            self._read_geotags(overrides)
        except InputError as error:
            if subtitle_path:
                raise
            warnings.warn(f"there are only detections: {error}", InputWarning, stacklevel=2)

    def get_default_parameters(self) -> dict[str, Any]:
        """Return the fusion parameters that suit a subtitle log, under any that the user gives."""
        if not self._geotags:
            return {}
        return {
            "calibration.focal_std": self._geotags[0].focal_std,
            "calibration.stamp_offset_std": 0.2,
        }

    def process_images(self, replay: Replay) -> None:
        """Replay every frame, stamped with its time from the video's start."""
        (drone,) = replay.adapter.drones
        capture, frame, stamp, index = self._capture, self._first_frame, -1, 0
        rate = capture.get(cv2.CAP_PROP_FPS)
        rate = replay.recorder.frame_rate = rate if 0.1 < rate < 1000 else DEFAULT_FRAME_RATE
        expected_count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        interpolator = GeotagInterpolator(self._geotags) if self._geotags else None
        replay.has_poses = interpolator is not None
        if interpolator:
            replay.datum = replay.datum or build_datum(self._geotags[0])
        replay.load_detector(drone)
        with tqdm(total=expected_count or None, unit="frame", disable=None) as progress:
            while frame is not None:
                recorded = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e3) * 1000
                stamp = recorded if recorded > stamp else stamp + round(1e9 / rate)
                geotag = interpolator.interpolate_geotag(stamp / 1e9) if interpolator else None
                with replay.record_errors("the video"):
                    image = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                    if geotag and replay.datum:
                        covariance = np.diag(np.square([*geotag.position_std, *ATTITUDE_STD]))
                        odometry = build_odometry(
                            stamp, geotag.compute_pose(replay.datum), covariance
                        )
                        replay.add_estimates(drone.add_odometry(odometry, "map", "camera"))
                    replay.add_image(
                        drone,
                        image,
                        stamp,
                        "",
                        geotag.camera if geotag else None,
                        has_pose=bool(geotag),
                    )
                    if interpolator and not geotag:
                        raise InputError(
                            "the subtitle log has no pose at a frame's time", Cause.MISSING_INPUT
                        )
                frame, index = capture.read()[1], index + 1
                progress.update()
        if index < math.floor((1 - MAX_MISSING_FRAME_FRACTION) * expected_count) - 2:
            message = (
                f"the video is cut short or damaged: {index} of {expected_count} frames were read"
            )
            replay.adapter.diagnostics.add_warning(Cause.DAMAGED_RECORDING, message)

    def _read_geotags(self, overrides: GeotagOverrides) -> None:
        if self.subtitle_path is None:
            raise InputError(
                "the video has no subtitle log (.srt) of the same name; give --subtitles"
            )
        height, width = self._first_frame.shape[:2]
        geotags = [
            overrides.apply_to(g, width, height)
            for g in read_subtitles(self.subtitle_path, width, height)
        ]
        complete = {geotag.time: geotag for geotag in geotags if not geotag.list_missing_values()}
        if not complete:
            raise InputError(
                f"{self.subtitle_path.name} lacks {', '.join(geotags[0].list_missing_values())}"
            )
        # Equal intrinsics share one object, which the tracker compares by identity.
        cameras: dict[bytes, Any] = {}
        self._geotags = [
            replace(g, camera=cameras.setdefault(g.camera.matrix.tobytes(), g.camera))  # type: ignore[union-attr]
            for _, g in sorted(complete.items())
        ]
