"""Bundle adjustment of photos' poses, their lens and ground points, under GPS and gimbal priors.

The unknowns are each photo's position and attitude error, each lens's focal length and radial
distortion, a ground plane, and the points. Gauss–Newton eliminates the points by the Schur
complement, with a Cauchy loss on the reprojection errors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.geometry.terrain import ElevationFunction
from ql_tracker.survey.tie_points import Observations

LOSS_SCALES = (30.0,) * 4 + (8.0,) * 3 + (2.5,) * 8
"""The Cauchy loss's scale in each iteration, in stds; it starts wide, as the poses are rough."""
DRIFT_TIME = 60.0
POSITION_VARIANCE_FRACTIONS = 0.4, 0.1, 0.5
"""The constant, drifting and white parts of a position's variance; geotags lag the exposure."""
TILT_STDS = np.radians([1.0, 0.7])
YAW_STDS = np.radians([2.5, 1.5, 0.5])
"""A gimbal's errors: constant and white in tilt; constant, drifting and white in yaw."""
RADIAL_DISTORTION_STDS = 0.05, 0.03
INDEPENDENT_RELIEF_COUNT = 20
"""Relief is correlated, so all tie points together tie the ground plane as this many would."""
RELIEF_LOSS_SCALE = 2.0
"""Of the Cauchy loss on heights above the plane, in stds; it admits trees and roofs."""
_LENS_SIZE, _STEP = 3, 1e-6


class PhotoPrior(NamedTuple):
    """What a photo's metadata says."""

    time: float
    camera: Camera
    pose: Pose
    position_std: Array
    """(3,), m."""
    focal_std: float
    """Relative."""
    extra_yaw_std: float = 0.0
    """rad, for a yaw that was replaced or given."""


@dataclass(frozen=True)
class GroundPrior:
    """A plane of uncertain height and slope, and the std of the relief about it."""

    height: float
    height_std: float
    slope_std: float
    relief_std: float
    elevation: ElevationFunction | None = None
    """An elevation model, whose heights add to the plane's."""

    def compute_heights(self, points: Array) -> Array:
        """Return the prior mean (n,) of the ground's z under `points` (n, 3)."""
        return self.height + (
            self.elevation(points[:, :2])[0] if self.elevation else np.zeros(len(points))
        )


class Adjustment(NamedTuple):
    """The solution."""

    poses: list[Pose]
    pose_covariances: Array
    """(n, 6, 6), of the position and of rotations about the world axes."""
    cameras: list[Camera]
    marks: Gaussian
    """(3 m,): the marks' joint distribution."""
    residuals: Array
    """(k,), px, of each observation."""
    ground_height: float


def adjust_bundle(
    photos: Sequence[PhotoPrior],
    observations: Observations,
    points: Array,
    mark_count: int,
    ground: GroundPrior,
    mark_height: float = 0.0,
) -> Adjustment:
    """Refine the initial `points` (p, 3), of which the first `mark_count` are marks."""
    problem = _Problem(photos, observations, ground)
    tie_weight = math.sqrt(max((len(points) - mark_count) / INDEPENDENT_RELIEF_COUNT, 1))
    is_mark = np.arange(len(points)) < mark_count
    relief_stds = np.where(
        is_mark, max(ground.relief_std, 0.01), max(ground.relief_std, 1.0) * tie_weight
    )
    state, points = np.zeros(len(problem.information)), points.copy()
    for loss_scale in LOSS_SCALES:
        heights = ground.compute_heights(points) + mark_height * is_mark
        a, b, residuals = problem.linearize(state, points, loss_scale, heights, relief_stds)
        blocks = (b.T @ b + 1e-9 * sparse.identity(b.shape[1])).tobsr((3, 3))
        inverse = sparse.bsr_matrix(
            (np.linalg.inv(blocks.data), blocks.indices, blocks.indptr), blocks.shape
        ).tocsr()
        gain = inverse @ (b.T @ a)
        reduced = problem.information + (a.T @ a - (a.T @ b) @ gain).toarray()
        gradient = a.T @ residuals - gain.T @ (b.T @ residuals) - problem.information @ state
        factor = linalg.cho_factor(reduced)
        step = linalg.cho_solve(factor, gradient)
        point_steps = (inverse @ (b.T @ residuals) - gain @ step).reshape(-1, 3)
        # A point without parallax could step behind its camera.
        limits = 0.3 * problem.compute_ranges(points)
        point_steps *= (limits / np.maximum(np.linalg.norm(point_steps, axis=1), limits))[:, None]
        state, points = state + step, points + point_steps
    covariance = linalg.cho_solve(factor, np.eye(len(state)))
    size = 3 * mark_count
    mark_gain = gain[:size].toarray()
    mark_covariance = inverse[:size, :size].toarray() + mark_gain @ covariance @ mark_gain.T
    pose_indices = np.arange(6 * len(photos)).reshape(-1, 6)
    return Adjustment(
        [Pose(*pose) for pose in zip(*problem.correct_poses(state), strict=True)],
        covariance[pose_indices[:, :, None], pose_indices[:, None]],
        problem.correct_cameras(state),
        Gaussian(points[:mark_count].ravel(), mark_covariance),
        np.linalg.norm(problem.compute_errors(state, points), axis=1) * observations.stds,
        ground.height + float(state[-3]),
    )


class _Problem:
    """The state is 6 errors for each photo, `_LENS_SIZE` for each lens, and 3 of the ground."""

    def __init__(
        self, photos: Sequence[PhotoPrior], observations: Observations, ground: GroundPrior
    ) -> None:
        self._photos, self._observations = photos, observations
        self._positions = np.array([photo.pose.position for photo in photos])
        self._rotations = np.array([photo.pose.rotation for photo in photos])
        lenses = [
            (p.camera.width, p.camera.height, p.camera.matrix[0, 0], p.focal_std) for p in photos
        ]
        unique_lenses, lens_indices = np.unique(lenses, axis=0, return_inverse=True)
        self._lens_columns = (
            6 * len(photos) + _LENS_SIZE * lens_indices.reshape(-1, 1) + np.arange(_LENS_SIZE)
        )
        self._flying_height = max(
            (self._positions[:, 2] - ground.compute_heights(self._positions)).mean(), 1.0
        )
        self._center = self._positions[:, :2].mean(axis=0)
        self._normalized = np.zeros_like(observations.pixels)
        self._weights = np.zeros(len(observations.pixels))
        for index, photo in enumerate(photos):
            if (rows := observations.photo_indices == index).any():
                self._normalized[rows] = photo.camera.undistort_points(observations.pixels[rows])
                self._weights[rows] = photo.camera.matrix[0, 0] / observations.stds[rows]
        stds = [std for lens in unique_lenses for std in (lens[3], *RADIAL_DISTORTION_STDS)]
        stds += [ground.height_std, ground.slope_std, ground.slope_std]
        self.information = linalg.block_diag(
            np.linalg.inv(self._build_pose_covariance()), np.diag(np.maximum(stds, 1e-4) ** -2.0)
        )

    def correct_poses(self, state: Array) -> tuple[Array, Array]:
        """Return the positions (n, 3) and the rotations (n, 3, 3)."""
        errors = state[: 6 * len(self._photos)].reshape(-1, 6)
        rotations = Rotation.from_rotvec(errors[:, 3:]).as_matrix() @ self._rotations
        return self._positions + errors[:, :3], rotations

    def correct_cameras(self, state: Array) -> list[Camera]:
        """Return the intrinsics; the radial terms add to the recorded ones, to first order."""
        cameras = []
        for photo, (focal_error, k1, k2) in zip(
            self._photos, state[self._lens_columns], strict=True
        ):
            camera, matrix = photo.camera, photo.camera.matrix.copy()
            matrix[:2, :2] *= 1 + focal_error
            distortion = camera.distortion + np.pad([k1, k2], (0, len(camera.distortion) - 2))
            cameras.append(Camera(camera.width, camera.height, matrix, distortion, camera.model))
        return cameras

    def compute_ranges(self, points: Array) -> Array:
        """Return each point's distance from one of the photos that see it."""
        photo_indices, point_indices, *_ = self._observations
        ranges = np.ones(len(points))
        ranges[point_indices] = np.linalg.norm(
            points[point_indices] - self._positions[photo_indices], axis=1
        )
        return ranges

    def compute_errors(self, state: Array, points: Array) -> Array:
        """Return the observed minus the predicted pixels (k, 2), in stds."""
        photo_indices, point_indices, *_ = self._observations
        positions, rotations = self.correct_poses(state)
        offsets = points[point_indices] - positions[photo_indices]
        local = np.einsum("ki,kij->kj", offsets, rotations[photo_indices])
        projected = local[:, :2] / np.maximum(local[:, 2:], 0.1)
        focal_error, k1, k2 = state[self._lens_columns[photo_indices]].T
        squared_radius = np.minimum(np.square(projected).sum(axis=1), 3.0)
        scale = (1 + focal_error) * (1 + squared_radius * (k1 + k2 * squared_radius))
        return (self._normalized - projected * scale[:, None]) * self._weights[:, None]

    def linearize(
        self, state: Array, points: Array, loss_scale: float, heights: Array, relief_stds: Array
    ) -> tuple[sparse.csr_matrix, sparse.csr_matrix, Array]:
        """Return the whitened Jacobians by the state and by the points, and the residuals."""
        photo_indices, point_indices, *_ = self._observations
        errors = self.compute_errors(state, points)
        weights = (1 + np.square(errors).sum(axis=1, keepdims=True) / loss_scale**2) ** -0.5
        # An observation depends on one photo, so one difference serves a column of every photo.
        columns = np.c_[np.arange(6 * len(self._photos)).reshape(-1, 6), self._lens_columns]
        state_steps = [_STEP * np.isin(np.arange(len(state)), column) for column in columns.T]
        by_state = np.stack(
            [errors - self.compute_errors(state + s, points) for s in state_steps], -1
        )
        by_state *= weights[..., None] / _STEP
        # Relief is measured relative to the flying height. In meters its cost would fall with the
        # scale, which only the GPS baseline fixes, and trees would shrink the whole solution.
        flying_height = max(self._flying_height + state[2] - state[-3], 0.1 * self._flying_height)
        ground_terms = np.c_[np.ones(len(points)), points[:, :2] - self._center]
        gains = self._flying_height / flying_height / relief_stds
        relief = gains * (points[:, 2] - heights - ground_terms @ state[-3:])
        relief_weights = (1 + np.square(relief / RELIEF_LOSS_SCALE)) ** -0.5
        gains, relief = gains * relief_weights, relief * relief_weights
        by_ground = np.c_[gains[:, None] * ground_terms, relief / flying_height]
        by_ground[:, 0] -= relief / flying_height
        ground_columns = np.broadcast_to([*range(len(state) - 3, len(state)), 2], by_ground.shape)
        point_columns = np.arange(points.size).reshape(-1, 3)
        a = sparse.vstack([
            _build_rows(by_state, columns[photo_indices], len(state)),
            _build_rows(by_ground[:, None], ground_columns, len(state)),
        ])  # fmt: skip
        b = sparse.vstack([
            _build_rows(-by_state[..., :3], point_columns[point_indices], points.size),
            _build_rows(-gains[:, None, None], point_columns[:, 2:], points.size),
        ])  # fmt: skip
        return a.tocsr(), b.tocsr(), np.append(errors * weights, relief)

    def _build_pose_covariance(self) -> Array:
        count, times = len(self._photos), np.array([photo.time for photo in self._photos])
        kernels = np.array(
            [
                np.ones((count, count)),
                np.exp(-abs(times[:, None] - times) / DRIFT_TIME),
                np.eye(count),
            ]
        )
        covariance = np.zeros((count, 6, count, 6))
        position_kernel = np.tensordot(POSITION_VARIANCE_FRACTIONS, kernels, 1)
        for axis, stds in enumerate(np.array([photo.position_std for photo in self._photos]).T):
            covariance[:, axis, :, axis] = np.outer(stds, stds) * position_kernel
        # The constant tilt is a mounting error, and so turns with the camera.
        covariance[:, 3:, :, 3:] = TILT_STDS[0] ** 2 * np.einsum(
            "iak,jbk->iajb", self._rotations, self._rotations
        )
        for axis in (3, 4):
            covariance[:, axis, :, axis] += TILT_STDS[1] ** 2 * kernels[2]
        covariance[:, 5, :, 5] += np.tensordot(YAW_STDS**2, kernels, 1)
        covariance[:, 5, :, 5] += np.diag([photo.extra_yaw_std**2 for photo in self._photos])
        return covariance.reshape(6 * count, 6 * count)


def _build_rows(blocks: Array, columns: Array, column_count: int) -> sparse.csr_matrix:
    """Stack `blocks` (k, r, c) as rows of a sparse matrix, each block at its `columns` (k, c)."""
    indices = np.broadcast_to(columns[:, None], blocks.shape).ravel()
    pointers = np.arange(0, blocks.size + 1, blocks.shape[2])
    return sparse.csr_matrix((blocks.ravel(), indices, pointers), (len(pointers) - 1, column_count))
