"""Directories of frames with YOLO text labels."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.training.sampling import LabeledImage, find_image_files, read_image
from ql_tracker.training.yolo_labels import compute_box, has_pose_format, read_label_rows

VALIDATION_SPLIT_NAMES = ("val", "valid", "validation")
MAX_CALIBRATION_FRAME_COUNT = 1200
MIN_UNAUGMENTED_FRAME_COUNT = 150


class LabeledFrame(NamedTuple):
    """An image file and its boxes of one class."""

    path: Path
    boxes: Array
    """(n, 4): center, width and height, as fractions of the image size."""

    def read(self) -> LabeledImage:
        """Read the image, with each box's center and longer side in pixels."""
        image = read_image(self.path)
        boxes = self.boxes * np.tile(image.shape[1::-1], 2)
        return LabeledImage(image, np.column_stack([boxes[:, :2] - 0.5, boxes[:, 2:].max(axis=1)]))


class LabeledDirectory(NamedTuple):
    """A directory's usable frames, sorted by name, and its images without a label file."""

    frames: list[LabeledFrame]
    unlabeled_paths: list[Path]

    def format_summary(self) -> str:
        positive_count = sum(bool(len(frame.boxes)) for frame in self.frames)
        text = (
            f"{positive_count} frames show the target, {len(self.frames) - positive_count} do not"
        )
        if self.unlabeled_paths:
            text += (
                f"; {len(self.unlabeled_paths)} have no label file and are skipped, such as "
                f"{self.unlabeled_paths[0].name} (--unlabeled empty uses them as negatives)"
            )
        return text


def read_labeled_directory(
    directory: Path, target_class: int | None, unlabeled_is_empty: bool = False
) -> LabeledDirectory:
    """Read the frames under `directory`. An empty label file marks a frame without the target.

    A label file lies beside its image, or under `labels/` as the image lies under `images/`.
    """
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    paths = list(find_image_files(directory.absolute()))
    if not paths:
        raise InputError(f"{directory} contains no images")
    list_entries = cache(_list_entries)
    rows_by_path = {
        path: read_label_rows(label_path) if label_path else []
        for path in paths
        if (label_path := _find_label_file(path, list_entries)) or unlabeled_is_empty
    }
    all_rows = [row for rows in rows_by_path.values() for row in rows]
    has_keypoints = has_pose_format(all_rows, directory.absolute())
    boxes = {row: compute_box(row, has_keypoints) for row in all_rows}
    target_class = _select_class([row.class_id for row in all_rows], target_class, directory)
    frames = [
        LabeledFrame(
            path, np.reshape([boxes[row] for row in rows if row.class_id == target_class], (-1, 4))
        )
        for path, rows in rows_by_path.items()
    ]
    return LabeledDirectory(frames, [path for path in paths if path not in rows_by_path])


def _select_class(class_ids: Sequence[int], target_class: int | None, directory: Path) -> int:
    classes = sorted(set(class_ids))
    if not classes:
        raise InputError(
            f"no image in {directory} has a label: NAME.txt, beside it or under labels/"
        )
    if target_class is None and len(classes) == 1:
        return classes[0]
    if target_class is None or target_class not in classes:
        names = ", ".join(map(str, classes))
        raise InputError(f"the labels in {directory} are of class {names}: choose one with --class")
    return target_class


def _find_label_file(image: Path, list_entries: Callable[[Path], dict[str, Path]]) -> Path | None:
    """Search case-insensitively, from the image's path and from its symbolic links' target."""
    for path in (image, image.resolve()):
        searches: list[tuple[Path, tuple[str, ...]]] = [
            (path.parent, ()),
            (path.parent, ("labels",)),
        ]
        searches += [
            (parent.parent, ("labels", *path.parent.relative_to(parent).parts))
            for parent in path.parents
            if parent.name.lower() == "images"
        ]
        for root, names in searches:
            match: Path | None = root
            for name in (*names, f"{path.stem}.txt"):
                entries, key = list_entries(match) if match else {}, name.lower()
                aliases = VALIDATION_SPLIT_NAMES if key in VALIDATION_SPLIT_NAMES else ()
                match = next((entries[k] for k in (name, key, *aliases) if k in entries), None)
            if match and match.is_file():
                return match
    return None


def _list_entries(directory: Path) -> dict[str, Path]:
    """A directory's entries by their exact and their lowercase names."""
    paths = sorted(directory.iterdir()) if directory.is_dir() else []
    return {path.name.lower(): path for path in paths} | {path.name: path for path in paths}


def subsample_frames(frames: list[LabeledFrame], max_count: int) -> list[LabeledFrame]:
    """Return at most `max_count` evenly spaced frames."""
    return frames[:: max(math.ceil(len(frames) / max_count), 1)]


def generate_calibration_frames(frames: list[LabeledFrame]) -> Iterator[LabeledImage]:
    """Yield the frames; for a small set, each in its eight rotations and reflections."""
    for frame in subsample_frames(frames, MAX_CALIBRATION_FRAME_COUNT):
        image, targets, _ = frame.read()
        for step in range(8 if len(frames) < MIN_UNAUGMENTED_FRAME_COUNT else 1):
            yield LabeledImage(np.ascontiguousarray(image), targets)
            if step % 2:
                image, targets = image.swapaxes(0, 1), targets[:, [1, 0, 2]]
            else:
                image, targets = image[:, ::-1], targets * [-1, 1, 1] + [image.shape[1] - 1, 0, 0]
