"""Names the parameter that explains a contradiction between the images and the odometry."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import Array, transpose
from ql_tracker.geometry.pose import Pose, rotation_from_angles

MAX_MATCH_COUNT = 18
"""The number of recent keyframe pairs that are tested."""
POINT_COUNT = 8
MIN_MATCH_COUNT = 3
MAX_CLOCK_OFFSET = 3.0
CLOCK_STEP = 0.04
MIN_CLOCK_OFFSET = 0.25
"""Seconds. The filter estimates smaller offsets itself."""
DEPTH_SCALES = np.array([0.4, 0.6, 0.8, 1.0, 1.25, 1.6, 2.5])
DECISION_RATIO = 2.5
"""A hypothesis is accepted when its error is smaller than the configuration's by this factor."""
AMBIGUITY_RATIO = 1.3
ERROR_FLOOR = 0.002
"""The flow error, in normalized image coordinates, that noise alone gives."""
UNEXPLAINED = "check mount.angles, the odometry's yaw and frames, and detection.stamp_offset"


class FeatureMatch(NamedTuple):
    """Rays (k, 3) of the same points in two keyframes."""

    previous_stamp: int
    stamp: int
    previous_rays: Array
    rays: Array
    ground_height: float


class Hypothesis(NamedTuple):
    """One gross error of the configuration."""

    remedy: str = ""
    mount: Array = np.eye(3)
    """Multiplies the camera's rotation from the right."""
    yaw: Array = np.eye(3)
    """Multiplies it from the left."""
    clock_offset: float = 0.0


def build_hypotheses(stamp_offset: float) -> list[Hypothesis]:
    """Return quarter turns of the yaw and of the mount, and offsets of the clock."""
    hypotheses = [
        Hypothesis(
            f"the odometry's yaw is {angle}° off: check the compass, and that its frame is ENU",
            yaw=rotation_from_angles(0, 0, math.radians(angle)),
        )
        for angle in (180, 90, -90)
    ]
    for rotation in Rotation.create_group("O"):
        vector = rotation.as_rotvec(degrees=True)
        if angle := round(float(np.linalg.norm(vector))):
            axes = np.array(["right", "down", "optical"])[np.abs(vector) > 1]
            remedy = f"the mount is {angle}° off about the camera's {'/'.join(axes)} axis"
            hypotheses.append(Hypothesis(f"{remedy}: check mount.angles", rotation.as_matrix()))
    for offset in np.arange(-MAX_CLOCK_OFFSET, MAX_CLOCK_OFFSET, CLOCK_STEP).tolist():
        if abs(offset) >= MIN_CLOCK_OFFSET:
            remedy = f"set detection.stamp_offset to about {stamp_offset + offset:.2f}"
            remedy = f"the camera's clock is {abs(offset):.1f} s off: {remedy}"
            hypotheses.append(Hypothesis(remedy, clock_offset=offset))
    return hypotheses


def compute_flow_errors(
    matches: Sequence[FeatureMatch],
    hypotheses: Sequence[Hypothesis],
    get_pose: Callable[[int], Pose | None],
    time_offset: float,
) -> Array:
    """Return each hypothesis's mean error (h,) of the predicted flow, at its best depth scale."""
    step_ns = round(CLOCK_STEP * 1e9)
    stamps = np.array([(match.previous_stamp, match.stamp) for match in matches])
    offsets = np.array([round((h.clock_offset or time_offset) * 1e9) for h in hypotheses])
    queries = stamps + offsets[:, None, None]
    is_shifted = np.array([bool(h.clock_offset) for h in hypotheses])
    queries[is_shifted] = (queries[is_shifted] + step_ns // 2) // step_ns * step_ns
    unique_stamps, inverse = np.unique(queries, return_inverse=True)
    missing = Pose(np.full(3, np.nan), np.eye(3))
    poses = [get_pose(stamp) or missing for stamp in unique_stamps.tolist()]
    positions, rotations = (
        np.array(part)[inverse.reshape(queries.shape)] for part in zip(*poses, strict=True)
    )
    yaws, mounts = (np.array([getattr(h, name) for h in hypotheses]) for name in ("yaw", "mount"))
    rotations = yaws[:, None, None] @ rotations @ mounts[:, None, None]

    previous_rays, rays, heights = (np.array(part) for part in list(zip(*matches, strict=True))[2:])
    directions = previous_rays @ transpose(rotations[:, :, 0])
    altitude = np.maximum(positions[:, :, 0, 2] - heights, 1.0)
    log_depths = np.maximum(-directions[..., 2:], 0) / altitude[..., None, None]
    parallax = log_depths * (positions[:, :, :1] - positions[:, :, 1:])
    optical = (directions + np.multiply.outer(DEPTH_SCALES, parallax)) @ rotations[:, :, 1]
    predicted = optical[..., :2] / np.maximum(optical[..., 2:], 0.1)
    errors = np.linalg.norm(predicted - rays[..., :2], axis=-1).mean(-1)
    counts = np.isfinite(errors[0]).sum(-1)
    means = np.nansum(errors, axis=-1).min(0) / np.maximum(counts, 1)
    return np.where(counts >= max(MIN_MATCH_COUNT, len(matches) // 2), means + ERROR_FLOOR, np.inf)


def find_explanation(
    matches: Sequence[FeatureMatch],
    previous: Hypothesis | None,
    get_pose: Callable[[int], Pose | None],
    stamp_offset: float,
    time_offset: float,
) -> Hypothesis | None:
    """Return the error that explains the flow much better than the configuration does.

    The `previous` explanation stands until the configuration is much better than it, because a
    hover refutes nothing.
    """
    hypotheses = [Hypothesis(), previous or Hypothesis(), *build_hypotheses(stamp_offset)]
    nominal_error, previous_error, *errors = compute_flow_errors(
        matches, hypotheses, get_pose, time_offset
    ).tolist()
    ranking = sorted(zip(errors, hypotheses[2:], strict=True), key=lambda pair: pair[0])
    (best_error, best), (second_error, second) = ranking[:2]
    if DECISION_RATIO * best_error < nominal_error < math.inf:
        if second_error < AMBIGUITY_RATIO * best_error and not second.clock_offset:
            return best._replace(remedy=f"{best.remedy}; or {second.remedy}")
        return best
    return None if DECISION_RATIO * nominal_error < previous_error else previous
