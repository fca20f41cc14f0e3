"""A recording through the same `Detector` and `MessageAdapter` as the nodes use."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ql_tracker.autopilot.bridge import AutopilotBridge
from ql_tracker.autopilot.drone_origins import DroneOrigins
from ql_tracker.autopilot.georeference import GeoTransform
from ql_tracker.autopilot.transform_history import TransformHistory
from ql_tracker.detection.detector import Detector
from ql_tracker.errors import Cause, InputError
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.io.track_table import DetectionTable, TrackTable
from ql_tracker.io.truth import Truth
from ql_tracker.messages.adapter import MessageAdapter
from ql_tracker.messages.diagnostics import DiagnosticLog
from ql_tracker.messages.drone import DroneAdapter, Estimates
from ql_tracker.messages.settings import FusionSettings
from ql_tracker.messages.sources import FrameGuard
from ql_tracker.survey.solver import Survey
from ql_tracker.tracking.smoother import smooth_estimates
from ql_tracker.types import Scan, TrackEstimate
from ql_tracker.visualization.frame_recorder import FrameRecorder

SMOOTHING_LAG = 600
"""Each estimate is smoothed with at least this many later ones, which bounds the memory."""
MIN_PERSISTENT_SCAN_COUNT = 5
"""The tracker's diagnosis is reported once it has held for this many consecutive images."""


class Replay:
    """Runs the detectors and the tracker, and keeps their results as compact tables."""

    def __init__(
        self,
        settings: FusionSettings,
        create_detector: Callable[[str], Detector],
        diagnostics: DiagnosticLog | None = None,
        video_path: Path | None = None,
        get_drone_parameters: Callable[[str], dict[str, Any]] = lambda namespace: {},
    ) -> None:
        """`create_detector` takes a drone's namespace."""
        self.adapter = MessageAdapter(settings, True, diagnostics, get_drone_parameters)
        self.recorder = FrameRecorder(video_path)
        """Of the first drone's images."""
        self.survey: Survey | None = None
        self.photo_names: list[str] = []
        """The bundle adjustment of a set of photos, and their names."""
        self.detections = DetectionTable()
        self.filtered, self.smoothed, self.tracks = TrackTable(), TrackTable(), TrackTable()
        """The target as it would have been live, the target with hindsight, and all tracks."""
        self.truth: Truth | None = None
        self.datum = settings.origin
        """The odometry's origin as a tangent frame: given, or fitted to the first fix."""
        self.transforms = TransformHistory()
        """From the drone's fixes; after `finish`, from `datum` if there were none."""
        self.uses_fixes = True
        self.requires_verified_fix = False
        """True for a fix that is not known to be the drone's until it has moved with it."""
        self.arrival_stamp = 0
        """When the current message was recorded."""
        self.bridges = [
            AutopilotBridge(drone, lambda: self.arrival_stamp) for drone in self.adapter.drones
        ]
        self._origins = DroneOrigins(self.adapter, self.bridges)
        self.has_poses = True
        """False for a recording that can give only detections."""
        self._create_detector = create_detector
        self._detectors: dict[str, Detector] = {}
        self._frame_guards: dict[str, FrameGuard] = defaultdict(
            lambda: FrameGuard("record each camera on its own topic")
        )
        self._unsmoothed: Estimates = []
        self._problem_counts: dict[str, int] = defaultdict(int)
        self.adapter.set_track_listener(self._store_tracks)
        for drone in self.adapter.drones:
            drone.on_scan = partial(self._store_scan, drone)

    @contextlib.contextmanager
    def record_errors(self, source_name: str) -> Iterator[None]:
        """Count an `InputError` as a rejected input of a topic or a file."""
        try:
            yield
        except InputError as error:
            self.adapter.diagnostics.record_error(source_name, error)

    def load_detector(self, drone: DroneAdapter) -> Detector:
        """Return the detector of `drone`, which the first call creates."""
        if drone.namespace not in self._detectors:
            self._detectors[drone.namespace] = self._create_detector(drone.namespace)
        return self._detectors[drone.namespace]

    def add_image(
        self,
        drone: DroneAdapter,
        image: Array,
        stamp: int,
        frame_id: str,
        camera: Camera | None = None,
        name: str = "",
        pose: Pose | None = None,
        has_pose: bool = True,
    ) -> None:
        """Detect the objects in an image, and track them unless `has_pose` is false.

        `camera` replaces any `CameraInfo`; `name` and the camera's `pose` serve the report.
        """
        self._frame_guards[drone.namespace].check_frame(frame_id, stamp)
        scan = self.load_detector(drone).detect(image, stamp)
        features, image_size = scan.features, (image.shape[1], image.shape[0])
        scan = replace(scan, source=frame_id, camera=camera, features=None)
        if drone is self.adapter.drones[0]:
            self.recorder.add_image(image, scan, name, pose)
        if camera:  # Photos and videos bypass the bridge, which otherwise ties the elevation model.
            self.bridges[0].elevation.update_datum(self.datum, is_takeoff_point=False)
        if not (self.has_poses and has_pose):
            self.detections.add_scan(scan)
            return
        self.add_estimates(drone.add_image_result(scan, image_size))
        if features and not self.survey:  # They follow the scan, as from the detector node.
            features = replace(features, source=frame_id, camera=camera)
            self.add_estimates(drone.add_image_result(features, image_size))

    def add_located_marks(
        self, image: Array, scan: Scan, name: str, pose: Pose, tracks: Estimates
    ) -> None:
        """Store a photo's marks as tracks; the first mark is the target."""
        self.detections.add_scan(scan)
        self.tracks.add_estimates(tracks)
        self.add_estimates([track for track in tracks if track.track_id == 1])
        self.recorder.add_image(image, scan, name, pose)
        self.recorder.add_tracks(scan.stamp, tracks, None, None)

    def add_estimates(self, estimates: Estimates) -> None:
        """Store the target's estimates."""
        estimates = self.adapter.collect_estimates(estimates)
        self.filtered.add_estimates(estimates)
        self._unsmoothed += estimates
        if len(self._unsmoothed) >= 2 * SMOOTHING_LAG:
            self._smooth_oldest(SMOOTHING_LAG)

    def finish(self) -> None:
        """Complete the tables and the video."""
        self.add_estimates(self.adapter.flush_inputs())
        self._smooth_oldest(len(self._unsmoothed))
        self.recorder.finish()
        georeference = self._origins.reference.georeference
        if georeference.is_contradicted or (
            self.requires_verified_fix and not georeference.is_verified
        ):
            self.transforms, self.datum = TransformHistory(), self.adapter.settings.origin
        if self.datum and not self.transforms:
            self.transforms.add_transform(0, GeoTransform.from_datum(self.datum))

    def list_warnings(self) -> list[str]:
        """Return one line for each kind of problem."""
        dropped = self.adapter.count_dropped().items()
        return self.adapter.diagnostics.summarize() + [
            f"dropped {n}: {cause}" for cause, n in dropped
        ]

    @property
    def has_result(self) -> bool:
        """Whether there is a track, or detections of a recording that has no poses."""
        return bool(self.filtered or self.tracks or (self.detections.stamps and not self.has_poses))

    def explain_missing_track(self) -> str:
        """Return the most frequent problem."""
        if lines := self.adapter.diagnostics.summarize():
            return lines[0]
        problem = self.adapter.diagnose_drone(self.adapter.reference)
        return problem.message if problem else "no image could be read"

    def _smooth_oldest(self, count: int) -> None:
        self._unsmoothed.sort(key=lambda estimate: estimate.stamp)
        self.smoothed.add_estimates(smooth_estimates(self._unsmoothed)[:count])
        del self._unsmoothed[:count]

    def _store_scan(self, drone: DroneAdapter, scan: Scan) -> None:
        self.detections.add_scan(scan)
        problem, counts = self.adapter.diagnose_drone(drone), self._problem_counts
        counts[drone.namespace] = counts[drone.namespace] + 1 if problem else 0
        # As in the node, a rejected input takes precedence over the symptoms that it causes.
        is_explained = self.adapter.diagnostics.get_current() is not None
        is_symptom = problem and problem.cause in (
            Cause.NO_TARGET,
            Cause.MISSING_INPUT,
            Cause.NO_POSE,
            Cause.NO_CALIBRATION,
        )
        if (
            problem
            and not (is_explained and is_symptom)
            and counts[drone.namespace] >= MIN_PERSISTENT_SCAN_COUNT
        ):
            self.adapter.diagnostics.record(problem, is_current=False)

    def _store_tracks(self, drone: DroneAdapter, stamp: int, tracks: list[TrackEstimate]) -> None:
        self.tracks.add_estimates(tracks)
        if drone is self.adapter.drones[0]:
            target_id = next(
                (t.track_id for t in tracks if t.identity_probability is not None), None
            )
            self.recorder.add_tracks(stamp, tracks, drone.tracker.platform.camera, target_id)
        odometry_stamp = self.adapter.tracker.settings.detection.shift_stamp(stamp)
        georeference = self._origins.reference.georeference
        if self.uses_fixes and (transform := georeference.get_transform(odometry_stamp)):
            if not self.transforms:
                position = self.adapter.tracker.platform.odometry.samples[-1].position
                self.datum = transform.fit_datum(position)
            self.transforms.add_transform(stamp, transform)
