"""Backpropagate weighted sums of a network's outputs to its input."""

from collections.abc import Sequence

import numpy as np
import onnx

from ql_tracker.network import rules
from ql_tracker.network.graph import Graph
from ql_tracker.network.loading import open_session
from ql_tracker.network.rules.context import MaxPoolMode
from ql_tracker.network.tracing import extract_output_graph, trace_network


class Backpropagator:
    """Computes vector-Jacobian products of one output. Raises `InputError` if it cannot."""

    def __init__(
        self,
        model: onnx.ModelProto,
        output: str | None = None,
        shape: Sequence[int] | None = None,
        seed_count: int = 2,
    ) -> None:
        traced = trace_network(extract_output_graph(model, output), shape, rules.RULES)
        program, graph = rules.lower_trace(traced, MaxPoolMode.EXACT), Graph()
        source, target = program.source, program.output
        point = graph.add_input("point", source.shape).reshape(1, *source.shape)
        maps = program.differentiate_operations(program.evaluate(point))
        gradients = {}
        for index in range(seed_count):  # One pass at a time needs less memory than a batch.
            seed = graph.add_input(f"seed_{index}", (1, target.size)).reshape(1, *target.shape)
            gradient = program.vjp(maps, {target: seed})[source]
            gradients[f"gradient_{index}"] = gradient.flatten_rows()
        self._session = open_session(graph.build_model(gradients))
        self._shape = source.shape

    def compute_gradients(self, point: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """Return the gradient at `point` of each seed's dot product with the output.

        `seeds` is (seed_count, *output shape), and the result is (seed_count, *input shape).
        """
        feed = {f"seed_{i}": seed.reshape(1, -1).astype(np.float32) for i, seed in enumerate(seeds)}
        feed["point"] = point.reshape(self._shape).astype(np.float32, copy=False)
        return np.reshape(self._session.run(None, feed), (len(seeds), *self._shape))
