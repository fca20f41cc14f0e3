"""The filter's state after a scan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ql_tracker.calibration.calibrator import Calibrator
from ql_tracker.gaussian import Gaussian
from ql_tracker.tracking.detector_statistics import DetectorStatistics
from ql_tracker.tracking.measurements import MeasurementSet
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.target_selection import TargetSelection
from ql_tracker.tracking.track_set import TrackSet


class FilterState(NamedTuple):
    """Immutable, so that an out-of-sequence measurement can restart from an earlier state."""

    platform_state: Gaussian
    """The platform states given the odometry alone: the prior of each new track."""
    tracks: TrackSet
    measurements: MeasurementSet | None = None
    """Of the last scan."""
    calibrator: Calibrator | None = None
    keyframe_horizon: int | None = None
    """The calibrator has processed the keyframes up to this stamp."""
    bias_variance: float = 0.0
    """The stationary variance of the detector's bias."""
    selection: TargetSelection = TargetSelection()
    statistics: DetectorStatistics = DetectorStatistics()
    shed_count: int = 0
    """The number of tracks that the last scan deleted because there were too many."""

    @classmethod
    def create_initial(cls, models: FilterModels) -> "FilterState":
        """Return the state before the first scan."""
        size, mode_count = (
            models.layout.platform.stop,
            len(models.process.target.mode_probabilities),
        )
        prior = Gaussian(np.zeros(size), np.zeros((size, size)))
        return cls(prior, TrackSet.create_empty(mode_count, models.layout.size))

    @property
    def stamp(self) -> int | None:
        """Of the last scan, on the odometry's clock."""
        return self.measurements.stamp if self.measurements else None

    @property
    def time_offset_ns(self) -> int:
        """The estimated exposure time minus the stamp."""
        return self.calibrator.estimate.time_offset_ns if self.calibrator else 0

    @property
    def selected_index(self) -> int | None:
        """The target's index in `tracks`."""
        return self.tracks.find_index(self.selection.track_id)

    def map_states(self, function: Callable[[Gaussian], Gaussian]) -> "FilterState":
        """Apply `function` to the platform state and to the tracks' states."""
        tracks = self.tracks
        if tracks.metadata:
            tracks = tracks._replace(states=function(tracks.states))
        return self._replace(platform_state=function(self.platform_state), tracks=tracks)
