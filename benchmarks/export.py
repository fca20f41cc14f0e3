"""From PyTorch to ONNX."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch


def export_module(
    net: torch.nn.Module, shape: Sequence[int], dynamic_batch: bool = True
) -> onnx.ModelProto:
    """The network from `x` (batch, *shape) to `y`."""
    file, batch = io.BytesIO(), {"x": {0: "batch"}, "y": {0: "batch"}} if dynamic_batch else None
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": batch}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net.eval(), (torch.zeros(1, *shape),), file, dynamo=False, **names)
    return onnx.load_model_from_string(file.getvalue())
