"""Read, write and run ONNX files."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from ql_tracker.errors import InputError
from ql_tracker.output_files import stage_file

RUNTIME_ERRORS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.InvalidProtobuf,
    runtime.NotImplemented,
    runtime.RuntimeException,
)
"""ONNX Runtime's model errors, which share no base class but Exception."""


def load_network(path: str | Path) -> onnx.ModelProto:
    """Load a model, including its external data files."""
    path = Path(path)
    try:
        content = path.read_bytes()
        if content.startswith(b"version https://git-lfs"):
            raise InputError(f"{path} is a Git LFS pointer, not a network: run `git lfs pull`")
        model = onnx.load_model_from_string(content)
        if not model.graph.output or not model.opset_import:
            raise DecodeError
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path} is truncated, or is not an ONNX file") from None
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"cannot read the weights of {path}: {format_error(error)}") from None
    for tensor in _iter_tensors(model):
        try:
            onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{path} is corrupt: the data of tensor {tensor.name!r} does not match "
                f"its type and shape {tuple(tensor.dims)}"
            ) from None
    return model


def list_external_data(path: Path) -> list[Path]:
    """List the external data files of a model that `load_network` accepts."""
    model = onnx.load_model_from_string(path.read_bytes())
    entries = (entry for tensor in _iter_tensors(model) for entry in tensor.external_data)
    return sorted({path.parent / entry.value for entry in entries if entry.key == "location"})


def _iter_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    yield from (a.t for node in model.graph.node for a in node.attribute if a.HasField("t"))


def save_network(model: onnx.ModelProto, path: Path) -> None:
    """Write a model atomically."""
    with stage_file(path) as staging_path:
        staging_path.write_bytes(model.SerializeToString())


def open_session(
    model: onnx.ModelProto,
    optimize: bool = True,
    thread_count: int = 1,
    provider: str = "CPUExecutionProvider",
) -> onnxruntime.InferenceSession:
    """Create an inference session whose worker threads, if any, do not spin between calls."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = thread_count, 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=[provider]
        )
    except RUNTIME_ERRORS as error:
        raise InputError(f"ONNX Runtime cannot load the network: {format_error(error)}") from None


def format_error(error: Exception) -> str:
    """Return the error's message on one line."""
    return " ".join(str(error).split())
