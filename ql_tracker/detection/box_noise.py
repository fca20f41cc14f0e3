"""Pixel noise propagated to the centers of a detector's boxes, amortized over images."""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ql_tracker.detection.box_network import BoxNetwork, InferencePass
from ql_tracker.detection.image_network import ImageNetwork
from ql_tracker.errors import InputError, InputWarning
from ql_tracker.gaussian import Array
from ql_tracker.network.gradients import Backpropagator

BACKPROPAGATION_COST = 6.0
"""The cost of one refresh, in inference passes of the same input size."""
BUDGET_PER_IMAGE = 0.06
"""The average cost of refreshes per image, in inference passes of the model's own input size."""
MIN_REFRESH_SCORE = 0.15
"""Weaker boxes have large gradients, which would be attributed to their neighbors."""
GRADIENT_CELL_SIDE = 8


@dataclass(eq=False)
class NoiseState:
    """One object's response to pixel noise, which follows its box from image to image."""

    sensitivity: Array | None = None
    """(2, 2): the center's covariance, in squared box lengths, for a noise std of 1."""
    refresh_index: int = -1
    """The index of the image at which its last refresh started."""


@dataclass(eq=False)
class DetectedBox:
    """A box in image pixels, with the pass that found it."""

    pixel: Array
    size: Array
    score: float
    inference_pass: InferencePass
    index: int
    """In `inference_pass.boxes`."""
    noise_state: NoiseState

    @property
    def class_id(self) -> int:
        return int(self.inference_pass.boxes.class_ids[self.index])


class BoxNoisePropagator:
    """Refreshes the sensitivities of many boxes with one backpropagation, in a worker thread.

    A result is collected after a fixed number of images, so the output is deterministic. Only the
    first refresh is waited for.
    """

    def __init__(self, network: BoxNetwork) -> None:
        self._network = network
        self._backpropagators: dict[ImageNetwork, Backpropagator] = {}
        self._executor = ThreadPoolExecutor(1, "noise_propagation")
        self._pending: tuple[Future[Array], list[NoiseState]] | None = None
        self._image_index = self._due_index = 0
        self._is_supported = True
        self.typical_sensitivity: Array | None = None
        """The median of the last refresh, for boxes that have none of their own yet."""

    def compile_network(self, network: ImageNetwork) -> None:
        """Prepare the backpropagation of `network`, or warn once that it is not supported."""
        if self._is_supported and network not in self._backpropagators:
            try:
                self._backpropagators[network] = Backpropagator(
                    network.network, network.output, network.input_shape
                )
            except InputError as error:
                self._is_supported = False
                warn_about_propagation(error)

    def update_sensitivities(self, boxes: Sequence[DetectedBox]) -> None:
        """Collect the refresh that is due, and start the next. `boxes` are by decreasing score."""
        self._image_index += 1
        if self._image_index < self._due_index:
            return
        self._collect_refresh()
        if not boxes:
            return
        min_score = min(MIN_REFRESH_SCORE, boxes[0].score)
        boxes = sorted(
            (box for box in boxes if box.score >= min_score),
            key=lambda box: box.noise_state.refresh_index,
        )
        inference_pass = boxes[0].inference_pass
        self.compile_network(inference_pass.network)
        if not self._is_supported:
            return
        selected = _select_disjoint([box for box in boxes if box.inference_pass is inference_pass])
        for box in selected:
            box.noise_state.refresh_index = self._image_index
        indices = np.array([box.index for box in selected])
        future = self._executor.submit(self._compute_sensitivities, inference_pass, indices)
        self._pending = future, [box.noise_state for box in selected]
        area = math.prod(inference_pass.network.size) / math.prod(self._network.size)
        self._due_index = self._image_index + round(area * BACKPROPAGATION_COST / BUDGET_PER_IMAGE)
        if self.typical_sensitivity is None:
            self._collect_refresh()

    def _collect_refresh(self) -> None:
        if self._pending:
            (future, states), self._pending = self._pending, None
            sensitivities = np.nan_to_num(future.result(), posinf=0, neginf=0)
            for state, sensitivity in zip(states, sensitivities, strict=True):
                state.sensitivity = sensitivity
            self.typical_sensitivity = np.eye(2) * np.median(np.einsum("nii->n", sensitivities)) / 2

    def _compute_sensitivities(self, inference_pass: InferencePass, indices: np.ndarray) -> Array:
        """Backpropagate the sum of the centers, and assign each cell to its nearest box."""
        network, network_input, output_shape, boxes = inference_pass
        boxes = boxes.select_boxes(indices)
        seeds = self._network.layout.build_center_seeds(output_shape, network.size, boxes.rows)
        batch = network.build_batch(network_input.tensor)
        gradients = self._backpropagators[network].compute_gradients(batch, seeds)[:, 0]
        gradients = np.moveaxis(gradients, -1, 1) if network.channels_last else gradients
        (left, top), (right, bottom) = network_input.content  # The padding has no noise.
        gradients = gradients[..., top:bottom, left:right] * self._network.gains[:, None, None]
        products = np.einsum("icyx,jcyx->ijyx", gradients, gradients)
        rows, columns = (np.arange(0, n, GRADIENT_CELL_SIDE) for n in products.shape[2:])
        products = np.add.reduceat(np.add.reduceat(products, columns, axis=3), rows, axis=2)
        cells = np.stack(np.meshgrid(columns + left, rows + top), -1).reshape(-1, 1, 2)
        offsets = np.abs(cells + GRADIENT_CELL_SIDE / 2 - boxes.centers) - boxes.sizes / 2
        nearest = offsets.max(axis=2).argmin(axis=1)
        sums = np.zeros((len(indices), 2, 2))
        np.add.at(sums, nearest, products.reshape(2, 2, -1).transpose(2, 0, 1))
        scales = network_input.step / (boxes.sizes * network_input.step).max(axis=1, keepdims=True)
        return sums * scales[:, :, None] * scales[:, None, :]


def warn_about_propagation(error: InputError) -> None:
    """Warn that a network runs without noise propagation."""
    reason = str(error).partition(":")[0]
    message = f"pixel noise is not propagated, so noise_covariance is zero: {reason}"
    warnings.warn(message, InputWarning, stacklevel=2)


def _select_disjoint(boxes: Sequence[DetectedBox]) -> list[DetectedBox]:
    """Select boxes greedily, so that little of any lies inside another."""
    pixels, sizes = np.array([b.pixel for b in boxes]), np.array([b.size for b in boxes])
    is_free, selected = np.ones(len(boxes), bool), []
    for index, box in enumerate(boxes):
        if is_free[index]:
            selected.append(box)
            overlaps = (sizes + box.size) / 2 - np.abs(pixels - box.pixel)
            is_free &= (overlaps < 0.25 * np.minimum(sizes, box.size)).any(axis=1)
    return selected
