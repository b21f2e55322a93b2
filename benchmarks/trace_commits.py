"""The share of the graph's test time that traces leave, over real commits. It builds nothing.

python -m benchmarks.trace_commits CLONE LAST TRACE... [--count N] [--patterns=PATTERNS]

The first-parent commits up to LAST are checked out in CLONE, and each is compared with its parent.
Each needs a trace that is 1 to 20 commits old, and takes the latest.
- `trace` is the answer of `affected --trace`.
- `floor` is what a perfect trace of the parent could not drop: it judges only the commit's own
  edits, and lets those of sources outside function bodies select nothing, which no safe tool can.
  It takes who executes what from the same trace.
Only tests that some trace has count, each with the mean of its times while it was traced.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean

from benchmarks.planted_faults import TEST_FILE
from bzlyard.base.workspace import open_workspace
from bzlyard.ci.jobs import Job
from bzlyard.ci.narrowing import judge_change, narrow
from bzlyard.ci.selection import compare
from bzlyard.trace.edits import Extent, SourceEdit
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.outline import outline_of
from bzlyard.trace.store import Trace
from bzlyard.vcs.git import Git

MAX_AGE = 20


def only_bodies(path: str, old: bytes, new: bytes, names: SpecialNames) -> SourceEdit:
    if TEST_FILE.search(path):
        return SourceEdit(path, Extent.GRAPH, "it is a test")
    before, after = outline_of(path, old), outline_of(path, new)
    bodies = {each.key: each.body for each in after.functions} if after else {}
    edited = (f for f in before.functions if bodies.get(f.key) != f.body) if before else ()
    return SourceEdit(path, Extent.FUNCTIONS, functions=tuple(edited))


def latest(history: list[str], traces: Mapping[Path, Trace], commit: str) -> tuple[int, Path]:
    """The age and the path of the trace to use."""
    ages = (
        (history.index(trace.summary.commit) - history.index(commit), path)
        for path, trace in traces.items()
    )
    if not (usable := [each for each in ages if 0 < each[0] <= MAX_AGE]):
        raise SystemExit(f"no trace is 1 to {MAX_AGE} commits older than {commit}")
    return min(usable)


def mean_seconds(traces: Iterable[Trace]) -> dict[str, float]:
    times = defaultdict(list)
    for test in (test for trace in traces for test in trace.summary.tests):
        times[test.label].append(test.seconds)
    return {label: fmean(each) for label, each in times.items()}


def commonest(reasons: Mapping[str, str], tests: set[str]) -> str:
    counts = Counter(reasons.get(test, "") for test in sorted(tests))
    return counts.most_common(1)[0][0][:150] if counts else ""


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
    job, seconds = Job(patterns=tuple(args.patterns)), mean_seconds(traces.values())
    rows = []
    print("commit   age  graph  trace  floor (s), and why most stay with the trace")
    for commit in reversed(history[: args.count]):
        git.output("checkout", "--quiet", "--detach", commit)
        (age, path), workspace = latest(history, traces, commit), open_workspace(git.top)
        selected = compare(workspace, "HEAD^", args.patterns)
        tests = set(selected.selection.tests) & seconds.keys()
        reasons = narrow(workspace, job, path, tests, selected).reasons
        perfect = judge_change(workspace, job, traces[path], selected, classify=only_bodies)
        kept = tests, set(reasons), tests - (perfect.unaffected & perfect.carriers)
        rows.append([sum(map(seconds.__getitem__, each)) for each in kept])
        times = " ".join(f"{time:6.1f}" for time in rows[-1])
        print(f"{commit[:8]} {age:3} {times} {commonest(reasons, kept[1])}", flush=True)
    graph, trace, floor = map(sum, zip(*rows, strict=True))
    print(f"{trace / graph:.1%} remains; the floor is {floor / graph:.1%}")
    selecting = [row for row in rows if row[0]]
    saving = sum(row[1] < row[0] for row in selecting)
    print(f"{len(selecting)} commits select a test, and the trace drops some for {saving}")


if __name__ == "__main__":
    main()
