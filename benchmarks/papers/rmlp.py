"""A recurrent perceptron whose weights are the state of an extended Kalman filter."""

from typing import NamedTuple

import numpy as np

from ql_tracker.gaussian import Array, multiply_matrix_vector, transpose

SENSITIVITY_DECAY = 0.5
"""The fraction of the sensitivity carried to the next step; at 1 it diverges."""


class Prediction(NamedTuple):
    """An output (p,), its derivative (p, W) by the weights, and the weights (W,) that gave it."""

    output: Array
    derivative: Array
    weights: Array


class RecurrentPerceptron:
    """h′ = tanh(A·[h, u, 1]) and y = B·[h′, 1]. The weights are A's rows, then B's."""

    def __init__(self, inputs: int, units: int, outputs: int, rng: np.random.Generator) -> None:
        scales = np.repeat([0.3 / np.sqrt(units), 1.0, 1.0], [units, inputs, 1])
        first = scales * rng.standard_normal((units, len(scales)))
        self.weights = np.append(first, np.zeros(outputs * (units + 1)))
        indices = np.arange(len(self.weights))
        self.neurons = [
            indices[: first.size].reshape(units, -1),
            indices[first.size :].reshape(outputs, -1),
        ]
        """For each layer, each neuron's indices into the weights."""
        self._state, self._sensitivity = np.zeros(units), np.zeros((units, first.size))

    def advance(self, inputs: Array) -> Prediction:
        """Advance, carrying the state's derivative forward as real-time recurrent learning does."""
        hidden, last = self.neurons
        first, second, units = self.weights[hidden], self.weights[last], len(hidden)
        layer_input = np.concatenate([self._state, inputs, [1.0]])
        self._state = np.tanh(first @ layer_input)
        preactivation_sensitivity = SENSITIVITY_DECAY * first[:, :units] @ self._sensitivity
        preactivation_sensitivity[np.arange(units)[:, None], hidden] += layer_input
        self._sensitivity = (1 - self._state**2)[:, None] * preactivation_sensitivity
        features = np.append(self._state, 1.0)
        derivative = np.hstack(
            [second[:, :-1] @ self._sensitivity, np.kron(np.eye(len(last)), features)]
        )
        return Prediction(second @ features, derivative, self.weights.copy())


class KalmanTrainer:
    """The weights follow a random walk, and each desired output measures them.

    `decoupled` keeps only the covariances within each neuron, in place of the full (W, W) matrix.
    """

    def __init__(
        self, network: RecurrentPerceptron, decoupled: bool, prior: float, drift: float
    ) -> None:
        self._network, self._drift = network, drift
        self._groups = network.neurons if decoupled else [np.arange(len(network.weights))[None]]
        self._covariances = [
            np.tile(prior * np.eye(g.shape[1]), (len(g), 1, 1)) for g in self._groups
        ]

    def output_covariance(self, prediction: Prediction) -> Array:
        """The covariance (p, p) that the weights' uncertainty gives an output."""
        return self._project(prediction)[1]

    def update_weights(self, prediction: Prediction, desired: Array, noise: Array) -> None:
        """Update from an earlier `prediction`'s `desired` output, with covariance `noise`."""
        weights = self._network.weights
        error = desired - prediction.output - prediction.derivative @ (weights - prediction.weights)
        crosses, output_covariance = self._project(prediction)
        precision = np.linalg.inv(output_covariance + noise)
        root = np.linalg.cholesky(precision)
        for group, covariance, cross in zip(self._groups, self._covariances, crosses, strict=True):
            weights[group] += multiply_matrix_vector(cross, precision @ error)
            half = cross @ root
            covariance -= half @ transpose(half).copy()
            np.einsum("gii->gi", covariance)[:] += self._drift

    def _project(self, prediction: Prediction) -> tuple[list[Array], Array]:
        """PHᵀ (groups, size, p) for each set of groups, and HPHᵀ."""
        jacobians = [prediction.derivative.T[group] for group in self._groups]
        crosses = [p @ h for p, h in zip(self._covariances, jacobians, strict=True)]
        return crosses, sum(
            (transpose(h) @ c).sum(0) for h, c in zip(jacobians, crosses, strict=True)
        )
