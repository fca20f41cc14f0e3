"""`sensor_msgs/NavSatFix` as a global position and as a report of accuracy."""

import math
from typing import Any

from ql_tracker.autopilot.accuracy import GnssAccuracy
from ql_tracker.autopilot.events import GlobalPosition
from ql_tracker.messages.fields import read_stamp

COVARIANCE_TYPE_DIAGONAL_KNOWN = 2
"""Lower types are unknown, or derived from the dilution of precision, which RTK does not change."""


def read_fix(message: Any) -> list[GlobalPosition]:
    """Return the message's position, unless it has no fix."""
    if message.status.status < 0 or math.isnan(message.latitude + message.longitude):
        return []
    variance = float(message.position_covariance[0])
    is_reported = message.position_covariance_type and 0 < variance < math.inf
    return [
        GlobalPosition(
            read_stamp(message),
            message.latitude,
            message.longitude,
            message.altitude,
            variance=variance if is_reported else 0.0,
        )
    ]


def report_accuracy(message: Any, accuracy: GnssAccuracy) -> None:
    """Pass the message's accuracy to `accuracy`, unless it has no fix."""
    if message.status.status >= 0:
        is_known = message.position_covariance_type >= COVARIANCE_TYPE_DIAGONAL_KNOWN
        east, north, up = (max(float(v), 0) * is_known for v in message.position_covariance[::4])
        accuracy.add_report(math.sqrt(max(east, north)), math.sqrt(up))
