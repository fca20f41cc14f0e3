"""The ground surface, as a Gaussian process about a level plane or an elevation model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from ql_tracker.gaussian import Array

SLOPE_LENGTH_SCALE = 500.0
"""m. The distance over which the regional slope persists."""
RELIEF_LENGTH_SCALE = 40.0
"""m. The length scale of the hills, in a Matérn 5/2 kernel."""
SUPPORT_JITTER = 1e-4
"""m². Keeps the kernel matrix invertible."""
STENCIL_RADIUS = 1.0
"""m. Half the baseline of the gradient."""
MAX_SLOPE = 1.0
MIN_INCIDENCE = 0.3
"""The smallest ratio of a ray's descent towards the surface to that towards a level plane."""
NEWTON_ITERATION_COUNT = 3
NEWTON_TOLERANCE = 0.5
"""m. A shorter step leaves an error of under a millimeter on smooth terrain."""
MARCH_STEP_COUNT = 256
MAX_RELIEF_DEPTH = 1000.0
"""m. How far below the camera an elevation model is searched along a ray."""

_STENCIL = STENCIL_RADIUS * np.array([[0.0, 0], [1, 0], [0, 1], [-1, 0], [0, -1]])

ElevationFunction = Callable[[Array], tuple[Array, Array]]
"""Maps horizontal points (n, 2) to heights (n,) in the world frame and their variances (n,)."""


class TerrainPrior(NamedTuple):
    """The height at `reference` is `height` ± `height_std`, and varies away from it."""

    height: float
    height_std: float = 0.0
    slope_std: float = 0.0
    relief_std: float = 0.0
    reference: tuple[float, float] = (0.0, 0.0)
    elevation: ElevationFunction | None = None
    """Added to the mean."""

    @property
    def is_exact(self) -> bool:
        """Whether there is nothing to estimate."""
        return not (self.height_std or self.slope_std or self.relief_std)

    def compute_covariance(self, first: Array, second: Array) -> tuple[Array, Array]:
        """Return the covariance (n, m) of `first` with `second`, and the variances (n,)."""
        reference = [self.reference]
        distances = cdist(np.concatenate([first, reference]), np.concatenate([second, reference]))
        scaled = distances * (math.sqrt(5) / RELIEF_LENGTH_SCALE)
        variogram = self.relief_std**2 * (1 - (1 + scaled * (1 + scaled / 3)) * np.exp(-scaled))
        regional = np.expm1(distances * distances * (-0.5 / SLOPE_LENGTH_SCALE**2))
        variogram -= (self.slope_std * SLOPE_LENGTH_SCALE) ** 2 * regional
        offset = self.height_std**2 + variogram[:-1, -1]
        covariance = offset[:, None] + variogram[-1, :-1] - variogram[:-1, :-1]
        return covariance, offset + variogram[:-1, -1]


class TerrainPatch(NamedTuple):
    """The terrain around n points. Its error is `weights`·(the support heights' error) + noise."""

    height: Array
    """(n,)"""
    gradient: Array
    """(n, 2)"""
    weights: Array
    """(n, m)"""
    residual_variance: Array
    """(n,): of that noise."""


class Terrain(NamedTuple):
    """The prior, conditioned on the heights at m support points (a sparse Gaussian process)."""

    prior: TerrainPrior
    support_points: Array
    """(m, 2)"""
    support_precision: Array
    """(m, m): the inverse of their prior covariance."""
    support_heights: Array
    """(m,), above the prior's mean."""

    @classmethod
    def from_support(
        cls, prior: TerrainPrior, points: Array | None = None, heights: Array | None = None
    ) -> "Terrain":
        """Condition `prior` on `heights` (m,) at `points` (m, 2); by default on none."""
        points = np.zeros((0, 2)) if points is None else points
        covariance = prior.compute_covariance(points, points)[0]
        precision = np.linalg.inv(covariance + SUPPORT_JITTER * np.eye(len(points)))
        return cls(prior, points, precision, np.zeros(len(points)) if heights is None else heights)

    def get_patch(self, points: Array) -> TerrainPatch:
        """Return the height, the gradient and their error model at `points` (n, 2)."""
        prior, count = self.prior, len(points)
        if prior.is_exact and not prior.elevation:
            zeros = np.zeros((count, 2))
            return TerrainPatch(zeros[:, 0] + prior.height, zeros, zeros[:, :0], zeros[:, 0])
        stencil = (points + _STENCIL[:, None]).reshape(-1, 2)
        covariance, variance = prior.compute_covariance(stencil, self.support_points)
        heights = covariance @ (self.support_precision @ self.support_heights) + prior.height
        weights = covariance[:count] @ self.support_precision
        residual = np.maximum(variance[:count] - (weights * covariance[:count]).sum(1), 0)
        if prior.elevation:
            elevations, variances = prior.elevation(stencil)
            heights += elevations
            center, *neighbors = elevations.reshape(-1, count)
            residual += variances[:count] + np.square(sum(neighbors) / 2 - 2 * center)
        heights = heights.reshape(len(_STENCIL), count)
        gradient = (heights[1:3] - heights[3:]).T / (2 * STENCIL_RADIUS)
        gradient = np.minimum(np.maximum(gradient, -MAX_SLOPE), MAX_SLOPE)
        return TerrainPatch(heights[0], gradient, weights, residual)

    def get_height(self, points: Array) -> Array:
        """Return the ground's z (n,) at `points` (n, 2)."""
        covariance = self.prior.compute_covariance(points, self.support_points)[0]
        heights = covariance @ (self.support_precision @ self.support_heights) + self.prior.height
        return heights + self.prior.elevation(points)[0] if self.prior.elevation else heights

    def intersect_ray(
        self, origin: Array, directions: Array, clearance: float = 0.0
    ) -> tuple[Array, TerrainPatch]:
        """Return where rays (n, 3) from `origin` first are `clearance` above the ground.

        The points (n, 3) are NaN for rays that do not descend to it.
        """
        altitude = origin[2] - clearance - self.get_height(origin[None, :2])[0]
        descent = np.maximum(-directions[:, 2], 1e-3)
        distance = max(altitude, 0.0) / descent
        if self.prior.elevation:
            distance = self._march_rays(origin, directions, altitude)
        for _ in range(NEWTON_ITERATION_COUNT):
            points = origin + distance[:, None] * directions
            patch = self.get_patch(points[:, :2])
            excess = points[:, 2] - clearance - patch.height
            step = excess / np.maximum(-compute_incidence(directions, patch.gradient), 1e-3)
            # A step at a wall of an elevation model could cross into another object.
            distance = distance + (step.clip(-0.1, 0.1) if self.prior.elevation else step)
            if np.abs(step).max() < NEWTON_TOLERANCE:
                break
        is_hit = (distance > 0) & (directions[:, 2] < 0)
        return origin + np.where(is_hit, distance, np.nan)[:, None] * directions, patch

    def _march_rays(self, origin: Array, directions: Array, altitude: float) -> Array:
        """Return the distances (n,) to the first crossing of the elevation model, in two passes."""
        assert self.prior.elevation
        base = origin[2] - altitude - self.prior.elevation(origin[None, :2])[0][0]
        rows, descent = np.arange(len(directions)), np.maximum(-directions[:, 2], 1e-3)
        limit = min(3 * max(altitude, 0) + 50, MAX_RELIEF_DEPTH + altitude) / descent
        near, far = np.zeros(len(directions)), limit
        for step_count in (MARCH_STEP_COUNT, MARCH_STEP_COUNT // 8):
            distances = np.linspace(near, far, step_count, axis=1)
            points = origin + distances[..., None] * directions[:, None]
            heights = self.prior.elevation(points[..., :2].reshape(-1, 2))[0] + base
            is_below = points[..., 2] <= heights.reshape(distances.shape)
            is_below[:, -1] = True
            first = np.maximum(is_below.argmax(1), 1)
            near, far = distances[rows, first - 1], distances[rows, first]
        return (near + far) / 2


def compute_incidence(directions: Array, gradient: Array) -> Array:
    """Return the rate (n,) at which rays (n, 3) gain height over a surface; it is negative."""
    rate = directions[:, 2] - (gradient * directions[:, :2]).sum(1)
    return np.minimum(rate, MIN_INCIDENCE * directions[:, 2])
