"""The iterated EKF update by features that are matched between two keyframes."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from ql_tracker.calibration.platform_errors import (
    FOCAL,
    POSITION,
    READOUT,
    TIME_OFFSET,
    CameraView,
    shrink_noise,
)
from ql_tracker.calibration.state import CalibratorState, Keyframe, augment_gaussian
from ql_tracker.calibration.terrain_update import extend_support
from ql_tracker.gaussian import CHI2_95, Array, Gaussian, multiply_matrix_vector, transpose
from ql_tracker.geometry.terrain import compute_incidence
from ql_tracker.types import GroundFeatures

MIN_FEATURE_COUNT = 8
MIN_DESCENT = 0.15
"""The smallest downward component of a landmark's unit ray."""
LOG_DEPTH_STD = 0.35
"""A new landmark's depth about the terrain's: so wide that trees and roofs do not raise it."""
PLANE_LOG_DEPTH_STD = 0.05
MAX_LOG_DEPTH_CHANGE = 2.5
MIN_DEPTH_FRACTION = 0.05
MAX_ITERATION_COUNT = 6
CONVERGENCE_THRESHOLD_PX = 0.1
MAX_VIEW_EXTRAPOLATION_NS = 4_000_000
FEATURE_GATE = 13.0
"""On a feature's leave-one-out squared Mahalanobis distance."""
OUTLIER_VARIANCE_SCALE = 1e6
CONSENSUS_THRESHOLD_STD = 3.5
CONSENSUS_PARALLAX_FRACTION = 0.025
"""The homography's inlier threshold is the first, plus this fraction of the parallax for relief."""
MIN_CONSENSUS_FRACTION = 0.15
BASELINE_THRESHOLD_STD = 2.0
"""A shorter baseline gives no depth: its noise would make a hover appear to measure it."""

ViewFunction = Callable[[int], CameraView | None]
"""Returns the reported view at a stamp of the odometry's clock."""


class FeatureUpdate(NamedTuple):
    """The updated state, whose landmarks have moved to the new keyframe."""

    state: CalibratorState
    platform_nis: float
    """The squared Mahalanobis norm of the correction to the poses and the installation."""
    feature_nis: float
    """The median leave-one-out NIS of the consensus."""
    inlier_ids: Array
    """Of the consensus."""


def find_consensus(
    features: GroundFeatures, is_eligible: Array, pixel_std: float, parallax: float
) -> Array | None:
    """Mark the largest set (n,) of eligible features that one homography fits; None if small."""
    min_count = max(MIN_FEATURE_COUNT, MIN_CONSENSUS_FRACTION * len(is_eligible))
    previous, pixels = features.previous_pixels[is_eligible], features.pixels[is_eligible]
    if len(pixels) < min_count:
        return None
    threshold = CONSENSUS_THRESHOLD_STD * pixel_std + CONSENSUS_PARALLAX_FRACTION * parallax
    mask = cv2.findHomography(previous, pixels, cv2.RANSAC, threshold, maxIters=300)[1]
    if mask is None or mask.sum() < min_count:
        return None
    is_consensus = np.zeros(len(is_eligible), bool)
    is_consensus[is_eligible] = mask.ravel() > 0
    return is_consensus


def initialize_landmarks(
    state: CalibratorState, ids: Array, pixels: Array, planes: Array
) -> CalibratorState:
    """Add landmarks at `pixels` (n, 2) of the last keyframe, at the depth of the terrain.

    `planes` (n, k) marks the members of each planar consensus, which share most of their prior.
    """
    assert state.keyframe
    keyframe = state.keyframe._replace(pixels=pixels)
    errors = state.gaussian.mean[state.layout.current_errors]
    position, rotation = keyframe.view.apply_corrections(errors).pose
    directions = keyframe.compute_rays(errors)[0] @ rotation.T
    points = state.terrain.intersect_ray(position, directions)[0]
    is_valid = -directions[:, 2] > MIN_DESCENT * np.linalg.norm(directions, axis=1)
    is_valid &= np.isfinite(points[:, 0])
    if not is_valid.any():
        return state
    points = points[is_valid]
    state = extend_support(state, points, position)
    layout, patch = state.layout, state.terrain.get_patch(points[:, :2])
    line_of_sight = points - position
    log_depths = np.log(line_of_sight @ rotation[:, 2])
    keyframe = keyframe._replace(pixels=pixels[is_valid])
    height_jacobian = keyframe.unproject_landmarks(errors, log_depths)[1][:, 2, :-1]
    # Solve "the height above the terrain is zero" for the log depth.
    gain = -1 / compute_incidence(line_of_sight, patch.gradient)
    jacobian = np.zeros((len(points), layout.size))
    jacobian[:, layout.current_errors] = gain[:, None] * height_jacobian
    jacobian[:, layout.terrain] = -gain[:, None] * patch.weights
    membership = 1.0 * planes[is_valid]
    own_std = np.where(membership.any(1), PLANE_LOG_DEPTH_STD, LOG_DEPTH_STD)
    noise = LOG_DEPTH_STD**2 * membership @ membership.T
    noise += np.diag(own_std**2 + gain**2 * patch.residual_variance)
    assert state.keyframe
    return state._replace(
        gaussian=augment_gaussian(state.gaussian, log_depths, jacobian, noise),
        keyframe=keyframe._replace(pixels=np.vstack([state.keyframe.pixels, keyframe.pixels])),
        landmark_ids=np.append(state.landmark_ids, ids[is_valid]),
    )


def update_with_features(
    state: CalibratorState,
    keyframe: Keyframe,
    is_consensus: Array,
    pixel_variance: float,
    get_view: ViewFunction,
) -> FeatureUpdate | None:
    """Update `state`, whose clone is of `keyframe`, by the landmarks' pixels in that keyframe.

    Only the landmarks in `is_consensus` (n,) inform the platform. Each other one may be a tree or
    may be moving, so it updates only its own depth. Returns None if a pose is unavailable.
    """
    assert state.keyframe
    layout, (prior_mean, covariance) = state.layout, state.gaussian
    noise = pixel_variance / keyframe.camera.focal_length_product
    tolerance = CONVERGENCE_THRESHOLD_PX / np.sqrt(keyframe.camera.focal_length_product)
    depth_limits = prior_mean[layout.log_depth] + MAX_LOG_DEPTH_CHANGE * np.array([[-1], [1]])
    baseline_matrix = (layout.identity[layout.clone] - layout.identity[layout.previous_clone])[
        POSITION
    ]
    frames, mean, posterior, lookup_ns = [state.keyframe, keyframe], prior_mean, covariance, None
    scales, expected = np.where(is_consensus, 1.0, OUTLIER_VARIANCE_SCALE), None
    is_inlier = is_consensus
    for iteration in range(MAX_ITERATION_COUNT + 1):
        offset_ns = round(mean[TIME_OFFSET] * 1e9)
        if lookup_ns is None or abs(offset_ns - lookup_ns) > MAX_VIEW_EXTRAPOLATION_NS:
            views, lookup_ns = [get_view(frame.stamp + offset_ns) for frame in frames], offset_ns
        if not (views[0] and views[1]):
            return None
        dt = (offset_ns - lookup_ns) / 1e9
        frames = [
            frame._replace(view=view.extrapolate(dt))
            for frame, view in zip(frames, views, strict=True)
            if view
        ]
        baseline_variance = np.trace(baseline_matrix @ posterior @ baseline_matrix.T)
        residuals, jacobians, depths = _linearize(
            state, mean, frames[0], frames[1], baseline_variance
        )
        if iteration == MAX_ITERATION_COUNT or (
            expected is not None
            and np.abs(residuals - expected)[is_inlier].max(initial=0) < tolerance
        ):
            break
        innovations = residuals + jacobians @ (mean - prior_mean)
        change, posterior, nis = _solve_consensus(covariance, jacobians, innovations, noise, scales)
        is_inlier = nis < FEATURE_GATE
        is_used = is_consensus & (scales < OUTLIER_VARIANCE_SCALE)
        others = np.flatnonzero(is_inlier & ~is_used)
        own = _solve_own_depths(
            posterior, jacobians[others], noise, layout.log_depth.start + others
        )
        change[own.rows] += (own.gains * (innovations[others] - jacobians[others] @ change)).sum(1)
        mean = prior_mean + change
        mean[layout.log_depth] = np.clip(mean[layout.log_depth], *depth_limits)
        has_settled = iteration and (is_used == (is_consensus & is_inlier)).all()
        expected = innovations - jacobians @ change if has_settled else None
        scales = np.where(
            is_consensus & is_inlier, np.maximum(nis / CHI2_95, 1), OUTLIER_VARIANCE_SCALE
        )

    # Joseph's form for the depths outside the consensus, then the change to the new keyframe.
    joseph, transition = layout.identity.copy(), layout.identity.copy()
    joseph[own.rows] -= own.gain_times_jacobian
    posterior = joseph @ posterior @ joseph.T
    posterior[own.rows, own.rows] += noise * np.square(own.gains).sum(1)
    transition[layout.log_depth] = depths.jacobian / depths.values[:, None]
    posterior = transition @ posterior @ transition.T
    platform_nis = _compute_correction_nis(mean - prior_mean, covariance, layout.terrain.start)
    inlier_ids = state.landmark_ids[is_inlier & is_consensus]
    mean[layout.log_depth] = np.log(np.abs(depths.values))
    state = state.replace_gaussian(Gaussian(mean, (posterior + posterior.T) / 2))
    state = state._replace(keyframe=frames[1]).select_landmarks(
        np.flatnonzero(is_inlier & (depths.values > 0))
    )
    feature_nis = float(np.median(nis[is_consensus]))
    return FeatureUpdate(state, platform_nis, feature_nis, inlier_ids)


def _solve_consensus(
    covariance: Array, jacobians: Array, innovations: Array, noise: float, scales: Array
) -> tuple[Array, Array, Array]:
    """Return the Kalman correction, the posterior covariance, and the leave-one-out NIS (n,).

    Each feature's noise is `noise` times its scale (n,), but its NIS is for `noise` itself.
    """
    count, indices = len(scales), np.arange(len(scales))
    jacobian = jacobians.reshape(2 * count, -1)
    cross = covariance @ jacobian.T
    precision = np.linalg.inv(jacobian @ cross + np.diag((noise * scales).repeat(2)))
    weighted = precision @ innovations.ravel()
    held_out = np.linalg.inv(precision.reshape(count, 2, count, 2)[indices, :, indices])
    held_out_mean = multiply_matrix_vector(held_out, weighted.reshape(count, 2))
    held_out += (noise * (1 - scales))[:, None, None] * np.eye(2)
    nis = np.abs(Gaussian(held_out_mean, held_out).compute_squared_mahalanobis(np.zeros(2)))
    return cross @ weighted, covariance - cross @ precision @ cross.T, nis


class _DepthGains(NamedTuple):
    rows: Array
    gains: Array
    gain_times_jacobian: Array


def _solve_own_depths(
    covariance: Array, jacobians: Array, noise: float, rows: Array
) -> _DepthGains:
    """Return the Schmidt–Kalman gains (k, 2) of k features for their own depths, at `rows`."""
    cross = jacobians @ covariance
    innovation_covariance = cross @ transpose(jacobians) + noise * np.eye(2)
    own_cross = cross[np.arange(len(rows)), :, rows]
    gains = np.linalg.solve(innovation_covariance, own_cross[..., None])
    return _DepthGains(rows, gains[..., 0], (gains * jacobians).sum(1))


def _compute_correction_nis(correction: Array, covariance: Array, size: int) -> float:
    """Return the squared Mahalanobis norm of the first `size` variables, which may be singular."""
    std = np.sqrt(np.abs(covariance.diagonal()[:size])) + 1e-12
    correlation = covariance[:size, :size] / np.outer(std, std) + 1e-9 * np.eye(size)
    scaled = correction[:size] / std
    return float(scaled @ np.linalg.solve(correlation, scaled))


class _Depths(NamedTuple):
    values: Array
    jacobian: Array


def _linearize(
    state: CalibratorState,
    mean: Array,
    previous: Keyframe,
    current: Keyframe,
    baseline_variance: float,
) -> tuple[Array, Array, _Depths]:
    """Return the reprojection residuals (n, 2), their Jacobians, and the depths in `current`."""
    layout, count = state.layout, len(state.landmark_ids)
    errors, log_depths = mean[layout.current_errors], mean[layout.log_depth]
    view = current.view.apply_corrections(errors)
    view = view._replace(rates=shrink_noise(view.rates, view.rate_variance))
    # Noise in the rates would make the time offset appear observable in straight flight.
    rate_variance = view.rate_variance + previous.view.rate_variance
    rate_change = shrink_noise(current.view.rates - previous.view.rates, rate_variance)
    previous = previous._replace(view=previous.view._replace(rates=view.rates - rate_change))
    previous_errors = mean[layout.previous_errors]
    points, point_jacobian = previous.unproject_landmarks(previous_errors, log_depths)
    rays, ray_slopes = current.compute_rays(errors)
    camera_jacobian = current.compute_jacobian(view, points, ray_slopes)
    optical = view.pose.to_local(points - camera_jacobian[..., READOUT] * errors[READOUT])
    depth = np.maximum(optical[:, 2:], MIN_DEPTH_FRACTION * np.exp(log_depths)[:, None])
    image_points = optical[:, :2] / depth
    residual = rays[:, :2] - image_points
    # Take the focal column at the predicted point. At the measured one, a longer focal length
    # would shrink the noise, and so be favored.
    camera_jacobian[..., FOCAL] += depth * residual @ view.pose.rotation[:, :2].T

    jacobian = np.zeros((count, 3, layout.size))
    jacobian[..., layout.previous_errors] = point_jacobian[..., :-1]
    jacobian[..., layout.current_errors] -= camera_jacobian
    landmark_entries = np.arange(count), slice(None), np.arange(layout.size)[layout.log_depth]
    jacobian[landmark_entries] = point_jacobian[..., -1]
    axes = view.pose.rotation.T
    depths = _Depths(optical[:, 2], axes[2] @ jacobian)
    jacobian = (axes[:2] - image_points[..., None] * axes[2]) / depth[..., None] @ jacobian
    baseline = view.pose.position - previous.view.pose.position - previous_errors[POSITION]
    noise_fraction = BASELINE_THRESHOLD_STD**2 * baseline_variance / (baseline @ baseline + 1e-300)
    jacobian[landmark_entries] *= 1 - min(noise_fraction, 1) ** 2
    return residual, jacobian, depths
