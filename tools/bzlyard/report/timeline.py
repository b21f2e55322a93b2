"""Lays the attempts that ran out on lanes, as many as ran side by side."""

import heapq
from typing import NamedTuple

from bzlyard.bazel.results import Attempt, Result, Status
from bzlyard.report import wording
from bzlyard.report.model import Report

MAX_BARS = 10_000
_TICK_SECONDS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200)
_MAX_TICKS = 8


class Bar(NamedTuple):
    """`left` and `width` are percentages of the whole span."""

    test: Result
    attempt: Attempt
    lane: int
    left: float
    width: float


class Track(NamedTuple):
    pool: str
    lanes: int
    bars: list[Bar]


class Timeline(NamedTuple):
    """`ticks` are (percentage, text). `omitted` counts the short passes beyond MAX_BARS."""

    tracks: list[Track]
    ticks: list[tuple[float, str]]
    omitted: int


def build_timeline(report: Report) -> Timeline:
    """Cached attempts are left out: their times belong to an earlier run."""
    ran = [
        (row.name, test, attempt)
        for row in wording.pool_rows(report)
        for test in row.tests
        for attempt in test.attempts
        if attempt.start and not attempt.cached
    ]
    if not ran:
        return Timeline([], [], 0)
    pools = dict.fromkeys(pool for pool, _, _ in ran)
    origin = min(attempt.start for _, _, attempt in ran)
    span = max(0.1, max(attempt.start + attempt.seconds for _, _, attempt in ran) - origin)
    ran.sort(key=lambda item: (item[2].status is Status.PASSED, -item[2].seconds))
    shown = sorted(ran[:MAX_BARS], key=lambda item: item[2].start)
    tracks = []
    for pool in pools:
        bars: list[Bar] = []
        busy: list[tuple[float, int]] = []
        for _, test, attempt in (item for item in shown if item[0] == pool):
            lane = heapq.heappop(busy)[1] if busy and busy[0][0] <= attempt.start else len(busy)
            heapq.heappush(busy, (attempt.start + attempt.seconds, lane))
            left, width = (attempt.start - origin) / span, attempt.seconds / span
            bars.append(Bar(test, attempt, lane, 100 * left, 100 * width))
        if bars:
            tracks.append(Track(pool, len(busy), bars))
    step = next((step for step in _TICK_SECONDS if span / step <= _MAX_TICKS), span / _MAX_TICKS)
    moments = (index * step for index in range(int(span * 0.92 / step) + 1))
    ticks = [(100 * moment / span, _tick_text(moment)) for moment in moments]
    return Timeline(tracks, ticks, len(ran) - len(shown))


def _tick_text(seconds: float) -> str:
    return wording.duration(seconds).removesuffix(" 0 s").replace(".0 s", " s")
