"""Recent scans and their filter states, for out-of-sequence measurements (OOSM)."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ql_tracker.errors import Diagnostic
from ql_tracker.filtering.buffers import InsertResult, TimeSeriesBuffer
from ql_tracker.gaussian import Array
from ql_tracker.tracking.filter_state import FilterState
from ql_tracker.types import Scan, TrackEstimate

MAX_PENDING_SCANS = 128
"""A scan that still has no pose after this many later ones have arrived is dropped."""
MAX_PROCESSED_SCANS = 1024
RETAINED_WINDOW_COUNT = 3
"""Processed scans are kept for this many reorder windows."""


@dataclass
class BufferedScan:
    """A scan, and the result of processing it most recently."""

    scan: Scan
    """Validated, and stamped on the odometry's clock."""
    sensor_stamp: int
    selection_request: Array | int | None
    arrival_index: int = 0
    state: FilterState | None = None
    estimate: TrackEstimate | None = None
    """Of the selected target."""
    is_published: bool = False
    are_tracks_published: bool = False
    odometry_horizon: int = 0
    """The newest odometry that the result depends on."""
    diagnostic: Diagnostic | None = None
    track_ids: dict[int, int] = field(default_factory=dict)
    """The ID of the track that each candidate index has initiated, so that a replay reuses it."""


class OosmBuffer:
    """Scans in order of stamp, of which the first `processed_count` have been filtered."""

    def __init__(self, initial_state: FilterState) -> None:
        self.processed_count = 0
        self._scans: TimeSeriesBuffer[BufferedScan] = TimeSeriesBuffer()
        self._oldest_state = initial_state
        self._arrival_count = 0

    @property
    def last_processed(self) -> BufferedScan | None:
        """The newest filtered scan."""
        return self._scans.samples[self.processed_count - 1] if self.processed_count else None

    @property
    def pending(self) -> list[BufferedScan]:
        """The scans that wait to be filtered."""
        return self._scans.samples[self.processed_count :]

    @property
    def state(self) -> FilterState:
        """The filter state after `last_processed`."""
        return (self.last_processed and self.last_processed.state) or self._oldest_state

    def add_scan(self, entry: BufferedScan, reorder_window_ns: int) -> InsertResult:
        """Insert `entry`; all later scans become pending again."""
        stamp, newest, oldest = entry.scan.stamp, self.state.stamp, self._oldest_state.stamp
        if (newest is not None and stamp < newest - reorder_window_ns) or (
            oldest is not None and stamp <= oldest
        ):
            return InsertResult.LATE
        if (index := self._scans.insert_sample(stamp, entry)) is None:
            return InsertResult.DUPLICATE
        entry.arrival_index = self._arrival_count = self._arrival_count + 1
        self.processed_count = min(self.processed_count, index)
        return InsertResult.INSERTED

    def rewind_while(self, is_affected: Callable[[BufferedScan], bool]) -> None:
        """Make the newest scans pending again, back to the last one that is not affected."""
        while (last := self.last_processed) and is_affected(last):
            self.processed_count -= 1

    def prune_scans(self, reorder_window_ns: int) -> int:
        """Discard the scans that no message can change. Return how many never had a pose."""
        scans, dropped_count = self._scans, 0
        if last := self.last_processed:
            expiry = last.scan.stamp - RETAINED_WINDOW_COUNT * reorder_window_ns
            while self.processed_count > MAX_PROCESSED_SCANS or (
                self.processed_count > 2 and scans.stamps[0] < expiry
            ):
                entry = scans.pop_sample(0)
                self._oldest_state = entry.state or self._oldest_state
                self.processed_count -= 1
                dropped_count += self._oldest_state.stamp != entry.scan.stamp
        for index in reversed(range(self.processed_count, len(scans.samples))):
            if scans.samples[index].arrival_index <= self._arrival_count - MAX_PENDING_SCANS:
                scans.pop_sample(index)
                dropped_count += 1
        return dropped_count
