"""The Monte Carlo reference for propagation: samples of the unmodified network."""

from collections.abc import Sequence

import numpy as np
import onnx

from ql_tracker.gaussian import Array, Gaussian
from ql_tracker.network import ImageNoise, open_session
from ql_tracker.network.tracing import extract_output_graph, resolve_input_shape

PILOT_SAMPLE_COUNT = 200
"""Samples that select the noisiest outputs, independent of those that measure the error."""


class ReferenceNetwork:
    """One tensor of a network, as a function from an input of `shape` to a flat array."""

    def __init__(
        self, model: onnx.ModelProto, output: str | None = None, shape: Sequence[int] | None = None
    ) -> None:
        part = extract_output_graph(model, output)
        source = part.graph.input[0]
        self.name, self.shape = source.name, resolve_input_shape(source, shape)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
        self.session = open_session(part)

    def __call__(self, x: Array) -> Array:
        if self.dtype.kind in "iu":
            x = x.round().clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return self.session.run(None, {self.name: x.astype(self.dtype, copy=False)})[0].ravel()

    def sample_outputs(
        self,
        x: Array,
        noise_std: float,
        noise: ImageNoise,
        count: int,
        rng: np.random.Generator,
        output_indices: Array | slice = slice(None),
    ) -> Array:
        """The `output_indices` outputs (count, k) for noisy copies of x."""
        batch = max(2**18 // x.size, 1)
        sizes = (min(batch, count - done) for done in range(0, count, batch))
        draws = (x + noise_std * noise.sample(rng, size, self.shape) for size in sizes)
        return np.array([self(noisy)[output_indices] for part in draws for noisy in part], float)

    def find_noisiest_outputs(
        self, x: Array, noise_std: float, noise: ImageNoise, rng: np.random.Generator
    ) -> Array:
        """The flat indices of the two outputs that vary most."""
        return np.argsort(
            -self.sample_outputs(x, noise_std, noise, PILOT_SAMPLE_COUNT, rng).var(0), kind="stable"
        )[:2].copy()


def fit_gaussian(samples: Array) -> Gaussian:
    """The moments of samples (count, k)."""
    return Gaussian(samples.mean(0), np.atleast_2d(np.cov(samples.T)))


def compute_covariance_error(estimate: Gaussian, truth: Gaussian) -> float:
    """The relative error in the Frobenius norm."""
    return _compute_relative_norm(
        estimate.covariance - truth.covariance, np.linalg.norm(truth.covariance)
    )


def compute_mean_error(estimate: Gaussian, truth: Gaussian) -> float:
    """The distance between the means, in units of the true root-mean-square deviation."""
    return _compute_relative_norm(estimate.mean - truth.mean, np.sqrt(np.trace(truth.covariance)))


def _compute_relative_norm(difference: Array, scale: float | np.floating) -> float:
    return float(np.linalg.norm(difference) / max(float(scale), 1e-30))
