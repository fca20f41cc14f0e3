"""The parameter search that tunes every peer."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np


def search_parameters(
    compute_cost: Callable[[dict], float], choices: Mapping[str, Sequence]
) -> dict:
    """One pass of coordinate descent over all `choices`, from the first value of each."""
    best = {name: values[0] for name, values in choices.items()}
    min_cost = compute_cost(best)
    for name, values in choices.items():
        proposals = [best | {name: value} for value in values[1:]]
        costs = list(map(compute_cost, proposals))
        if costs and min(costs) < min_cost:
            best, min_cost = proposals[np.argmin(costs)], min(costs)
    return best
