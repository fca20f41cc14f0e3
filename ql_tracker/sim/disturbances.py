"""The `hard` conditions of the aerial scenario: varying light, occlusions and distractors."""

import cmath
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ql_tracker.sim.flight import sample_sinusoid, to_vector
from ql_tracker.sim.ground_truth import GroundTruthState, PlanarPose
from ql_tracker.sim.vehicle_trajectory import LEG_TICK_COUNT, TICK_RATE_HZ

MIN_LIGHT = 0.1
"""The fraction of daylight at which the vehicle's contrast is about twice the noise."""
OCCLUDED_FRACTION = 0.15
MAX_OCCLUSION_TICK_COUNT = 2 * TICK_RATE_HZ


def add_disturbances(
    states: Iterator[GroundTruthState], rng: np.random.Generator
) -> Iterator[GroundTruthState]:
    """Add varying light, occlusions, a distractor that orbits the target and one that passes it."""
    darkness, sweep = sample_sinusoid(rng, 7, 14), sample_sinusoid(rng, 16, 30)
    lane, lane_offset = cmath.rect(1, rng.uniform(0, math.tau)), rng.uniform(3, 4.5)
    orbit = cmath.rect(rng.uniform(8, 10), rng.uniform(0, math.tau))
    orbit_rate = rng.uniform(-0.2, 0.2)

    def get_offsets(t: float) -> tuple[complex, complex]:
        return orbit * cmath.rect(1, orbit_rate * t), lane * complex(6 * sweep(t), lane_offset)

    for state, is_occluded in zip(states, _generate_occlusions(rng), strict=False):
        t = state.stamp / 1e9
        velocity = cmath.rect(state.speed, state.target.heading)
        offsets = zip(get_offsets(t), get_offsets(t + 1 / TICK_RATE_HZ), strict=True)
        others = tuple(
            PlanarPose(
                state.target.position + to_vector(offset),
                cmath.phase(velocity + (next_offset - offset) * TICK_RATE_HZ),
            )
            for offset, next_offset in offsets
        )
        light = MIN_LIGHT ** ((1 + darkness(t)) / 2)
        yield replace(state, others=others, visible=not is_occluded, light=light)


def _generate_occlusions(rng: np.random.Generator) -> Iterator[bool]:
    """Yield whether the target is occluded at each tick. Occlusions are at least 1 s apart."""
    while True:
        durations: list[int] = []
        while remaining := int(OCCLUDED_FRACTION * LEG_TICK_COUNT) - sum(durations):
            duration = int(rng.integers(TICK_RATE_HZ // 2, MAX_OCCLUSION_TICK_COUNT + 1))
            durations.append(min(remaining, duration))
        free_ticks = LEG_TICK_COUNT - sum(durations) - TICK_RATE_HZ * len(durations)
        weights = rng.dirichlet(np.ones(len(durations) + 1))
        *gaps, last_gap = rng.multinomial(free_ticks, weights).tolist()
        for gap, duration in zip(gaps, rng.permutation(durations).tolist(), strict=True):
            yield from [False] * (TICK_RATE_HZ + gap) + [True] * duration
        yield from [False] * last_gap
