"""Samples sorted by stamp, whatever their order of arrival. Stamps are in nanoseconds."""

from bisect import bisect_left, bisect_right
from enum import Enum
from typing import Generic, NamedTuple, TypeVar

from ql_tracker.types import NANOSECONDS_PER_SECOND

T = TypeVar("T")

DEFAULT_REORDER_WINDOW_NS = NANOSECONDS_PER_SECOND // 2
MAX_INTERPOLATION_DISTANCE_NS = NANOSECONDS_PER_SECOND // 2
"""A stamp further than this from every sample cannot be interpolated."""
BUFFER_DURATION_NS = 10 * NANOSECONDS_PER_SECOND
MAX_SAMPLE_COUNT = 20_000
MAX_FUTURE_OFFSET_NS = 60 * NANOSECONDS_PER_SECOND
"""The newest sample is discarded as an outlier when the next is older by more than this."""
RESTART_SAMPLE_COUNT = 3
"""This many consecutive late samples with increasing stamps mean that the clock has restarted."""


class InsertResult(Enum):
    """The outcome of adding a sample."""

    INSERTED = "inserted"
    DUPLICATE = "duplicate"
    LATE = "late"
    RESTARTED = "restarted"


class Bracket(NamedTuple):
    """The indices of the samples on either side of a stamp, and the seconds to each."""

    before: int
    after: int
    seconds_since: float
    seconds_until: float

    @property
    def fraction(self) -> float:
        """The interpolation weight of the sample `after`."""
        since = self.seconds_since
        return since / (since + self.seconds_until) if since else 0.0


class TimeSeriesBuffer(Generic[T]):
    """`samples` and their strictly increasing `stamps`."""

    def __init__(self) -> None:
        self.stamps: list[int] = []
        self.samples: list[T] = []
        self._late_samples: list[tuple[int, T]] = []

    def insert_sample(self, stamp: int, sample: T) -> int | None:
        """Insert `sample` in order, and return its index; None if `stamp` is a duplicate."""
        index = bisect_left(self.stamps, stamp)
        if self.stamps[index : index + 1] == [stamp]:
            return None
        self.stamps.insert(index, stamp)
        self.samples.insert(index, sample)
        return index

    def pop_sample(self, index: int) -> T:
        """Remove and return the sample at `index`."""
        del self.stamps[index]
        return self.samples.pop(index)

    def add_sample(
        self, stamp: int, sample: T, reorder_window_ns: int = DEFAULT_REORDER_WINDOW_NS
    ) -> InsertResult:
        """Insert the next sample of a live stream, and discard expired ones."""
        # The reference is the second-newest stamp, so that one outlier cannot make all others late.
        if len(self.stamps) > 1 and stamp < self.stamps[-2] - reorder_window_ns:
            return self._add_late_sample(stamp, sample)
        self._late_samples.clear()
        if self.stamps and self.stamps[-1] > stamp + MAX_FUTURE_OFFSET_NS:
            self.pop_sample(-1)
        if self.insert_sample(stamp, sample) is None:
            return InsertResult.DUPLICATE
        expiry = self.stamps[-3:][0] - BUFFER_DURATION_NS
        if len(self.stamps) > MAX_SAMPLE_COUNT or self.stamps[0] < expiry:
            self.pop_sample(0)
        return InsertResult.INSERTED

    def has_data_at(self, stamp: int) -> bool:
        """Return whether there is a sample at `stamp` or later."""
        return bool(self.stamps) and self.stamps[-1] >= stamp

    def count_until(self, stamp: int) -> int:
        """Return the number of samples at or before `stamp`."""
        return bisect_right(self.stamps, stamp)

    def get_previous_stamp(self, stamp: int) -> int:
        """Return the last stamp whose interpolation does not use the sample at `stamp`."""
        index = bisect_left(self.stamps, stamp)
        return self.stamps[index - 1] if index else stamp - 1

    def find_bracket(self, stamp: int) -> Bracket | None:
        """Return the samples around `stamp`; None outside the buffer or in a gap."""
        before, after = self.count_until(stamp) - 1, bisect_left(self.stamps, stamp)
        if before < 0 or after == len(self.stamps):
            return None
        since, until = stamp - self.stamps[before], self.stamps[after] - stamp
        if min(since, until) > MAX_INTERPOLATION_DISTANCE_NS:
            return None
        return Bracket(
            before, after, since / NANOSECONDS_PER_SECOND, until / NANOSECONDS_PER_SECOND
        )

    def _add_late_sample(self, stamp: int, sample: T) -> InsertResult:
        if self._late_samples and stamp <= self._late_samples[-1][0]:
            self._late_samples.clear()
        self._late_samples.append((stamp, sample))
        if len(self._late_samples) < RESTART_SAMPLE_COUNT:
            return InsertResult.LATE
        self.stamps, self.samples = map(list, zip(*self._late_samples, strict=True))
        self._late_samples.clear()
        return InsertResult.RESTARTED
