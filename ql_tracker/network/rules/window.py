"""The geometry that convolutions and pooling share."""

from typing import Any, NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Shape, Value
from ql_tracker.network.linear import apply_image_operator
from ql_tracker.network.rules.context import NodeContext


class Window(NamedTuple):
    """A kernel that maps a grid of `input_size` to one of `output_size`; one entry per axis.

    `pad_before` is the leading padding. The trailing padding follows from the sizes.
    """

    input_size: Array
    output_size: Array
    kernel: Array
    strides: Array
    dilations: Array
    pad_before: Array

    @property
    def span(self) -> Array:
        return (self.kernel - 1) * self.dilations + 1

    @property
    def pad_after(self) -> Array:
        """The trailing padding; negative if the last input entries are never read."""
        return (self.output_size - 1) * self.strides + self.span - self.input_size - self.pad_before

    def get_attributes(self) -> dict[str, list[int]]:
        """The attributes of a Conv or MaxPool node."""
        return {
            "kernel_shape": self.kernel.tolist(),
            "strides": self.strides.tolist(),
            "dilations": self.dilations.tolist(),
            "pads": [*self.pad_before.tolist(), *self.pad_after.clip(0).tolist()],
        }

    def apply_to_images(
        self, images: Value, operator: str, *others: Any, **attributes: Any
    ) -> Value:
        """Apply Conv or MaxPool, keeping the channels, to a batch (b, n, c, ...)."""
        shape = (*images.shape[1:3], *self.output_size)
        return apply_image_operator(
            images, operator, *others, shape=shape, **self.get_attributes(), **attributes
        )

    def restrict_to_axis(self, axis: int, other_axes_reduced: bool = False) -> "Window":
        """The part that slides along one axis, before or after the other axes are reduced."""
        axis_mask, grid = (
            np.arange(len(self.kernel)) == axis,
            self.output_size if other_axes_reduced else self.input_size,
        )
        identity_window: tuple[Any, ...] = grid, grid, 1, 1, 1, 0
        return Window(
            *(np.where(axis_mask, *pair) for pair in zip(self, identity_window, strict=True))
        )

    def get_tap_indices(self, axis: int) -> Array:
        """The input indices (kernel, output_size) read along `axis`, including the padding."""
        offsets = np.arange(self.kernel[axis]) * self.dilations[axis] - self.pad_before[axis]
        return offsets[:, None] + np.arange(self.output_size[axis]) * self.strides[axis]


def read_window(
    context: NodeContext, input_size: Shape, output_size: Shape, kernel: Shape
) -> Window:
    """The window of a node between images (n, c, ...) of two shapes."""
    ones = np.ones(len(kernel), int)
    strides, dilations = (np.array(context.get(name, ones)) for name in ("strides", "dilations"))
    pad_before = np.array(context.get("pads", 0 * ones))[: len(kernel)]
    grids = np.array(input_size[2:]), np.array(output_size[2:])
    window = Window(*grids, np.array(kernel), strides, dilations, pad_before)
    auto_pad = context.get("auto_pad", "NOTSET")
    if auto_pad.startswith("SAME") or context.get("output_shape"):
        total = (window.pad_before + window.pad_after + context.get("output_padding", 0)).clip(0)
        return window._replace(pad_before=(total + (auto_pad != "SAME_UPPER")) // 2)
    return window
