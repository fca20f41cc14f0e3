"""The flights of each case, rendered at 15 Hz."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.field.stress_cases import STRESS_CASES
from benchmarks.tracking.run_cache import RunCache, Split, load_tracker_settings
from ql_tracker.evaluation.simulated_run import SimulatedRun
from ql_tracker.sim.odometry import RECEIVERS
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.tracking.settings import TrackerSettings

FRAME_STRIDE = 2
CASES = (*RECEIVERS, "landing", *STRESS_CASES)


@dataclass(frozen=True)
class FieldRuns:
    """`recordings` contains the public repositories that three stress cases read."""

    cache: RunCache
    split: Split
    recordings: Path | None = None
    fraction: float = 1.0
    """Of the full number of flights."""

    def create_simulation(self, case: str, index: int) -> Simulation:
        """Return flight `index` of `case`. No two flights share a random stream.

        Any eight consecutive flights cover both pitches, both grounds and both receivers.
        """
        scenario = "landing" if case == "landing" else "aerial"
        settings = SimulatorSettings(
            scenario,
            "field",
            self.split.seed + 100 * (1 + CASES.index(case)),
            self.cache.get_photo(self.split) if (index + index // 2 + index // 4) % 2 else "",
            receiver=case if case in RECEIVERS else list(RECEIVERS)[index % 2],
            pitch=55 if index // 2 % 2 and scenario == "aerial" else 90,
        )
        simulation = STRESS_CASES.get(case, Simulation)(settings, index)
        simulation.root = self.recordings
        return simulation

    def load_run(self, case: str, index: int) -> SimulatedRun:
        return self.cache.load_run(
            f"field-{case}", self.create_simulation(case, index), FRAME_STRIDE
        )


def load_nominal_settings(run: SimulatedRun, **changes: object) -> TrackerSettings:
    """Return the shipped configuration with the flight's nominal mount and odometry accuracy."""
    nominal = run.simulation.get_nominal_parameters()
    return load_tracker_settings(run.simulation.settings.scenario, **(nominal | changes))
