"""Each command in its own process, on a small and a large input."""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch

from benchmarks.export import export
from benchmarks.markdown import format_table
from benchmarks.perceptron import perceptron
from benchmarks.propagation import yolo
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

RUN_SCRIPT = Path(__file__).parents[2] / "run"
COMMANDS = (
    ("`ql-tracker --help`", "ql-tracker --help"),
    ("`./run true`, warm", f"{RUN_SCRIPT} true"),
    ("`./run`, warm: a flight of 20 s", f"{RUN_SCRIPT}"),
    ("Python: import and make a `Detector` and a `Tracker`", f"{sys.executable} start.py"),
    ("`simulate`, paper: 200 frames", "ql-tracker simulate --scenario paper --seed 21 --out a"),
    ("the same, 2,000", "ql-tracker simulate --scenario paper --seed 21 --episodes 10 --out a"),
    ("`simulate`, aerial: 600 frames", "ql-tracker simulate --seed 21 --out a"),
    ("the same, `hard`", "ql-tracker simulate --conditions hard --seed 21 --out a"),
    ("the same, `steady`, with `--bag`", "ql-tracker simulate --seed 21 --out a --bag bag"),
    ("`replay`: that bag", "ql-tracker replay bag --out b"),
    ("`compile`: 100-64-64-4", "ql-tracker compile small.onnx c.onnx"),
    ("`compile`: YOLOv8n's layout, 640×640", "ql-tracker compile large.onnx c.onnx --select 0,1"),
    ("`check`: 100-64-64-4", "ql-tracker check small.onnx small.npy --noise-std 0.1 --out d"),
    (
        "`check`: YOLOv8n's layout, 160×160",
        "ql-tracker check middle.onnx middle.npy --noise-std 0.03 --out d",
    ),
    ("`calibrate`: 30 frames", "ql-tracker calibrate aerial --frames 30 --out e.onnx"),
    ("`calibrate`: 300 frames", "ql-tracker calibrate aerial --frames 300 --out e.onnx"),
    ("`train --frames`: 300, `--effort 0.2`", "ql-tracker train --frames 300 --effort 0.2"),
    ("`train --target`", "ql-tracker train --target car.png --ground ground.png"),
)
STARTUP_SCRIPT = """
from ql_tracker.detection.detector import Detector
from ql_tracker.tracking.tracker import Tracker
Detector(), Tracker()
"""


def write_inputs(directory: Path) -> None:
    """Write the commands' inputs."""
    rng = np.random.default_rng(21)
    (directory / "start.py").write_text(STARTUP_SCRIPT)
    small = export(perceptron((100, 64, 64, 4), [torch.nn.ReLU] * 2), [100])
    for name, model in (
        ("small", small),
        ("middle", yolo.export(160)),
        ("large", yolo.export(640)),
    ):
        onnx.save(model, directory / f"{name}.onnx")
    np.save(directory / "small.npy", rng.random((1, 100), np.float32))
    np.save(directory / "middle.npy", rng.random((1, 3, 160, 160), np.float32))
    simulation = Simulation(SimulatorSettings(seed=22))
    cv2.imwrite(str(directory / "ground.png"), simulation.ground.image[..., ::-1])
    car = simulation.scenario.create_target_sprite().image * [1, 1, 1, 255]
    cv2.imwrite(str(directory / "car.png"), car[..., [2, 1, 0, 3]].astype(np.uint8))
    for count in (30, 300):
        (frames := directory / str(count)).mkdir()
        for index, frame in enumerate(itertools.islice(simulation.iter_frames(), 0, 3 * count, 3)):
            cv2.imwrite(str(frames / f"{index:03}.jpg"), frame.image[..., ::-1])
            box = np.append(frame.pixel + 0.5, [48, 48]) / (640, 480, 640, 480)
            (frames / f"{index:03}.txt").write_text(" ".join(map(str, [0, *box])))


def time_command(command: str, directory: Path) -> float:
    start = time.perf_counter()
    process = subprocess.run(command, shell=True, cwd=directory, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command} failed: {process.stderr[-1000:]}")
    return time.perf_counter() - start


def measure() -> str:
    with tempfile.TemporaryDirectory() as name:
        write_inputs(directory := Path(name))
        rows = [[title, f"{time_command(command, directory):.1f}"] for title, command in COMMANDS]
    return format_table(["Command", "Seconds"], rows)
