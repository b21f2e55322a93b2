"""The share of the graph's test time that traces leave, over real commits. It builds nothing.

python -m benchmarks.trace_commits CLONE LAST TRACE... [--count N] [--patterns=PATTERNS]

The first-parent commits up to LAST are checked out in CLONE, and each is compared with its parent.
- `trace` is the answer of `affected --trace`, where a trace is at most 20 commits old.
- `fresh` judges only the commit's own edits, by the nearest trace.
  It estimates a trace of the parent.
- `floor` also lets every edit outside function bodies select nothing, which no safe tool can.
Only traced tests count, each with the time that it took while it was traced.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from bzlyard.base.workspace import open_workspace
from bzlyard.ci.jobs import Job
from bzlyard.ci.narrowing import Judgement, judge_change, narrow
from bzlyard.ci.selection import compare
from bzlyard.trace.edits import Extent, SourceEdit
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.outline import outline_of
from bzlyard.trace.store import Trace
from bzlyard.vcs.git import Git

MAX_AGE = 20


def only_bodies(path: str, old: bytes, new: bytes, names: SpecialNames) -> SourceEdit:
    before, after = outline_of(path, old), outline_of(path, new)
    if re.search(r"(^|/)test_[^/]*$|_test\.", path):
        return SourceEdit(path, Extent.GRAPH, "it is a test")
    bodies = {each.key: each.body for each in after.functions} if after else {}
    edited = (f for f in before.functions if bodies.get(f.key) != f.body) if before else ()
    return SourceEdit(path, Extent.FUNCTIONS, functions=tuple(edited))


def nearest(history: list[str], traces: dict[Path, Trace], commit: str) -> tuple[Path, int]:
    """The latest older trace and its age, or else the nearest newer one and a negative age."""
    ages = {p: history.index(t.summary.commit) - history.index(commit) for p, t in traces.items()}
    path = min(ages, key=lambda each: (ages[each] <= 0, abs(ages[each])))
    return path, ages[path]


def commonest_reason(judgement: Judgement, tests: set[str]) -> str:
    reasons = Counter(judgement.reasons.get(test, judgement.unusable) for test in sorted(tests))
    return reasons.most_common(1)[0][0] if reasons else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("last", help="the newest commit")
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--patterns", type=str.split, default=[])
    parser.add_argument("--count", type=int, default=50)
    args = parser.parse_args()
    git, traces = Git.containing(args.clone), {path: Trace(path) for path in args.traces}
    history = git.text("rev-list", "--first-parent", args.last).split()
    rows = []
    print("commit   age  graph  fresh  floor  trace (s), and why most stay in `fresh`")
    for commit in reversed(history[: args.count]):
        git.output("checkout", "--quiet", "--detach", commit)
        (path, age), workspace = nearest(history, traces, commit), open_workspace(git.top)
        seconds = {test.label: test.seconds for test in traces[path].summary.tests}
        selected = compare(workspace, "HEAD^", args.patterns)
        tests = set(selected.selection.tests) & seconds.keys()
        fresh = judge_change(workspace.root, traces[path], selected)
        floor = judge_change(workspace.root, traces[path], selected, only_bodies)
        kept = [tests, *(tests - (each.unaffected & each.carriers) for each in (fresh, floor))]
        if 0 < age <= MAX_AGE:
            job = Job(patterns=tuple(args.patterns))
            kept.append(tests - set(narrow(workspace, job, path, tests, selected).use.dropped))
        rows.append([sum(map(seconds.__getitem__, each)) for each in kept])
        times = " ".join(f"{time:6.1f}" for time in rows[-1])
        print(f"{commit[:8]} {age:3} {times:27} {commonest_reason(fresh, kept[1])[:150]}")
    for column, name in enumerate(("fresh", "floor", "trace"), 1):
        if own := [row for row in rows if row[column:] and row[0]]:
            share = sum(row[column] for row in own) / sum(row[0] for row in own)
            print(f"{name}: {share:.0%} remains, over {len(own)} commits that select a test")


if __name__ == "__main__":
    main()
