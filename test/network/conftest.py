import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from ql_tracker.network import open_session


@pytest.fixture
def build_network(rng):
    """Make a model from `x` to `y` out of ONNX's text form. A tuple stands for random weights."""

    def build_model(body, shape, opset=18, **weights):
        size = ",".join(map(str, shape))
        model = onnx.parser.parse_model(
            f'<ir_version: 9, opset_import: ["": {opset}]> g (float[{size}] x) => (y) {{ {body} }}'
        )
        for name, value in weights.items():
            if isinstance(value, tuple):
                value = rng.standard_normal(value) / np.sqrt(max(value) if len(value) < 3 else 9)
            value = np.asarray(value)
            value = value.astype(np.float32) if value.dtype.kind == "f" else value
            model.graph.initializer.append(numpy_helper.from_array(value, name))
        return model

    return build_model


@pytest.fixture
def run_network():
    """Run a model on each of a stack of inputs, and flatten the results."""

    def run(model, inputs):
        session = open_session(model)
        return np.array([session.run(None, {"x": np.float32(x)})[0].ravel() for x in inputs], float)

    return run
