"""Pretrained single-object trackers: NanoTrack and VitTrack."""

import math
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import onnx
from scipy.special import expit, logit

from ql_tracker.detection.box_tracking.appearance import Match
from ql_tracker.detection.box_tracking.color_model import ColorModel
from ql_tracker.detection.box_tracking.patches import Box, PatchSource
from ql_tracker.detection.image_network import NetworkSettings, open_configured_session
from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network import load_network

SIZE_PENALTY = 0.2
POSITION_WEIGHT, COLOR_WEIGHT = 0.4, 0.3
PRIOR_EXPONENT = 0.25
SIZE_RATE = 0.4
MIN_VOTING_IOU = 0.6
"""The boxes that overlap the best one by more than this are averaged."""
_COLOR_MAP_SIDE = 64


class SiameseNetwork(Protocol):
    """Predicts a box and a score for each cell of a search patch, given a template patch."""

    name: str
    template_side: int
    search_side: int

    def compute_context_length(self, size: Array) -> float:
        """Return the side, px, of the template region of an object of `size`."""

    def encode_template(self, patch: np.ndarray) -> np.ndarray:
        """Return what `predict_boxes` needs of an RGB template patch."""

    def predict_boxes(self, template: np.ndarray, patch: np.ndarray) -> tuple[Array, Array, Array]:
        """Return the scores (n,), the centers (2, n) from the patch's center, and the sizes."""


class NanoTrack:
    """NanoTrack v2 or v3: a backbone, and a head that correlates two of its feature maps."""

    name = "nanotrack"
    template_side, search_side = 127, 255

    def __init__(
        self, backbone: onnx.ModelProto, head: onnx.ModelProto, settings: NetworkSettings
    ) -> None:
        self._backbone = open_configured_session(backbone, settings)
        del backbone.graph.value_info[:]
        for value in (*backbone.graph.input[:1], *backbone.graph.output):
            for index, dimension in enumerate(value.type.tensor_type.shape.dim[2:]):
                dimension.dim_param = f"{value.name}_{index}"
        self._template_backbone = open_configured_session(backbone, settings)
        self._head = open_configured_session(head, settings)
        self._input = self._backbone.get_inputs()[0].name
        self._head_inputs = [value.name for value in self._head.get_inputs()]
        side = self._head.get_outputs()[0].shape[-1]
        self._points = 16.0 * (np.indices((side, side))[::-1].reshape(2, -1) - side // 2)

    def compute_context_length(self, size: Array) -> float:
        return math.sqrt((size + size.sum() / 2).prod())

    def encode_template(self, patch: np.ndarray) -> np.ndarray:
        return self._template_backbone.run(None, {self._input: _build_batch(patch, bgr=True)})[0]

    def predict_boxes(self, template: np.ndarray, patch: np.ndarray) -> tuple[Array, Array, Array]:
        features = self._backbone.run(None, {self._input: _build_batch(patch, bgr=True)})[0]
        feed = dict(zip(self._head_inputs, (template, features), strict=True))
        logits, distances = (output[0] for output in self._head.run(None, feed))
        before, after = distances.reshape(2, 2, -1)
        scores = expit(logits[1] - logits[0]).ravel()
        return scores, self._points + (after - before) / 2, before + after


class VitTrack:
    """OpenCV's VitTrack: one transformer over both patches."""

    name = "vittrack"
    template_side, search_side = 128, 256
    _MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)[:, None, None]
    _STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)[:, None, None]

    def __init__(self, network: onnx.ModelProto, settings: NetworkSettings) -> None:
        self._session = open_configured_session(network, settings)
        self._points = 16.0 * np.indices((16, 16))[::-1].reshape(2, -1) - self.search_side / 2

    def compute_context_length(self, size: Array) -> float:
        return 2 * math.sqrt(size.prod())

    def encode_template(self, patch: np.ndarray) -> np.ndarray:
        return (_build_batch(patch) - self._MEAN) / self._STD

    def predict_boxes(self, template: np.ndarray, patch: np.ndarray) -> tuple[Array, Array, Array]:
        feed = {"template": template, "search": self.encode_template(patch)}
        scores, sizes, offsets = self._session.run(None, feed)
        centers = self._points + 16 * offsets.reshape(2, -1)
        return scores.ravel(), centers, self.search_side * sizes.reshape(2, -1)


def load_siamese_network(directory: Path, settings: NetworkSettings) -> SiameseNetwork:
    """Load the tracker in `directory`; its files are recognized by the shapes of their inputs."""
    networks = {}
    for path in sorted(directory.glob("[!.]*.onnx")):
        network = load_network(path)
        weight_names = {weight.name for weight in network.graph.initializer}
        inputs = (value for value in network.graph.input if value.name not in weight_names)
        shapes = (value.type.tensor_type.shape.dim for value in inputs)
        networks[tuple(shape[-1].dim_value for shape in shapes if shape)] = network
    if (255,) in networks and (8, 16) in networks:
        return NanoTrack(networks[255,], networks[8, 16], settings)
    if (128, 256) in networks:
        return VitTrack(networks[128, 256], settings)
    raise InputError(
        f"the directory {directory} must hold NanoTrack's backbone and head, or VitTrack, "
        "as ONNX files"
    )


class SiameseModel:
    """Ranks a network's boxes by their score, color, displacement and change of size."""

    def __init__(
        self, network: SiameseNetwork, source: PatchSource, box: Box, color_model: ColorModel
    ) -> None:
        self.name, self._network, self._color_model = network.name, network, color_model
        side = network.template_side
        patch = source.extract_patch(box.center, self._compute_step(box), (side, side))
        self._template = network.encode_template(patch)

    def find_match(self, source: PatchSource, box: Box, position_std: float) -> Match:
        step, side = self._compute_step(box), self._network.search_side
        patch = source.extract_patch(box.center, step, (side, side))
        scores, centers, sizes = self._network.predict_boxes(self._template, patch)
        sizes = sizes.clip(1)
        du, dv = np.log(sizes / (box.size / step)[:, None])
        penalties = np.exp(-SIZE_PENALTY * np.expm1(np.abs(du + dv) / 2 + np.abs(du - dv)))
        priors = 1 / (1 + np.square(centers * (step[0] / position_std)).sum(axis=0))
        colors = self._color_model.compute_probabilities(cv2.resize(patch, (_COLOR_MAP_SIDE,) * 2))
        colors = cv2.blur(colors, (0.2 * box.size / step).astype(int).clip(1).tolist())
        u, v = ((centers / side + 0.5) * _COLOR_MAP_SIDE).astype(int).clip(0, _COLOR_MAP_SIDE - 1)
        merits = (1 - POSITION_WEIGHT) * scores * penalties + COLOR_WEIGHT * colors[v, u]
        best = (merits * priors**PRIOR_EXPONENT + POSITION_WEIGHT * priors).argmax()
        weights = _compute_votes(scores, centers, sizes, best)
        center = box.center + centers @ weights * step
        found = Box(center, sizes @ weights * step).clip_to_image(source.size)

        def relocate(patch: np.ndarray) -> Array:
            scores, centers, sizes = self._network.predict_boxes(self._template, patch)
            return (
                box.center + centers @ _compute_votes(scores, centers, sizes.clip(1), best) * step
            )

        def adapt() -> Box:
            rate = SIZE_RATE * float(scores[best] * penalties[best])
            smoothed = Box(found.center, box.size * (found.size / box.size) ** rate)
            return Box(found.center, self._color_model.refine_box(source, smoothed).size)

        score = float(logit(np.clip(scores[best] * penalties[best], 0.02, 0.98)))
        return Match(found, score, patch, step, 1.0, center, relocate, adapt)

    def _compute_step(self, box: Box) -> Array:
        length = self._network.compute_context_length(box.size)
        return np.full(2, length / self._network.template_side)


def _compute_votes(scores: Array, centers: Array, sizes: Array, index: np.intp) -> Array:
    """Return the weights (n,) that average the boxes which overlap the one at `index`."""
    lows, highs = centers - sizes / 2, centers + sizes / 2
    sides = np.minimum(highs, highs[:, index, None]) - np.maximum(lows, lows[:, index, None])
    intersections, areas = sides.clip(0).prod(axis=0), sizes.prod(axis=0)
    ious = intersections / (areas + areas[index] - intersections)
    weights = (ious - MIN_VOTING_IOU).clip(0) * (scores**2 + 1e-9)
    return weights / weights.sum()


def _build_batch(patch: np.ndarray, *, bgr: bool = False) -> np.ndarray:
    planes = cv2.split(patch)
    return np.array([planes[::-1] if bgr else planes], np.float32)
