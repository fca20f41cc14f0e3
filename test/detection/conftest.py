"""An analytic box detector of red and blue discs, exported in each layout without PyTorch."""

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.settings import apply_overrides

STRIDES, KERNEL_SIDE, DISC_RADIUS = (8, 16, 32), 32, 6
CLASS_NAMES = "{0: 'red disc', 1: 'blue disc'}"


class GraphBuilder:
    def __init__(self):
        self.nodes, self.weights = [], []

    def add_node(self, operator, *inputs, output_count=1, **attributes):
        names = [x if isinstance(x, str) else self.add_weight(x) for x in inputs]
        outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_weight(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        self.weights.append(numpy_helper.from_array(value, f"weight_{len(self.weights)}"))
        return self.weights[-1].name


def build_disc_network(layout, side):
    """Return a network whose anchors give the centroid of the color in a 32 px window."""
    builder = GraphBuilder()
    add = builder.add_node
    mixing = np.array([[1.0, -1, 0], [0, -1, 1]])
    mixing = mixing[:, ::-1] / 255 if layout == "yolox" else mixing
    colors = add("Relu", add("Conv", "images", mixing[..., None, None], [-0.25, -0.25]))
    y, x = np.indices((KERNEL_SIDE, KERNEL_SIDE)) - (KERNEL_SIDE - 1) / 2
    bump = np.exp(-(x**2 + y**2) / 72)
    kernels = np.array([[x, x], [y, y], [x * 0 + 1] * 2, [bump, 0 * x], [0 * x, bump]])
    repeat_count = 3 if layout == "yolov5" else 1
    levels, anchors, strides = [], [], []
    for stride in STRIDES:
        pads = [(KERNEL_SIDE - stride) // 2] * 4
        bias = [0, 0, 1e-3, *[0.0 if stride == 8 else -100.0] * 2]
        level = add("Conv", colors, kernels, bias, strides=[stride] * 2, pads=pads)
        levels += [add("Reshape", level, [1, 5, (side // stride) ** 2])] * repeat_count
        anchors += [np.indices((side // stride,) * 2)[::-1].reshape(2, -1) * stride] * repeat_count
        strides += [np.full((side // stride) ** 2, float(stride))] * repeat_count
    anchors, strides = np.hstack(anchors)[None] * 1.0, np.hstack(strides)
    moments, mass, bumps = add(
        "Split", add("Concat", *levels, axis=2), [2, 1, 2], axis=1, output_count=3
    )
    offsets = add("Add", add("Div", moments, mass), strides / 2)
    centers = add("Add", offsets, anchors)
    sizes = add("Add", add("Mul", centers, 0.0), 2.0 * DISC_RADIUS)
    scores = add("Sigmoid", add("Sub", add("Mul", bumps, 0.4), 10.0))
    objectness = add("ReduceMax", scores, axes=[1])
    extras = add("Sub", add("Mul", mass, 0.0), 7.0)
    corners = [add(operator, centers, float(DISC_RADIUS)) for operator in ("Sub", "Add")]
    columns = {
        "yolov5": [centers, sizes, objectness, scores],
        "yolox": [
            add("Div", offsets, strides),
            add("Log", add("Div", sizes, strides)),
            objectness,
            scores,
        ],
        "normalized": [add("Div", centers, side * 1.0), add("Div", sizes, side * 1.0), scores],
        "obb": [centers, sizes, scores, add("Add", extras, 7 + np.pi / 4)],
        "segment": [centers, sizes, scores, *[extras] * 32],
        "pose": [centers, sizes, scores, centers, extras],
        "end_to_end": [*corners, scores],
    }.get(layout.replace("rtdetr", "normalized"), [centers, sizes, scores])
    output = add("Concat", *columns, axis=1)
    if layout in ("yolov5", "yolox", "transposed", "end_to_end", "rtdetr"):
        output = add("Transpose", output, perm=[0, 2, 1])
    if layout in ("end_to_end", "rtdetr"):
        class_ids = add("Cast", add("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
        tail = add("Transpose", add("Concat", objectness, class_ids, axis=1), perm=[0, 2, 1])
        rows = add("Concat", add("Slice", output, [0], [4], [2]), tail, axis=2)
        _, indices = add("TopK", add("Reshape", objectness, [-1]), [50], output_count=2)
        output = add("Gather", rows, indices, axis=1)
    if layout == "quantized":
        output = add("DequantizeLinear", *add("DynamicQuantizeLinear", scores, output_count=3))
        output = add("Concat", centers, sizes, output, axis=1)
    graph = helper.make_graph(
        builder.nodes,
        layout,
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, side, side))],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        builder.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


@pytest.fixture
def save_disc_network(tmp_path):
    def save(layout="yolov8", has_metadata=True, side=128):
        network = build_disc_network(layout, side)
        metadata = {"names": CLASS_NAMES}
        if layout not in ("yolov5", "yolox", "transposed"):
            metadata["task"] = layout if layout in ("obb", "segment", "pose") else "detect"
            metadata["head"] = "RTDETRDecoder" if layout == "rtdetr" else "Detect"
        helper.set_model_props(network, metadata if has_metadata else {})
        onnx.save(network, tmp_path / f"{layout}.onnx")
        return str(tmp_path / f"{layout}.onnx")

    return save


@pytest.fixture
def create_detector():
    return lambda model, values=(): Detector(apply_overrides(DetectorSettings(model), dict(values)))


@pytest.fixture
def render_discs():
    def render(size, red=(), blue=(), radius=DISC_RADIUS):
        """Return a float32 image of discs on a gray texture."""
        texture = np.random.default_rng(1).uniform(0.35, 0.55, size[::-1]).astype(np.float32)
        image = np.dstack([cv2.blur(texture, (5, 5))] * 3)
        v, u = np.indices(size[::-1], np.float32)
        for centers, color in ((red, (0.9, 0.1, 0.1)), (blue, (0.1, 0.1, 0.9))):
            for x, y in centers:
                alpha = (radius + 0.5 - np.hypot(u - x, v - y)).clip(0, 1)[..., None]
                image += alpha * (np.float32(color) - image)
        return image

    return render
