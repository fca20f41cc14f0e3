"""The telemetry that DJI drones write into a video's subtitle file."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from ql_tracker.errors import InputError
from ql_tracker.geometry.camera import Camera
from ql_tracker.io.geotags import GPS_STD, Geotag, convert_equivalent_focal_length

METERS_PER_DEGREE = 111_320.0
MAX_GAP_S = 1.6
SMOOTHING_STD_S = 0.25
"""Positions are updated less often than frames, and rounded; this smooths the steps."""
_CUE = re.compile(r"(\d+):(\d\d):(\d\d)[,.](\d{3}) *--> *\d+:\d\d:\d\d[,.]\d{3}")
_NUMBER = r"([-+]?\d+(?:\.\d+)?)"
_SEPARATOR = r"[^-+\d)]*,\s*"


def read_subtitles(path: Path, width: int, height: int) -> list[Geotag]:
    """Return a geotag for each entry with a position, timed in seconds from the video's start."""
    parts = _CUE.split(path.read_text(encoding="utf-8", errors="replace"))[1:]
    geotags = []
    for hours, minutes, seconds, milliseconds, text in zip(*[iter(parts)] * 5, strict=True):
        time = 3600 * int(hours) + 60 * int(minutes) + int(seconds) + int(milliseconds) / 1000
        if geotag := _parse_entry(text, width, height):
            geotags.append(replace(geotag, time=time))
    if not geotags:
        raise InputError(f"{path} has no entry with a GPS position, in any of DJI's known formats")
    # Trailing zeros may be left out, so the entry with the most digits shows the rounding.
    position_std = min(geotag.position_std for geotag in geotags)
    return [replace(geotag, position_std=position_std) for geotag in geotags]


class GeotagInterpolator:
    """Complete geotags, in order of time, at any time between them."""

    def __init__(self, geotags: Sequence[Geotag]) -> None:
        self._geotags = geotags
        self._times = np.array([geotag.time for geotag in geotags], float)
        self._names = "latitude", "longitude", "height", "roll", "pitch", "yaw"
        self._values = np.array(
            [[getattr(g, name) for g in geotags] for name in self._names], float
        )
        self._values[[1, 3, 5]] = np.unwrap(self._values[[1, 3, 5]], period=360)
        period = float(np.median(np.diff(self._times))) if len(geotags) > 1 else math.inf
        gaps = np.flatnonzero(np.diff(self._times) > MAX_GAP_S) + 1
        if 0 < period < SMOOTHING_STD_S:
            radius = round(3 * SMOOTHING_STD_S / period)
            for segment in np.split(self._values[:3], gaps, axis=1):
                # An odd reflection continues the motion beyond each end.
                padded = np.pad(segment, ((0, 0), (radius, radius)), "reflect", reflect_type="odd")
                segment[:] = gaussian_filter1d(padded, radius / 3, truncate=3)[:, radius:-radius]

    def interpolate_geotag(self, time: float) -> Geotag | None:
        """Return None outside the log, and in a gap of it."""
        index = int(np.searchsorted(self._times, time))
        neighbors = self._times[max(index - 1, 0) : index + 1]
        is_bracketed = len(neighbors) == 2 and neighbors[1] - neighbors[0] <= MAX_GAP_S
        if not (is_bracketed or np.abs(neighbors - time).min() < 0.05):
            return None
        values = [float(np.interp(time, self._times, row)) for row in self._values]
        geotag = self._geotags[min(index, len(self._times) - 1)]
        return replace(geotag, time=time, **dict(zip(self._names, values, strict=True)))  # type: ignore[arg-type]


def _parse_entry(text: str, width: int, height: int) -> Geotag | None:
    def find_number(name_pattern: str) -> float | None:
        match = re.search(rf"\b(?:{name_pattern})\s*[:(]?\s*{_NUMBER}", text)
        return float(match[1]) if match else None

    named = re.search(rf"latitude\s*:\s*{_NUMBER}.*?longt?itude\s*:\s*{_NUMBER}\s*\]", text)
    listed = re.search(rf"(?:GPS|RTK)\s*\(\s*{_NUMBER}\s*,\s*{_NUMBER}\s*,([^)]*)\)", text)
    if named:
        latitude, longitude = named.groups()
    elif listed:  # The Matrice series puts the latitude first, and an altitude in M third.
        is_latitude_first = "M" in listed[3] and abs(float(listed[1])) <= 90
        latitude, longitude = listed.group(1, 2) if is_latitude_first else listed.group(2, 1)
    else:
        return None
    if not (0 < abs(float(latitude)) <= 90 and 0 < abs(float(longitude)) <= 180):
        return None
    digit_count = max(len(text.partition(".")[2]) for text in (latitude, longitude))
    std = math.hypot(GPS_STD[0], METERS_PER_DEGREE * 10.0**-digit_count / math.sqrt(12))
    angles = [find_number(f"gb_{axis}") for axis in ("pitch", "roll", "yaw")]
    if gimbal := re.search(
        rf"G\.PRY\s*\(\s*{_NUMBER}{_SEPARATOR}{_NUMBER}{_SEPARATOR}{_NUMBER}", text
    ):
        angles = [float(angle) for angle in gimbal.groups()]
    camera = None
    if focal := re.search(rf"focal_len\s*:\s*{_NUMBER}", text):
        millimeters = float(focal[1]) / (1 if "." in focal[1] else 10)  # Older logs give tenths.
        zoom = find_number("dzoom_ratio") or 1.0
        millimeters *= zoom / 10_000 if zoom > 1000 else zoom
        if millimeters > 0:
            pixels = convert_equivalent_focal_length(millimeters, width, height)
            camera = Camera.from_focal_length(width, height, pixels)
    return Geotag(
        latitude=float(latitude),
        longitude=float(longitude),
        altitude=find_number("abs_alt|altitude"),
        height=find_number("rel_alt|BAROMETER|H(?= )"),
        pitch=angles[0],
        roll=angles[1] or 0.0,
        yaw=angles[2],
        camera=camera,
        focal_std=0.06,  # Video modes crop the sensor differently.
        position_std=(std, std, GPS_STD[2]),
    )
