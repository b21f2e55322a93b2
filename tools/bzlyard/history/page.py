"""The history as one HTML file, with charts. It has no script, and may load nothing else."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

import bzlyard.report
from bzlyard.base.wording import counted
from bzlyard.graph.label import Label
from bzlyard.history import wording
from bzlyard.history.model import DAY_SECONDS, LabelRecord, Overview, PastResult, PoolUse
from bzlyard.history.quarantine import QUARANTINE_FILE
from bzlyard.report.wording import duration

CHART_RESULTS = 60
"""How many of a test's results its chart in a table shows."""
_TEMPLATES = [Path(file).parent / "templates" for file in (__file__, bzlyard.report.__file__)]
_MIN_HEIGHT = 6.0


class ChartColumn(NamedTuple):
    """A column of a chart. `height` is a percentage of the tallest; `style` is a CSS class."""

    height: float
    style: str
    title: str


def render_overview(
    overview: Overview, results: Mapping[Label, Sequence[PastResult]], limit: int
) -> str:
    """Shows `limit` tests of each list, with a chart for each that `results` has."""
    charts = {label: _result_bars(latest) for label, latest in results.items()}
    daily = {pool.name: _day_bars(overview, pool) for pool in overview.pools}
    first_day = overview.until - overview.days * DAY_SECONDS
    values = {"charts": charts, "daily": daily, "limit": limit, "first_day": first_day}
    return _render("overview.html.jinja", overview=overview, **values)


def render_record(record: LabelRecord) -> str:
    return _render("record.html.jinja", record=record, bars=_result_bars(record.results))


def _render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(duration=duration, commas="{:,}".format, moment=wording.moment)
    shared = {"wording": wording, "quarantine_file": QUARANTINE_FILE, "slots": CHART_RESULTS}
    return environment.get_template(template).render(**shared, **values)


def _result_bars(results: Sequence[PastResult]) -> list[ChartColumn]:
    """The oldest first. Height is time, so a test that has become slower shows a step."""
    longest = max((result.seconds for result in results), default=0) or 1
    return [
        ChartColumn(
            max(_MIN_HEIGHT, 100 * result.seconds / longest),
            "cached" if result.cached else result.status.value,
            f"{wording.moment(result.start)}, {wording.commit(result)}: "
            f"{result.status.words} in {duration(result.seconds)}",
        )
        for result in reversed(results)
    ]


def _day_bars(overview: Overview, pool: PoolUse) -> list[ChartColumn]:
    """One bar for each day of the window, idle ones too."""
    used = {int(day.start // DAY_SECONDS): day for day in pool.days}
    busiest = max(day.seconds for day in pool.days) or math.inf
    last = int(overview.until // DAY_SECONDS)
    bars = []
    for number in range(last - overview.days, last + 1):
        seconds, runs = (used[number].seconds, used[number].runs) if number in used else (0.0, 0)
        date = wording.moment(number * DAY_SECONDS, "%Y-%m-%d")
        title = f"{date}: {duration(seconds)} in {counted(runs, 'test run')}"
        bars.append(ChartColumn(100 * seconds / busiest, "use", title))
    return bars
