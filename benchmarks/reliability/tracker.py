"""Run the tracker for two hours under `field`, and record its processor time and memory.

Nothing is rendered: the target and terrain points are projected, with pixel noise.
"""

import itertools
import time

import numpy as np
import psutil

from benchmarks.markdown import format_table
from ql_tracker.gaussian import CHI2_95
from ql_tracker.settings import apply_overrides
from ql_tracker.sim.projected_features import ProjectedFeatureSource
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings
from ql_tracker.tracking.tracker import Tracker
from ql_tracker.types import Candidate, Scan

HOURS, INTERVAL_COUNT = 2, 4
FRAME_STRIDE = 3
PIXEL_STD = 0.5


def measure() -> str:
    simulation = Simulation(SimulatorSettings("aerial", "field", 4, receiver="rtk", pitch=90))
    tracker = Tracker(apply_overrides(TrackerSettings(), simulation.get_nominal_parameters()))
    tracker.set_camera(simulation.camera)
    scenario, rng = simulation.scenario, np.random.default_rng(4)
    odometry, covariance = simulation.create_odometry_simulator(), PIXEL_STD**2 * np.eye(2)
    feature_source = ProjectedFeatureSource(simulation.true_camera, simulation.relief, rng)
    states, rows, truth = enumerate(simulation.iter_ground_truth()), [], {}
    for interval in range(INTERVAL_COUNT):
        seconds, count, covered_count, squared_error = 0.0, 0, 0, 0.0
        for tick, state in itertools.islice(
            states, round(HOURS * 3600 / INTERVAL_COUNT / scenario.tick)
        ):
            calls = []
            if tick % scenario.ticks_per_odometry == 0:
                calls.append((tracker.add_odometry, odometry.measure_state(state)))
            if tick % (FRAME_STRIDE * scenario.ticks_per_frame) == 0:
                stamp = state.stamp + simulation.installation.stamp_delay
                truth[stamp] = state.target.position
                pixel = rng.normal(simulation.get_rendered_pixel(state), PIXEL_STD)
                features = feature_source.project_features(simulation.get_camera_pose(state), stamp)
                candidates = (Candidate(pixel, covariance, 0.95, covariance),)
                calls.append((tracker.add_detection, Scan(stamp, candidates, features=features)))
            if not calls:
                continue
            start = time.process_time()
            estimates = [estimate for add, message in calls for estimate in add(message)]
            seconds += time.process_time() - start
            for estimate in estimates:
                position, target = (
                    estimate.position.get_marginal(slice(2)),
                    truth.pop(estimate.stamp),
                )
                count += 1
                covered_count += position.compute_squared_mahalanobis(target) < CHI2_95
                squared_error += np.square(position.mean - target).sum()
        rows.append(
            [
                f"{HOURS * (interval + 1) / INTERVAL_COUNT:g}",
                str(count),
                f"{1e3 * seconds / count:.2f}",
                f"{psutil.Process().memory_info().rss / 1e6:.0f}",
                f"{(squared_error / count) ** 0.5:.3f}",
                f"{covered_count / count:.1%}",
            ]
        )
    return format_table(
        ["Up to hour", "Estimates", "ms a frame", "MB", "RMSE (m)", "Coverage"], rows
    )
