"""The part of the terrain's height error that the filter's covariance does not describe."""

import numpy as np

from ql_tracker.calibration.estimate import CalibrationEstimate
from ql_tracker.calibration.state import CalibratorState
from ql_tracker.calibration.terrain_update import HeightConstraints
from ql_tracker.gaussian import Array

MIN_AMBIGUOUS_SEPARATION = 1.5
"""m, between the dominant plane and the lowest surface."""
AMBIGUITY_STD_FRACTION = 0.6
MIN_STEP = 0.5
STEP_ERROR_FRACTION = 0.4
"""A large step of the terrain's estimate is linearized, and wrong by about this fraction."""
AMBIGUITY_RETENTION = 0.75


def estimate_ambiguity_std(
    state: CalibratorState,
    constrained: CalibratorState,
    constraints: HeightConstraints,
    consensus_ids: Array,
    previous: CalibrationEstimate,
) -> float:
    """Return that error's std, m. `constrained` is `state` after the update by `constraints`."""
    # A lower surface than the dominant one is the ground below roofs, or water that flows.
    heights = constraints.heights + constraints.jacobian @ (
        constrained.gaussian.mean - state.gaussian.mean
    )
    dominant = heights[np.isin(state.landmark_ids, consensus_ids)]
    separation = (
        float(np.median(dominant)) if len(dominant) and not state.terrain.prior.is_exact else 0.0
    )
    support = _get_view_center(state)[None]
    step = constrained.terrain.get_height(support) - previous.terrain.get_height(support)
    return max(
        AMBIGUITY_STD_FRACTION * separation * (separation > MIN_AMBIGUOUS_SEPARATION),
        STEP_ERROR_FRACTION * max(abs(float(step[0])) - MIN_STEP, 0),
        AMBIGUITY_RETENTION * previous.ambiguity_std,
    )


def _get_view_center(state: CalibratorState) -> Array:
    """Return the horizontal point (2,) on the optical axis at the landmarks' median depth."""
    assert state.keyframe
    position, rotation = state.keyframe.view.pose
    return (
        position + np.exp(np.median(state.gaussian.mean[state.layout.log_depth])) * rotation[:, 2]
    )[:2]
