"""The tracker of one drone: messages in any order in, estimates out."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ql_tracker.calibration.estimate import CalibrationEstimate
from ql_tracker.errors import Diagnostic, InputError
from ql_tracker.filtering.buffers import InsertResult, TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.geometry.terrain import ElevationFunction
from ql_tracker.tracking import diagnostics
from ql_tracker.tracking.calibration_summary import CalibrationSummary, summarize_calibration
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.odometry import MAX_COORDINATE, normalize_quaternion, validate_odometry
from ql_tracker.tracking.oosm import BufferedScan
from ql_tracker.tracking.outputs import build_all_estimates, build_extrapolated_estimate
from ql_tracker.tracking.platform import SensorPlatform
from ql_tracker.tracking.scan_processor import ScanProcessor
from ql_tracker.tracking.scan_validation import validate_features, validate_scan
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.stream_monitor import StreamMonitor
from ql_tracker.tracking.track_management import get_track_state
from ql_tracker.types import (
    NANOSECONDS_PER_SECOND,
    GroundFeatures,
    Odometry,
    Scan,
    TrackEstimate,
    TrackState,
)

CLOCK_VERIFICATION_COUNT = 6
"""This many accepted keyframes show that the images' clock is the odometry's."""

_REJECTED = InsertResult.LATE, InsertResult.DUPLICATE


class Tracker:
    """Joins each scan with the camera's pose at its stamp, and filters scans in order of time.

    A scan waits until the odometry has reached its stamp. A late message makes the filter replay
    from before it. Each `add_…` returns the target's estimates for the scans that it completes.
    """

    def __init__(
        self, settings: TrackerSettings | None = None, store_smoother_steps: bool = False
    ) -> None:
        """With `store_smoother_steps`, estimates carry what `smooth_estimates` needs."""
        self.settings = settings = settings or TrackerSettings()
        self.dropped: Counter[str] = Counter()
        """The number of unused messages, by cause."""
        self.platform = SensorPlatform(settings)
        self.on_tracks: Callable[[int, list[TrackEstimate]], None] | None = None
        """Receives each scan's stamp and `get_tracks()`, when the scan is first filtered."""
        self._processor = ScanProcessor(self.platform, FilterModels(settings), store_smoother_steps)
        self._monitor = StreamMonitor()
        self._elevation: ElevationFunction | None = None
        self._selection_request: Array | int | None = None

    def update_settings(self, settings: TrackerSettings) -> None:
        """Apply new values of the settings that are declared `dynamic`."""
        self.settings = self.platform.settings = settings
        self._processor.models = FilterModels(settings, self._elevation)
        self._processor.discard_prediction()

    def reset(self) -> None:
        """Delete every track. Their IDs are not reused, and the calibration is kept."""
        self._processor.clear_scans(should_keep_calibration=True)
        self._selection_request = None

    def set_camera(self, camera: Camera) -> None:
        """Set the intrinsics of the scans that carry none."""
        self.platform.camera = camera

    def set_elevation(self, elevation: ElevationFunction | None) -> None:
        """Use an elevation model as the mean of the terrain's prior."""
        self._elevation = elevation
        self.update_settings(self.settings)

    def select_target(self, point: Array) -> None:
        """Follow the object nearest to a world `point`, from the next scan on."""
        if np.abs(point[:2]).max() < MAX_COORDINATE:
            self._selection_request = np.array(point[:2], float)

    def select_track(self, track_id: int) -> None:
        """Follow the track `track_id` from the next scan on. Raises `InputError` if none has it."""
        if self.filter_state.tracks.find_index(track_id) is None:
            raise InputError(f"there is no track with the ID {track_id}")
        self._selection_request = int(track_id)

    def add_ground_point(self, stamp: int, point: Array) -> None:
        """Declare, from `stamp` on, that the drone has rested at `point` (3,), such as its home."""
        if np.abs(point).max() < MAX_COORDINATE:
            odometry, settings = self.platform.odometry.samples, self.settings.odometry
            variance = odometry[-1].variance[2] if odometry else settings.position_std[2] ** 2
            self.platform.takeoff_detector.declare_rest(stamp, np.array(point, float), variance)

    def add_odometry(self, odometry: Odometry) -> list[TrackEstimate]:
        """Add the drone's pose."""
        sample = validate_odometry(odometry, self.settings.odometry)
        if sample and not self.platform.odometry.has_data_at(odometry.stamp):
            self.platform.takeoff_detector.add_sample(odometry.stamp, sample)
        return self._add_pose_input(self.platform.odometry, odometry.stamp, sample, "odometry")

    def add_gimbal(self, stamp: int, quaternion: Array) -> list[TrackEstimate]:
        """Add the gimbal's attitude, in the frame that `gimbal.frame` names."""
        sample = normalize_quaternion(quaternion)
        return self._add_pose_input(self.platform.gimbal, stamp, sample, "gimbal")

    def add_range(self, stamp: int, distance: float) -> list[TrackEstimate]:
        """Add a rangefinder's `distance` (m) from the body's origin along its −z axis."""
        sample = distance if 0 < distance < MAX_COORDINATE else None
        return self._add_calibration_input(self.platform.ranges, stamp, sample, "range")

    def add_features(self, features: GroundFeatures) -> list[TrackEstimate]:
        """Add the ground features of one keyframe, if its scan did not carry them."""
        sample = validate_features(features, self.settings.detection)
        stamp = self.settings.detection.shift_stamp(features.stamp)
        return self._add_calibration_input(self.platform.features, stamp, sample, "features")

    def add_detection(self, scan: Scan) -> list[TrackEstimate]:
        """Add the candidates of one image."""
        validated, has_invalid = validate_scan(scan, self.settings)
        if has_invalid:
            self.dropped["invalid detection"] += 1
        buffer, window_ns = self._processor.buffer, self._reorder_window_ns
        self._monitor.record_scan(validated.stamp, self.platform.odometry.stamps)
        entry = BufferedScan(validated, scan.stamp, self._selection_request)
        if not self._record_result(buffer.add_scan(entry, window_ns), "detection"):
            return []
        self._selection_request = None
        if self.platform.add_mount(validated.stamp, scan.mount, window_ns):
            self._processor.discard_prediction()
        estimates = []
        if features := scan.features:
            estimates = self.add_features(replace(features, camera=features.camera or scan.camera))
        estimates += self._process_pending_scans()
        if dropped_count := buffer.prune_scans(window_ns):
            self.dropped["detection without a pose"] += dropped_count
        return estimates

    def precompute_prediction(
        self, stamp: int, mount: Pose | None = None, camera: Camera | None = None
    ) -> None:
        """Announce the image at `stamp`, and predict for it while the detector runs.

        This changes no estimate. It tells a slow detector from an offset of the clocks.
        """
        stamp, platform = self.settings.detection.shift_stamp(stamp), self.platform
        self._monitor.record_camera_stamp(stamp, platform.odometry.stamps)
        camera = camera or platform.camera
        if camera and (mount is None or mount.is_equal(platform.get_mount(stamp))):
            self._processor.precompute_prediction(stamp, camera)

    @property
    def filter_state(self) -> FilterState:
        """The filter's state at the newest filtered scan."""
        return self._processor.buffer.state

    @property
    def latest(self) -> TrackEstimate | None:
        """The target at the newest filtered scan, including all late messages."""
        last = self._processor.buffer.last_processed
        return last.estimate if last and not self._diagnose_timing() else None

    @property
    def calibration(self) -> CalibrationEstimate | None:
        """The estimated drift, installation and terrain at the newest filtered scan."""
        calibrator = self.filter_state.calibrator
        return calibrator.estimate if calibrator else None

    def summarize_calibration(self) -> CalibrationSummary | None:
        """Return the calibration's figures and parameters; None if there is none."""
        return summarize_calibration(self.filter_state, self.platform)

    def get_tracks(self) -> list[TrackEstimate]:
        """Return every confirmed track, and the target, at the newest filtered scan."""
        last = self._processor.buffer.last_processed
        if last is None or self._diagnose_timing():
            return []
        return build_all_estimates(self.filter_state, last.sensor_stamp, self._processor.models)

    def get_state(self, odometry_silence: float = 0.0) -> TrackState:
        """Return the target's state at the newest odometry, which is `odometry_silence` s old."""
        state, stamps = self.filter_state, self.platform.odometry.stamps
        index = None if self._diagnose_timing() else state.selected_index
        if state.stamp is None or index is None:
            return TrackState.SEARCHING if state.selection.track_id is None else TrackState.LOST
        track, delay = state.tracks.metadata[index], self._monitor.scan_delay
        return get_track_state(
            track, state.stamp, stamps[-1], self.settings, odometry_silence, delay
        )

    def predict_target(self) -> TrackEstimate | None:
        """Return the target at the newest odometry, unless it is lost."""
        state, latest, status = self.filter_state, self.latest, self.get_state()
        if not (latest and state.measurements) or status is TrackState.LOST:
            return None
        exposure = state.measurements.platform.stamp
        platform = self.platform.get_state(self.platform.odometry.stamps[-1], exposure)
        if platform is None or platform.stamp <= exposure:
            return replace(latest, stamp=exposure)
        return build_extrapolated_estimate(state, platform, status, self._processor.models)

    def get_diagnostic(self) -> Diagnostic | None:
        """Return why estimates are missing, stale or incomplete; None if they are not."""
        last = self._processor.buffer.last_processed
        has_camera = bool(self.platform.camera or self.filter_state.measurements)
        return (
            diagnostics.diagnose_inputs(self.platform, has_camera, self._monitor.has_scans)
            or self._diagnose_timing()
            or (last and last.diagnostic)
            or diagnostics.diagnose_target(
                last.scan if last else None, self.latest, self.get_state()
            )
        )

    def get_diagnostic_message(self) -> str:
        """Return the message of `get_diagnostic`, or an empty string."""
        diagnostic = self.get_diagnostic()
        return diagnostic.message if diagnostic else ""

    @property
    def _reorder_window_ns(self) -> int:
        return round(self.settings.reorder_window * NANOSECONDS_PER_SECOND)

    def _diagnose_timing(self) -> Diagnostic | None:
        calibrator = self.filter_state.calibrator
        is_verified = bool(calibrator and calibrator.accepted_count >= CLOCK_VERIFICATION_COUNT)
        is_verified |= not self.settings.calibration.stamp_offset_std
        return diagnostics.diagnose_timing(self._monitor, self.platform, is_verified)

    def _add_pose_input(
        self, buffer: TimeSeriesBuffer, stamp: int, sample: Any, name: str
    ) -> list[TrackEstimate]:
        if (result := self._insert_sample(buffer, stamp, sample, name)) is None:
            return []
        if result is InsertResult.RESTARTED:
            self._processor.clear_scans(should_keep_calibration=False)
            self.platform.clear_image_streams()
            self._monitor = StreamMonitor()
        self._processor.rewind_for_pose(buffer.get_previous_stamp(stamp))
        return self._process_pending_scans()

    def _add_calibration_input(
        self, buffer: TimeSeriesBuffer, stamp: int, sample: Any, name: str
    ) -> list[TrackEstimate]:
        if self._insert_sample(buffer, stamp, sample, name) is None:
            return []
        self._processor.rewind_for_calibration(stamp)
        return self._process_pending_scans()

    def _insert_sample(
        self, buffer: TimeSeriesBuffer, stamp: int, sample: Any, name: str
    ) -> InsertResult | None:
        """Return how `sample` entered `buffer`; None if it was dropped and counted."""
        window_ns = self._reorder_window_ns
        result = None if sample is None else buffer.add_sample(stamp, sample, window_ns)
        return result if self._record_result(result, name) else None

    def _record_result(self, result: InsertResult | None, name: str) -> bool:
        """Count a message that was invalid (None) or rejected. Return whether it was kept."""
        self._monitor.record_result(name, result is InsertResult.DUPLICATE)
        if is_rejected := result is None or result in _REJECTED:
            self.dropped[f"{result.value if result else 'invalid'} {name}"] += 1
        return not is_rejected

    def _process_pending_scans(self) -> list[TrackEstimate]:
        estimates = []
        for entry in self._processor.process_pending_scans():
            if self._diagnose_timing():
                continue
            if entry.estimate and not entry.is_published:
                estimates.append(entry.estimate)
                entry.is_published = True
            if self.on_tracks and not entry.are_tracks_published:
                entry.are_tracks_published = True
                self.on_tracks(entry.sensor_stamp, self.get_tracks())
        return estimates
