"""The timing of the input streams: latency, clock offsets, and stamps that stand still."""

from collections import deque
from typing import NamedTuple

from ql_tracker.filtering.buffers import BUFFER_DURATION_NS
from ql_tracker.types import NANOSECONDS_PER_SECOND

SAMPLE_COUNT = 20
MAX_CAMERA_STAMP_COUNT = 1000
MAX_CAMERA_LAG = 1.0
"""Seconds by which a CameraInfo may trail the odometry before the clocks are suspect."""
MAX_IMAGE_LEAD = 0.2
"""Seconds by which an image may precede the odometry, beyond the odometry's period."""
MAX_ODOMETRY_PERIOD = 10.0
MIN_REPEAT_COUNT = 3
"""This many consecutive messages with a known stamp mean that a clock stands still."""
PERIOD_MARGIN = 1.5


class _Arrival(NamedTuple):
    """How far ahead of the newest odometry an image's stamp was, s."""

    scan_lead: float
    camera_lead: float | None
    """When its CameraInfo arrived, which no detector delays; None if it had none."""
    odometry_period: float


class StreamMonitor:
    """Depends on the order of arrival, so it only gates and diagnoses: it changes no estimate."""

    def __init__(self) -> None:
        self.repeat_counts: dict[str, int] = {}
        """The number of consecutive duplicate stamps, by stream."""
        self._arrivals: deque[_Arrival] = deque(maxlen=SAMPLE_COUNT)
        self._camera_leads: dict[int, float] = {}
        self._scan_stamps: deque[int] = deque(maxlen=SAMPLE_COUNT)

    def record_camera_stamp(self, stamp: int, odometry_stamps: list[int]) -> None:
        """Note the arrival of an image's CameraInfo."""
        if odometry_stamps and stamp not in self._camera_leads:
            self._camera_leads[stamp] = (stamp - odometry_stamps[-1]) / NANOSECONDS_PER_SECOND
            if len(self._camera_leads) > MAX_CAMERA_STAMP_COUNT:
                del self._camera_leads[next(iter(self._camera_leads))]

    def record_scan(self, stamp: int, odometry_stamps: list[int]) -> None:
        """Note the arrival of a scan."""
        self._scan_stamps.append(stamp)
        if stamps := odometry_stamps[-2:]:
            lead = (stamp - stamps[-1]) / NANOSECONDS_PER_SECOND
            period = min((stamps[-1] - stamps[0]) / NANOSECONDS_PER_SECOND, MAX_ODOMETRY_PERIOD)
            period = period or MAX_ODOMETRY_PERIOD
            self._arrivals.append(_Arrival(lead, self._camera_leads.get(stamp), period))

    def record_result(self, stream: str, is_duplicate: bool) -> None:
        """Count the consecutive duplicate stamps of `stream`."""
        self.repeat_counts[stream] = self.repeat_counts.get(stream, 0) + 1 if is_duplicate else 0

    def is_stalled(self, stream: str) -> bool:
        """Return whether the stamps of `stream` stand still."""
        return self.repeat_counts.get(stream, 0) >= MIN_REPEAT_COUNT

    @property
    def has_scans(self) -> bool:
        """Whether a scan has arrived."""
        return bool(self._scan_stamps)

    @property
    def scan_delay(self) -> float:
        """The age, s, that the newest scan usually reaches before the next one arrives."""
        if not self._arrivals:
            return 0.0
        stamps, latency = self._scan_stamps, max(-self._arrivals[-1].scan_lead, 0.0)
        span = abs(stamps[-1] - stamps[0]) / NANOSECONDS_PER_SECOND
        period = span / (len(stamps) - 1) if len(stamps) > 1 else latency
        return min(latency + PERIOD_MARGIN * period, BUFFER_DURATION_NS / NANOSECONDS_PER_SECOND)

    def find_clock_offset(self) -> float | None:
        """Return how far, s, image stamps lead the odometry's, if latency cannot explain it.

        A transient delay is not an offset, so every recent image must show it.
        """
        leads = []
        for scan_lead, camera_lead, period in reversed(self._arrivals):
            lead = scan_lead if camera_lead is None else camera_lead
            max_lag = BUFFER_DURATION_NS / 1e9 if camera_lead is None else MAX_CAMERA_LAG
            if -max_lag < lead < MAX_IMAGE_LEAD + period:
                return None
            leads.append(lead)
        return min(leads, key=abs, default=None)
