"""Scans and ground features, to and from our messages and `vision_msgs`."""

import array
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.messages.fields import read_stamp
from ql_tracker.types import (
    BOX_STD_FRACTION,
    Candidate,
    GroundFeatures,
    GroundFlow,
    MarkerAxes,
    Scan,
)

MessageFactory = Callable[[str], Any]
"""Creates an empty message from a type name such as `vision_msgs/msg/Detection2D`."""

MAX_SECONDARY_COUNT = 15
"""The most `rivals` in a `PixelDetection`; a `CandidateArray` has no such limit."""


def read_pixel_detection(message: Any) -> Scan:
    """Return the unvalidated contents of a `PixelDetection`."""
    candidates = tuple(
        Candidate(
            field.pixel,
            field.covariance.reshape(2, 2),
            field.confidence,
            field.noise_covariance.reshape(2, 2),
        )
        for field in (message, *message.rivals)
        if field.confidence != 0
    )
    return _build_scan(message, candidates)


def write_pixel_detection(message: Any, scan: Scan, create_message: MessageFactory) -> None:
    """Write the best candidates of `scan` into a `PixelDetection`, but not its header."""
    _write_image_properties(message, scan)
    secondary = scan.candidates[1 : 1 + MAX_SECONDARY_COUNT]
    message.rivals = [create_message("ql_tracker_msgs/msg/PixelCandidate") for _ in secondary]
    for field, candidate in zip((message, *message.rivals), scan.candidates, strict=False):
        field.pixel[:] = candidate.pixel
        field.covariance[:] = candidate.covariance.ravel()
        field.confidence = float(candidate.confidence)
        field.noise_covariance[:] = candidate.noise_covariance.ravel()


def read_candidate_array(message: Any) -> Scan:
    """Return the unvalidated contents of a `CandidateArray`."""
    count = len(message.confidences)
    pixels = _read_rows(message, "pixels", count, 2)
    covariances = _read_rows(message, "covariances", count, 4, 0.0).reshape(-1, 2, 2)
    noise_covariances = _read_rows(message, "noise_covariances", count, 4, 0.0).reshape(-1, 2, 2)
    box_sizes, appearances, axes = (
        [
            row if row[0] == row[0] else None
            for row in _read_rows(message, name, count, length, np.nan)
        ]
        for name, length in (("box_sizes", 2), ("appearances", 3), ("marker_axes", 5))
    )
    is_uncalibrated = _read_rows(message, "is_uncalibrated", count, 1, 0.0)[:, 0].tolist()
    if len(labels := message.labels or [""] * count) != count:
        raise InputError(f"labels has {len(labels)} elements for {count} candidates")
    candidates = tuple(
        Candidate(
            pixels[index],
            covariances[index],
            float(message.confidences[index]),
            noise_covariances[index],
            box_size=box_sizes[index],
            label=labels[index],
            is_calibrated=not is_uncalibrated[index],
            appearance=appearances[index],
            marker_axes=None if row is None else MarkerAxes(row[:4].reshape(2, 2), float(row[4])),
        )
        for index, row in enumerate(axes)
    )
    return _build_scan(message, candidates)


def write_candidate_array(message: Any, scan: Scan) -> None:
    """Write all of `scan` into a `CandidateArray`, but not its header."""
    _write_image_properties(message, scan)
    candidates = scan.candidates
    message.confidences = array.array("d", [c.confidence for c in candidates])
    message.pixels = _pack_rows([c.pixel for c in candidates], 2)
    message.covariances = _pack_rows([c.covariance for c in candidates], 4)
    message.noise_covariances = _pack_rows([c.noise_covariance for c in candidates], 4)
    message.box_sizes = _pack_rows([c.box_size for c in candidates], 2)
    message.appearances = _pack_rows([c.appearance for c in candidates], 3)
    axes = [np.append(*c.marker_axes) if c.marker_axes else None for c in candidates]
    message.marker_axes = _pack_rows(axes, 5)
    message.labels = [c.label for c in candidates]
    message.is_uncalibrated = [not c.is_calibrated for c in candidates]


def read_detection_2d_array(
    message: Any, scale: Sequence[float] = (1.0, 1.0), class_ids: Collection[str] = ()
) -> Scan:
    """Return a `vision_msgs/Detection2DArray`'s boxes of `class_ids`, or of any class.

    Boxes are multiplied by `scale`, and measured from the first pixel's corner.
    """
    candidates = []
    for detection in message.detections:
        box, hypotheses = detection.bbox, [result.hypothesis for result in detection.results]
        best = max(hypotheses, key=lambda hypothesis: hypothesis.score, default=None)
        if class_ids and not (best and best.class_id in class_ids):
            continue
        cosine, sine = abs(np.cos(box.center.theta)), abs(np.sin(box.center.theta))
        size = np.array([[cosine, sine], [sine, cosine]]) @ [box.size_x, box.size_y] * scale
        center = np.array([box.center.position.x, box.center.position.y]) * scale
        if 0 < size.max() < 1 and np.abs(center).max() <= 1:
            raise InputError(
                f"a box of {size[0]:.3f}x{size[1]:.3f} is in normalized coordinates; "
                "set detections_scale to the image's width and height"
            )
        score = best.score if best and best.score else 1.0  # Zero means "not filled in".
        candidates.append(
            Candidate(
                center - 0.5,
                np.eye(2) * (BOX_STD_FRACTION * size.max()) ** 2,
                min(score / 100 if score > 1.001 else score, 1.0),
                box_size=size if size.all() else None,
                label=best.class_id if best else "",
                is_calibrated=False,
            )
        )
    candidates.sort(key=lambda candidate: -candidate.confidence)
    # Some detectors fill in only the detections' own headers.
    has_header = read_stamp(message) or not message.detections
    source = message if has_header else message.detections[0]
    return Scan(read_stamp(source), tuple(candidates), source=source.header.frame_id)


def write_detection_2d_array(message: Any, scan: Scan, create_message: MessageFactory) -> None:
    """Write `scan` into a `vision_msgs/Detection2DArray` whose header is set."""
    for candidate in scan.candidates:
        detection = create_message("vision_msgs/msg/Detection2D")
        result = create_message("vision_msgs/msg/ObjectHypothesisWithPose")
        result.hypothesis.class_id = candidate.label
        result.hypothesis.score = float(candidate.confidence)
        detection.header, detection.results, box = message.header, [result], detection.bbox
        box.center.position.x, box.center.position.y = map(float, candidate.pixel + 0.5)
        if candidate.box_size is not None:
            box.size_x, box.size_y = map(float, candidate.box_size)
        message.detections.append(detection)


def read_ground_features(message: Any) -> GroundFeatures:
    """Return the contents of a `GroundFeatures` message."""
    stamp, count = read_stamp(message), len(message.ids)
    return GroundFeatures(
        stamp,
        stamp - message.interval,
        np.array(message.ids, np.int64),
        _read_rows(message, "previous_pixels", count, 2),
        _read_rows(message, "pixels", count, 2),
        message.header.frame_id,
    )


def write_ground_features(message: Any, features: GroundFeatures) -> None:
    """Write `features` into a `GroundFeatures` message, but not its header."""
    message.interval = int(features.stamp - features.previous_stamp)
    message.ids = array.array("I", features.ids.astype(np.uint32).tobytes())
    message.previous_pixels = array.array("f", features.previous_pixels.astype("f4").tobytes())
    message.pixels = array.array("f", features.pixels.astype("f4").tobytes())


def _build_scan(message: Any, candidates: tuple[Candidate, ...]) -> Scan:
    flow = GroundFlow(message.flow_interval, message.flow) if message.flow_interval else None
    return Scan(read_stamp(message), candidates, message.noise_std, flow, message.header.frame_id)


def _write_image_properties(message: Any, scan: Scan) -> None:
    message.noise_std = float(scan.noise_std)
    if scan.flow:
        message.flow_interval, message.flow[:] = int(scan.flow.interval), scan.flow.shift


def _read_rows(
    message: Any, name: str, count: int, length: int, default: float | None = None
) -> Array:
    """Return the field `name` as (count, length); an empty field gives `default`, if any."""
    values = getattr(message, name)
    if not len(values) and default is not None:
        return np.full((count, length), default)
    if len(values) != count * length:
        raise InputError(f"{name} has {len(values)} elements, not {count} rows of {length}")
    return np.array(values, float).reshape(count, length)


def _pack_rows(rows: Sequence[Array | None], length: int) -> array.array:
    """Flatten `rows`, with NaN for None; the result is empty if all are None."""
    if all(row is None for row in rows):
        return array.array("d")
    table = np.array(
        [np.full(length, np.nan) if row is None else row.ravel() for row in rows], float
    )
    return array.array("d", table.tobytes())
