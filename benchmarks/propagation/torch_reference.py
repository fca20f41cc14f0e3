"""The measured networks as PyTorch modules, which is what distprop needs."""

import onnx
import torch
from torch.nn import functional

from ql_tracker.network.rules import RULES
from ql_tracker.network.rules.context import MaxPoolMode, NodeContext
from ql_tracker.network.rules.window import read_window
from ql_tracker.network.tracing import extract_output_graph, trace_network


def _convolve(
    context: NodeContext, x: torch.Tensor, weights: torch.Tensor, bias=None
) -> torch.Tensor:
    window = read_window(context, x.shape, context.shape, weights.shape[2:])
    geometry = window.strides.tolist(), window.pad_before.tolist(), window.dilations.tolist()
    return functional.conv2d(x, weights, bias, *geometry, context.get("group", 1))


def _pool(context: NodeContext, x: torch.Tensor) -> torch.Tensor:
    window = read_window(context, x.shape, context.shape, context.get("kernel_shape"))
    geometry = window.kernel.tolist(), window.strides.tolist(), window.pad_before.tolist()
    return functional.max_pool2d(x, *geometry)


OPERATORS = {
    "Add": lambda context, a, b: a + b,
    "Concat": lambda context, *parts: torch.cat(parts, context.get("axis")),
    "Conv": _convolve,
    "Gemm": lambda context, x, w, b: torch.addmm(b, x, w.T if context.get("transB") else w),
    "GlobalAveragePool": lambda context, x: x.mean((2, 3), keepdim=True),
    "LeakyRelu": lambda context, x: functional.leaky_relu(x, context.get("alpha", 0.01)),
    "MatMul": lambda context, a, b: a @ b,
    "MaxPool": _pool,
    "Relu": lambda context, x: x.relu(),
    "Resize": lambda context, x, *rest: functional.interpolate(x, context.shape[2:]),
    "Sigmoid": lambda context, x: x.sigmoid(),
    "Transpose": lambda context, x: x.permute(context.get("perm")),
} | dict.fromkeys(
    ("Cast", "Dropout", "Flatten", "Identity", "Reshape"),
    lambda context, x, *_: x.reshape(context.shape),
)


class TorchReference(torch.nn.Module):
    """Gives the elements `output_indices` (1, k) of a network's flattened output."""

    def __init__(self, model: onnx.ModelProto, output: str | None) -> None:
        super().__init__()
        self.traced = traced = trace_network(extract_output_graph(model, output), None, RULES)
        self.constants = {k: torch.tensor(v).float() for k, v in traced.constants.items()}
        self.calls = [
            NodeContext(node, [], 0, traced.shapes[node.output[0]], traced.opset, MaxPoolMode.EXACT)
            for node in traced.nodes
        ]
        self.output_indices = [0, 1]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {self.traced.input: x, **self.constants}
        for context in self.calls:
            inputs = (values[name] for name in context.node.input if name)
            values[context.node.output[0]] = OPERATORS[context.node.op_type](context, *inputs)
        return values[self.traced.output].reshape(1, -1)[:, self.output_indices]
