"""The true height of the simulated ground."""

import math
from dataclasses import dataclass

import numpy as np

from ql_tracker.gaussian import Array

HEIGHT_STD_M = 4.0
SLOPE_STD = 0.04
HILL_AMPLITUDE_M = 1.5
HILL_SPACING_RANGE_M = (80.0, 120.0)
MAX_RANGE_M = 1000.0
"""The horizontal distance at which a ray that misses the ground is cut off."""

_INTERSECTION_ITERATION_COUNT = 3


@dataclass(frozen=True)
class Relief:
    """z = `offset` + `slope`·(x, y) + a sum of plane waves. The default is the plane z = 0."""

    offset: float = 0.0
    slope: tuple[float, float] = (0.0, 0.0)
    waves: tuple[tuple[float, float, float, float], ...] = ()
    """Each wave's amplitude (m), wave vector x and y (rad/m) and phase (rad)."""

    @classmethod
    def from_rng(cls, rng: np.random.Generator) -> "Relief":
        """Sample the terrain of the `field` conditions. Two crossing waves form the hills."""
        first_direction = rng.uniform(0, math.tau)
        waves = []
        for direction in (first_direction, first_direction + rng.uniform(1.2, 1.9)):
            number = math.tau / rng.uniform(*HILL_SPACING_RANGE_M)
            vector = number * math.cos(direction), number * math.sin(direction)
            waves.append((HILL_AMPLITUDE_M / 2, *vector, rng.uniform(0, math.tau)))
        slope = rng.normal(0, SLOPE_STD), rng.normal(0, SLOPE_STD)
        return cls(rng.normal(0, HEIGHT_STD_M), slope, tuple(waves))

    def get_height(self, x: Array | float, y: Array | float) -> Array:
        """Return the ground's z at (`x`, `y`)."""
        height = self.offset + self.slope[0] * np.asarray(x) + self.slope[1] * np.asarray(y)
        for amplitude, kx, ky, phase in self.waves:
            height = height + amplitude * np.sin(kx * x + ky * y + phase)
        return height

    def lift_points(self, points: Array) -> Array:
        """Return the surface points (..., 3) at horizontal `points` (..., 2)."""
        height = self.get_height(points[..., 0], points[..., 1])
        return np.concatenate([points, height[..., None]], axis=-1)

    def intersect_rays(self, origins: Array, directions: Array) -> Array:
        """Return the ground's distances (...) from `origins` (3, ...), in units of `directions`.

        Newton's method, from the intersection with the plane without hills.
        """
        (x, y, z), (dx, dy, dz) = origins, directions
        clearance = z - (self.offset + self.slope[0] * x + self.slope[1] * y)
        descent = self.slope[0] * dx + self.slope[1] * dy - dz
        descent = np.maximum(descent, np.abs(clearance) / MAX_RANGE_M + 1e-6)
        distance = clearance / descent
        waves = [(a, kx * x + ky * y + phase, kx * dx + ky * dy) for a, kx, ky, phase in self.waves]
        for _ in range(_INTERSECTION_ITERATION_COUNT if waves else 0):
            residual, derivative = clearance - distance * descent, descent
            for amplitude, start_phase, phase_rate in waves:
                phase = start_phase + distance * phase_rate
                residual = residual - amplitude * np.sin(phase)
                derivative = derivative + amplitude * phase_rate * np.cos(phase)
            distance = distance + residual / np.maximum(derivative, descent / 2)
        return distance


LEVEL_GROUND = Relief()
