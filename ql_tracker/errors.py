"""The exception and the warning for invalid input, and the causes that diagnostics count."""

import re
from enum import Enum
from typing import NamedTuple


class Cause(str, Enum):
    """Why an input was rejected, or why there is no position. The values are stable keys."""

    INVALID_INPUT = "invalid input"
    MISSING_INPUT = "missing input"
    WRONG_TYPE = "wrong message type"
    MULTIPLE_SOURCES = "multiple sources"
    FRAME_MISMATCH = "frame mismatch"
    FRAME_CONVENTION = "frame convention"
    ODOMETRY_OUTLIER = "odometry outlier"
    NO_CALIBRATION = "no calibration"
    INVALID_CALIBRATION = "invalid calibration"
    STALE_TRANSFORM = "stale transform"
    UNKNOWN_MOUNT = "unknown mount"
    CONFIGURATION = "configuration"
    FRAME_LOSS = "frame loss"
    DAMAGED_RECORDING = "damaged recording"
    OUTPUT_WITHHELD = "output withheld"
    INTERRUPTED = "interrupted"
    NO_POSE = "no pose"
    NO_GROUND = "no ground"
    NO_TARGET = "no target"
    CLOCK_OFFSET = "clock offset"
    STALLED_CLOCK = "stalled clock"
    CONTRADICTION = "contradiction"
    NON_FINITE = "non-finite estimate"
    TRACK_LIMIT = "track limit"
    DETECTOR = "detector"
    INTERNAL_ERROR = "internal error"


class Diagnostic(NamedTuple):
    """A problem: its cause, and one line with the topic, the value and the remedy."""

    cause: Cause
    message: str

    @property
    def key(self) -> tuple[Cause, str]:
        """Equal for diagnostics that differ only in their numbers."""
        return self.cause, re.sub(r"(?<![\w/])-?\d[\d.e+-]*", "", self.message)


class InputError(Exception):
    """Invalid input. The message is one line that names the cause; no traceback is shown."""

    def __init__(self, message: str, cause: Cause = Cause.INVALID_INPUT) -> None:
        super().__init__(message)
        self.cause = cause


class InputWarning(UserWarning):
    """Input that is valid but probably unintended. Commands and nodes print it as one line."""
