"""Compile an ONNX network into one that outputs its mean and covariance under input noise."""

from ql_tracker.network.compiler import METHODS, ChosenAtRunTime, compile_network
from ql_tracker.network.loading import load_network, open_session, save_network
from ql_tracker.network.noise import FactorNoise, FullNoise, ImageNoise, Noise
from ql_tracker.network.propagator import PropagationResult, Propagator

__all__ = [
    "METHODS",
    "ChosenAtRunTime",
    "FactorNoise",
    "FullNoise",
    "ImageNoise",
    "Noise",
    "PropagationResult",
    "Propagator",
    "compile_network",
    "load_network",
    "open_session",
    "save_network",
]
