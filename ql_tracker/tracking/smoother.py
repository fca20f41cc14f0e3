"""Rauch–Tung–Striebel (RTS) smoothing of a recorded track."""

from collections.abc import Sequence
from dataclasses import replace

from ql_tracker.filtering.kalman import smooth_rts_step
from ql_tracker.types import TrackEstimate


def smooth_estimates(estimates: Sequence[TrackEstimate]) -> list[TrackEstimate]:
    """Smooth the `estimates` of a tracker with `store_smoother_steps`, given in order of time.

    Smoothing does not cross a change of track ID or an odometry reset.
    """
    smoothed = list(estimates)
    for index in reversed(range(len(smoothed) - 1)):
        estimate, following = smoothed[index], smoothed[index + 1]
        step, next_step = estimate.smoother_step, following.smoother_step
        if not (
            step and next_step and next_step.predicted and next_step.cross_covariance is not None
        ):
            continue
        if following.track_id == estimate.track_id:
            state = smooth_rts_step(
                step.state, next_step.cross_covariance, next_step.predicted, next_step.state
            )
            position, relative, velocity = step.compute_outputs(state)
            smoothed[index] = replace(
                estimate,
                position=position,
                relative=relative,
                velocity=velocity,
                smoother_step=step._replace(state=state),
            )
    return smoothed
