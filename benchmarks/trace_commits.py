"""The share of the graph's test time that a trace leaves, over real commits. It builds nothing.

python -m benchmarks.trace_commits CLONE TRACE COMMIT...

Each commit is checked out in CLONE and compared with its first parent. `fresh` judges only that
commit's own edits, by the same recorded functions: it estimates a trace of the parent.
"""

import sys
from pathlib import Path

from bzlyard.base.workspace import open_workspace
from bzlyard.ci.jobs import Job
from bzlyard.ci.narrowing import judge_change, narrow
from bzlyard.ci.selection import compare
from bzlyard.trace.store import Trace
from bzlyard.vcs.git import Git


def main(clone: str, path: str, *commits: str) -> None:
    git, trace = Git.containing(Path(clone)), Trace(Path(path))
    seconds = {test.label: test.seconds for test in trace.summary.tests}
    totals = [0.0, 0.0, 0.0]
    print("commit    graph  trace  fresh (s)")
    for commit in commits:
        git.output("checkout", "--quiet", "--detach", commit)
        workspace = open_workspace(git.top)
        selected = compare(workspace, "HEAD^")
        tests = set(selected.selection.tests) & seconds.keys()
        use = narrow(workspace, Job(), Path(path), tests, selected).use
        fresh = judge_change(workspace.root, trace, selected)
        sets = tests, tests - set(use.dropped), tests - (fresh.unaffected & fresh.carriers)
        times = [sum(map(seconds.__getitem__, each)) for each in sets]
        totals = [total + time for total, time in zip(totals, times, strict=True)]
        own = (
            fresh.unusable
            or next(iter(fresh.widened), "")
            or next(iter(fresh.reasons.values()), "")
        )
        print(commit[:8], *(f"{time:6.1f}" for time in times), own[:110], "|", use.unusable[:80])
    print(f"remains: {totals[1] / totals[0]:.0%} with the trace, {totals[2] / totals[0]:.0%} fresh")


if __name__ == "__main__":
    main(*sys.argv[1:])
