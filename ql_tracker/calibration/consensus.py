"""Chooses which features of a keyframe are the static ground, and measures their noise."""

import math

import numpy as np

from ql_tracker.calibration import feature_update
from ql_tracker.calibration.feature_update import FeatureUpdate
from ql_tracker.calibration.platform_errors import CameraView
from ql_tracker.calibration.state import CalibrationPrior, CalibratorState
from ql_tracker.gaussian import Array
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.terrain import Terrain
from ql_tracker.types import GroundFeatures

KEYFRAME_GATE = 30.0
"""A keyframe is rejected when the NIS of its correction to the platform exceeds this."""
MAX_UNEXPLAINED_FRACTION = 0.7
"""While more features fit no consensus, they are taken to be noisier than assumed."""
MIN_COST_MARGIN = 6.0
INLIER_REWARD = 0.5
"""The platform NIS that one more inlier is worth, between two competing motions."""
EXPECTED_PLATFORM_NIS = 8.0
EXPECTED_FEATURE_NIS = 1.0
"""Noise levels adapt until the NIS values are near these."""
ADAPTATION_GAIN = 0.2
MAX_WHITE_VARIANCE_SCALE = 100.0
MIN_FEATURE_STD_FRACTION = 0.3
MAX_FEATURE_STD_FRACTION = 4.0
"""The bounds of the measured feature noise, as multiples of the prior's."""


def find_consensus_sets(
    features: GroundFeatures,
    previous_view: CameraView,
    view: CameraView,
    camera: Camera,
    prior: CalibrationPrior,
    terrain: Terrain,
    feature_variance: float,
) -> tuple[list[Array], float]:
    """Return up to two planar consensus sets (n,), and the features' noise, px."""
    position, prior_std = view.pose.position, _scale_feature_std(prior, camera)
    altitude = max(position[2] - terrain.get_height(position[None, :2])[0], 1.0)
    parallax = camera.matrix[0, 0] * math.dist(position, previous_view.pose.position) / altitude
    parallax = min(parallax, camera.width or parallax)
    std = math.sqrt(feature_variance) or MIN_FEATURE_STD_FRACTION * prior_std
    while True:
        sets: list[Array] = []
        is_free = np.ones(len(features.ids), bool)
        while (
            len(sets) < 2
            and (found := feature_update.find_consensus(features, is_free, std, parallax))
            is not None
        ):
            sets, is_free = [*sets, found], is_free & ~found
        if (
            is_free.mean() < MAX_UNEXPLAINED_FRACTION
            or 2 * std > MAX_FEATURE_STD_FRACTION * prior_std
        ):
            return sets, std
        std *= 2


def adapt_noise(
    update: FeatureUpdate, pixel_std: float, camera: Camera, prior: CalibrationPrior
) -> CalibratorState:
    """Move the noise levels of the features and the odometry towards their innovations'."""
    std = _scale_feature_std(prior, camera)
    ratio = min(max(update.feature_nis / EXPECTED_FEATURE_NIS, 0.05), 10)
    variance = pixel_std**2 * ratio ** (2 * ADAPTATION_GAIN)
    variance = max(variance, (MIN_FEATURE_STD_FRACTION * std) ** 2)
    ratio = max(update.platform_nis / EXPECTED_PLATFORM_NIS, 0.3)
    scale = update.state.white_variance_scale * ratio**ADAPTATION_GAIN
    return update.state._replace(
        feature_variance=min(variance, (MAX_FEATURE_STD_FRACTION * std) ** 2),
        white_variance_scale=min(max(scale, 1.0), MAX_WHITE_VARIANCE_SCALE),
    )


def select_update(updates: list[FeatureUpdate | None]) -> FeatureUpdate | None:
    """Return the update of the consensus that best fits the odometry; None if that is unclear."""
    ranking = sorted(filter(None, updates), key=_compute_cost)
    if not ranking or (len(ranking) > 1 and _is_ambiguous(*ranking[:2])):
        return None
    return ranking[0]


def _compute_cost(update: FeatureUpdate) -> float:
    return update.platform_nis - INLIER_REWARD * len(update.inlier_ids)


def _is_ambiguous(best: FeatureUpdate, other: FeatureUpdate) -> bool:
    """Return whether two sets of features move independently, and either could be the ground."""
    is_rigid = np.isin(other.inlier_ids, best.state.landmark_ids).sum() > len(other.inlier_ids) / 2
    return not is_rigid and _compute_cost(other) < _compute_cost(best) + MIN_COST_MARGIN


def is_consistent(update: FeatureUpdate) -> bool:
    """Return whether the features agree with each other and with the odometry."""
    return update.feature_nis < feature_update.FEATURE_GATE and update.platform_nis < KEYFRAME_GATE


def _scale_feature_std(prior: CalibrationPrior, camera: Camera) -> float:
    """Return the prior's std at this resolution: features are tracked about 640 px wide."""
    return prior.feature_std * max(camera.width / 640, 1.0)
