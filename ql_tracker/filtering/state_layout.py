"""A state vector as a sequence of named blocks."""

import numpy as np

from ql_tracker.gaussian import Array


class StateLayout:
    """Assigns consecutive indices to blocks, which are given as name=size. A size may be zero."""

    def __init__(self, **block_sizes: int) -> None:
        self._slices: dict[str, slice] = {}
        self.size = 0
        for name, size in block_sizes.items():
            self._slices[name] = slice(self.size, self.size + size)
            self.size += size
        self.identity = np.eye(self.size)

    def get_slice(self, first: str, last: str | None = None) -> slice:
        """Return the indices of the block `first`, or of all blocks from `first` to `last`."""
        return slice(self._slices[first].start, self._slices[last or first].stop)

    def get_indices(self, *names: str) -> Array:
        """Return the indices of the named blocks, concatenated."""
        return np.r_[tuple(self._slices[name] for name in names)]

    def build_selection_matrix(self, *names: str) -> Array:
        """Return the matrix (k, size) that extracts the named blocks from a state."""
        return self.identity[self.get_indices(*names)]

    def build_mask(self, *names: str) -> Array:
        """Return a vector (size,) that is 1 in the named blocks and 0 elsewhere."""
        return self.build_selection_matrix(*names).sum(0)
