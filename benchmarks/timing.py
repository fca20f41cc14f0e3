"""Interleaved timing, which tolerates other load on the machine."""

import time
from collections.abc import Callable, Mapping

import numpy as np


def measure_interleaved(
    functions: Mapping[str, Callable[[], object]], round_count: int
) -> dict[str, float]:
    """Return each function's median processor time (s). Each timed call follows a warm-up call."""
    times: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(round_count):
        for name, function in functions.items():
            function()
            start = time.process_time()
            function()
            times[name].append(time.process_time() - start)
    return {name: float(np.median(durations)) for name, durations in times.items()}
