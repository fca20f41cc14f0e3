"""The calibrator: one step per keyframe, or per period where there are no features."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ql_tracker.calibration import consensus, consistency, feature_update, terrain_update
from ql_tracker.calibration.consistency import FeatureMatch, Hypothesis
from ql_tracker.calibration.estimate import CalibrationEstimate
from ql_tracker.calibration.feature_update import MIN_FEATURE_COUNT, ViewFunction
from ql_tracker.calibration.platform_errors import DRIFT, INSTALLATION, CameraView
from ql_tracker.calibration.state import (
    CalibrationPrior,
    CalibratorState,
    Keyframe,
    compute_drift_transition,
)
from ql_tracker.calibration.terrain_ambiguity import estimate_ambiguity_std
from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.pose import Pose
from ql_tracker.types import GroundFeatures

MAX_DRIFT_STD = 5.0
"""The filter restarts when its estimate of the drift exceeds this many standard deviations."""
CONTRADICTION_COUNT = 2
"""This many more rejected than accepted keyframes are a contradiction."""
DOMINANT_FRACTION = 0.7
"""Beside a second consensus, only a first of this size can contradict the odometry."""
MAX_REJECTION_SCORE = 6
VERIFICATION_COUNT = 15
"""After this many accepted keyframes, an unexplained contradiction is taken for a moving scene."""
DIAGNOSIS_PERIOD_NS = 900_000_000
MIN_HEIGHT_CONTRADICTION_FRACTION = 0.15

RangeMeasurement = tuple[CameraView, float]
"""The view at a rangefinder's stamp, and its distance."""


class Calibrator(NamedTuple):
    """Immutable, like the filter state that holds it."""

    prior: CalibrationPrior
    state: CalibratorState
    estimate: CalibrationEstimate
    """The posterior given also that the current landmarks lie mostly on the ground."""
    frame_start: int
    """The stamp since which the odometry's frame has been continuous."""
    constraints: tuple[terrain_update.HeightConstraints, Array] | None = None
    """Those constraints and their precisions, which enter `state` when a landmark ends."""
    accepted_count: int = 0
    rejection_score: int = 0
    matches: tuple[FeatureMatch, ...] = ()
    explanation: Hypothesis | None = None
    diagnosis_stamp: int | None = None
    consensus_ids: Array = np.zeros(0, int)
    """The landmarks on the dominant plane of the last keyframe."""
    height_error: float = 0.0
    """The features' height above a ground that was declared exact, if it is significant."""

    @classmethod
    def create_initial(
        cls,
        prior: CalibrationPrior,
        stamp: int,
        view: CameraView,
        previous: "Calibrator | None" = None,
    ) -> "Calibrator":
        """Return the prior, with what `previous` has learned of the same installation."""
        terrain = prior.terrain
        if not prior.is_terrain_referenced:
            terrain = terrain._replace(reference=tuple(view.body.position[:2].tolist()))
        installation = Gaussian(
            np.array(prior.installation_mean), np.diag(np.square(prior.installation_std))
        )
        if previous and previous.prior.installation == prior.installation:
            installation = previous.state.gaussian.get_marginal(INSTALLATION)
        state = CalibratorState.create_initial(stamp, installation, terrain, view.drift_variance)
        return cls(prior, state, CalibrationEstimate.from_state(state), stamp)

    @property
    def contradiction(self) -> str:
        """The likely cause and remedy while the images contradict the odometry; else empty."""
        if self.explanation:
            return self.explanation.remedy
        if self.rejection_score >= CONTRADICTION_COUNT and self.accepted_count < VERIFICATION_COUNT:
            return consistency.UNEXPLAINED
        if self.height_error:
            height = self.prior.terrain.height + self.height_error
            return f"set ground.height to about {height:.1f}, or raise ground.height_std"
        return ""

    def restart_filter(self, view: CameraView, height_step: float = 0.0) -> "Calibrator":
        """Keep the installation, but forget the drift and the terrain, as after a reset."""
        old, terrain = self.state, self.estimate.terrain
        prior = terrain.prior
        if not prior.is_exact:
            point = old.keyframe.view.body.position if old.keyframe else np.array(prior.reference)
            patch = terrain.get_patch(point[None, :2])
            variance = self.estimate.compute_covariance(patch, 0, old.drift_variance, 1.0)[
                0, -1, -1
            ]
            height = prior.height + float(patch.weights[0] @ terrain.support_heights)
            prior = prior._replace(
                height=height - self.estimate.errors.mean[2] + height_step,
                height_std=math.sqrt(variance + 2 * view.drift_variance[2] + height_step**2),
                reference=tuple(view.body.position[:2].tolist()),
            )
        installation = old.gaussian.get_marginal(INSTALLATION)
        state = CalibratorState.create_initial(old.stamp, installation, prior, view.drift_variance)
        return self._replace(matches=())._replace_state(state)

    def advance_time(
        self, stamp: int, view: CameraView, measured_range: RangeMeasurement | None
    ) -> "Calibrator":
        """Predict to `stamp`, and update by any range."""
        state = self.state.predict_errors(stamp, view.drift_variance, self.prior)
        if measured_range:
            state = terrain_update.update_with_range(state, *measured_range)
        return self._replace_state(state)

    def process_keyframe(
        self,
        features: GroundFeatures,
        camera: Camera,
        measured_range: RangeMeasurement | None,
        get_view: ViewFunction,
        get_pose: Callable[[int], Pose | None],
    ) -> "Calibrator":
        """Update by `features`, whose stamps are on the odometry's clock, and by any range."""
        offset_ns = self.estimate.time_offset_ns
        previous_view, view = (
            get_view(s + offset_ns) for s in (features.previous_stamp, features.stamp)
        )
        seeds: list[Array] = []
        if previous_view and view and features.previous_stamp >= self.frame_start:
            seeds, pixel_std = consensus.find_consensus_sets(
                features,
                previous_view,
                view,
                camera,
                self.prior,
                self.estimate.terrain,
                self.state.feature_variance,
            )
        if not (previous_view and view and seeds):
            return self.advance_time(features.stamp, view, measured_range) if view else self

        state = self._match_landmarks(features, np.transpose(seeds), previous_view, camera)
        assert state.keyframe
        previous_camera = state.keyframe.camera
        state = state.predict_errors(features.stamp, view.drift_variance, self.prior)
        state = state.discount_height_step(view)
        state = state.clone_pose(state.white_variance_scale * view.white_variance)
        order = np.argsort(features.ids)
        rows = order[np.searchsorted(features.ids, state.landmark_ids, sorter=order)]
        keyframe = Keyframe(features.stamp, view, camera, features.pixels[rows])
        updates = []
        for seed in seeds:  # The largest consensus may be moving water or traffic.
            if seed[rows].sum() >= MIN_FEATURE_COUNT:
                updates.append(
                    feature_update.update_with_features(
                        state, keyframe, seed[rows], pixel_std**2, get_view
                    )
                )
        update = consensus.select_update(updates)
        calibrator = self._record_match(features, seeds[0], previous_camera, camera, view)
        if update and consensus.is_consistent(update):
            state = consensus.adapt_noise(update, pixel_std, camera, self.prior)
            state = state.forget_horizontal_drift()
            calibrator = calibrator._replace(
                accepted_count=self.accepted_count + 1,
                consensus_ids=update.inlier_ids,
                rejection_score=max(self.rejection_score - 1, 0),
            )
        else:
            state = state._replace(keyframe=keyframe).select_landmarks(np.arange(0))
            if update and (len(seeds) == 1 or seeds[0].mean() > DOMINANT_FRACTION):
                scale = min(2 * state.white_variance_scale, consensus.MAX_WHITE_VARIANCE_SCALE)
                state = state._replace(
                    white_variance_scale=scale
                    if self.accepted_count and len(seeds) == 1
                    else state.white_variance_scale
                )
                score = min(self.rejection_score + 1, MAX_REJECTION_SCORE)
                calibrator = calibrator._replace(rejection_score=score)
        if measured_range:
            state = terrain_update.update_with_range(state, *measured_range)
        return calibrator._replace_state(state)._check_consistency(view, get_pose)

    def _match_landmarks(
        self, features: GroundFeatures, planes: Array, previous_view: CameraView, camera: Camera
    ) -> CalibratorState:
        """Retire the landmarks that `features` lacks, and initialize its new ones."""
        state, keyframe = self.state, self.state.keyframe
        is_continuous = keyframe is not None and keyframe.stamp == features.previous_stamp
        is_kept = np.isin(state.landmark_ids, features.ids) & is_continuous
        if self.constraints and not is_kept.all():
            constraints, precision = self.constraints
            state = terrain_update.apply_constraints(state, constraints, precision * ~is_kept)
        state = state.select_landmarks(np.flatnonzero(is_kept))
        if not is_continuous:
            drift_variance, age = (
                previous_view.drift_variance,
                state.stamp - features.previous_stamp,
            )
            state = state.predict_errors(features.previous_stamp, drift_variance, self.prior)
            backward_noise = compute_drift_transition(
                max(age, 0) / 1e9, drift_variance, drift_variance, self.prior.drift_time
            )[1]
            state = state.clone_pose(previous_view.white_variance + backward_noise)
            keyframe = Keyframe(features.previous_stamp, previous_view, camera, np.zeros((0, 2)))
            state = state._replace(keyframe=keyframe)
        is_new = ~np.isin(features.ids, state.landmark_ids)
        if is_new.any():
            pixels = features.previous_pixels[is_new]
            state = feature_update.initialize_landmarks(
                state, features.ids[is_new], pixels, planes[is_new]
            )
        return state

    def _replace_state(self, state: CalibratorState) -> "Calibrator":
        """Store `state`, and derive the estimate by constraining its landmarks to the ground."""
        if not len(state.landmark_ids):
            estimate = CalibrationEstimate.from_state(state)._replace(
                ambiguity_std=self.estimate.ambiguity_std
            )
            return self._replace(state=state, estimate=estimate, constraints=None)
        assert state.keyframe
        constraints, height_error = terrain_update.build_landmark_constraints(state), 0.0
        if offset := terrain_update.measure_terrain_offset(state.gaussian, constraints):
            layout, mean = state.layout, state.gaussian.mean
            origin = state.keyframe.view.pose.position
            errors, log_depths = mean[layout.current_errors], mean[layout.log_depth]
            points = state.keyframe.unproject_landmarks(errors, log_depths)[0]
            if not self.prior.terrain.is_exact:
                state = terrain_update.reopen_terrain(
                    state, offset, np.median(points[:, :2], axis=0)
                )
                state = terrain_update.extend_support(state, points, origin)
                constraints = terrain_update.build_landmark_constraints(state)
            elif abs(offset) / np.exp(np.median(log_depths)) > MIN_HEIGHT_CONTRADICTION_FRACTION:
                height_error = offset
        precision = terrain_update.classify_ground_points(state.gaussian, constraints)
        constrained = terrain_update.apply_constraints(state, constraints, precision)
        ambiguity_std = estimate_ambiguity_std(
            state, constrained, constraints, self.consensus_ids, self.estimate
        )
        return self._replace(
            state=state,
            estimate=CalibrationEstimate.from_state(constrained)._replace(
                ambiguity_std=ambiguity_std
            ),
            constraints=(constraints, precision),
            height_error=height_error,
        )

    def _record_match(
        self,
        features: GroundFeatures,
        is_consensus: Array,
        previous_camera: Camera,
        camera: Camera,
        view: CameraView,
    ) -> "Calibrator":
        indices = np.flatnonzero(is_consensus)
        indices = indices[np.linspace(0, len(indices) - 1, consistency.POINT_COUNT).astype(int)]
        match = FeatureMatch(
            features.previous_stamp,
            features.stamp,
            previous_camera.unproject_pixels(features.previous_pixels[indices]),
            camera.unproject_pixels(features.pixels[indices]),
            float(self.estimate.terrain.get_height(view.pose.position[None, :2])[0]),
        )
        return self._replace(matches=(*self.matches, match)[-consistency.MAX_MATCH_COUNT :])

    def _check_consistency(
        self, view: CameraView, get_pose: Callable[[int], Pose | None]
    ) -> "Calibrator":
        """Diagnose rejected keyframes, and discard what a contradiction may have corrupted."""
        calibrator, stamp = self, self.state.stamp
        is_suspect = self.rejection_score >= CONTRADICTION_COUNT or self.explanation
        is_due = self.diagnosis_stamp is None or stamp - self.diagnosis_stamp > DIAGNOSIS_PERIOD_NS
        if is_suspect and is_due and len(self.matches) >= consistency.MIN_MATCH_COUNT:
            offsets = self.prior.stamp_offset, self.estimate.time_offset_ns / 1e9
            explanation = consistency.find_explanation(
                self.matches, self.explanation, get_pose, *offsets
            )
            calibrator = self._replace(explanation=explanation, diagnosis_stamp=stamp)
        if calibrator.contradiction and not self.height_error:
            initial = Calibrator.create_initial(self.prior, stamp, view).state
            return calibrator._replace(accepted_count=0)._replace_state(initial)
        excess = self.estimate.errors.mean[DRIFT] ** 2 - MAX_DRIFT_STD**2 * view.drift_variance
        if (np.delete(excess, 2) > 1e-12).any():  # Heights do drift further than reported.
            return calibrator.restart_filter(view)
        return calibrator
