"""One drone: its recent sensor streams, and its camera's pose at any stamp."""

from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.platform_errors import CameraView
from ql_tracker.filtering.buffers import TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import (
    Pose,
    interpolate_pose,
    multiply_quaternions,
    quaternion_from_angles,
    rotation_from_vector,
    slerp,
    vector_from_rotation,
)
from ql_tracker.tracking.extrinsics import build_mount_pose, compute_gimbal_rotation
from ql_tracker.tracking.odometry import OdometrySample
from ql_tracker.tracking.odometry_noise import (
    estimate_interpolation_variance,
    estimate_staleness_variance,
    estimate_white_noise_fraction,
)
from ql_tracker.tracking.odometry_reset import (
    MIN_YAW_STEP,
    OdometryReset,
    detect_odometry_resets,
    detect_reset_at,
)
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.takeoff import TakeoffDetector
from ql_tracker.types import NANOSECONDS_PER_SECOND, GroundFeatures

RATE_WINDOW_NS = 120_000_000
"""The interval over which the camera's velocities are differenced."""
MAX_DENSE_PERIOD = 0.6
"""Seconds. Slower odometry gives no velocities, so the time offset is not estimated."""
MAX_RATES = np.array([100.0] * 3 + [10.0] * 3)
"""m/s and rad/s."""
VELOCITY_TOLERANCE = 1.0
"""m/s. A reported velocity that is this near the differenced one, plus 3σ, replaces it."""
STAMP_JITTER_FRACTION = 0.02
"""The std of the white error of image stamps, as a fraction of the time offset's prior std."""
MIN_HEIGHT_DRIFT_STD = 0.05
"""m. An autopilot may take its height from a barometer, even while it reports RTK accuracy."""
MAX_RANGE_AGE_NS = NANOSECONDS_PER_SECOND // 2


class PlatformState(NamedTuple):
    """The odometry, interpolated at one stamp."""

    stamp: int
    body: Pose
    velocity: Array
    drift_variance: Array
    """(6,): the persistent part of the pose's error."""
    white_variance: Array
    """(6,): the white part."""
    velocity_variance: float
    resets: list[OdometryReset]
    """The estimator's resets since the previous scan."""
    period: float = 0.0
    """Seconds between the odometry samples around `stamp`."""
    interpolation_variance: Array = np.zeros(6)
    """(6,): the part of `white_variance` that is due to interpolation."""


class SensorPlatform:
    """Buffers a drone's sensor streams, and interpolates them at image stamps."""

    def __init__(self, settings: TrackerSettings) -> None:
        self.settings = settings
        self.camera: Camera | None = None
        self.mount = build_mount_pose(settings.mount)
        """The extrinsics of scans that carry none."""
        self.odometry: TimeSeriesBuffer[OdometrySample] = TimeSeriesBuffer()
        self.gimbal: TimeSeriesBuffer[Array] = TimeSeriesBuffer()
        self.clear_image_streams()

    def clear_image_streams(self) -> None:
        """Forget all but the odometry and the gimbal, as when the clock has restarted."""
        self.ranges: TimeSeriesBuffer[float] = TimeSeriesBuffer()
        self.mounts: TimeSeriesBuffer[Pose] = TimeSeriesBuffer()
        """The extrinsics that scans have carried. A gimbal in TF makes them vary."""
        self.features: TimeSeriesBuffer[GroundFeatures] = TimeSeriesBuffer()
        self.takeoff_detector = TakeoffDetector()

    def has_data_at(self, stamp: int) -> bool:
        """Return whether the odometry, and any gimbal, have reached `stamp`."""
        has_gimbal = self.settings.gimbal.frame == "none" or self.gimbal.has_data_at(stamp)
        return has_gimbal and self.odometry.has_data_at(stamp)

    def get_state(self, stamp: int, previous_stamp: int | None = None) -> PlatformState | None:
        """Interpolate at `stamp`, with the resets after `previous_stamp`; None in a gap."""
        odometry, min_fraction = self.odometry, self.settings.odometry.white_share
        if (bracket := odometry.find_bracket(stamp)) is None:
            return None
        before, after = odometry.samples[bracket.before], odometry.samples[bracket.after]
        white_variance = before.variance * estimate_white_noise_fraction(
            odometry, bracket.after, before.variance, min_fraction
        )
        end_pose, end_velocity = after.pose, after.velocity
        if bracket.fraction and (reset := detect_reset_at(odometry, bracket.after, white_variance)):
            inverse_yaw = quaternion_from_angles(0, 0, -reset.yaw_delta)
            orientation = multiply_quaternions(inverse_yaw, after.orientation)
            end_pose, end_velocity = np.append(reset.old_position, orientation), before.velocity
        interpolation_variance = estimate_interpolation_variance(odometry, bracket)
        staleness_variance = estimate_staleness_variance(odometry, bracket.after)
        interpolation_variance[3:] += staleness_variance
        white_variance += interpolation_variance
        # Apparent jitter may be real motion, so it is not subtracted from the drift.
        drift_variance = (1 - min_fraction) * before.variance
        drift_variance[3:] += staleness_variance  # Its mean lag does not average away.
        if self.settings.drone.motion == "odometry":
            min_height_std = min(MIN_HEIGHT_DRIFT_STD, self.settings.ground.height_std)
            drift_variance[2] = max(drift_variance[2], min_height_std**2)
        start = stamp if previous_stamp is None else previous_stamp
        return PlatformState(
            stamp,
            interpolate_pose(before.pose, end_pose, bracket.fraction),
            before.velocity + bracket.fraction * (end_velocity - before.velocity),
            drift_variance,
            white_variance,
            before.velocity_variance,
            detect_odometry_resets(odometry, start, stamp, white_variance),
            (odometry.stamps[bracket.after] - odometry.stamps[max(bracket.after - 1, 0)]) / 1e9,
            interpolation_variance,
        )

    def get_camera_pose(self, stamp: int, horizon: int, body: Pose | None = None) -> Pose | None:
        """Return the reported optical frame in the world frame; None in a gap of a stream.

        Only data up to `horizon` are used, so that the result does not depend on arrival times.
        """
        if body is None:
            if stamp > horizon or (bracket := self.odometry.find_bracket(stamp)) is None:
                return None
            before, after = (self.odometry.samples[index].pose for index in bracket[:2])
            body = interpolate_pose(before, after, bracket.fraction)
        pose = body.compose(self.get_mount(stamp))
        if self.settings.gimbal.frame == "none":
            return pose
        if (bracket := self.gimbal.find_bracket(stamp)) is None:
            return None
        before, after = (self.gimbal.samples[index] for index in bracket[:2])
        attitude = slerp(before, after, bracket.fraction)
        return Pose(pose.position, compute_gimbal_rotation(attitude, body, self.settings.gimbal))

    def get_view(self, stamp: int, horizon: int) -> CameraView | None:
        """Return the reported view at `stamp`, extrapolated past `horizon` and the oldest data."""
        oldest = self.odometry.stamps[0]
        known_stamp = min(oldest if oldest - RATE_WINDOW_NS < stamp < oldest else stamp, horizon)
        state = self.get_state(known_stamp)
        view = state and self.build_view(state, horizon)
        return view and view.extrapolate((stamp - known_stamp) / NANOSECONDS_PER_SECOND)

    def build_view(self, state: PlatformState, horizon: int) -> CameraView | None:
        """Return the reported view at `state`, with velocities from the data up to `horizon`."""
        if (pose := self.get_camera_pose(state.stamp, horizon, state.body)) is None:
            return None
        rates, rate_variance, white_variance = np.zeros(6), np.zeros(6), state.white_variance
        calibration, end = (
            self.settings.calibration,
            min(state.stamp + RATE_WINDOW_NS // 2, horizon),
        )
        time_std = calibration.stamp_offset_std
        if state.period > MAX_DENSE_PERIOD:
            velocity = state.velocity
            if not velocity.any():
                index = self.odometry.count_until(state.stamp) - 1
                velocity = (
                    state.body.position - self.odometry.samples[max(index - 1, 0)].position
                ) / state.period
            white_variance = white_variance + np.append(np.square(time_std * velocity), np.zeros(3))
        elif time_std or calibration.readout_time_std or calibration.readout_time:
            start = max(end - RATE_WINDOW_NS, self.odometry.stamps[0])
            first = self.get_camera_pose(start, horizon)
            last = pose if end == state.stamp else self.get_camera_pose(end, horizon)
            if first and last and end > start:
                dt = (end - start) / NANOSECONDS_PER_SECOND
                rotation = vector_from_rotation(last.rotation @ first.rotation.T)
                rates = np.concatenate([last.position - first.position, rotation]) / dt
                rates *= np.abs(rates) < MAX_RATES
                drift_rate = state.drift_variance / self.settings.odometry.drift_time
                rate_variance = 2 * (white_variance + drift_rate * dt) / dt**2
            tolerance = VELOCITY_TOLERANCE + 3 * np.sqrt(rate_variance[:3])
            agrees = (np.abs(rates[:3] - state.velocity) < tolerance).all() or not rates.any()
            may_span_reset = not agrees or abs(rates[-1]) * RATE_WINDOW_NS > MIN_YAW_STEP * 1e9 / 2
            if may_span_reset and detect_odometry_resets(self.odometry, start, end, white_variance):
                rates, agrees = np.zeros(6), True
            if agrees and state.velocity.any():
                rates[:3], rate_variance[:3] = state.velocity, state.velocity_variance
            white_variance = white_variance + np.square(STAMP_JITTER_FRACTION * time_std * rates)
        return CameraView(
            pose, rates, rate_variance, state.body, state.drift_variance, white_variance
        )

    def find_range(self, stamp: int) -> tuple[int, float] | None:
        """Return the stamp and the distance of the last range at or shortly before `stamp`."""
        index = self.ranges.count_until(stamp) - 1
        if index < 0 or stamp - self.ranges.stamps[index] > MAX_RANGE_AGE_NS:
            return None
        return self.ranges.stamps[index], self.ranges.samples[index]

    def add_mount(self, stamp: int, mount: Pose | None, reorder_window_ns: int) -> bool:
        """Store a scan's extrinsics. Return whether they differ from those assumed so far."""
        assumed, mount = self.get_mount(stamp), mount or self.mount
        has_changed = mount is not assumed and not mount.is_equal(assumed)
        self.mounts.add_sample(stamp, mount if has_changed else assumed, reorder_window_ns)
        return has_changed

    def get_mount(self, stamp: int) -> Pose:
        """Return the extrinsics at `stamp`, interpolated between those of the scans."""
        mounts = self.mounts
        if not mounts.stamps:
            return self.mount
        index = mounts.count_until(stamp)
        before, after = (
            mounts.samples[max(index - 1, 0)],
            mounts.samples[min(index, len(mounts.stamps) - 1)],
        )
        if before is after or mounts.stamps[index - 1] == stamp:
            return before
        start, end = mounts.stamps[index - 1 : index + 1]
        fraction = (stamp - start) / (end - start)
        rotation = rotation_from_vector(
            fraction * vector_from_rotation(before.rotation.T @ after.rotation)
        )
        position = before.position + fraction * (after.position - before.position)
        return Pose(position, before.rotation @ rotation)
