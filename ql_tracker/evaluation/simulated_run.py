"""One simulated flight through the detector and the tracker."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.sim.ground_truth import Frame, GroundTruthState
from ql_tracker.sim.projected_features import ProjectedFeatureSource
from ql_tracker.sim.simulation import SENSOR_STREAM, Simulation
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Candidate, Odometry, Scan, TrackEstimate

PROJECTED_DETECTION_STD_PX = 0.5
ODOMETRY_TAIL_S = 0.2
"""Under a stamp delay, odometry continues this long after the last exposure."""


@dataclass(frozen=True)
class TrackingResult:
    """A track and its ground truth at each of n frames. Positions are horizontal, (n, 2)."""

    times: Array
    target: Array
    drone: Array
    position: Gaussian
    """NaN in frames without a track."""
    relative: Gaussian
    visible: Array
    speed: Array
    light: Array
    """The illumination; a lower value gives a noisier image."""


@dataclass(frozen=True)
class SimulatedRun:
    """The scans of one episode, which can be tracked repeatedly with different odometry errors."""

    simulation: Simulation
    states: list[GroundTruthState]
    """The ground truth at the exposure of each scan's image."""
    scans: list[Scan]

    @classmethod
    def from_detector(
        cls,
        simulation: Simulation,
        detect: Callable[[Array, int], Scan],
        on_frame: Callable[[Frame, Scan], None] = lambda frame, scan: None,
        stride: int = 1,
    ) -> "SimulatedRun":
        """Render every `stride`-th frame, run `detect` on it, and pass both to `on_frame`."""
        states, scans = [], []
        count = simulation.scenario.frame_count // stride
        for frame in itertools.islice(simulation.iter_frames(stride), count):
            scan = detect(frame.image, frame.stamp)
            on_frame(frame, scan)
            states.append(frame.truth)
            scans.append(scan)
        vars(simulation).pop("ground", None)  # Free the cached texture.
        return cls(simulation, states, scans)

    @classmethod
    def from_ground_truth(cls, simulation: Simulation, stride: int = 1) -> "SimulatedRun":
        """Use a perfect detector, which returns the rendered pixel of a visible target."""
        scenario = simulation.scenario
        step = stride * scenario.ticks_per_frame
        end = scenario.frame_count * scenario.ticks_per_frame
        states = list(itertools.islice(simulation.iter_ground_truth(), 0, end, step))
        # Drone and target are each rounded to a cell: twice a uniform variance, in pixels.
        variance = 2 / 12 / scenario.supersampling**2 if scenario.snaps_to_cells else 1e-4
        covariance = variance * np.eye(2)
        scans = []
        for state in states:
            candidate = Candidate(simulation.get_rendered_pixel(state), covariance, 1.0, covariance)
            stamp = state.stamp + simulation.installation.stamp_delay
            scans.append(Scan(stamp, (candidate,) if state.visible else ()))
        return cls(simulation, states, scans)

    @classmethod
    def from_projection(cls, simulation: Simulation, stride: int = 1) -> "SimulatedRun":
        """Render nothing: project the target and terrain points, and add pixel noise."""
        exact, rng = cls.from_ground_truth(simulation, stride), simulation.create_rng(SENSOR_STREAM)
        camera = simulation.true_camera
        feature_source = ProjectedFeatureSource(camera, simulation.relief, rng)
        covariance = PROJECTED_DETECTION_STD_PX**2 * np.eye(2)
        scans = []
        for state, scan in zip(exact.states, exact.scans, strict=True):
            candidates = tuple(
                Candidate(
                    rng.normal(pixel, PROJECTED_DETECTION_STD_PX), covariance, 0.95, covariance
                )
                for pixel in (candidate.pixel for candidate in scan.candidates)
                if (np.abs(pixel - camera.center) < camera.center).all()
            )
            features = feature_source.project_features(
                simulation.get_camera_pose(state), scan.stamp
            )
            scans.append(Scan(scan.stamp, candidates, features=features))
        return replace(exact, scans=scans)

    def simulate_odometry(self, draw: int = 0) -> list[Odometry]:
        """Return the flight's odometry. Each `draw` has independent errors."""
        return self.simulation.simulate_odometry(self._odometry_states, draw)

    @cached_property
    def _odometry_states(self) -> list[GroundTruthState]:
        simulation, scenario = self.simulation, self.simulation.scenario
        end = scenario.frame_count * scenario.ticks_per_frame
        end += round(ODOMETRY_TAIL_S / scenario.tick) if simulation.installation.stamp_delay else 0
        states = simulation.iter_ground_truth()
        return list(itertools.islice(states, 0, end, scenario.ticks_per_odometry))

    def track(self, settings: TrackerSettings, odometry: list[Odometry]) -> TrackingResult:
        """Run a tracker, which receives only the nominal intrinsics, `odometry` and the scans."""
        estimates = self.iter_estimates(Tracker(settings), odometry)
        return self.build_result((each.stamp, each.position, each.relative) for each in estimates)

    def iter_estimates(self, tracker: Tracker, odometry: list[Odometry]) -> Iterator[TrackEstimate]:
        """Pass the messages to `tracker` and yield its estimates as it returns them."""
        tracker.set_camera(self.simulation.camera)
        for message in self.sort_messages(odometry):
            if isinstance(message, Scan):
                yield from tracker.add_detection(message)
                continue
            if self.simulation.gimbal_attitude is not None:
                yield from tracker.add_gimbal(message.stamp, self.simulation.gimbal_attitude)
            yield from tracker.add_odometry(message)

    def sort_messages(self, odometry: list[Odometry]) -> list[Odometry | Scan]:
        """Return `odometry` and the scans in order of arrival."""

        def get_arrival_stamp(message: Odometry | Scan) -> int:
            is_scan = isinstance(message, Scan)
            return self.simulation.get_arrival_stamp(message.stamp) if is_scan else message.stamp

        messages: list[Odometry | Scan] = [*odometry, *self.scans]
        return sorted(messages, key=get_arrival_stamp)

    def build_result(self, estimates: Iterable[tuple[int, Gaussian, Gaussian]]) -> TrackingResult:
        """Align any tracker's (image stamp, position, relative position) with the ground truth."""
        rows = {scan.stamp: row for row, scan in enumerate(self.scans)}
        means = np.full((2, len(rows), 2), np.nan)
        covariances = np.full((2, len(rows), 2, 2), np.nan)
        for stamp, *outputs in estimates:
            for output, (mean, covariance) in enumerate(outputs):
                means[output, rows[stamp]] = mean[:2]
                covariances[output, rows[stamp]] = covariance[:2, :2]
        return TrackingResult(
            np.array([state.stamp for state in self.states]) / 1e9,
            np.array([state.target.position for state in self.states]),
            np.array([state.position[:2] for state in self.states]),
            Gaussian(means[0], covariances[0]),
            Gaussian(means[1], covariances[1]),
            np.array([state.visible for state in self.states]),
            np.array([state.speed for state in self.states]),
            np.array([state.light for state in self.states]),
        )
