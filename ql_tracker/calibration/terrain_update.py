"""Updates of the terrain by points that may lie on the ground: landmarks and range returns."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ql_tracker.calibration.platform_errors import DRIFT, CameraView, shrink_noise
from ql_tracker.calibration.state import CalibratorState, augment_gaussian, select_variables
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.pose import build_skew_matrix
from ql_tracker.geometry.terrain import SUPPORT_JITTER, Terrain, compute_incidence

MAX_SUPPORT_COUNT = 64
SUPPORT_SPACING_FRACTION = 0.25
"""The spacing of new support points, as a fraction of their distance from the camera."""
MIN_SUPPORT_SPACING = 1.5
GROUND_ROUGHNESS_STD = 0.1
"""m. The height of a feature on the ground, above the smooth terrain."""
OBJECT_DENSITY = 0.04
"""1/m. The prior density of a feature's height on a tree or a roof, against 1 on the ground."""
SUBSURFACE_DENSITY = 0.002
"""The same below the ground, where only ditches and false matches lie."""
MIN_SUBSURFACE_COUNT = 3
"""Fewer features than this below the terrain are false matches."""
INITIAL_GROUND_QUANTILE = 0.25
CLASSIFICATION_ITERATION_COUNT = 6
MIN_OFFSET = 1.0
"""m. The terrain reopens when several features lie this far, plus 3σ, below it, or all above."""
MIN_OFFSET_LANDMARK_COUNT = 8
RANGE_STD_FRACTION = 0.01
RANGE_GATE_STD = 3.5


class HeightConstraints(NamedTuple):
    """The linearized heights of n points above the terrain."""

    heights: Array
    jacobian: Array
    """(n, state size)"""
    variance: Array
    """(n,): of the height, for a point on the ground."""


def extend_support(state: CalibratorState, points: Array, origin: Array) -> CalibratorState:
    """Add support points at the `points` (n, 3) that have none nearby, and drop distant ones."""
    terrain, layout = state.terrain, state.layout
    if terrain.prior.is_exact or not len(points):
        return state
    ranges = np.linalg.norm(points - origin, axis=1)
    spacing = np.maximum(SUPPORT_SPACING_FRACTION * ranges, MIN_SUPPORT_SPACING)
    gaps = cdist(points[:, :2], terrain.support_points).min(1, initial=np.inf) / spacing
    added: list[Array] = []
    while gaps.max() > 1 and len(added) < MAX_SUPPORT_COUNT // 2:
        added.append(points[gaps.argmax(), :2])
        gaps = np.minimum(gaps, np.linalg.norm(points[:, :2] - added[-1], axis=1) / spacing)
    if not added:
        return state
    new_points = np.array(added)
    cross = terrain.prior.compute_covariance(new_points, terrain.support_points)[0]
    weights = cross @ terrain.support_precision
    noise = terrain.prior.compute_covariance(new_points, new_points)[0] - weights @ cross.T
    noise += SUPPORT_JITTER * np.eye(len(added))
    jacobian = weights @ layout.identity[layout.terrain]
    gaussian = augment_gaussian(state.gaussian, jacobian @ state.gaussian.mean, jacobian, noise)

    support_points = np.vstack([terrain.support_points, new_points])
    distances = np.linalg.norm(support_points - np.median(points[:, :2], axis=0), axis=1)
    kept = np.sort(distances.argsort()[:MAX_SUPPORT_COUNT])
    heights = np.r_[layout.terrain, layout.size : layout.size + len(added)][kept]
    terrain = Terrain.from_support(terrain.prior, support_points[kept], gaussian.mean[heights])
    indices = np.r_[: layout.terrain.start, heights, layout.log_depth]
    return state._replace(gaussian=select_variables(gaussian, indices), terrain=terrain)


def build_landmark_constraints(state: CalibratorState) -> HeightConstraints:
    """Linearize the landmarks' heights above the terrain."""
    assert state.keyframe
    layout, mean = state.layout, state.gaussian.mean
    view = state.keyframe.view
    view = view._replace(rates=shrink_noise(view.rates, view.rate_variance))
    keyframe, errors = state.keyframe._replace(view=view), mean[layout.current_errors]
    points, point_jacobian = keyframe.unproject_landmarks(errors, mean[layout.log_depth])
    constraints, gradient = _build_constraints(state, points)
    # Linearize where the rays meet the terrain, shifted to the lower landmarks. At the landmarks
    # themselves, a smaller scale would shrink their scatter, and so be favored.
    scatter = constraints.heights - np.quantile(constraints.heights, INITIAL_GROUND_QUANTILE)
    ratios = (1 - scatter / compute_incidence(point_jacobian[..., -1], gradient)).clip(0.2, 5)
    point_jacobian = keyframe.unproject_landmarks(errors, mean[layout.log_depth] + np.log(ratios))[
        1
    ]
    constraints.jacobian[:, layout.current_errors] = point_jacobian[:, 2, :-1]
    constraints.jacobian[:, layout.log_depth] = np.diag(
        compute_incidence(point_jacobian[..., -1], gradient)
    )
    return constraints


def classify_ground_points(gaussian: Gaussian, constraints: HeightConstraints) -> Array:
    """Return each constraint's precision (n,), which is near zero for trees and roofs.

    A point's probability of lying on the ground follows from its leave-one-out height. Several
    points below the fit are the ground, so it settles on the lowest surface.
    """
    heights, jacobian, variance = constraints
    covariance = jacobian @ gaussian.covariance @ jacobian.T
    probability = np.where(heights <= np.quantile(heights, INITIAL_GROUND_QUANTILE), 0.5, 1e-3)
    held_out_variance = np.full(len(heights), MIN_OFFSET**2)
    for _ in range(CLASSIFICATION_ITERATION_COUNT):
        noise = variance + (1 - probability) / probability * held_out_variance
        precision = np.linalg.inv(covariance + np.diag(noise))
        residual = precision @ heights / precision.diagonal()
        held_out_variance = np.maximum(1 / precision.diagonal() - noise, 0) + variance
        std = np.sqrt(held_out_variance)
        density = np.exp(-0.5 * np.square(residual / std)) / (np.sqrt(2 * np.pi) * std)
        outlier_density = np.where(residual > -std, OBJECT_DENSITY, SUBSURFACE_DENSITY)
        probability = np.maximum(density / (density + outlier_density), 1e-6)
        if (is_below := residual < -3 * std).sum() >= MIN_SUBSURFACE_COUNT:
            probability[is_below] = 0.5
    return 1 / (variance + (1 - probability) / probability * held_out_variance)


def apply_constraints(
    state: CalibratorState, constraints: HeightConstraints, precision: Array, is_range: bool = False
) -> CalibratorState:
    """Update by "the height is zero" for the constraints of positive `precision` (n,).

    Landmarks may be misclassified, so they update only the terrain, unless that is exact.
    """
    used, (mean, covariance) = precision > 0, state.gaussian
    cross = covariance @ constraints.jacobian[used].T
    innovation_covariance = constraints.jacobian[used] @ cross + np.diag(1 / precision[used])
    rows = slice(None) if is_range or state.terrain.prior.is_exact else state.layout.terrain
    gain = np.linalg.solve(innovation_covariance, cross[rows].T).T
    mean, covariance = mean.copy(), covariance.copy()
    mean[rows] -= gain @ constraints.heights[used]
    covariance[rows] -= gain @ cross.T
    covariance[:, rows] = covariance[rows].T.copy()
    covariance[rows, rows] = (covariance[rows, rows] + covariance[rows, rows].T) / 2
    return state.replace_gaussian(Gaussian(mean, covariance))


def measure_terrain_offset(gaussian: Gaussian, constraints: HeightConstraints) -> float:
    """Return the landmarks' common height above the terrain if it is significant, or else 0."""
    heights, jacobian, variance = constraints
    if len(heights) < MIN_OFFSET_LANDMARK_COUNT:
        return 0.0
    margins = MIN_OFFSET + 3 * np.sqrt(
        ((jacobian @ gaussian.covariance) * jacobian).sum(1) + variance
    )
    if (is_below := heights < -margins).sum() > MIN_SUBSURFACE_COUNT:
        return float(np.median(heights[is_below]))
    return (
        float(np.quantile(heights, INITIAL_GROUND_QUANTILE)) if (heights > margins).all() else 0.0
    )


def reopen_terrain(state: CalibratorState, offset: float, point: Array) -> CalibratorState:
    """Forget the terrain, and restart it `offset` meters higher at the horizontal `point` (2,)."""
    layout, prior = state.layout, state.terrain.prior
    patch = state.terrain.get_patch(point[None])
    height = prior.height + float(patch.weights[0] @ state.terrain.support_heights) + offset
    prior = prior._replace(
        height=height, height_std=max(abs(offset), MIN_OFFSET), reference=tuple(point.tolist())
    )
    gaussian = select_variables(state.gaussian, np.r_[: layout.terrain.start, layout.log_depth])
    return state._replace(gaussian=gaussian, terrain=Terrain.from_support(prior))


def update_with_range(state: CalibratorState, view: CameraView, distance: float) -> CalibratorState:
    """Update by a rangefinder's `distance` along the body's −z axis.

    A return above the terrain is an object, and is ignored. One below it reopens the terrain.
    """
    body = view.apply_corrections(state.gaussian.mean).body
    line_of_sight = -distance * body.rotation[:, 2]
    point = (body.position + line_of_sight)[None]
    height_jacobian = np.hstack([np.eye(3), -build_skew_matrix(line_of_sight)])[2]
    for is_reopened in (False, True):
        state = extend_support(state, point, point[0])
        constraints = _build_constraints(state, point)[0]
        constraints.jacobian[:, DRIFT] = height_jacobian
        noise = constraints.variance + (RANGE_STD_FRACTION * distance) ** 2 + view.white_variance[2]
        (height,), (row,) = constraints.heights, constraints.jacobian
        if abs(height) < RANGE_GATE_STD * np.sqrt(row @ state.gaussian.covariance @ row + noise[0]):
            return apply_constraints(state, constraints, 1 / noise, is_range=True)
        has_other_evidence = len(state.terrain.support_points) > 1 or len(state.landmark_ids)
        if is_reopened or state.terrain.prior.is_exact or (height > 0 and has_other_evidence):
            break
        state = reopen_terrain(state, height, point[0, :2])
    return state


def _build_constraints(state: CalibratorState, points: Array) -> tuple[HeightConstraints, Array]:
    """Return constraints with only the terrain's columns, and the gradient (n, 2).

    Callers omit the slope's effect on horizontal platform errors: the terrain is learned through
    those same errors, so it cannot observe them.
    """
    patch, layout = state.terrain.get_patch(points[:, :2]), state.layout
    jacobian = np.zeros((len(points), layout.size))
    jacobian[:, layout.terrain] = -patch.weights
    variance = GROUND_ROUGHNESS_STD**2 + patch.residual_variance
    return HeightConstraints(points[:, 2] - patch.height, jacobian, variance), patch.gradient
