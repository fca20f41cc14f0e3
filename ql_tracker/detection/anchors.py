"""The anchor grids of YOLO heads."""

import functools
import itertools

import numpy as np

Size = tuple[int, int]
"""Width and height, px."""

_STRIDES = (4, 8, 16, 32, 64, 128)


def count_cells(size: Size, strides: tuple[int, ...]) -> int:
    """Return the total number of grid cells of an input of `size`."""
    return sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in strides)


def infer_strides(size: Size, cell_count: float) -> tuple[int, ...]:
    """Return the consecutive strides whose grids have `cell_count` cells; () if there are none."""
    for start, stop in itertools.combinations(range(len(_STRIDES) + 1), 2):
        if count_cells(size, _STRIDES[start:stop]) == cell_count:
            return _STRIDES[start:stop]
    return ()


@functools.lru_cache(maxsize=32)
def build_grid(size: Size, strides: tuple[int, ...], anchors_per_cell: int = 1) -> np.ndarray:
    """Return the column, row and stride (3, n) of each anchor, in the order of a YOLO's output."""
    levels = []
    for stride in strides:
        rows, columns = np.indices((-(-size[1] // stride), -(-size[0] // stride))).reshape(2, -1)
        levels += [np.stack([columns, rows, np.full_like(rows, stride)])] * anchors_per_cell
    return np.hstack(levels)
