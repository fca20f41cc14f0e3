"""Guards against two sources on one topic: by frame ID, and by the odometry's continuity."""

import math
from collections import deque

from ql_tracker.errors import Cause, InputError
from ql_tracker.types import NANOSECONDS_PER_SECOND, Odometry

SETTLING_DURATION_NS = 2 * NANOSECONDS_PER_SECOND
"""After another source's message, a source must be alone for this long to be used again."""

MIN_JUMP_DISTANCE = 0.25
"""Meters from the extrapolated position, beyond the learned noise, that count as a jump."""
MIN_JUMP_ANGLE = 0.15
MAX_ANGULAR_RATE = 6.0
"""rad and rad/s: the same for the attitude."""
MIN_JUMP_INTERVAL = 0.6
"""Seconds between stamps that count as a jump, if they are also ten typical periods."""
SMOOTHING_WEIGHT = 0.2
ALTERNATION_COUNT = 3
ALTERNATION_WINDOW = 100
"""This many returns to another trajectory within this many samples mean a second publisher."""


class FrameGuard:
    """Admits the messages of one frame ID, and none while two alternate."""

    def __init__(self, remedy: str) -> None:
        self._remedy = remedy
        self._accepted: str | None = None
        self._previous: str | None = None
        self._other = ""
        self._change_stamp: int | None = None
        self._is_locked = False

    def lock_frame(self) -> None:
        """Admit no other frame from now on, since results depend on the current one."""
        self._is_locked = self._accepted is not None

    def unlock_frame(self) -> None:
        """Admit the next frame that is alone on the topic."""
        self._is_locked = False

    def check_frame(self, frame_id: str, stamp: int) -> bool:
        """Raise if the message must not be used; return whether its frame replaces another."""
        if self._previous is not None and frame_id != self._previous:
            self._other, self._change_stamp = self._previous, stamp
        self._previous = frame_id
        if self._change_stamp is not None:
            if abs(stamp - self._change_stamp) < SETTLING_DURATION_NS:
                first, second = sorted([frame_id, self._other])
                raise InputError(
                    f"messages have two frame IDs, {first!r} and {second!r}; {self._remedy}",
                    Cause.MULTIPLE_SOURCES,
                )
            self._change_stamp = None
        if self._is_locked and frame_id != self._accepted:
            raise InputError(
                f"the frame ID changed from {self._accepted!r} to {frame_id!r}; "
                "call target/reset if the settings suit the new one",
                Cause.FRAME_MISMATCH,
            )
        is_replaced, self._accepted = self._accepted not in (None, frame_id), frame_id
        return is_replaced


class OdometryGate:
    """Separates an estimator's reset from outliers, and from a second publisher.

    A sample that jumps is held until the next one continues from it. If the next returns to the
    earlier trajectory, it was an outlier.
    """

    def __init__(self) -> None:
        self.outlier_count = 0
        self._previous: Odometry | None = None
        self._before_jump: Odometry | None = None
        self._is_holding = False
        self._sample_count = 0
        self._alternations: deque[int] = deque(maxlen=ALTERNATION_COUNT)
        self._jump_description = ""
        # Exponential means of the residual (m), dt² (s²), and dt times the displacement (m s).
        self._noise, self._squared_period, self._moments = 0.0, 0.0, [0.0, 0.0, 0.0]

    def filter_sample(self, sample: Odometry) -> list[Odometry]:
        """Return the samples to use now; raise while two trajectories alternate."""
        if not math.hypot(*sample.position.tolist(), *sample.orientation.tolist()) < 1e8 or not (
            sample.orientation.any()
        ):
            return [sample]  # The tracker rejects and counts it.
        previous, self._previous = self._previous, sample
        self._sample_count += 1
        accepted = [previous] if previous and self._is_holding else []
        if previous is None or self._is_continuous(previous, sample):
            self._is_holding = False
            self._update_motion(previous, sample)
        elif self._before_jump and self._is_return(self._before_jump, sample):
            self._record_alternation(previous, sample)
            self.outlier_count += len(accepted)
            accepted, self._is_holding = [], not self._is_holding
            self._before_jump = previous
        else:
            self._is_holding, self._before_jump = True, previous
            self._update_motion(previous, sample)
        if self.is_alternating:
            raise InputError(
                f"samples alternate between two sources, {self._jump_description} apart; "
                "give each publisher its own topic",
                Cause.MULTIPLE_SOURCES,
            )
        return accepted if self._is_holding else [*accepted, sample]

    def flush_samples(self) -> list[Odometry]:
        """Return the held sample, at the end of a recording, if no rate makes it suspect."""
        is_sparse = self._squared_period > MIN_JUMP_INTERVAL**2
        is_holding, self._is_holding = self._is_holding, False
        return [self._previous] if self._previous and is_holding and is_sparse else []

    @property
    def is_alternating(self) -> bool:
        """Whether a second publisher has been active recently."""
        return (
            len(self._alternations) == ALTERNATION_COUNT
            and self._sample_count - self._alternations[0] < ALTERNATION_WINDOW
        )

    def _record_alternation(self, first: Odometry, second: Odometry) -> None:
        self._alternations.append(self._sample_count)
        self._jump_description = (
            f"{math.dist(first.position, second.position):.1f} m, "
            f"{math.degrees(_compute_angle(first, second)):.0f}° and "
            f"{abs(second.stamp - first.stamp) / NANOSECONDS_PER_SECOND:.2f} s"
        )

    def _is_return(self, before_jump: Odometry, sample: Odometry) -> bool:
        is_recent = abs(sample.stamp - before_jump.stamp) < SETTLING_DURATION_NS
        return is_recent and self._is_continuous(before_jump, sample)

    def _is_continuous(self, first: Odometry, second: Odometry) -> bool:
        dt, residual, limit = self._compare_positions(first, second)
        if self._squared_period and dt**2 > max(MIN_JUMP_INTERVAL**2, 100 * self._squared_period):
            return False
        max_angle = MIN_JUMP_ANGLE + MAX_ANGULAR_RATE * abs(dt)
        return math.hypot(*residual) < limit and _compute_angle(first, second) < max_angle

    def _compare_positions(
        self, first: Odometry, second: Odometry
    ) -> tuple[float, list[float], float]:
        """Return dt (s), the residual of the extrapolation (m), and its plausible limit (m)."""
        dt = (second.stamp - first.stamp) / NANOSECONDS_PER_SECOND
        scale = dt / self._squared_period if self._squared_period else 0.0
        steps = (second.position - first.position).tolist()
        residual = [
            step - scale * moment for step, moment in zip(steps, self._moments, strict=True)
        ]
        return dt, residual, MIN_JUMP_DISTANCE + 5 * self._noise + 2 * abs(dt) + 5 * dt**2

    def _update_motion(self, first: Odometry | None, second: Odometry) -> None:
        """Learn the velocity and the noise, with a bounded influence of any jump."""
        if first is None:
            return
        dt, residual, limit = self._compare_positions(first, second)
        old_period, distance = self._squared_period, math.hypot(*residual)
        squared_dt = min(dt**2, max(10 * old_period, 1e-4) if old_period else 100.0)
        self._squared_period += SMOOTHING_WEIGHT * (squared_dt - old_period)
        self._noise += SMOOTHING_WEIGHT / 2 * (min(distance, limit, 5.0) - self._noise)
        gain = (
            SMOOTHING_WEIGHT * squared_dt / dt * min(limit / distance, 1) if dt and distance else 0
        )
        scale = self._squared_period / old_period if old_period else 0.0
        self._moments = [scale * m + gain * r for m, r in zip(self._moments, residual, strict=True)]


def _compute_angle(first: Odometry, second: Odometry) -> float:
    """Return the rotation between two attitudes, in radians."""
    a, b = first.orientation.tolist(), second.orientation.tolist()
    dot = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    return 2 * math.acos(min(abs(dot) / max(math.hypot(*a) * math.hypot(*b), 1e-9), 1.0))
