"""The command line's options, and the cache of sequences and of the peers' results."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.tracking.run_cache import Split
from ql_tracker.output_files import stage_file

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    directory: Path
    data: Path
    recordings: Path | None
    split: Split
    fraction: float

    def scale_count(self, count: int) -> int:
        return max(1, round(self.fraction * count))

    def load_cached(self, name: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, or its stored result."""
        path = self.directory / f"{name}.pickle"
        if not path.exists():
            value = compute()
            with stage_file(path) as temporary_path:
                temporary_path.write_bytes(pickle.dumps(value))
        return pickle.loads(path.read_bytes())
