"""The interface of a box tracker's appearance models."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.gaussian import Array


class Match(NamedTuple):
    """The best location of the object in one search region."""

    box: Box
    score: float
    """On a logarithmic scale."""
    patch: np.ndarray
    """The search region, as 8-bit RGB."""
    step: Array
    """(2,): image pixels per patch pixel."""
    reduction: float
    """The side, px, of the image area that a patch pixel averages."""
    reference: Array
    """The result of `relocate` for `patch` itself."""
    relocate: Callable[[np.ndarray], Array]
    """Returns the center of the same peak in a perturbed `patch`. Call it before `adapt`."""
    adapt: Callable[[], Box]
    """Adapts the model to this match, and returns the box around which to search next."""


class AppearanceModel(Protocol):
    """Locates one object near a predicted box."""

    name: str
    """The key of its error model in `ERROR_MODELS`."""

    def find_match(self, source: PatchSource, box: Box, position_std: float) -> Match:
        """Search around `box`, whose center is uncertain by `position_std` px; change no state."""
