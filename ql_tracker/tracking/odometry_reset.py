"""Detection of resets of the autopilot's estimator."""

import math
from typing import NamedTuple

import numpy as np

from ql_tracker.filtering.buffers import TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.tracking.odometry import OdometrySample
from ql_tracker.types import NANOSECONDS_PER_SECOND

MIN_POSITION_STEP = 0.3
"""m. Smaller unexplained steps are not resets."""
MIN_YAW_STEP = 0.1
"""rad."""
NOISE_GATE_STD = 10.0
SUSTAINED_ACCELERATION = 10.0
"""m/s². A maneuver may exceed this by as much again for `BURST_DURATION` seconds."""
BURST_DURATION = 0.5


class OdometryReset(NamedTuple):
    """The world frame rotates about the drone's vertical axis, and translates."""

    old_position: Array
    new_position: Array
    """The drone's position (3,) at one instant, in each frame."""
    yaw_delta: float


def detect_odometry_resets(
    buffer: TimeSeriesBuffer[OdometrySample], start: int, end: int, white_variance: Array
) -> list[OdometryReset]:
    """Return the resets with `start` < stamp ≤ `end`."""
    indices = range(buffer.count_until(start), buffer.count_until(end))
    return [reset for i in indices if (reset := detect_reset_at(buffer, i, white_variance))]


def detect_reset_at(
    buffer: TimeSeriesBuffer[OdometrySample], index: int, white_variance: Array
) -> OdometryReset | None:
    """Return a counted reset at sample `index`, or else a step that motion cannot explain."""
    if index < 2:
        return None
    first, previous, current = buffer.samples[index - 2 : index + 1]
    t0, t1, t2 = buffer.stamps[index - 2 : index + 1]
    dt = (t2 - t1) / NANOSECONDS_PER_SECOND
    if current.reset_count is not None and previous.reset_count is not None:
        if current.reset_count == previous.reset_count:
            return None
        yaw_rate = math.remainder(previous.yaw - first.yaw, math.tau) / (t1 - t0)
        yaw_delta = math.remainder(current.yaw - previous.yaw - yaw_rate * (t2 - t1), math.tau)
        return OdometryReset(
            previous.position + dt * previous.velocity, current.position, yaw_delta
        )
    if dt > BURST_DURATION and not previous.velocity.any():
        return None  # Without a reported velocity, two samples cannot be extrapolated this far.
    *position_noise, _, _, yaw_noise = (NOISE_GATE_STD * np.sqrt(white_variance)).tolist()
    max_maneuver_offset = SUSTAINED_ACCELERATION / 2 * (dt * dt + min(dt, BURST_DURATION) ** 2)
    position_gate = MIN_POSITION_STEP + max(position_noise) + max_maneuver_offset
    yaw_gate = MIN_YAW_STEP + yaw_noise + max_maneuver_offset
    yaw_delta = math.remainder(current.yaw - previous.yaw, math.tau)
    position = current.position.tolist()
    if (
        abs(yaw_delta) < yaw_gate
        and math.dist(position, previous.position.tolist()) < position_gate
    ):
        return None
    ratio = (t2 - t1) / (t1 - t0)
    expected_yaw_delta = ratio * math.remainder(previous.yaw - first.yaw, math.tau)
    yaw_delta = min(yaw_delta, yaw_delta - expected_yaw_delta, key=abs)
    expected = min(
        previous.position + dt * previous.velocity,
        previous.position + ratio * (previous.position - first.position),
        key=lambda prediction: math.dist(position, prediction),
    )
    if abs(yaw_delta) < yaw_gate and math.dist(position, expected) < position_gate:
        return None
    return OdometryReset(expected, current.position, yaw_delta * (abs(yaw_delta) >= yaw_gate))
