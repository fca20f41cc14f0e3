"""The paper's trajectories (its Eqs. 49–51): mean-reverting random walks of drone and target."""

import itertools
import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from ql_tracker.geometry.pose import quaternion_from_angles
from ql_tracker.sim.flight import FlightPlan
from ql_tracker.sim.ground_truth import GroundTruthState, PlanarPose

STEP_S = 0.25
HEIGHT_M = 100.0
FACING_NORTH = quaternion_from_angles(0, 0, math.pi / 2)

_DRONE_TRANSITION = np.array([[0.9, STEP_S], [-0.01, 0.9]])
_TARGET_TRANSITION = np.array([[0.9, STEP_S], [-0.05, 0.9]])
_DRONE_STD = np.sqrt([[2.0], [0.6]])
_TARGET_STD = np.sqrt([[0.4], [1.0]])
_BURN_IN_STEP_COUNT = 60


def generate_random_walk(rng: np.random.Generator, plan: FlightPlan) -> Iterator[GroundTruthState]:
    """Yield a state every `STEP_S`, starting in the stationary distribution."""
    drone, target = np.zeros((2, 2, 2))  # Rows: position, velocity. Columns: x, y.
    recent_noise = deque(rng.standard_normal((5, 2, 2)), maxlen=5)
    log_noise = rng.standard_normal()
    for step in itertools.count(-_BURN_IN_STEP_COUNT):
        recent_noise.append(rng.standard_normal((2, 2)))
        drone = _DRONE_TRANSITION @ drone + _DRONE_STD * rng.standard_normal((2, 2))
        target_noise = rng.standard_normal((2, 2)) + sum(recent_noise) / 5
        target = _TARGET_TRANSITION @ target + _TARGET_STD * target_noise
        log_noise = 0.9 * log_noise + math.sqrt(1 - 0.9**2) * rng.standard_normal()
        noise_std = min(max(0.25 * math.exp(0.7 * log_noise), 0.05), 0.9) if plan.is_hard else 0.25
        if step >= 0:
            yield GroundTruthState(
                round(step * STEP_S * 1e9),
                np.append(drone[0], HEIGHT_M),
                np.append(drone[1], 0.0),
                FACING_NORTH,
                PlanarPose(target[0], 0.0),
                math.hypot(*target[1]),
                light=0.25 / noise_std,
            )
