"""Decides when an evaluation has run away."""

import time
from collections.abc import Callable

_WHOLE_JOB = 20
"""How many times the limit a job may take while it keeps making progress."""
_LEAST_PATIENCE = 1 / 200
_TICKS_TO_STALL = 100


class Clock:
    """Limits the processor time between two steps of progress, so that neither a busy machine nor
    a large package is refused. A step is a declared target, or the start or end of a file's run.

    One bad macro can make every package run away. So each runaway shortens the time that a later
    BUILD file may compute without declaring a target, which sound files do all the time.
    """

    def __init__(self, seconds: float) -> None:
        self.runaways = 0
        self.reason = ""
        self.heartbeat: Callable[[], object] = lambda: None
        self._seconds = seconds
        self._deadline = self._stalled_since = 0.0
        self._targets: int | None = None
        self._ticks = 0

    def start(self) -> None:
        self.runaways += bool(self.reason)
        self.reason = ""
        self._deadline = time.process_time() + self._seconds * _WHOLE_JOB
        self.note_progress()

    def note_progress(self) -> None:
        self.heartbeat()
        self._stalled_since, self._ticks = time.process_time(), 0

    def is_late(self, targets: int | None) -> bool:
        """Called now and then with the count of targets; None allows the whole limit."""
        if targets != self._targets:
            self._targets = targets
            self.note_progress()
        self.heartbeat()
        now = time.process_time()
        stalled = now - self._stalled_since
        if stalled > self._seconds or now > self._deadline:
            limit = self._seconds * (_WHOLE_JOB if now > self._deadline else 1)
            self.reason = f"evaluation takes longer than the limit of {limit:g} s"
        elif self.runaways and targets is not None:
            self._ticks += 1  # Time alone would count a slow glob.
            patience = self._seconds * max(0.25**self.runaways, _LEAST_PATIENCE)
            if self._ticks > _TICKS_TO_STALL and stalled > patience:
                self.reason = "evaluation makes no progress, and was cut short as others ran away"
        return bool(self.reason)
