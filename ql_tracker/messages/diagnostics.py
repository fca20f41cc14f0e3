"""The diagnostics that the nodes publish and `replay` reports."""

import time
from collections import Counter
from dataclasses import dataclass

from ql_tracker.errors import Cause, Diagnostic, InputError

ACTIVE_DURATION_S = 3.0
"""A recorded problem is reported as current for this long."""
MAX_ENTRY_COUNT = 200


@dataclass
class _Entry:
    diagnostic: Diagnostic
    count: int = 0


class DiagnosticLog:
    """Counts problems by cause, and keeps the latest message of each kind."""

    def __init__(self) -> None:
        self.counts: Counter[Cause] = Counter()
        self.warnings: list[Diagnostic] = []
        """Problems that last as long as the run, and withhold no position."""
        self._entries: dict[tuple[Cause, str], _Entry] = {}
        self._latest: Diagnostic | None = None
        self._latest_time = 0.0

    def record(self, diagnostic: Diagnostic, is_current: bool = True) -> None:
        """Count one occurrence of a problem; without `is_current`, `get_current` ignores it."""
        self.counts[diagnostic.cause] += 1
        if is_current:
            self._latest, self._latest_time = diagnostic, time.monotonic()
        key = diagnostic.key if len(self._entries) < MAX_ENTRY_COUNT else (diagnostic.cause, "")
        entry = self._entries.setdefault(key, _Entry(diagnostic))
        entry.diagnostic, entry.count = diagnostic, entry.count + 1

    def record_error(self, topic: str, error: Exception) -> None:
        """Count a message on `topic` that was rejected with `error`."""
        cause = error.cause if isinstance(error, InputError) else Cause.INTERNAL_ERROR
        self.record(Diagnostic(cause, f"{topic}: {error}"))

    def add_warning(self, cause: Cause, message: str) -> None:
        """Add a lasting problem, once."""
        warning = Diagnostic(cause, message)
        if len(self.warnings) < MAX_ENTRY_COUNT and all(
            w.key != warning.key for w in self.warnings
        ):
            self.warnings.append(warning)

    def get_current(self) -> Diagnostic | None:
        """Return the latest problem, if it occurred within `ACTIVE_DURATION_S`."""
        return self._latest if time.monotonic() - self._latest_time < ACTIVE_DURATION_S else None

    def summarize(self) -> list[str]:
        """Return one line for each kind of problem, the most frequent first, then the warnings."""
        entries = sorted(self._entries.values(), key=lambda entry: -entry.count)
        lines = [
            f"{e.diagnostic.message} ({e.diagnostic.cause.value}, {e.count}×)" for e in entries
        ]
        return lines + [warning.message for warning in self.warnings]
