"""Separates frames that the transport loses from those that a slow detector skips."""

from collections import deque
from typing import Any

from ql_tracker.errors import Cause, Diagnostic
from ql_tracker.ros.transport import select_profile

WINDOW_S = 3.0
"""The shortest window over which rates are measured."""


def get_transport_hint(rmw_name: str, is_reliable: bool) -> str:
    """Return the remedies for lost images that apply to this middleware and publisher."""
    remedies = [] if is_reliable else ["make the driver reliable"]
    if "fastrtps" in rmw_name or "fastdds" in rmw_name:
        variable, path = select_profile()
        remedies.append(f"start the driver with {variable}={path}")
    elif "cyclonedds" in rmw_name:
        remedies.append("raise net.core.rmem_max and Cyclone DDS's SocketReceiveBufferSize")
    return ", or ".join([*remedies, "compress the images"])


class FrameRateMonitor:
    """Counts the frames that a `CameraInfo` announces, and those processed. Times are seconds."""

    def __init__(self, now: float) -> None:
        self._announcements: deque[tuple[float, int]] = deque(maxlen=1000)
        self._durations: deque[tuple[float, float]] = deque(maxlen=1000)
        self._last_image_time = now
        self._image_count = 0

    def record_camera_info(self, now: float, stamp: int) -> None:
        """Record that the driver has sent a frame with this `stamp`."""
        self._announcements.append((now, stamp))

    def record_image(self, start_time: float, end_time: float) -> None:
        """Record that the detector has processed a frame."""
        self._durations.append((end_time, end_time - start_time))
        self._last_image_time = end_time
        self._image_count += 1

    def get_diagnostics(
        self, now: float, topic: str, hint: str
    ) -> tuple[Diagnostic | None, dict[str, Any]]:
        """Return the problem, if any, and the values behind it."""
        window = max(WINDOW_S, 3 * self._durations[-1][1] if self._durations else 0)
        sent_count = len({stamp for time, stamp in self._announcements if now - time < window})
        durations = [duration for time, duration in self._durations if now - time < window]
        mean_duration = sum(durations) / max(len(durations), 1)
        values = {
            "images": self._image_count,
            "images a second": round(len(durations) / window, 1),
            "milliseconds an image": round(mean_duration * 1e3, 1),
        }
        counts = f"{len(durations)} of the last {sent_count} images on {topic}"
        problem = None
        # A slow detector also delays the announcements, so its own load decides first.
        if sent_count >= 5 and len(durations) < 0.8 * sent_count:
            if sent_count * mean_duration > 0.7 * window:
                problem = Diagnostic(
                    Cause.DETECTOR, f"the detector is behind, and had time for {counts}"
                )
            else:
                problem = Diagnostic(
                    Cause.FRAME_LOSS, f"the transport loses frames: {counts} arrived; {hint}"
                )
        elif not durations:
            silence = f"no images on {topic} for {now - self._last_image_time:.0f} s"
            problem = Diagnostic(
                Cause.MISSING_INPUT, f"{silence}; if the driver is sending, {hint}"
            )
        return problem, values
