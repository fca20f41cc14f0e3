"""The paper's measurement model: an auxiliary network that predicts the detector's output."""

from functools import lru_cache

import numpy as np

from ql_tracker.errors import InputError
from ql_tracker.filtering.linearization import ZERO_COVARIANCE, LinearizedModel
from ql_tracker.gaussian import Gaussian, transpose
from ql_tracker.network import FullNoise, Propagator, compile_network, load_network
from ql_tracker.settings import resolve_model_path
from ql_tracker.tracking.error_propagation import TrackGeometry
from ql_tracker.tracking.layout import TrackLayout
from ql_tracker.tracking.measurements import MeasurementSet

INPUT_SIZE = 6


class LearnedMeasurementModel:
    """A network from the drone's and target's (x, y) and the drone's velocity to a pixel."""

    def __init__(self, name: str, layout: TrackLayout) -> None:
        self._propagate, self._layout = _compile_model(name), layout
        self._input_matrix = layout.build_selection_matrix(
            "drone_xy", "target_xy", "drone_velocity"
        )

    def linearize(
        self, states: Gaussian, geometry: TrackGeometry, measurements: MeasurementSet
    ) -> LinearizedModel:
        """Apply the paper's Eqs. 32–34, and convert to normalized image coordinates."""
        inputs = states.transform(self._input_matrix)
        batch_shape = inputs.mean.shape[:-1]
        pixels, cross = np.zeros((*batch_shape, 2)), np.zeros((*batch_shape, INPUT_SIZE, 2))
        for index in np.ndindex(batch_shape):
            mean, covariance = inputs.select_batch(index)
            pixels[index], _, cross[index] = self._propagate(mean, input_covariance=covariance)
        points, undistortion = measurements.camera.linearize_undistortion(pixels)
        jacobian = undistortion @ transpose(np.linalg.solve(inputs.covariance, cross))
        return LinearizedModel(
            points + states.mean[..., self._layout.detector_bias],
            jacobian @ self._input_matrix + self._layout.bias_matrix,
            ZERO_COVARIANCE,
        )


@lru_cache(1)
def _compile_model(name: str) -> Propagator:
    network = load_network(resolve_model_path(name))
    propagate = Propagator(compile_network(network, "sl", noise=FullNoise(), cross_covariance=True))
    shape = propagate(np.zeros(INPUT_SIZE), input_covariance=np.eye(INPUT_SIZE)).mean.shape
    if shape != (2,):
        raise InputError(f"detection.network {name} must output a pixel of shape (2,); got {shape}")
    return propagate
