"""The quasilinear, extended, unscented and cubature filters on the same detections."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.markdown import format_table
from benchmarks.tracking.variants import map_candidates
from ql_tracker.evaluation.metrics import bootstrap_mean, compute_frame_metrics
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.filtering.linearization import LINEARIZERS
from ql_tracker.geometry.pose import quaternion_from_angles
from ql_tracker.sim.ground_truth import GroundTruthState
from ql_tracker.sim.odometry import OdometryNoiseModel
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.types import Candidate

HARD = SimulatorSettings("aerial", "hard", seed=2)


class ObliqueSimulation(Simulation):
    """The same drive, seen 25° below the horizon by a drone whose attitude is 3° off."""

    def __init__(self, episode: int) -> None:
        super().__init__(HARD, episode)
        self.odometry_noise = OdometryNoiseModel.from_drift(0.5, 3.0)

    def iter_ground_truth(self) -> Iterator[GroundTruthState]:
        tilt = math.radians(65)
        orientation = quaternion_from_angles(0, -tilt, 0)
        for state in super().iter_ground_truth():
            setback = np.array([state.position[2] * math.tan(tilt), 0, 0])
            yield replace(state, position=state.position - setback, orientation=orientation)


def draw_figure(path: Path, quick: bool) -> str:
    """Detections are the true pixel with 1 px of noise, so that only the filters differ."""
    count, rng, noise = 6 if quick else 30, np.random.default_rng(0), np.eye(2)
    figure = Figure(figsize=(11, 6), layout="constrained")
    views = {
        "straight down": lambda e: Simulation(HARD, e),
        "oblique, poor attitude": ObliqueSimulation,
    }
    rows = []
    for panels, (view, simulation) in zip(figure.subplots(2, 3), views.items(), strict=True):
        flights = map_candidates(
            [SimulatedRun.from_ground_truth(simulation(episode)) for episode in range(count)],
            lambda c: Candidate(c.pixel + rng.standard_normal(2), noise, 1.0, noise),
        )
        episodes, seconds = {name: [] for name in LINEARIZERS}, dict.fromkeys(LINEARIZERS, 0.0)
        for flight in flights:
            odometry = flight.simulate_odometry()
            for name in LINEARIZERS:
                start = time.process_time()
                episodes[name].append(flight.track(TrackerSettings(filter=name), odometry))
                seconds[name] += (time.process_time() - start) / count / len(flight.states)
        for name in LINEARIZERS:
            metrics = compute_frame_metrics(episodes[name])
            error, coverage = (
                bootstrap_mean(metrics.squared_error).compute_sqrt(),
                bootstrap_mean(metrics.covered),
            )
            excess_nll = bootstrap_mean(
                metrics.negative_log_likelihood
                - compute_frame_metrics(episodes["quasilinear"]).negative_log_likelihood
            )
            cells = (
                f"{error:.2f}",
                f"{coverage:.1%}",
                f"{excess_nll:.3f}",
                f"{1e3 * seconds[name]:.2f}",
            )
            rows.append((f"{view}: {name}", *cells))
            for panel, (value, low, high) in zip(panels, (error, coverage), strict=False):
                panel.errorbar(name, value, [[value - low], [high - value]], fmt="o", capsize=4)
            panels[2].bar(name, 1e3 * seconds[name])
        panels[1].axhline(0.95, color="grey", linestyle=":")
        for panel, label in zip(panels, ("RMSE (m)", "95% coverage", "ms a frame"), strict=True):
            panel.set(title=view, ylabel=label)
            panel.tick_params(axis="x", labelsize=8)
    figure.savefig(path, dpi=100)
    header = "View and filter", "RMSE (m)", "Coverage", "NLL less the quasilinear's", "ms a frame"
    return format_table(header, rows)
