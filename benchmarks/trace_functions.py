"""The share of the graph's tests that remains after an edit of one function. It builds nothing.

python -m benchmarks.trace_functions CHECKOUT TRACE [PATTERN...]

It adds a line to each function outside test files on which some test depends, also in headers and
whether or not a test executes it. CHECKOUT is at the trace's commit. The figures are given for the
tests that have a trace, and for all, of which those with no trace remain.
"""

import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmarks.planted_faults import TEST_FILE, source_faults
from bzlyard.base.workspace import open_workspace
from bzlyard.ci.narrowing import read_source
from bzlyard.graph.loading import load_graph
from bzlyard.graph.suites import tests_matching
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.edits import classify
from bzlyard.trace.narrow import reached_by
from bzlyard.trace.sources.outline import is_python, outline_of
from bzlyard.trace.store import Trace

_KINDS = ("body", "header body", "template", "compile time")


class Row(NamedTuple):
    selected: set[str]
    dropped: set[str]
    executing: set[str] | None
    """None for a template or a `constexpr` function, whose calls a trace does not tell apart."""


def rows_of(path: str, old: bytes, trace: Trace, uses: Consumers, tests: set[str]) -> Iterator[Row]:
    source, outline = old.decode("latin-1"), outline_of(path, old)
    traced = {test.label for test in trace.summary.tests}
    callers = trace.callers(trace.places[path])
    for fault in source_faults(path, source, random.Random(0)):
        if outline and fault.kind in _KINDS:
            text = fault.text if is_python(path) else f"\n{fault.text}"
            new = fault._replace(text=text).applied(source).encode("latin-1")
            reached = reached_by([classify(path, old, new, trace.summary.names)], {}, trace, uses)
            line = source.count("\n", 0, fault.offset) + 1
            own = (f.key for f in outline.functions if f.first_line <= line <= f.last_line)
            executing = next((set(trace.labels(callers[key])) for key in own), None)
            yield Row(tests, (traced & reached.carriers) - reached.tests.keys(), executing)


def print_shares(name: str, rows: list[Row], tests: set[str]) -> None:
    counts = [
        (len(selected), len(selected - row.dropped), len(selected & (row.executing or set())))
        for row in rows
        if (selected := row.selected & tests)
    ]
    mean, floor = (fmean(each[column] / each[0] for each in counts) for column in (1, 2))
    of_sum = sum(each[1] for each in counts) / sum(each[0] for each in counts)
    known = f"{floor:.1%}" if all(row.executing is not None for row in rows) else ""
    print(f"{name:32} {len(tests):6} {len(counts):10} {mean:11.1%} {of_sum:7.1%} {known:>11}")


def main(checkout: str, trace_path: str, *asked: str) -> None:
    workspace, trace = open_workspace(Path(checkout)), Trace(Path(trace_path))
    graph, patterns = load_graph(workspace, asked, closure=True)
    tests = {test.label for test in tests_matching(graph, patterns)}
    traced = tests & {test.label for test in trace.summary.tests}
    read = partial(read_source, workspace.root)
    consumers = Consumers(graph, read)
    rows: list[Row] = []
    for path in trace.places:
        selected = tests & consumers.dependents(dict.fromkeys(consumers.labels(path), "")).keys()
        if selected and not TEST_FILE.search(path):
            rows += rows_of(path, read(path) or b"", trace, consumers, selected)
    print(f"{'':32}  tests  functions  mean share  summed  execute it")
    print_shares("plain functions", [row for row in rows if row.executing is not None], traced)
    print_shares("with templates and constexpr", rows, traced)
    print_shares("the same, with untraced tests", rows, tests)


if __name__ == "__main__":
    main(*sys.argv[1:])
