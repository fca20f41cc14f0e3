"""Output decoders of single-stage networks: a point or a heat map."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import special

from ql_tracker.detection.image_network import ImageNetwork
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array

POINT_STD_FRACTION = 0.02
"""Default std of a point, as a fraction of the network's input size."""
BOX_GRID_CHANNEL_COUNTS = (25, 75, 84, 85, 125, 144, 255, 425)
"""The channel counts of undecoded YOLO heads for the 20 VOC and the 80 COCO classes."""


class DecodedOutput(NamedTuple):
    """One detection in a network's output, in input pixels."""

    pixel: Array
    logit: float
    predicted_std: float
    elements: np.ndarray
    """(k,) flat indices of the output's elements that determine `pixel`."""
    jacobian: Array
    """(2, k): the derivative of `pixel` with respect to them."""


def infer_head_type(shape: tuple[int, ...]) -> str:
    """Infer the head type from the output's shape."""
    if np.prod(shape) == 2:
        return "point"
    return "heat_map" if len(shape) == 4 else "boxes"


def infer_point_units(point: np.ndarray, requested_units: str) -> str:
    """Validate a point output, and infer its units from its magnitude if they are `auto`."""
    if point.size != 2:
        raise InputError(f"a point is 2 numbers, but the model's output has shape {point.shape}")
    if requested_units == "auto" and np.abs(point).max() < 2:
        raise InputError(
            "the point's units are ambiguous: set network.point_units to pixels, 0..1 or -1..1"
        )
    return "pixels" if requested_units == "auto" else requested_units


def decode_point(output: Array, input_size: Array, units: str) -> DecodedOutput:
    """Decode the (u, v) of `output`, for an input of (width, height) `input_size`."""
    gain, origin = {
        "pixels": (np.ones(2), np.zeros(2)),
        "0..1": (input_size, np.full(2, -0.5)),
        "-1..1": (input_size / 2, (input_size - 1) / 2),
    }[units]
    pixel, predicted_std = origin + gain * output.ravel(), POINT_STD_FRACTION * input_size.max()
    return DecodedOutput(pixel, compute_logit(1), predicted_std, np.arange(2), np.diag(gain))


def validate_heatmap(network: ImageNetwork, probe: np.ndarray) -> int:
    """Return a heat map's class count. Raises `InputError` for a grid of undecoded boxes."""
    prefix = f"the model's output of shape {probe.shape} has no known layout"
    if probe.ndim not in (3, 4):
        raise InputError(f"{prefix}: a heat map has 3 or 4 axes")
    maps = _split_heatmaps(probe, network.channels_last)
    strides = np.divide(network.size, maps.shape[:0:-1])
    if abs(network.size[0] / strides[1] - maps.shape[2]) > 2 + 0.03 * maps.shape[2]:
        raise InputError(f"{prefix}: a heat map has the aspect ratio of the input")
    producers = {name: node for node in network.network.graph.node for name in node.output}
    node = producers.get(network.output)
    while node is not None and node.op_type in ("Transpose", "Identity", "Cast"):
        node = producers.get(node.input[0])
    is_concatenated = node is not None and node.op_type == "Concat"
    has_levels = sum(len(shape) == 4 for shape in network.output_shapes.values()) > 1
    is_coarse = strides.min() >= 8
    if len(maps) >= 5 and (
        is_concatenated or len(maps) in BOX_GRID_CHANNEL_COUNTS or (has_levels and is_coarse)
    ):
        raise InputError(
            f"{prefix}: its channels are undecoded boxes, not a heat map for each class. "
            "Export the model with its box decoding"
        )
    return len(maps)


def _split_heatmaps(output: np.ndarray, channels_last: bool) -> np.ndarray:
    if output.ndim == 3:
        return output
    return np.moveaxis(output[0], -1, 0) if channels_last else output[0]


def decode_heatmap(
    output: Array,
    input_size: Array,
    class_id: int,
    channels_last: bool,
    min_score: float,
    max_count: int,
) -> list[DecodedOutput]:
    """Decode the local maxima of a heat map, with parabolic subpixel interpolation.

    The map holds each cell's probability, or their log-odds, or a distribution that sums to 1.
    """
    index = _split_heatmaps(np.arange(output.size).reshape(output.shape), channels_last)[class_id]
    heatmap = output.ravel()[index]
    has_logits = heatmap.min() < -0.5 or heatmap.max() > 1.5
    mass = (
        cv2.boxFilter(heatmap, -1, (5, 5), normalize=False)
        if abs(heatmap.sum() - 1) < 1e-4
        else heatmap
    )
    cell = input_size / heatmap.shape[::-1]
    rows, columns = np.nonzero(heatmap >= cv2.dilate(heatmap, np.ones((3, 3))))
    index = np.pad(index, 1, mode="reflect")  # A peak on the border then has no offset.
    decoded: list[DecodedOutput] = []
    for best in np.argsort(-heatmap[rows, columns])[:max_count]:
        row, column = rows[best], columns[best]
        elements = np.stack([index[row + 1, column : column + 3], index[row : row + 3, column + 1]])
        before, top, after = output.ravel()[elements].T
        curvature = np.maximum(2 * top - before - after, 1e-9)
        shift = (after - before) / (2 * curvature)
        slopes = (
            np.stack([shift - 0.5, -2 * shift, shift + 0.5], axis=1) * (cell / curvature)[:, None]
        )
        jacobian = (np.eye(2)[:, :, None] * slopes).reshape(2, 6)
        pixel = (np.array([column, row]) + shift + 0.5) * cell - 0.5
        logit = top[0] if has_logits else compute_logit(mass[row, column])
        if logit < compute_logit(min_score):
            break
        if all(np.hypot(*((pixel - other.pixel) / cell)) > 1.5 for other in decoded):
            decoded.append(DecodedOutput(pixel, logit, cell.max() / 2, elements.ravel(), jacobian))
    return decoded


def compute_logit(probability: float) -> float:
    """Return the log-odds of a probability, limited to ±9.2."""
    return float(special.logit(min(max(probability, 1e-4), 1 - 1e-4)))
