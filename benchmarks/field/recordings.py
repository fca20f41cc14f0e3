"""Real trajectories and a real height drift, from public repositories under one directory."""

import cmath
import itertools
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.io import loadmat

from ql_tracker.sim.vehicle_trajectory import TICK_RATE_HZ, VehicleState

MIN_DURATION_S = 31.0
EARTH_RADIUS_M = 6_378_137.0


@cache
def load_car_paths(root: Path) -> list[CubicSpline]:
    """Return the paths of KITTI's recording car, as east + i·north over seconds."""
    paths = []
    for file in sorted(root.glob("OpenTraj/datasets/KITTI/data/oxts/*.txt")):
        latitude, longitude = np.radians(np.loadtxt(file)[::5, :2]).T  # 10 Hz, reduced to 2 Hz.
        points = EARTH_RADIUS_M * (longitude * np.cos(latitude[0]) + 1j * latitude)
        paths.append(CubicSpline(0.5 * np.arange(len(points)), points - points[0]))
    return [path for path in paths if path.x[-1] >= MIN_DURATION_S]


@cache
def load_pedestrian_paths(root: Path) -> list[CubicSpline]:
    """Return ETH's and UCY's pedestrians, longest distance first."""
    paths = []
    for file in sorted(root.glob("OpenTraj/datasets/*/*/obsmat.txt")):
        rows = np.loadtxt(file)
        for identity in np.unique(rows[:, 1]):
            points = rows[rows[:, 1] == identity][:, [2, 4]] @ [1, 1j]
            if 0.4 * (len(points) - 1) >= MIN_DURATION_S:
                paths.append(CubicSpline(0.4 * np.arange(len(points)), points - points[0]))
    return sorted(paths, key=lambda path: -np.abs(np.diff(path(path.x))).sum())


def iter_vehicle_states(path: CubicSpline) -> Iterator[VehicleState]:
    """Yield the state at each tick. The heading is held below 0.5 m/s."""
    times = np.arange(0, path.x[-1], 1 / TICK_RATE_HZ)
    heading = 0.0
    for position, velocity, acceleration in zip(*(path(times, n) for n in range(3)), strict=True):
        heading = cmath.phase(velocity) if abs(velocity) > 0.5 else heading
        yield VehicleState(position, velocity, acceleration, heading)
    yield from itertools.repeat(VehicleState(position, 0j, 0j, heading))


@cache
def load_height_error(root: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return times (s) and an ArduPilot estimator's height minus a total station's (m)."""
    reference = np.loadtxt(
        root / "drone-tracking-datasets/dataset5/pose/fused_pose.txt", skiprows=1
    )
    (directory,) = root.glob("IPA-GTDroneTraj/codes/postprocess/pose/results/*")
    days = loadmat(next(directory.glob("*localtime_ekf.mat")))["track_local_ts_datenum_ekf"][:, 0]
    heights = loadmat(next(directory.glob("*position_ekf.mat")))["track_position_ekf"][:, 2]
    errors = np.interp(reference[:, 0], 86_400 * (days - days[0]), heights) - reference[:, 3]
    return reference[:, 0], errors - errors[0]
