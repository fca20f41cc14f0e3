"""The stage of the filter step that runs the calibrator on the platform's buffered data."""

import math
from functools import partial

from ql_tracker.calibration.calibrator import Calibrator, RangeMeasurement
from ql_tracker.calibration.platform_errors import CameraView
from ql_tracker.calibration.state import CalibrationPrior
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.terrain import ElevationFunction, TerrainPrior
from ql_tracker.tracking.platform import PlatformState, SensorPlatform
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.takeoff import Takeoff
from ql_tracker.types import NANOSECONDS_PER_SECOND

KEYFRAME_DELAY_NS = 150_000_000
"""A scan uses the keyframes that are this much older, so that it never waits for features."""
SLOW_SCAN_PERIOD_NS = NANOSECONDS_PER_SECOND
"""After a longer interval, as between photos, a scan uses its own image's features."""
IDLE_PERIOD_NS = NANOSECONDS_PER_SECOND // 2
"""Without keyframes, the calibrator steps at this period."""
REST_CLEARANCE = 0.1
REST_HEIGHT_STD = 0.3
"""m. The height of the body's origin above the ground at rest."""


def build_calibration_prior(
    settings: TrackerSettings, elevation: ElevationFunction | None = None
) -> CalibrationPrior:
    """Convert the settings. The paper's drone model assumes an exact installation and ground."""
    calibration, ground = settings.calibration, settings.ground
    mean = (*map(math.radians, calibration.mount_correction), 0.0)
    mean += calibration.focal_error, calibration.readout_time
    std: tuple[float, ...] = (math.radians(calibration.mount_std),) * 3
    std += calibration.stamp_offset_std, calibration.focal_std, calibration.readout_time_std
    slope_std = 0.0 if elevation else ground.slope_std
    terrain = TerrainPrior(ground.height, ground.height_std, slope_std, ground.relief_std)
    if settings.drone.motion == "linear":
        std = (0.0,) * len(std)
        terrain = TerrainPrior(ground.height, ground.height_std * ground.is_given("height_std"))
    return CalibrationPrior(
        mean,
        std,
        terrain._replace(elevation=elevation),
        False,
        settings.odometry.drift_time,
        settings.detection.flow_std,
        settings.detection.stamp_offset,
    )


def apply_takeoff(prior: CalibrationPrior, takeoff: Takeoff) -> CalibrationPrior:
    """Reference the terrain to the rest position, unless its height is configured or exact."""
    terrain, (x, y, z) = prior.terrain, takeoff.rest_position.tolist()
    if terrain.height or not terrain.height_std:
        return prior
    height = z - REST_CLEARANCE
    if terrain.elevation:
        height -= float(terrain.elevation(takeoff.rest_position[None, :2])[0][0])
    height_std = math.sqrt(REST_HEIGHT_STD**2 + takeoff.height_variance)
    terrain = terrain._replace(height=height, height_std=height_std, reference=(x, y))
    return prior._replace(terrain=terrain, is_terrain_referenced=True)


def get_keyframe_horizon(stamp: int, previous_stamp: int | None) -> int:
    """Return the stamp of the newest keyframe that the scan at `stamp` may use."""
    is_slow = previous_stamp is None or stamp - previous_stamp > SLOW_SCAN_PERIOD_NS
    return stamp if is_slow else stamp - KEYFRAME_DELAY_NS


def update_calibration(
    calibrator: Calibrator,
    platform: SensorPlatform,
    state: PlatformState,
    view: CameraView,
    camera: Camera,
    keyframe_interval: tuple[int | None, int],
) -> Calibrator:
    """Apply the resets of `state`, and the keyframes with start < stamp ≤ end of the interval."""
    start, end = keyframe_interval
    for reset in state.resets:
        calibrator = calibrator.restart_filter(view, reset.new_position[2] - reset.old_position[2])
        calibrator = calibrator._replace(frame_start=max(state.stamp, end))
    get_view = partial(platform.get_view, horizon=state.stamp)
    get_pose = partial(platform.get_camera_pose, horizon=state.stamp)

    def find_range(stamp: int) -> RangeMeasurement | None:
        found = platform.find_range(min(stamp, state.stamp))
        range_view = found and get_view(found[0])
        return (range_view, found[1]) if found and range_view else None

    buffer = platform.features
    keyframes = buffer.samples[buffer.count_until(start or end) : buffer.count_until(end)]
    if calibrator.prior.terrain.is_exact and not any(calibrator.prior.installation_std):
        keyframes = []  # There is nothing to calibrate.
    for features in keyframes:
        calibrator = calibrator.process_keyframe(
            features, features.camera or camera, find_range(features.stamp), get_view, get_pose
        )
    if start is None or end - calibrator.state.stamp > IDLE_PERIOD_NS:
        calibrator = calibrator.advance_time(end, view, find_range(end))
    return calibrator
