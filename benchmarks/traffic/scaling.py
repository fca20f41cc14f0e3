"""Processor time against the number of tracks, with default settings."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.markdown import format_table
from benchmarks.traffic import ours
from benchmarks.traffic.context import Context
from benchmarks.traffic.real_motion import build_sequence
from benchmarks.traffic.sequences import DetectionSequence

FRAME_COUNT = 120
OBJECT_COUNTS = (1, 10, 100, 1000)
CAR_SIZE_PX, SPACING_PX, IMAGE_SIDE_PX = (40, 16), 70, 3000


def build_grid_sequence(count: int) -> DetectionSequence:
    """Return `count` cars on a grid 8 m apart, each on its own circle of 3 m radius."""
    side, rng = math.ceil(count**0.5), np.random.default_rng(count)
    grid = (np.indices((side, side)).reshape(2, -1).T[:count] - side / 2) * SPACING_PX
    phases, rows = rng.uniform(0, math.tau, count), []
    for frame in range(FRAME_COUNT):
        angles = phases + frame / 40
        centers = IMAGE_SIDE_PX / 2 + grid + 27 * np.column_stack([np.cos(angles), np.sin(angles)])
        sizes = np.tile(CAR_SIZE_PX, (count, 1))
        rows.append(np.column_stack([np.full(count, frame), np.arange(count), centers, sizes]))
    table = np.vstack(rows)
    sequence = build_sequence(table, np.zeros(len(table)), (IMAGE_SIDE_PX,) * 2, count)
    return replace(sequence, parameters={})


def measure_scaling(context: Context) -> str:
    """The time includes building every track's estimate in every frame."""
    outputs = {count: ours.track_sequence(build_grid_sequence(count)) for count in OBJECT_COUNTS}
    rows = [
        [
            str(count),
            str(len(output.tracks[-1])),
            f"{1e3 * output.seconds_per_frame:.1f}",
            f"{output.seconds_per_frame / outputs[100].seconds_per_frame:.2f}",
        ]
        for count, output in outputs.items()
    ]
    return format_table(["Objects", "Tracks at the end", "ms a frame", "× 100 objects"], rows)
