"""The odometry's white noise and interpolation error, estimated from the messages themselves.

A filtered pose is smooth, and nearly all of its error is drift. Raw GPS and motion capture are
not, and their jitter must be mistaken neither for target maneuvers nor for resets.
"""

from functools import lru_cache

import numpy as np

from ql_tracker.filtering.buffers import Bracket, TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.tracking.odometry import OdometrySample
from ql_tracker.types import NANOSECONDS_PER_SECOND

WINDOW_SAMPLE_COUNT = 40
MIN_SAMPLE_COUNT = 6
MAX_MEAN_PERIOD_NS = NANOSECONDS_PER_SECOND // 4
"""Slower odometry cannot separate jitter from motion."""
UPDATE_PERIOD_NS = NANOSECONDS_PER_SECOND // 5
OVERRIDE_RATIO = 4.0
"""A measured fraction replaces the configured one when it is larger by this factor."""
CHI2_3_MEDIAN_TO_MEAN = 0.79
TYPICAL_ACCELERATION = np.array([1.0] * 3 + [0.3] * 3)
"""m/s² and rad/s²: the least curvature that linear interpolation is assumed to miss."""
MIN_GAP = 0.06
"""Seconds. Over a longer interval, the curvature that the drone has shown is measured."""
MAX_HISTORY_COUNT = 400
MAX_TRIPLET_COUNT = 16
MIN_REPEAT_FRACTION = 0.3
"""An attitude that repeats in this fraction of the samples is older than their position."""


def estimate_white_noise_fraction(
    buffer: TimeSeriesBuffer[OdometrySample], index: int, variance: Array, min_fraction: float
) -> Array:
    """Return the white fraction (6,) of `variance` (6,) at the sample `index`."""
    stamp = buffer.stamps[index]
    end = buffer.count_until(stamp - stamp % UPDATE_PERIOD_NS)
    end = max(end, min(index + 1, WINDOW_SAMPLE_COUNT))
    window = slice(max(0, end - WINDOW_SAMPLE_COUNT), end)
    jitter = _measure_jitter(tuple(buffer.stamps[window]), tuple(buffer.samples[window]))
    totals = sum(variance[:3].tolist()), sum(variance[3:].tolist())
    measured = (white / (total + 1e-300) for white, total in zip(jitter, totals, strict=True))
    threshold = OVERRIDE_RATIO * min_fraction
    return np.array([min(f, 1) if f > threshold else min_fraction for f in measured]).repeat(3)


@lru_cache(4)
def _measure_jitter(stamps: tuple[int, ...], samples: tuple[OdometrySample, ...]) -> list[float]:
    """Return the white variances of position and attitude, each summed over its axes.

    Each pose is compared with the interpolation of its neighbors; the median ignores resets.
    """
    if len(stamps) < MIN_SAMPLE_COUNT or stamps[-1] - stamps[0] > len(stamps) * MAX_MEAN_PERIOD_NS:
        return [0.0, 0.0]
    periods, poses = np.diff(stamps), np.array([sample.pose for sample in samples])
    poses[:, 3:] *= np.where(poses[:, 3:] @ poses[-1, 3:] < 0, -2.0, 2.0)[:, None]
    fraction = periods[:-1] / (periods[:-1] + periods[1:])
    residuals = poses[1:-1] - poses[:-2] - fraction[:, None] * (poses[2:] - poses[:-2])
    squares = np.add.reduceat(residuals * residuals, [0, 3], axis=1)
    squares /= (2 - 2 * fraction * (1 - fraction))[:, None]
    squares.sort(axis=0)
    return (squares[len(squares) // 2] / CHI2_3_MEDIAN_TO_MEAN).tolist()


def estimate_interpolation_variance(
    buffer: TimeSeriesBuffer[OdometrySample], bracket: Bracket
) -> Array:
    """Return the variance (6,) of the error of interpolating in `bracket`."""
    since, until, end = bracket.seconds_since, bracket.seconds_until, bracket.after + 1
    variance = np.square(min(since, 1) * min(until, 1) * TYPICAL_ACCELERATION)
    if since and since + until > MIN_GAP:
        window = slice(max(0, end - MAX_HISTORY_COUNT), end)
        peak = _measure_curvature(tuple(buffer.stamps[window]), tuple(buffer.samples[window]))
        variance = np.maximum(variance, peak * (4 * since * until / (since + until) ** 2) ** 2)
    return variance


def estimate_staleness_variance(buffer: TimeSeriesBuffer[OdometrySample], index: int) -> float:
    """Return the variance, rad², that the sample `index` has from an attitude that is held."""
    recent = buffer.samples[max(0, index - 2) : index + 1]
    if len({sample.orientation.tobytes() for sample in recent}) == len(recent):
        return 0.0
    window = slice(max(0, index + 1 - WINDOW_SAMPLE_COUNT), index + 1)
    return _measure_staleness(tuple(buffer.samples[window]))


@lru_cache(4)
def _measure_curvature(stamps: tuple[int, ...], samples: tuple[OdometrySample, ...]) -> Array:
    """Return the variance (6,) at the middle of the last interval, from earlier ones like it."""
    times, gap = np.array(stamps), stamps[-1] - stamps[-2]
    if len(stamps) < 3:
        return np.zeros(6)
    stride = max(1, min(round(gap / 2 / np.median(np.diff(times))), (len(stamps) - 2) // 2))
    first = np.arange(len(stamps) - 1 - 2 * stride, -1, -stride)[:MAX_TRIPLET_COUNT]
    indices = first[:, None] + stride * np.arange(3)
    poses = np.array([[samples[index].pose for index in row] for row in indices.tolist()])
    signs = np.where((poses[..., 3:] * poses[:, 1:2, 3:]).sum(-1) < 0, -2.0, 2.0)
    poses[..., 3:] *= signs[..., None]
    start, middle, end = times[indices].T
    fraction = ((middle - start) / (end - start))[:, None]
    residuals = poses[:, 1] - poses[:, 0] - fraction * (poses[:, 2] - poses[:, 0])
    # Linear scaling lies between a smooth motion's square law and an aliased one's constant.
    squares = (
        np.add.reduceat(residuals**2, [0, 3], axis=1) * np.square(gap / (end - start))[:, None]
    )
    return np.quantile(squares, 0.75, axis=0).repeat(3)


@lru_cache(4)
def _measure_staleness(samples: tuple[OdometrySample, ...]) -> float:
    """Return the variance, rad², of an attitude that is updated more slowly than the position."""
    if samples[0].orientation.tobytes() == samples[-1].orientation.tobytes():
        return 0.0
    quaternions = np.array([sample.orientation for sample in samples])
    steps = 4 * (1 - np.square((quaternions[1:] * quaternions[:-1]).sum(1)))
    is_repeat = (quaternions[1:] == quaternions[:-1]).all(1)
    if is_repeat.mean() < MIN_REPEAT_FRACTION or (~is_repeat).sum() < 2:
        return 0.0
    return float(np.median(steps[~is_repeat]))
