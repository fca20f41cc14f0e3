"""One lowering rule per ONNX operator, which rewrites it as differentiable operations."""

from typing import Any

from ql_tracker.network.program import Program, Tensor
from ql_tracker.network.rules import layers, layout, normalization, pointwise, pooling
from ql_tracker.network.rules.context import MaxPoolMode, NodeContext
from ql_tracker.network.tracing import Trace

RULES = layers.RULES | layout.RULES | normalization.RULES | pointwise.RULES | pooling.RULES


def lower_trace(trace: Trace, max_pool_mode: MaxPoolMode) -> Program:
    """Apply the rules to every node."""
    tensors: dict[str, Any] = {"": None, trace.input: Tensor(trace.shapes[trace.input])}
    tensors |= trace.constants
    for node in trace.nodes:
        inputs = [tensors[name] for name in node.input]
        for index, name in enumerate(node.output):
            if name in trace.shapes:
                context = NodeContext(
                    node, inputs, index, trace.shapes[name], trace.opset, max_pool_mode
                )
                if 0 in context.shape:
                    raise context.build_error("to an empty tensor")
                tensors[name] = RULES[node.op_type](context)
                if tensors[name].shape != context.shape:
                    raise context.build_error("with these attributes")
    return Program(tensors[trace.output])
