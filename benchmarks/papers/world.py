"""The paper's scenario over one background, filmed in any state.

A state is the drone's (x, y), the target's (x, y) and the drone's velocity, in meters and m/s.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.sim.ground_texture import GroundTexture
from ql_tracker.sim.ground_truth import GroundTruthState
from ql_tracker.sim.renderer import PlanarPose
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

TRAINING_SEED = 1_000_000


@cache
def get_background() -> GroundTexture:
    """The ground of `ql-tracker simulate --scenario paper --seed 0`, in its first episode."""
    return Simulation(SimulatorSettings("paper", seed=0)).ground


def create_simulation(seed: int, episode: int = 0) -> Simulation:
    """A flight over that background."""
    simulation = Simulation(SimulatorSettings("paper", seed=seed), episode)
    simulation.ground = get_background()
    return simulation


def sample_visited_states(seed: int, count: int, every: int = 2) -> Array:
    """States (count, 6) that a flight passes through."""
    moments = itertools.islice(create_simulation(seed).iter_ground_truth(), 0, every * count, every)
    return np.array([[*m.position[:2], *m.target.position, *m.velocity[:2]] for m in moments])


def render_states(states: Array, seed: int, noisy: bool = True) -> Array:
    """The camera's images (n, 30, 30) in `states` (n, 6)."""
    simulation = create_simulation(seed)
    first = next(simulation.iter_ground_truth())

    def moments() -> Iterator[GroundTruthState]:
        for state in itertools.cycle(states):
            yield replace(
                first,
                position=np.append(state[:2], first.position[2]),
                target=PlanarPose(state[2:4], 0.0),
                velocity=np.append(state[4:], 0.0),
                light=1.0 if noisy else np.inf,
            )

    simulation.iter_ground_truth = moments
    return np.array(
        [frame.image for frame in itertools.islice(simulation.iter_frames(), len(states))]
    )
