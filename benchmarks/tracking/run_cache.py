"""Rendered and detected flights, cached on disk. Delete the cache after changing the detector."""

import pickle
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.output_files import stage_file
from ql_tracker.settings import CONFIG_DIRECTORY, apply_overrides, read_parameters
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings


@dataclass(frozen=True)
class Split:
    """A seed and a ground photo that serve one purpose. Training uses seeds from 1,000,000."""

    seed: int
    photo: str


TUNING = Split(500_000, "aukerman.jpg")
EVALUATION = Split(1, "caliterra_9409.jpg")


def load_tracker_settings(scenario: str, **changes: object) -> TrackerSettings:
    """Return the scenario's shipped configuration; `a__b=1` overrides the parameter `a.b`."""
    values = {name.replace("__", "."): value for name, value in changes.items()}
    shipped = read_parameters(CONFIG_DIRECTORY / f"{scenario}.yaml", "fusion")
    return apply_overrides(TrackerSettings(), shipped | values)


def create_detector(scenario: str, **changes: object) -> Detector:
    """Return the scenario's shipped detector, with `changes` to its parameters."""
    shipped = read_parameters(CONFIG_DIRECTORY / f"{scenario}.yaml", "detector")
    return Detector(apply_overrides(DetectorSettings(), shipped | changes))


@dataclass(frozen=True)
class RunCache:
    """`data` contains ground/; the scans are stored under `directory`."""

    data: Path
    directory: Path

    def load_run(
        self, name: str, simulation: Simulation, stride: int = 1, **detector_changes: object
    ) -> SimulatedRun:
        """Return the run of every `stride`-th frame, rendering it unless `name` is cached."""
        path = (
            self.directory / f"{name}-{simulation.settings.seed}" / f"{simulation.episode}.pickle"
        )
        if path.exists():
            run = SimulatedRun.from_ground_truth(simulation, stride)
            return replace(run, scans=pickle.loads(path.read_bytes()))
        detector = create_detector(simulation.settings.scenario, **detector_changes)
        run = SimulatedRun.from_detector(simulation, detector.detect, stride=stride)
        with stage_file(path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(run.scans))
        return run

    def load_runs(
        self, scenario: str, conditions: str, split: Split, count: int, **detector_changes: object
    ) -> list[SimulatedRun]:
        """Return `count` runs; odd episodes are over the split's photo, except in `paper`."""
        name = "-".join([scenario, conditions, *map(str, detector_changes.values())])
        runs = []
        for episode in tqdm(range(count), name, leave=False, disable=None):
            photo = self.get_photo(split) if episode % 2 and scenario != "paper" else ""
            simulation = Simulation(
                SimulatorSettings(scenario, conditions, split.seed, photo), episode
            )
            runs.append(self.load_run(name, simulation, **detector_changes))
        return runs

    def get_photo(self, split: Split) -> str:
        return str(self.data / "ground" / split.photo)
