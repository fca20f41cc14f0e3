"""The input and output types of every propagation strategy."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array
from ql_tracker.network.graph import Value
from ql_tracker.network.noise import NoiseOperator
from ql_tracker.network.program import Program

MAX_BATCH_ELEMENTS = 2**23
"""The maximum number of elements of one batched tensor."""
MAX_STORED_ELEMENTS = 2**21
"""The maximum number of random constants stored in a compiled model."""


class OutputMoments(NamedTuple):
    """The selected outputs' mean (1, k), covariance (k, k) and covariance (k, n) with the input."""

    mean: Value
    covariance: Value
    cross_covariance: Value


@dataclass(frozen=True)
class PropagationProblem:
    """Propagate `noise` · `noise_std` about `input_mean` (1, *S) to `output_indices` (k,)."""

    program: Program
    input_mean: Value
    noise_std: Value
    noise: NoiseOperator
    output_indices: Value | None

    @property
    def output_count(self) -> int:
        return (
            self.program.output.size
            if self.output_indices is None
            else self.output_indices.shape[0]
        )

    def select_outputs(self, outputs: Value) -> Value:
        """The selected columns (b, k) of a batch of outputs."""
        return (
            outputs.flatten_rows()
            if self.output_indices is None
            else outputs.flatten_rows().take(1, self.output_indices)
        )

    def build_output_seeds(self) -> Value:
        """The gradient (k, *shape) of each selected element with respect to the full output."""
        graph, output = self.input_mean.graph, self.program.output
        all_indices = graph.add_constant(np.arange(output.size))
        output_indices = (
            all_indices if self.output_indices is None else all_indices.take(0, self.output_indices)
        )
        return graph.encode_one_hot(output_indices, output.size).reshape(-1, *output.shape)

    def transform_samples(self, standard_normal: Array) -> Value:
        """Map standard normal rows (b, rank) to noise (b, *S) at `noise_std` = 1."""
        noise = self.noise.apply_covariance_root(
            self.input_mean.graph.add_constant(standard_normal)
        )
        return noise.reshape(-1, *self.input_mean.shape[1:])

    def generate_samples(self, count: int) -> list[Value]:
        """`count` fixed noise samples at `noise_std` = 1, in batches (b, *S).

        Above MAX_STORED_ELEMENTS they are sliding windows of one random row, with a fixed
        permutation and sign pattern so that a convolution does not see shifted copies.
        """
        rank, graph = self.noise.rank, self.input_mean.graph
        if count * rank <= MAX_STORED_ELEMENTS:
            standard_normal = generate_directions(count, rank, centered=True)
            return [
                self.transform_samples(standard_normal[batch])
                for batch in self.split_batches(count)
            ]
        rng = np.random.default_rng(0)
        # The run-time factor of one keeps ONNX Runtime from constant-folding the windows.
        row = graph.add_constant(rng.standard_normal((1, rank + count))) * (
            self.noise_std * 0.0 + 1.0
        )
        signs, order = rng.choice([-1.0, 1.0], rank), rng.permutation(rank)
        windows = [row.slice(1, start, start + rank) for start in range(count)]
        batches = (
            graph.concat(windows[batch], 0).take(1, order) * signs
            for batch in self.split_batches(count)
        )
        return [
            self.noise.apply_covariance_root(rows).reshape(-1, *self.input_mean.shape[1:])
            for rows in batches
        ]

    def apply_covariance(self, rows: Value) -> Value:
        """Rows (b, n) times the input's covariance."""
        return self.noise.apply_covariance(rows) * (self.noise_std * self.noise_std)

    def split_batches(self, count: int, max_elements: int = MAX_BATCH_ELEMENTS) -> list[slice]:
        """Split `count` rows into batches in which no tensor exceeds `max_elements`."""
        size = max(max_elements // self.program.max_tensor_size, 1)
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def generate_directions(count: int, rank: int, centered: bool = False) -> Array:
    """Fixed rows (count, rank) with approximately standard normal entries.

    They are whitened along the shorter axis, so that few rows cover the space evenly. If `centered`
    and `count` > `rank`, their mean is zero.
    """
    if count == rank:
        return np.sqrt(rank) * np.eye(rank)
    samples = np.random.default_rng(0).standard_normal((count, rank))
    if centered and count > rank:
        samples -= samples.mean(0)
    wide = samples if count < rank else samples.T
    factor = np.linalg.cholesky(wide @ wide.T / wide.shape[1])
    wide = np.linalg.inv(factor) @ wide
    return wide if count < rank else wide.T
