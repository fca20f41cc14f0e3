"""Time one filter step against FilterPy's unscented and Stone Soup's cubature filter.

All three run the tracker's own model: its whole state, one manoeuvring mode, and the camera's
projection, which the peers evaluate without a Jacobian.
"""

from datetime import datetime, timedelta
from functools import partial

import numpy as np
from filterpy.kalman import JulierSigmaPoints, UnscentedKalmanFilter
from stonesoup.base import Property
from stonesoup.models.measurement.nonlinear import NonLinearGaussianMeasurement
from stonesoup.models.transition.linear import LinearGaussianTimeInvariantTransitionModel
from stonesoup.predictor.kalman import CubatureKalmanPredictor
from stonesoup.types.array import StateVectors
from stonesoup.types.detection import Detection
from stonesoup.types.hypothesis import SingleHypothesis
from stonesoup.types.state import GaussianState
from stonesoup.updater.kalman import CubatureKalmanUpdater

from benchmarks.markdown import format_table
from benchmarks.timing import measure_interleaved
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.filtering import kalman
from ql_tracker.filtering.linearization import LINEARIZERS, LinearizedModel
from ql_tracker.filtering.motion import build_singer_transition, expand_to_plane
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import NADIR
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.measurement_model import CameraProjection
from ql_tracker.tracking.models import FilterModels
from ql_tracker.tracking.settings import TrackerSettings

STEP_COUNT = 100
LAYOUT = FilterModels(TrackerSettings()).layout
PROJECTION = CameraProjection(NADIR, np.zeros(3))
F, Q = np.eye(LAYOUT.size), 1e-8 * np.eye(LAYOUT.size)
F[LAYOUT.target, LAYOUT.target], Q[LAYOUT.target, LAYOUT.target] = map(
    expand_to_plane, build_singer_transition(1 / 30, 8, 3)
)
R = 1e-6 * np.eye(2)
INITIAL_STATE = Gaussian(30 * np.eye(LAYOUT.size)[2], 1e-4 * np.eye(LAYOUT.size) + 1e4 * Q)
MEASURED_POINTS = np.random.default_rng(0).normal(0, 1e-3, (STEP_COUNT, 2))


def project_states(states: Array) -> Array:
    """Project `states` (..., n), without a Jacobian."""
    line_of_sight = states @ LAYOUT.projection_matrix.T
    x, y, z, a, b, c = line_of_sight.T
    local = np.array([x - b * z + c * y, y - c * x + a * z, z - a * y + b * x]).T @ NADIR
    return local[..., :2] / local[..., 2:] + states[..., LAYOUT.detector_bias]


def run_ours(name: str) -> Array:
    state, transition = INITIAL_STATE, kalman.Transition(F, Q)
    for point in MEASURED_POINTS:
        state = kalman.predict_state(state, transition)
        mean, jacobian, error = LINEARIZERS[name](
            PROJECTION, state.transform(LAYOUT.projection_matrix)
        )
        jacobian = jacobian @ LAYOUT.projection_matrix + LAYOUT.bias_matrix
        model = LinearizedModel(mean + state.mean[LAYOUT.detector_bias], jacobian, error)
        state = kalman.update_state(state, model, Gaussian(point, R))
    return state.mean


def run_filterpy() -> Array:
    peer = UnscentedKalmanFilter(
        LAYOUT.size, 2, 1, project_states, lambda x, _: F @ x, JulierSigmaPoints(LAYOUT.size)
    )
    peer.x, peer.P, peer.Q, peer.R = *INITIAL_STATE, Q, R
    for point in MEASURED_POINTS:
        peer.predict()
        peer.update(point)
    return peer.x


class ProjectionModel(NonLinearGaussianMeasurement):
    ndim_meas: int = Property(default=2)

    def function(self, state, noise=False, **kwargs):
        return StateVectors(project_states(np.asarray(state.state_vector).T).T)


def run_stone_soup() -> Array:
    model = ProjectionModel(ndim_state=LAYOUT.size, mapping=(0, 1), noise_covar=R)
    motion = LinearGaussianTimeInvariantTransitionModel(transition_matrix=F, covariance_matrix=Q)
    predictor, updater = CubatureKalmanPredictor(motion), CubatureKalmanUpdater(model)
    now = datetime(2000, 1, 1)
    state = GaussianState(*INITIAL_STATE, timestamp=now)
    for point in MEASURED_POINTS:
        now += timedelta(seconds=1 / 30)
        detection = Detection(point, timestamp=now, measurement_model=model)
        state = updater.update(SingleHypothesis(predictor.predict(state, timestamp=now), detection))
    return np.asarray(state.state_vector).ravel()


def measure() -> str:
    run = SimulatedRun.from_ground_truth(Simulation(SimulatorSettings(seed=1)))
    odometry = run.simulate_odometry()
    for peer in (run_filterpy, run_stone_soup):
        np.testing.assert_allclose(
            peer()[LAYOUT.target_xy], run_ours("cubature")[LAYOUT.target_xy], atol=5e-3
        )
    functions = {f"Ours, {name}": partial(run_ours, name) for name in LINEARIZERS}
    functions |= {"FilterPy, unscented": run_filterpy, "Stone Soup, cubature": run_stone_soup}
    times = {
        name: seconds / STEP_COUNT for name, seconds in measure_interleaved(functions, 7).items()
    }
    tracker_seconds = measure_interleaved({"": partial(run.track, TrackerSettings(), odometry)}, 3)[
        ""
    ]
    times["The whole `Tracker`, for a frame"] = tracker_seconds / len(run.states)
    rows = [
        [name, f"{1e6 * seconds:.0f}", f"{seconds / times['Ours, quasilinear']:.1f}"]
        for name, seconds in times.items()
    ]
    return format_table(["Filter", "µs a step", "× quasilinear"], rows)
