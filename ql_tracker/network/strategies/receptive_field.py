"""Evaluate a network's last convolutions only on the selected outputs' receptive fields."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto

from ql_tracker.network.graph import Value
from ql_tracker.network.linear import LayoutOperation
from ql_tracker.network.program import AffineOperation, Program, Tensor
from ql_tracker.network.strategies.problem import PropagationProblem


def crop_to_receptive_field(problem: PropagationProblem) -> PropagationProblem:
    """Crop the last layers to one window per output, if that at least halves their size.

    A window that would cross the image border is shifted inside. The layers' own padding is then
    correct at the border, and elsewhere its error does not reach the selected element.
    """
    last, layout_tensors = problem.program.output, list[Tensor]()
    while isinstance(last.operation, LayoutOperation):
        last, layout_tensors = last.inputs[0], [last, *layout_tensors]
    if problem.output_indices is None or len(last.shape) != 4 or last.shape[0] != 1:
        return problem
    (_, channels, height, width), count = last.shape, problem.output_count
    start, layers, radius = last, list[Tensor](), 0
    while (layer_radius := start.operation.radius) is not None and len(start.inputs) == 1:
        side = 2 * (radius + layer_radius) + 1
        if side > min(height, width) or 2 * count * side * side > height * width:
            break
        start, layers, radius = start.inputs[0], [start, *layers], radius + layer_radius
    if not radius:
        return problem

    graph, side = problem.input_mean.graph, 2 * radius + 1
    coordinates = graph.add_constant(np.indices(last.shape, float)[1:])
    for tensor in layout_tensors:
        coordinates = tensor.operation.apply(coordinates)
    channel, row, column = (
        problem.select_outputs(coordinates).slice(0, n, n + 1).T for n in range(3)
    )
    top, left = (
        (center - radius).map("Clip", 0, length - side)
        for center, length in ((row, height), (column, width))
    )

    def encode_indices(indices: Value, size: int) -> Value:
        return graph.encode_one_hot(indices.map("Cast", to=TensorProto.INT64), size)

    span = np.arange(side, dtype=float)
    windows = _crop_windows(
        start, encode_indices(top + span, height), encode_indices(left + span, width), count
    )
    for layer in layers:
        windows = Tensor((count, layer.shape[1], side, side), layer.operation, (windows,))
    window_indices = (channel * side + row - top) * side + column - left
    selection = encode_indices(window_indices, channels * side * side).reshape(1, count, -1)
    shape = windows.shape
    operation = AffineOperation(
        lambda v: (v.reshape(v.shape[0], count, -1) * selection).reduce("Sum", 2).flatten_rows(),
        lambda g: [(g.reshape(-1, count, 1) * selection).reshape(-1, *shape)],
    )
    return replace(
        problem, program=Program(Tensor((count,), operation, (windows,))), output_indices=None
    )


def _crop_windows(x: Tensor, rows: Value, columns: Value, count: int) -> Tensor:
    """Windows (k, c, s, s) of an image (1, c, h, w), by one-hot `rows` (k·s, h) and `columns`."""
    (_, channels, height, width), side = x.shape, rows.shape[0] // count
    columns = columns.reshape(count, side, width)

    def jvp(images: Value) -> Value:
        strips = (rows @ images.reshape(-1, height, width)).reshape(-1, count, side, width)
        return (
            (strips @ columns.T).reshape(-1, channels, count, side, side).transpose(0, 2, 1, 3, 4)
        )

    def vjp(gradients: Value) -> list[Value]:
        strips = gradients.transpose(0, 2, 1, 3, 4).reshape(-1, count, side, side) @ columns
        return [(rows.T @ strips.reshape(-1, count * side, width)).reshape(-1, *x.shape)]

    return Tensor((count, channels, side, side), AffineOperation(jvp, vjp), (x,))
