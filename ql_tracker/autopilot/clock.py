"""Translation of an unsynchronized autopilot's stamps to the companion computer's clock."""

from collections import deque

MAX_LEAD_NS, MAX_LATENCY_NS = 20_000_000, 250_000_000
"""Stamps between this far ahead of and behind their arrival count as synchronized."""
MAX_IMAGE_LATENCY_NS = 1_000_000_000
WINDOW_SAMPLE_COUNT = 100
STEP_THRESHOLD_NS = 250_000_000
MAX_SLEW_NS = 20_000
"""Per sample: enough for the drift of two crystals, and too little to disturb a track."""


class ClockTranslator:
    """The offset is the minimum of arrival minus stamp, which has the least transport delay."""

    def __init__(self) -> None:
        self.offset = 0
        """Added to the autopilot's stamps, ns."""
        self._differences: deque[int] = deque(maxlen=WINDOW_SAMPLE_COUNT)
        self._is_enabled = False

    def add_camera_stamp(self, stamp: int, arrival_stamp: int) -> None:
        """Arrival times are used only once the camera is seen to stamp on that same clock."""
        self._is_enabled |= abs(arrival_stamp - stamp) < MAX_IMAGE_LATENCY_NS

    def add_autopilot_stamp(self, stamp: int, arrival_stamp: int) -> None:
        """Update the offset from one odometry message."""
        self._differences.append(arrival_stamp - stamp)
        if not self._is_enabled:
            return
        error = min(self._differences) - self.offset
        if not self.offset and -MAX_LEAD_NS < error < MAX_LATENCY_NS:
            return
        if not self.offset or abs(error) > STEP_THRESHOLD_NS:
            self.offset += error
        else:
            self.offset += min(max(error, -MAX_SLEW_NS), MAX_SLEW_NS)
