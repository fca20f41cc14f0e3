"""The peak memory of compiling and running detectors at 640 × 640, each in a fresh process."""

import multiprocessing
import re
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.markdown import format_table
from ql_tracker.network import ChosenAtRunTime, Propagator, compile_network


def measure_peak_memory(content: bytes, method: str) -> tuple[float, float, float]:
    """Seconds to compile and load, seconds to run, and the most resident megabytes."""
    start = time.process_time()
    model = onnx.load_model_from_string(content)
    run = Propagator(compile_network(model, method, select=ChosenAtRunTime(2)))
    loaded = time.process_time()
    for _ in range(2):
        run(np.random.default_rng(0).random((1, 3, 640, 640)), 0.03, select=[0, 1])
    run_time = (time.process_time() - loaded) / 2
    status = Path("/proc/self/status").read_text()
    return loaded - start, run_time, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def measure() -> None:
    from benchmarks.propagation import resnet, yolo

    rows = []
    for name, model in (
        ("YOLOv8n's layout", yolo.export_network(640)),
        ("ResNet-18", resnet.export_network(640)),
    ):
        for method in ("moments", "sl", "jacobian"):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                metrics = pool.apply(measure_peak_memory, (model.SerializeToString(), method))
            rows.append([name, method, *map(format, metrics, (".1f", ".2f", ".0f"))])
    header = "640 × 640", "Method", "Compile and load (s)", "Run (s)", "Peak memory (MB)"
    print(f"\n{format_table(header, rows)}")
