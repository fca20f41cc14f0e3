"""The directory of a replay's results, which always holds exactly one run."""

import contextlib
import itertools
import json
from pathlib import Path

from ql_tracker.io.bag_reader import BAG_SUFFIXES

MANIFEST_NAME = "run.json"
MANIFEST_VERSION = 1
RESULT_NAMES = (
    *(
        "track.csv",
        "smoothed.csv",
        "tracks.csv",
        "detections.csv",
        "located_marks.csv",
        "track.geojson",
    ),
    *(
        "calibration.yaml",
        "refined_poses.csv",
        "annotated.mp4",
        "track.png",
        "report.html",
        MANIFEST_NAME,
    ),
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".ts", ".mts", ".mpg", ".lrf")


def get_default_directory(input_path: Path) -> Path:
    """Return NAME_track, or NAME_track_2 and so on where that holds another input's results."""
    input_path = input_path.resolve()
    has_extension = (
        input_path.is_file() and input_path.suffix.lower() in BAG_SUFFIXES + VIDEO_SUFFIXES
    )
    name = f"{input_path.stem if has_extension else input_path.name}_track"
    paths = (Path(name if number == 1 else f"{name}_{number}") for number in itertools.count(1))
    return next(path for path in paths if _read_input_path(path) in (None, str(input_path)))


def get_incomplete_directory(directory: Path) -> Path:
    """Return where a failed or interrupted run goes, so that it replaces no earlier results."""
    if not any((directory / name).exists() for name in RESULT_NAMES):
        return directory
    return directory.resolve().with_name(f"{directory.resolve().name}_incomplete")


def write_manifest(directory: Path, input_path: Path, is_complete: bool) -> None:
    """Record which input the results in `directory` are of."""
    manifest = {
        "version": MANIFEST_VERSION,
        "input": str(input_path.resolve()),
        "complete": is_complete,
    }
    (directory / MANIFEST_NAME).write_text(json.dumps(manifest, indent=2) + "\n")


def _read_input_path(directory: Path) -> str | None:
    """Return None without a manifest, and "" for one that cannot be interpreted."""
    if not (path := directory / MANIFEST_NAME).exists():
        return None
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads(path.read_bytes())
        if manifest["version"] == MANIFEST_VERSION:
            return manifest["input"]
    return ""
