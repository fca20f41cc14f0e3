"""Detections with their ground truth, projected from a simulation without rendering."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from benchmarks.tracking.run_cache import Split
from benchmarks.traffic.detections import DetectorModel, TrueBoxes
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.sim import traffic
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.types import Odometry, Scan

DETECTOR_STREAM = 2**21
IDENTITY_TIMEOUT_NS = 2 * 10**9
"""An object that returns to the image after longer than this has a new true ID, as in UAVDT."""
IDS_PER_GENERATION = 10_000
"""A true ID modulo this is the object's index."""

_CORNERS = np.array([1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j] * 2 + [0]) / 2
_HEIGHT_FRACTIONS = np.array([0] * 4 + [1] * 4 + [0.5])
"""With `_CORNERS`, a cuboid's eight corners and its center."""


@dataclass(frozen=True)
class DetectionSequence:
    """Each list but `messages` has an element for each image."""

    camera: Camera
    parameters: dict
    """The nominal fusion parameters."""
    messages: list[Odometry | Scan]
    """In order of arrival."""
    scans: list[Scan]
    candidate_ids: list[Array]
    truth: list[TrueBoxes]
    image_motions: list[Array] | None = None
    """The true similarity transform (2, 3) of the ground from the previous image."""
    run: SimulatedRun | None = None
    positions: Array | None = None
    """(images, objects, 2), in the world."""


def create_simulation(
    split: Split, index: int, drone_index: int = 0, frame_count: int = 900, **changes
) -> Simulation:
    """Return `traffic` flight `index`; any four consecutive ones cover receivers and pitches."""
    settings = SimulatorSettings("traffic", "field", split.seed + 10_000, **changes)
    simulation = Simulation(settings, index, drone_index)
    simulation.scenario = replace(simulation.scenario, frame_count=frame_count)
    return simulation


def project_sequence(
    simulation: Simulation, labels: tuple[str, ...] = traffic.LABELS, stride: int = 1
) -> DetectionSequence:
    """Project the cuboids, whose classes are `labels`, and detect them by `DetectorModel`."""
    run, camera = SimulatedRun.from_projection(simulation, stride), simulation.true_camera
    detector = DetectorModel((camera.width, camera.height), simulation.create_rng(DETECTOR_STREAM))
    sizes = np.array([traffic.SIZES_M[label] for label in labels])
    outlines = sizes[:, :1] * _CORNERS.real + 1j * sizes[:, 1:2] * _CORNERS.imag
    ids, last_stamps = np.arange(len(labels)), np.zeros(len(labels), np.int64)
    scans, candidate_ids, truths, positions = [], [], [], []
    poses = [simulation.get_camera_pose(state) for state in run.states]
    for state, scan, pose in zip(run.states, run.scans, poses, strict=True):
        centers, headings = map(np.array, zip(state.target, *state.others, strict=True))
        offsets = outlines * np.exp(1j * headings)[:, None]
        points = centers[:, None] + np.dstack([offsets.real, offsets.imag])
        pixels, is_in_view = project_ground_points(
            simulation, pose, points, sizes[:, 2:] * _HEIGHT_FRACTIONS
        )
        is_visible = is_in_view[:, -1].copy()
        ids = ids + IDS_PER_GENERATION * (
            is_visible & (state.stamp - last_stamps > IDENTITY_TIMEOUT_NS)
        )
        last_stamps[is_visible] = state.stamp
        is_visible[0] &= state.visible
        is_visible[[1 + index for index in state.occluded_others]] = False
        columns = ids, (pixels.min(1) + pixels.max(1)) / 2, np.ptp(pixels, axis=1), np.array(labels)
        truths.append(TrueBoxes(*(column[is_visible] for column in columns)))
        candidates, true_ids = detector.detect_boxes(truths[-1])
        scans.append(replace(scan, candidates=candidates))
        candidate_ids.append(true_ids)
        positions.append(centers)
    run = replace(run, scans=scans)
    return DetectionSequence(
        simulation.camera,
        simulation.get_nominal_parameters(),
        run.sort_messages(run.simulate_odometry()),
        scans,
        candidate_ids,
        truths,
        [
            _fit_image_motion(simulation, *pair)
            for pair in zip([poses[0], *poses], poses, strict=False)
        ],
        run,
        np.array(positions),
    )


def project_ground_points(
    simulation: Simulation, pose: Pose, points: Array, heights: Array | float = 0.0
) -> tuple[Array, Array]:
    """Return the pixels (..., 2) of `heights` above horizontal `points`, and which are in view."""
    lifted = simulation.relief.lift_points(points) + np.multiply.outer(heights, [0, 0, 1])
    camera, local = simulation.true_camera, pose.to_local(lifted)
    pixels = camera.project(local)
    is_in_cone = (np.abs(local[..., :2]) < local[..., 2:]).all(-1)
    return pixels, is_in_cone & (np.abs(pixels - camera.center) < camera.center).all(-1)


def intersect_ground(simulation: Simulation, pose: Pose, pixels: Array) -> Array:
    """Return the points (n, 3) of the true terrain that `pixels` (n, 2) show from `pose`."""
    directions = simulation.true_camera.unproject_pixels(pixels) @ pose.rotation.T
    distances = simulation.relief.intersect_rays(pose.position, directions.T)
    return pose.position + distances[:, None] * directions


def _fit_image_motion(simulation: Simulation, previous: Pose, current: Pose) -> Array:
    camera = simulation.true_camera
    pixels = camera.center * (np.indices((3, 3)).reshape(2, -1).T * 0.7 + 0.3)
    moved = camera.project(current.to_local(intersect_ground(simulation, previous, pixels)))
    return cv2.estimateAffinePartial2D(pixels, moved, ransacReprojThreshold=100)[0]
