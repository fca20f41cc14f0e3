"""Stone Soup's JPDA on the ground, with its loopy belief propagation and its k-d tree gating."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
from stonesoup.dataassociator.neighbour import GNNWith2DAssignment
from stonesoup.dataassociator.probability import JPDAwithLBP
from stonesoup.dataassociator.tree import DetectionKDTreeMixIn
from stonesoup.deleter.time import UpdateTimeStepsDeleter
from stonesoup.hypothesiser.distance import DistanceHypothesiser
from stonesoup.hypothesiser.probability import PDAHypothesiser
from stonesoup.initiator.simple import MultiMeasurementInitiator
from stonesoup.measures import Mahalanobis
from stonesoup.models.measurement.linear import LinearGaussian
from stonesoup.models.transition.linear import (
    CombinedLinearGaussianTransitionModel,
    ConstantVelocity,
)
from stonesoup.predictor.kalman import KalmanPredictor
from stonesoup.tracker.simple import MultiTargetMixtureTracker
from stonesoup.types.detection import Detection
from stonesoup.types.state import GaussianState
from stonesoup.updater.kalman import KalmanUpdater

from benchmarks.tracking.baseline import interpolate_odometry
from benchmarks.traffic.metrics import compute_gospa
from benchmarks.traffic.search import search_parameters
from benchmarks.traffic.sequences import DetectionSequence, intersect_ground
from ql_tracker.gaussian import Array
from ql_tracker.geometry.pose import Pose
from ql_tracker.sim.installation import STAMP_DELAY_RANGE_S
from ql_tracker.types import Odometry

CENTER_HEIGHT_M = 0.8
CHOICES = {
    "measurement_std": (0.25, 0.15, 0.4),
    "acceleration_density": (3.0, 1.0),
    "coast_frame_count": (20, 8, 45),
    "min_confidence": (0.35, 0.2),
    "clutter_density": (1e-3, 2e-2),
}


class GatedJpda(DetectionKDTreeMixIn, JPDAwithLBP):
    pass


def project_candidates(sequence: DetectionSequence, is_calibrated: bool) -> list[Array]:
    """Return each scan's candidates on the ground (n, 2), by the odometry's poses.

    With `is_calibrated` the mount, clock, focal length and terrain are the true ones.
    """
    simulation = sequence.run.simulation
    installation, odometry = (
        simulation.installation,
        [m for m in sequence.messages if isinstance(m, Odometry)],
    )
    delay = installation.stamp_delay if is_calibrated else 1e9 * np.mean(STAMP_DELAY_RANGE_S)
    mount = Pose(
        np.zeros(3), installation.true_mount if is_calibrated else installation.nominal_mount
    )
    bodies = interpolate_odometry(odometry, [scan.stamp - delay for scan in sequence.scans])
    points = []
    for scan, body in zip(sequence.scans, bodies, strict=True):
        body = body._replace(position=body.position - [0, 0, CENTER_HEIGHT_M])
        pose, pixels = body.compose(mount), np.array([c.pixel for c in scan.candidates])
        if is_calibrated:
            points.append(intersect_ground(simulation, pose, pixels)[:, :2])
        else:
            points.append(pose.intersect_plane(sequence.camera.unproject_pixels(pixels))[:, :2])
    return points


def track_points(
    sequence: DetectionSequence, points: Sequence[Array], parameters: dict
) -> tuple[list[Array], float]:
    """Return the tracks' positions at each image, and the seconds per image."""
    model = LinearGaussian(4, (0, 2), parameters["measurement_std"] ** 2 * np.eye(2))
    axis = ConstantVelocity(parameters["acceleration_density"])
    predictor, updater = (
        KalmanPredictor(CombinedLinearGaussianTransitionModel([axis, axis])),
        KalmanUpdater(model),
    )
    hypothesiser = PDAHypothesiser(predictor, updater, parameters["clutter_density"], 0.9, 0.999)
    initiator = MultiMeasurementInitiator(
        prior_state=GaussianState(np.zeros(4), np.diag([0, 25.0, 0, 25])),
        measurement_model=model,
        deleter=UpdateTimeStepsDeleter(2),
        data_associator=GNNWith2DAssignment(
            DistanceHypothesiser(predictor, updater, Mahalanobis(), 4)
        ),
        updater=updater,
        min_points=3,
    )
    scans = []
    for scan, scan_points in zip(sequence.scans, points, strict=True):
        stamp = datetime(2000, 1, 1) + timedelta(seconds=scan.stamp / 1e9)
        pairs = zip(scan.candidates, scan_points, strict=True)
        kept = [point for c, point in pairs if c.confidence >= parameters["min_confidence"]]
        scans.append((stamp, {Detection(point, stamp, model) for point in kept}))
    tracker = MultiTargetMixtureTracker(
        initiator,
        UpdateTimeStepsDeleter(parameters["coast_frame_count"]),
        scans,
        GatedJpda(hypothesiser, predictor, updater, max_distance=3.0),
        updater,
    )
    start = time.process_time()
    positions = [
        np.array([np.ravel(track.state_vector)[::2] for track in tracks], float)
        for _, tracks in tracker
    ]
    return positions, (time.process_time() - start) / len(scans)


def tune_parameters(sequence: DetectionSequence) -> dict:
    """Minimize GOSPA, with the true calibration."""
    points = project_candidates(sequence, True)
    return search_parameters(
        lambda values: compute_gospa(sequence, track_points(sequence, points, values)[0]), CHOICES
    )
