"""Decides when an evaluation has run away."""

import time
from collections.abc import Callable

_LEAST_PATIENCE = 1 / 200
_TICKS_TO_STALL = 100


class Clock:
    """Counts processor time, so that a busy machine refuses nothing.

    One bad macro can make every package run away. So each runaway shortens the time that a later
    BUILD file may compute without declaring a target, which sound files do all the time.
    """

    def __init__(self, seconds: float) -> None:
        self.runaways = 0
        self.reason = ""
        self.heartbeat: Callable[[], object] | None = None
        self._seconds = seconds
        self._deadline = self._stalled_since = 0.0
        self._progress: int | None = None
        self._ticks = 0

    def start(self) -> None:
        self.runaways += bool(self.reason)
        self.reason = ""
        self._deadline = time.process_time() + self._seconds
        self._progress = None

    def is_late(self, progress: int | None) -> bool:
        """Called now and then with the count of targets; None allows the whole limit."""
        if self.heartbeat:
            self.heartbeat()
        now = time.process_time()
        if now > self._deadline:
            self.reason = f"evaluation takes longer than the limit of {self._seconds:g} s"
        elif progress is None or progress != self._progress:
            self._progress, self._stalled_since, self._ticks = progress, now, 0
        elif self.runaways:
            self._ticks += 1  # Time alone would count a slow glob.
            patience = self._seconds * max(0.25**self.runaways, _LEAST_PATIENCE)
            if self._ticks > _TICKS_TO_STALL and now - self._stalled_since > patience:
                self.reason = "evaluation makes no progress, and was cut short as others ran away"
        return bool(self.reason)
