"""The share of the graph's tests that remains after an edit of one function. It builds nothing.

python -m benchmarks.trace_functions CHECKOUT TRACE [PATTERN...]

It takes each function outside test files on which some test depends. CHECKOUT is at the trace's
commit. A test with no trace remains.
"""

import re
import sys
from functools import partial
from pathlib import Path
from statistics import fmean

from bzlyard.base.workspace import open_workspace
from bzlyard.ci.narrowing import read_source
from bzlyard.graph.loading import load_graph
from bzlyard.graph.suites import tests_matching
from bzlyard.trace import linkage
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.edits import Extent, SourceEdit
from bzlyard.trace.narrow import reached_by
from bzlyard.trace.sources.outline import is_python, outline_of
from bzlyard.trace.store import Trace


def main(checkout: str, trace_path: str, *asked: str) -> None:
    workspace, trace = open_workspace(Path(checkout)), Trace(Path(trace_path))
    graph, patterns = load_graph(workspace, asked, closure=True)
    tests = {test.label for test in tests_matching(graph, patterns)}
    traced = {test.label for test in trace.summary.tests}
    read = partial(read_source, workspace.root)
    consumers = Consumers(graph, read)
    counts = []
    for path, place in trace.places.items():
        selected = tests & consumers.dependents(dict.fromkeys(consumers.labels(path), "")).keys()
        if not selected or re.search(r"(^|/)test_[^/]*$|_test\.", path):
            continue
        outline = outline_of(path, read(path) or b"")
        for function in outline.functions if outline else ():
            is_unseen = not is_python(path) and linkage.unseen_effect(function, trace.summary.names)
            edit = SourceEdit(
                path, Extent.GRAPH if is_unseen else Extent.FUNCTIONS, "", (function,)
            )
            reached = reached_by([edit], {}, trace, consumers)
            dropped = (traced & reached.carriers) - reached.tests.keys()
            callers = selected.intersection(trace.labels(trace.callers(place)[function.key]))
            counts.append((len(selected), len(selected - dropped), len(callers)))
    print(f"{len(tests)} tests, of which {len(tests & traced)} have a trace")
    print("the graph selects  functions  mean share  share of the sum  mean that executes it")
    for least in (1, 10):
        if own := [row for row in counts if row[0] >= least]:
            mean, floor = (fmean(row[column] / row[0] for row in own) for column in (1, 2))
            of_sum = sum(row[1] for row in own) / sum(row[0] for row in own)
            print(f"{least:9} or more {len(own):10} {mean:11.1%} {of_sum:17.1%} {floor:22.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
