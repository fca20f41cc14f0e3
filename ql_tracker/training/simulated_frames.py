"""Labeled frames from the simulator."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.training.sampling import NO_TARGETS, LabeledImage

TUNING_SEED = 500_000
CALIBRATION_FRAME_COUNTS = {"aerial": 3600, "landing": 2400, "paper": 15_000}
"""How many frames calibrate a scenario's detector."""
FRAMES_PER_FLIGHT = 40


def generate_simulated_frames(
    scenario: str, photos: Sequence[Path], seed: int, count: int
) -> Iterator[LabeledImage]:
    """Frames from many flights, two thirds of them `hard`, over procedural ground and `photos`."""
    grounds = ["", *map(str, photos)]
    flights = (
        _generate_flight_frames(
            SimulatorSettings(
                scenario,
                "hard" if episode % 3 else "steady",
                seed,
                grounds[episode // 3 % len(grounds)],
            ),
            episode,
        )
        for episode in itertools.count()
    )
    return itertools.islice(itertools.chain.from_iterable(flights), count)


def _generate_flight_frames(settings: SimulatorSettings, episode: int) -> Iterator[LabeledImage]:
    simulation = Simulation(settings, episode)
    sprite, camera = simulation.scenario.create_target_sprite(), simulation.camera
    length_m = sprite.scale * (sprite.image[..., -1] > 0.5).any(axis=0).sum()
    frames = simulation.iter_frames(stride=simulation.scenario.frame_count // FRAMES_PER_FLIGHT)
    for frame in itertools.islice(frames, FRAMES_PER_FLIGHT):
        length = length_m * camera.matrix[0, 0] / frame.truth.position[2]
        yield LabeledImage(
            frame.image, np.array([[*frame.pixel, length]]) if frame.visible else NO_TARGETS
        )
