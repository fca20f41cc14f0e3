"""Track ground targets from a drone, with a consistent covariance.

`__all__` is the public Python API. Each name is imported on first use, so that a node loads only
the libraries that it needs.
"""

import importlib
import os
from typing import Any

# ONNX Runtime's official builds send telemetry unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_PUBLIC_NAMES = {
    "detection.detector": ("Detector", "DetectorSettings"),
    "errors": ("InputError",),
    "fleet.fleet": ("Fleet",),
    "gaussian": ("Gaussian",),
    "geometry.camera": ("Camera",),
    "geometry.pose": ("Pose",),
    "network": ("Propagator", "compile_network", "load_network"),
    "sim.simulation": ("Simulation", "SimulatorSettings"),
    "tracking.settings": ("TrackerSettings",),
    "tracking.smoother": ("smooth_estimates",),
    "tracking.tracker": ("Tracker",),
    "types": ("Candidate", "GroundFeatures", "Odometry", "Scan", "TrackEstimate", "TrackState"),
}
_MODULE_OF_NAME = {name: module for module, names in _PUBLIC_NAMES.items() for name in names}

__all__ = sorted(_MODULE_OF_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF_NAME[name]}"), name)
