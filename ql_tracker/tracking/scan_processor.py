"""Runs the filter over buffered scans, in order, and again after a late message."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ql_tracker.geometry.camera import Camera
from ql_tracker.tracking import diagnostics
from ql_tracker.tracking.filter import process_scan
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.oosm import BufferedScan, OosmBuffer
from ql_tracker.tracking.outputs import add_identity_doubt, build_estimates, is_finite
from ql_tracker.tracking.platform import SensorPlatform
from ql_tracker.tracking.prediction import Prediction, calibrate_platform, predict_tracks
from ql_tracker.types import GroundFlow, TrackState


class _PendingPrediction(NamedTuple):
    """A prediction from `previous` for a scan that has not arrived yet."""

    previous: FilterState
    prediction: Prediction


class ScanProcessor:
    """Owns the buffer of scans and filter states, and the track IDs."""

    def __init__(
        self, platform: SensorPlatform, models: FilterModels, store_smoother_steps: bool
    ) -> None:
        self._platform, self.models, self._store_smoother_steps = (
            platform,
            models,
            store_smoother_steps,
        )
        self.buffer = OosmBuffer(FilterState.create_initial(models))
        self._track_ids = itertools.count(1)
        self._pending: _PendingPrediction | None = None

    def clear_scans(self, should_keep_calibration: bool) -> None:
        """Delete every scan and track."""
        last, state = self.buffer.state, FilterState.create_initial(self.models)
        if should_keep_calibration:
            state = state._replace(
                calibrator=last.calibrator, keyframe_horizon=last.keyframe_horizon
            )
        self.buffer = OosmBuffer(state)

    def discard_prediction(self) -> None:
        """Discard any precomputed prediction, because its inputs have changed."""
        self._pending = None

    def rewind_for_pose(self, last_unaffected_stamp: int) -> None:
        """Make the scans pending that used odometry or gimbal data after this stamp."""
        self.buffer.rewind_while(lambda entry: entry.odometry_horizon > last_unaffected_stamp)
        if (
            self._pending
            and self._pending.prediction.measurements.platform.stamp > last_unaffected_stamp
        ):
            self._pending = None

    def rewind_for_calibration(self, stamp: int) -> None:
        """Make the scans pending whose calibration would have used an input at `stamp`."""

        def is_affected(state: FilterState | None) -> bool:
            return bool(state and state.keyframe_horizon and state.keyframe_horizon >= stamp)

        self.buffer.rewind_while(lambda entry: is_affected(entry.state))
        if self._pending and is_affected(self._pending.prediction.state):
            self._pending = None

    def precompute_prediction(self, stamp: int, camera: Camera) -> None:
        """Predict and linearize for the next scan, if its pose has arrived."""
        previous = self.buffer.state
        if previous.stamp is None or stamp <= previous.stamp or self.models.ground_flow:
            return
        has_pose = self._platform.has_data_at(stamp + previous.time_offset_ns)
        if has_pose and (prediction := self._predict(previous, stamp, camera)):
            if (tracks := prediction.state.tracks).metadata:
                arguments = tracks.states, tracks.geometry, prediction.measurements
                prediction = prediction._replace(
                    model=self.models.measurement.linearize(*arguments)
                )
            self._pending = _PendingPrediction(previous, prediction)

    def process_pending_scans(self) -> Iterator[BufferedScan]:
        """Filter every scan whose inputs have arrived, and yield each that had a pose."""
        for entry in self.buffer.pending:
            camera = entry.scan.camera or self._platform.camera
            entry.odometry_horizon = entry.scan.stamp + self.buffer.state.time_offset_ns
            if not (camera and self._platform.has_data_at(entry.odometry_horizon)):
                return
            self._process_scan(entry, camera)
            self.buffer.processed_count += 1
            if entry.diagnostic is not diagnostics.NO_POSE:
                yield entry

    def _process_scan(self, entry: BufferedScan, camera: Camera) -> None:
        previous, scan = self.buffer.state, entry.scan
        prediction = self._get_precomputed(previous, scan.stamp, camera)
        prediction = prediction or self._predict(previous, scan.stamp, camera, scan.flow)
        state = prediction.state if prediction else previous
        if entry.selection_request is not None:
            state = state._replace(
                selection=state.selection._replace(request=entry.selection_request)
            )
        entry.state, entry.estimate, entry.diagnostic = state, None, None
        if prediction is None:
            last = self.buffer.last_processed
            entry.estimate, entry.diagnostic = last.estimate if last else None, diagnostics.NO_POSE
        elif state.calibrator and (remedy := state.calibrator.contradiction):
            tracks = state.tracks.select_tracks([])
            entry.state = state._replace(tracks=tracks, measurements=prediction.measurements)
            entry.diagnostic = diagnostics.describe_contradiction(remedy)
        else:
            self._update_tracks(entry, prediction._replace(state=state))

    def _update_tracks(self, entry: BufferedScan, prediction: Prediction) -> None:
        models, get_track_id = self.models, partial(self._get_track_id, entry)
        state, prediction = process_scan(prediction, entry.scan, models, get_track_id)
        entry.state, measurements = state, state.measurements
        assert measurements
        if entry.scan.candidates and not (measurements.candidates and state.tracks.metadata):
            entry.diagnostic = diagnostics.NO_GROUND
        elif state.shed_count:
            max_count = models.settings.track.max_count
            entry.diagnostic = diagnostics.describe_track_limit(state.shed_count, max_count)
        if (index := state.selected_index) is not None:
            track, stored = (
                state.tracks.select_tracks([index]),
                prediction if self._store_smoother_steps else None,
            )
            (estimate,) = build_estimates(track, measurements, entry.sensor_stamp, models, stored)
            if estimate.status is not TrackState.LOST:
                entry.estimate = add_identity_doubt(estimate, state, models)
        are_states_finite = np.isfinite(sum(array.sum() for array in state.tracks.states))
        if not are_states_finite or (entry.estimate and not is_finite(entry.estimate)):
            entry.state, entry.estimate = FilterState.create_initial(models), None
            entry.diagnostic = diagnostics.NON_FINITE

    def _get_precomputed(
        self, previous: FilterState, stamp: int, camera: Camera
    ) -> Prediction | None:
        if not self._pending or self._pending.previous is not previous:
            return None
        measurements = self._pending.prediction.measurements
        return (
            self._pending.prediction
            if measurements.stamp == stamp and measurements.camera is camera
            else None
        )

    def _predict(
        self, previous: FilterState, stamp: int, camera: Camera, flow: GroundFlow | None = None
    ) -> Prediction | None:
        calibrated = calibrate_platform(previous, stamp, camera, self._platform, self.models)
        return calibrated and predict_tracks(*calibrated, flow, self.models)

    def _get_track_id(self, entry: BufferedScan, candidate_index: int) -> int:
        if candidate_index not in entry.track_ids:
            entry.track_ids[candidate_index] = next(self._track_ids)
        return entry.track_ids[candidate_index]
