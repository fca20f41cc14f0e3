"""Input noise models. Each is scaled by the run-time input `noise_std`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from ql_tracker.errors import InputError
from ql_tracker.gaussian import Array
from ql_tracker.network import linear
from ql_tracker.network.graph import Graph, Shape, Value

MAX_FULL_COVARIANCE_SIZE = 2048


class NoiseOperator(NamedTuple):
    """Graph operations for noise with covariance Σ (n, n) at `noise_std` = 1.

    `apply_covariance` multiplies rows (b, n) by Σ. `apply_covariance_root` maps standard normal
    rows (b, `rank`) to noise samples (b, n).
    """

    apply_covariance: Callable[[Value], Value]
    apply_covariance_root: Callable[[Value], Value]
    rank: int


@dataclass(frozen=True)
class ImageNoise:
    """Stationary noise, independent between channels; by default white.

    An element's standard deviation is noise_std · `channel_std` · √variance_map. The fraction
    `correlated` of its variance is white noise blurred by a Gaussian of `blur` pixels. With
    `variance_map` the graph takes an input of that name, shaped like the network's. `image_shape`
    is (h, w), (c, h, w) or (h, w, c), for a network that takes its image flattened.
    """

    correlated: float = 0.0
    blur: float = 0.0
    channel_std: Sequence[float] | None = None
    variance_map: bool = False
    image_shape: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.correlated <= 1:
            raise InputError(f"correlated must be in 0..1; got {self.correlated}")
        if not 0 <= self.blur <= 100 or (self.correlated > 0) > (self.blur > 0):
            raise InputError(f"correlated noise needs a blur in (0, 100] px; got {self.blur}")
        if self.channel_std is not None and not all(0 <= s < np.inf for s in self.channel_std):
            raise InputError(f"channel_std must be finite and >= 0; got {self.channel_std}")

    def build_operator(self, graph: Graph, shape: Shape) -> NoiseOperator:
        size, scale = math.prod(shape), self._get_channel_scale(shape)
        amplitude: Value | Array = scale
        if self.variance_map:
            amplitude = graph.add_input("variance_map", shape).reshape(1, -1).map("Sqrt") * scale

        def apply_covariance(rows: Value) -> Value:
            rows = rows * amplitude
            if self.correlated:
                blurred = self._apply_correlation(
                    rows, shape, 1.0, linear.multiply_value_axis
                ).flatten_rows()
                rows = rows * (1 - self.correlated) + blurred * self.correlated
            return rows * amplitude

        def apply_covariance_root(standard_normal: Value) -> Value:
            if self.correlated:
                halves = standard_normal.slice(1, 0, size), standard_normal.slice(1, size, 2 * size)
                standard_normal = self._mix_components(*halves, shape, linear.multiply_value_axis)
            return standard_normal * amplitude

        return NoiseOperator(
            apply_covariance, apply_covariance_root, size * (2 if self.correlated else 1)
        )

    def sample(self, rng: np.random.Generator, count: int, shape: Shape) -> Array:
        """Draw samples (count, *shape) at `noise_std` = 1, without the variance map."""
        draws = rng.standard_normal((count, math.prod(shape)), np.float32)
        if self.correlated:
            draws = self._mix_components(
                draws, rng.standard_normal(draws.shape), shape, _multiply_array_axis
            )
        return (draws * self._get_channel_scale(shape)).astype(np.float32).reshape(count, *shape)

    def _mix_components(
        self, white: Any, other: Any, shape: Shape, multiply_axis: Callable[..., Any]
    ) -> Any:
        """The noise (b, n) from two independent sets of standard normal rows."""
        blurred = self._apply_correlation(other, shape, 0.5, multiply_axis).reshape(*white.shape)
        return white * math.sqrt(1 - self.correlated) + blurred * math.sqrt(self.correlated)

    def _apply_correlation(
        self, rows: Any, shape: Shape, power: float, multiply_axis: Callable[..., Any]
    ) -> Any:
        """Multiply rows (b, n) by a power of the blurred component's separable correlation."""
        image, _, axes = infer_image_layout(shape, self.image_shape)
        rows = rows.reshape(-1, *image)
        for axis in axes:
            variances, eigenvectors = np.linalg.eigh(self._build_correlation(image[axis]))
            rows = multiply_axis(
                rows, axis + 1, eigenvectors * variances.clip(0) ** power @ eigenvectors.T
            )
        return rows

    def _build_correlation(self, length: int) -> Array:
        """The correlation (length, length) along one axis of blurred white noise."""
        kernel_radius = math.ceil(5 * self.blur)
        kernel = np.exp(-0.5 * (np.arange(-kernel_radius, kernel_radius + 1) / self.blur) ** 2)
        by_distance = np.pad(np.correlate(kernel, kernel, "full")[2 * kernel_radius :], (0, length))
        indices = np.arange(length)
        return by_distance[abs(indices[:, None] - indices)] / by_distance[0]

    def _get_channel_scale(self, shape: Shape) -> Array:
        if self.channel_std is None:
            return np.ones((), np.float32)
        image, channels, _ = infer_image_layout(shape, self.image_shape)
        if len(self.channel_std) != image[channels]:
            given_count = len(self.channel_std)
            raise InputError(f"the input has {image[channels]} channels; got {given_count} stds")
        column = np.reshape(self.channel_std, (-1,) + (1,) * (2 - channels)).astype(float)
        return np.broadcast_to(column, image).reshape(1, -1)


@dataclass(frozen=True)
class FullNoise:
    """Any covariance, as the run-time input `input_covariance` (n, n)."""

    def build_operator(self, graph: Graph, shape: Shape) -> NoiseOperator:
        size = math.prod(shape)
        if size > MAX_FULL_COVARIANCE_SIZE:
            raise InputError(f"FullNoise supports {MAX_FULL_COVARIANCE_SIZE} inputs; got {size}")
        covariance = graph.add_input("input_covariance", (size, size))
        return NoiseOperator(
            lambda rows: rows @ covariance,
            lambda z: z @ compute_matrix_square_root(covariance),
            size,
        )


@dataclass(frozen=True)
class FactorNoise:
    """The covariance F Fᵀ, with F as the run-time input `input_factor` (n, `rank`)."""

    rank: int

    def build_operator(self, graph: Graph, shape: Shape) -> NoiseOperator:
        if self.rank < 1:
            raise InputError(f"rank must be at least 1; got {self.rank}")
        factor = graph.add_input("input_factor", (math.prod(shape), self.rank))
        return NoiseOperator(
            lambda rows: rows @ factor @ factor.T, lambda z: z @ factor.T, self.rank
        )


Noise = ImageNoise | FullNoise | FactorNoise


def infer_image_layout(shape: Shape, image_shape: Sequence[int] | None) -> tuple[Shape, int, Shape]:
    """Return the input's 3-axis image shape, its channel axis, and its row and column axes."""
    image = tuple(image_shape or shape[-3:])
    if image_shape is None and len(shape) < 3:
        raise InputError(f"the input {shape} is flattened: set image_shape (--image-shape)")
    if math.prod(image) != math.prod(shape) or not 2 <= len(image) <= 3 or min(image) < 1:
        raise InputError(f"image_shape {image} does not match the input shape {shape}")
    image = (1, *image)[-3:]
    return (image, 2, (0, 1)) if image[2] <= 4 < image[0] else (image, 0, (1, 2))


def _multiply_array_axis(rows: Array, axis: int, matrix: Array) -> Array:
    return np.moveaxis(np.moveaxis(rows, axis, -1) @ matrix, -1, axis)


def compute_matrix_square_root(covariance: Value) -> Value:
    """The symmetric root of a covariance (n, n) by Newton–Schulz: ONNX has no Cholesky."""
    graph, size = covariance.graph, covariance.shape[0]
    trace = (covariance * np.eye(size)).reduce("Sum", 0, 1)
    # The jitter keeps rounding from making an eigenvalue negative, which would diverge.
    root = covariance / (trace + 1e-30) + 1e-6 * np.eye(size)
    root, inverse, identity, half = (
        value.map("Cast", to=TensorProto.DOUBLE)
        for value in (root, *map(graph.add_constant, (np.eye(size), 1.5 * np.eye(size), 0.5)))
    )
    for _ in range(18):
        correction = identity - inverse @ root * half
        root, inverse = root @ correction, correction @ inverse
    return root.map("Cast", to=TensorProto.FLOAT) * trace.map("Relu").map("Sqrt")
