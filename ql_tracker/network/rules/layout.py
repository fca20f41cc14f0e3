"""Rules for operators that move, repeat, drop or interpolate elements."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ql_tracker.network import linear
from ql_tracker.network.graph import IR_VERSION, replace_axis_length
from ql_tracker.network.loading import open_session
from ql_tracker.network.program import AffineOperation, Tensor
from ql_tracker.network.rules.context import NodeContext


def lower_reshape(context: NodeContext) -> Tensor:
    return linear.reshape(context.x, context.shape)


def lower_transpose(context: NodeContext) -> Tensor:
    return linear.transpose(context.x, context.get("perm", range(len(context.shape))[::-1]))


def lower_concat(context: NodeContext) -> Tensor:
    return linear.concatenate([part for part in context.inputs if part.size], context.get_axis(0))


def lower_split(context: NodeContext) -> Tensor:
    axis = context.get_axis(0)
    equal_size = -(-context.x.shape[axis] // len(context.node.output))
    start = sum(context.get("split", [equal_size] * context.index, 1)[: context.index])
    return linear.take(context.x, axis, start + np.arange(context.shape[axis]))


def lower_slice(context: NodeContext) -> Tensor:
    x, starts, ends = context.x, context.get("starts", position=1), context.get("ends", position=2)
    axes, steps = (
        context.get("axes", range(len(starts)), 3),
        context.get("steps", [1] * len(starts), 4),
    )
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = linear.take(x, axis % len(x.shape), np.arange(x.shape[axis])[start:end:step])
    return x


def lower_gather(context: NodeContext) -> Tensor:
    x, axis = context.x, context.get_axis(0)
    return linear.reshape(
        linear.take(x, axis, context.inputs[1].ravel() % x.shape[axis]), context.shape
    )


def lower_tile(context: NodeContext) -> Tensor:
    x = context.x
    for axis, length in enumerate(context.shape):
        x = linear.take(x, axis, np.arange(length) % x.shape[axis])
    return x


def lower_pad(context: NodeContext) -> Tensor:
    x, mode = context.x, context.get("mode", "constant")
    widths = np.reshape(context.get("pads", position=1), (2, -1)).T.tolist()
    for axis, (pad_before, pad_after) in zip(
        context.get("axes", range(len(widths)), 3), widths, strict=True
    ):
        axis = int(axis) % len(x.shape)
        kept = np.arange(max(-pad_before, 0), x.shape[axis] - max(-pad_after, 0))
        added = max(pad_before, 0), max(pad_after, 0)
        if mode != "constant":
            x = linear.take(x, axis, np.pad(kept, added, mode))
        else:
            x = linear.take(x, axis, kept)
            x = (
                linear.pad(x, axis, *added, context.get_number("value", 0.0, 2))
                if any(added)
                else x
            )
    return x


def lower_depth_to_space(context: NodeContext) -> Tensor:
    (batch, _, height, width), depth, block = (
        context.x.shape,
        context.shape[1],
        context.get("blocksize"),
    )
    if context.get("mode", "DCR") == "DCR":
        shape, order = (batch, block, block, depth, height, width), (0, 3, 4, 1, 5, 2)
    else:
        shape, order = (batch, depth, block, block, height, width), (0, 1, 4, 2, 5, 3)
    return linear.reshape(linear.transpose(linear.reshape(context.x, shape), order), context.shape)


def lower_space_to_depth(context: NodeContext) -> Tensor:
    block, (height, width) = context.get("blocksize"), context.shape[2:]
    blocks = linear.reshape(context.x, (*context.x.shape[:2], height, block, width, block))
    return linear.reshape(linear.transpose(blocks, (0, 3, 5, 1, 2, 4)), context.shape)


def lower_resize(context: NodeContext) -> Tensor:
    """Every mode is one matrix per axis, obtained by resizing an identity in ONNX Runtime."""
    x = context.x
    if context.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise context.build_error("with tf_crop_and_resize")
    has_sizes = context.get("sizes", position=3) is not None
    scales = np.divide(context.shape, x.shape)
    if not has_sizes:
        given_scales = context.get("scales", position=2 if context.opset > 10 else 1)
        scales[context.get("axes", slice(None))] = given_scales
    axes = [axis for axis, scale in enumerate(scales) if scale != 1]
    matrices = {
        axis: _build_resize_matrix(context, axis, None if has_sizes else scales[axis])
        for axis in axes
    }
    factors = [context.shape[axis] // x.shape[axis] for axis in axes]
    repeats = (np.eye(x.shape[a]).repeat(n, axis=1) for a, n in zip(axes, factors, strict=True))
    if (
        axes == [2, 3]
        and len(x.shape) == 4
        and all(map(np.array_equal, matrices.values(), repeats))
    ):
        return _upsample_nearest(x, factors)
    for axis, matrix in matrices.items():
        x = linear.multiply_axis(x, axis, matrix)
    return x


def _build_resize_matrix(context: NodeContext, axis: int, scale: float | None) -> np.ndarray:
    length = context.x.shape[axis]
    identity = np.eye(length, dtype=np.float32)[None, :, None]
    constants = {"identity": identity}
    if scale is None:
        constants["sizes"] = np.array(replace_axis_length(identity.shape, 3, context.shape[axis]))
    else:
        constants["scales"] = np.array([1, 1, 1, scale], np.float32)
    names = ["identity", "", *(name * (name in constants) for name in ("scales", "sizes"))]
    node = helper.make_node("Resize", names, ["matrix"])
    ignored = "axes", "keep_aspect_ratio_policy", "scales"
    node.attribute.extend(a for a in context.node.attribute if a.name not in ignored)
    if context.opset < 11:
        legacy_attributes = {"coordinate_transformation_mode": "asymmetric"}
        legacy_attributes["nearest_mode"] = "floor" if context.shape[axis] > length else "ceil"
        node.attribute.extend(helper.make_attribute(*item) for item in legacy_attributes.items())
    output = helper.make_tensor_value_info("matrix", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph([node], "resize", [], [output], weights)
    opsets = [helper.make_opsetid("", max(context.opset, 13))]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
    return open_session(model, optimize=False).run(None, {})[0][0, :, 0]


def _upsample_nearest(x: Tensor, factors: list[int]) -> Tensor:
    """Repeat each pixel of images (n, c, h, w)."""
    shape = (*x.shape[:2], x.shape[2] * factors[0], x.shape[3] * factors[1])
    operation = AffineOperation(
        lambda v: linear.repeat_pixels(v, factors),
        lambda g: [linear.convolve_depthwise(g, np.ones(factors))],
    )
    return Tensor(shape, operation, (x,))


RULES: dict[str, Callable[[NodeContext], Tensor]] = {
    "Concat": lower_concat,
    "DepthToSpace": lower_depth_to_space,
    "Expand": lambda context: linear.broadcast(context.x, context.shape),
    "Flatten": lower_reshape,
    "Gather": lower_gather,
    "Pad": lower_pad,
    "Reshape": lower_reshape,
    "Resize": lower_resize,
    "Slice": lower_slice,
    "SpaceToDepth": lower_space_to_depth,
    "Split": lower_split,
    "Squeeze": lower_reshape,
    "Tile": lower_tile,
    "Transpose": lower_transpose,
    "Unsqueeze": lower_reshape,
    "Upsample": lower_resize,
}
