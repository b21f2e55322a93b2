"""The share of the graph's test time that traces leave, over real commits. It builds nothing.

python -m benchmarks.trace_commits CLONE RANGE TRACE... [--patterns=PATTERNS]

Each commit of RANGE that is no merge is checked out in CLONE and compared with its parent.
- `trace` uses the nearest trace of an ancestor, as `affected --trace` would.
- `fresh` judges only the commit's own edits by that trace. It estimates a trace of the parent.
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
from bzlyard.trace.edits import Edit, Extent
from bzlyard.trace.model import Names
from bzlyard.trace.sources.outline import outline_of
from bzlyard.trace.store import Trace
from bzlyard.vcs.git import Git


def only_bodies(path: str, old: bytes, new: bytes, names: Names) -> Edit:
    before, after = outline_of(path, old), outline_of(path, new)
    if re.search(r"(^|/)test_[^/]*$|_test\.", path):
        return Edit(path, Extent.GRAPH, "it is a test")
    bodies = {each.key: each.body for each in after.functions} if after else {}
    edited = (f for f in before.functions if bodies.get(f.key) != f.body) if before else ()
    return Edit(path, Extent.FUNCTIONS, functions=tuple(edited))


def ages(git: Git, traces: dict[Path, Trace]) -> dict[Path, int]:
    """For each trace of an ancestor of HEAD, how many commits of any branch have followed it."""
    earlier = set(git.text("rev-list", "HEAD^").split())
    return {
        path: int(git.text("rev-list", "--count", f"{trace.summary.commit}..HEAD"))
        for path, trace in traces.items()
        if trace.summary.commit in earlier
    }


def commonest_reason(judgement: Judgement, tests: set[str]) -> str:
    reasons = Counter(judgement.reasons.get(test, judgement.unusable) for test in sorted(tests))
    return reasons.most_common(1)[0][0] if reasons else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("range")
    parser.add_argument("traces", type=Path, nargs="+")
    parser.add_argument("--patterns", type=str.split, default=[])
    args = parser.parse_args()
    git, traces = Git.containing(args.clone), {path: Trace(path) for path in args.traces}
    rows = []
    print("commit   age  graph  trace  fresh  floor (s), and why most stay in `fresh`")
    for commit in git.text("rev-list", "--reverse", "--no-merges", args.range).split():
        git.output("checkout", "--quiet", "--detach", commit)
        if not (known := ages(git, traces)):
            print(commit[:8], "is older than every trace")
            continue
        path, workspace = min(known, key=known.__getitem__), open_workspace(git.top)
        seconds = {test.label: test.seconds for test in traces[path].summary.tests}
        selected = compare(workspace, "HEAD^", args.patterns)
        tests = set(selected.selection.tests) & seconds.keys()
        use = narrow(workspace, Job(patterns=tuple(args.patterns)), path, tests, selected).use
        fresh = judge_change(workspace.root, traces[path], selected)
        floor = judge_change(workspace.root, traces[path], selected, only_bodies)
        kept = [tests - (each.unaffected & each.carriers) for each in (fresh, floor)]
        rows.append(
            [sum(map(seconds.__getitem__, s)) for s in (tests, tests - {*use.dropped}, *kept)]
        )
        times = " ".join(f"{time:6.1f}" for time in rows[-1])
        print(f"{commit[:8]} {known[path]:3} {times} {commonest_reason(fresh, kept[0])[:150]}")
    graph, *others = map(sum, zip(*rows, strict=True))
    print(f"{len(rows)} commits; remains:", *(f"{each / graph:.0%}" for each in others))


if __name__ == "__main__":
    main()
