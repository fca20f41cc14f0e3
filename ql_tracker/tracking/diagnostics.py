"""The causes and messages that explain a missing or stale estimate."""

from ql_tracker.errors import Cause, Diagnostic
from ql_tracker.tracking.platform import SensorPlatform
from ql_tracker.tracking.stream_monitor import StreamMonitor
from ql_tracker.types import NANOSECONDS_PER_SECOND, Scan, TrackEstimate, TrackState

NO_POSE = Diagnostic(Cause.NO_POSE, "there is no odometry or gimbal attitude at the images' stamps")
NO_GROUND = Diagnostic(
    Cause.NO_GROUND,
    "no candidate's ray meets the ground: it is too near the horizon, "
    "or the camera is below ground.height",
)
NON_FINITE = Diagnostic(
    Cause.NON_FINITE, "the estimate became non-finite, so all tracks were reset"
)


def describe_contradiction(remedy: str) -> Diagnostic:
    """Report the calibrator's consistency check."""
    message = f"the images contradict the odometry, so no position is published: {remedy}"
    return Diagnostic(Cause.CONTRADICTION, message)


def describe_track_limit(shed_count: int, max_count: int) -> Diagnostic:
    """Report that tracks were deleted because there were too many."""
    message = f"there are over track.max_count={max_count} objects; shed the {shed_count} weakest"
    return Diagnostic(Cause.TRACK_LIMIT, message)


def diagnose_timing(
    monitor: StreamMonitor, platform: SensorPlatform, is_clock_verified: bool
) -> Diagnostic | None:
    """Name a fault of the stamps, during which no position may be published."""
    for stream in ("odometry", "gimbal", "detection"):
        if monitor.is_stalled(stream):
            message = f"the {stream}'s stamps are zero or stand still: stamp each with its own time"
            return Diagnostic(Cause.STALLED_CLOCK, message)
    if is_clock_verified or (lead := monitor.find_clock_offset()) is None:
        return None
    offset = platform.settings.detection.stamp_offset - lead
    return Diagnostic(
        Cause.CLOCK_OFFSET,
        f"image stamps are {abs(lead):.3f} s {'ahead of' if lead > 0 else 'behind'} the "
        "odometry's: if that is only a delay in transport, set calibration.stamp_offset_std to 0; "
        f"if the clocks differ, set detection.stamp_offset to about {offset:.3f}",
    )


def diagnose_inputs(
    platform: SensorPlatform, has_camera: bool, has_scans: bool
) -> Diagnostic | None:
    """Name a missing input."""
    if not (stamps := platform.odometry.stamps):
        return Diagnostic(Cause.MISSING_INPUT, "no odometry with a valid pose has arrived")
    if not has_camera:
        return Diagnostic(Cause.NO_CALIBRATION, "no camera calibration has arrived")
    has_gimbal = platform.gimbal.has_data_at(stamps[-1] - NANOSECONDS_PER_SECOND)
    if platform.settings.gimbal.frame != "none" and not has_gimbal:
        return Diagnostic(Cause.MISSING_INPUT, "no gimbal attitude is arriving")
    return None if has_scans else Diagnostic(Cause.MISSING_INPUT, "no detections have arrived")


def diagnose_target(
    scan: Scan | None, estimate: TrackEstimate | None, state: TrackState
) -> Diagnostic | None:
    """Explain why the target is not tracked, given the last filtered `scan` and its `estimate`."""
    if state is TrackState.TRACKING:
        return None
    if scan is None or not scan.candidates:
        return Diagnostic(Cause.NO_TARGET, "the detector sees no target")
    if estimate is None:
        return Diagnostic(Cause.NO_TARGET, "no candidate reaches track.start_confidence")
    if estimate.status is TrackState.TRACKING:
        return Diagnostic(Cause.MISSING_INPUT, "detections have stopped")
    return Diagnostic(Cause.NO_TARGET, "every candidate is gated out: none fits the track")
