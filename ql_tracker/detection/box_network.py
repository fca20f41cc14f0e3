"""A box detector's network at each input size in use, and one inference pass of it."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
import onnx

from ql_tracker.detection.anchors import Size, infer_strides
from ql_tracker.detection.image_network import ImageNetwork, NetworkSettings, select_classes
from ql_tracker.detection.layouts import (
    Boxes,
    compute_bounding_sizes,
    convert_to_rotated_rects,
    infer_layout,
)
from ql_tracker.detection.preprocessing import NetworkInput
from ql_tracker.detection.resizing import fold_constants, get_shapes, resize_network
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network.loading import RUNTIME_ERRORS

NMS_IOU_THRESHOLD = 0.45
"""Non-maximum suppression removes a box whose intersection over union with a better one is more."""
SET_PREDICTION_IOU_THRESHOLD = 0.7
"""The same for a network that removes duplicates itself."""


class InferencePass(NamedTuple):
    """One run of the network on a region of an image."""

    network: ImageNetwork
    network_input: NetworkInput
    output_shape: tuple[int, ...]
    boxes: Boxes
    """After non-maximum suppression, by decreasing score, in input pixels."""

    def get_image_boxes(self) -> tuple[Array, Array]:
        """Return the centers (n, 2) and the axis-aligned sizes (n, 2) in image pixels."""
        pixels = self.network_input.convert_to_image(self.boxes.centers - 0.5)
        return pixels, compute_bounding_sizes(self.boxes) * self.network_input.step


class BoxNetwork:
    """Runs a box detector on image regions, at its own input size or a smaller one."""

    def __init__(
        self, network: ImageNetwork, probe: np.ndarray, settings: NetworkSettings, min_score: float
    ) -> None:
        self._settings, self._min_score, self._network = settings, min_score, network
        self.layout = infer_layout(network, probe, settings.layout)
        self.class_names = network.read_class_names()
        self.classes = select_classes(settings, self.class_names, self.layout.class_count)
        self._iou_threshold = NMS_IOU_THRESHOLD
        self._preprocessor = network.create_preprocessor(is_yolox=bool(self.layout.grid_strides))
        if self.layout.is_set_prediction:
            self._iou_threshold = SET_PREDICTION_IOU_THRESHOLD
            if "RTDETR" in network.metadata.get("head", ""):  # It is trained on stretched images.
                self._preprocessor = replace(self._preprocessor, letterbox=False)
            elif "task" in network.metadata:
                self._remove_postprocessing()
        self.size = network.size
        self.gains = self._preprocessor.gains
        self._networks = {self.size: self._network}

    def get_network(self, size: Size) -> ImageNetwork:
        """Return the network for the smallest supported input of at least `size`."""
        stride = max(infer_strides(self.size, self._row_count) or (64,))
        width, height = np.minimum(np.ceil(np.divide(size, stride)) * stride, self.size).tolist()
        size = int(width), int(height)
        if size not in self._networks:
            self._networks[size] = self._resize_network(size) or self._network
        return self._networks[size]

    def run_pass(self, network: ImageNetwork, image: np.ndarray, corner: Array) -> InferencePass:
        """Detect boxes in `image`, a region whose first pixel is `corner` of the whole image."""
        network_input = replace(self._preprocessor, size=network.size).apply(image)
        origin = network_input.origin - corner / network_input.step
        output = network.run_inference(network_input.tensor)
        boxes = self.layout.decode_boxes(output, network.size, self.classes, self._min_score)
        if self.layout.has_angle:
            rects = convert_to_rotated_rects(boxes)
            kept = cv2.dnn.NMSBoxesRotated(rects, boxes.scores.tolist(), 0.0, self._iou_threshold)
            boxes = boxes.select_boxes(np.array(kept, int))
        else:
            kept = suppress_duplicates(
                boxes.centers, boxes.sizes, boxes.scores, self._iou_threshold
            )
            boxes = boxes.select_boxes(np.array(kept, int))
        return InferencePass(network, network_input._replace(origin=origin), output.shape, boxes)

    def get_label(self, class_id: int) -> str:
        """Return the class's name, or its index if the model stores no names."""
        return self.class_names[class_id] if class_id < len(self.class_names) else str(class_id)

    @cached_property
    def _row_count(self) -> float:
        row_count = self._network.run_probe().shape[2 if self.layout.is_columns_first else 1]
        return row_count if infer_strides(self.size, row_count) else row_count / 3

    @cached_property
    def _folded(self) -> onnx.ModelProto:
        return fold_constants(self._network.network, self._network.input_shape)

    def _extract_output(self, output: str) -> onnx.ModelProto:
        extractor = onnx.utils.Extractor(self._folded)
        return extractor.extract_model([self._folded.graph.input[0].name], [output])

    def _remove_postprocessing(self) -> None:
        """Cut an end-to-end or NMS export at its anchors, which can be resized and propagated."""
        shapes = get_shapes(self._folded)
        for node in reversed(self._folded.graph.node):
            shape = shapes.get(node.output[0], ())
            if (
                node.op_type == "Concat"
                and len(shape) == 3
                and shape[1] >= 4 + len(self.class_names)
                and len(infer_strides(self._network.size, shape[2])) > 1
            ):
                graph = self._extract_output(node.output[0])
                onnx.helper.set_model_props(graph, self._network.metadata)
                self._network = ImageNetwork(graph, self._settings, "")
                self.layout = infer_layout(self._network, self._network.run_probe(), "yolov8")
                del self._folded
                return

    def _resize_network(self, size: Size) -> ImageNetwork | None:
        """Return None for a network that runs only at its own size."""
        cell_count = self._row_count
        if self._network.channels_last or not infer_strides(self.size, cell_count):
            return None
        try:
            graph = resize_network(self._extract_output(self._network.output), size)
            network = ImageNetwork(graph, self._settings, "")
            element_count = network.run_probe().size
        except (InputError, *RUNTIME_ERRORS):
            return None
        ratio = element_count / self._network.run_probe().size
        is_scaled = math.isclose(ratio, math.prod(size) / math.prod(self.size), rel_tol=1e-6)
        return network if is_scaled else None


def suppress_duplicates(centers: Array, sizes: Array, scores: Array, iou: float) -> list[int]:
    """Return the indices that non-maximum suppression keeps, by decreasing score."""
    rects = np.hstack([centers - sizes / 2, sizes]).tolist()
    return np.ravel(cv2.dnn.NMSBoxes(rects, scores.tolist(), 0.0, iou)).astype(int).tolist()
