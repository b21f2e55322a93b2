"""Plants faults in a checkout, and looks for a test that fails though the trace dropped it.

python -m benchmarks.trace_faults [--count N] [--within FOLDER] -- CHECKOUT TRACE [PATTERN...]

The checkout is edited and restored, so use a clone, at the trace's commit. The selection is made
for each fault alone. To need one build, the faults that crash are then planted all at once as
tripwires, and a test that touches one counts as failed by it. For each other fault, the dropped
tests are run.
"""

import argparse
import contextlib
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.planted_faults import (
    CRASH,
    TEST_FILE,
    Fault,
    generator_faults,
    other_faults,
    source_faults,
    with_tripwires,
)
from bzlyard.base.workspace import Workspace, open_workspace
from bzlyard.bazel.execute import Outcome, run_tests
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Status
from bzlyard.ci.jobs import Job
from bzlyard.ci.narrowing import narrow
from bzlyard.ci.selection import compare
from bzlyard.graph.loading import load_graph
from bzlyard.graph.suites import tests_matching
from bzlyard.graph.walks import reachable
from bzlyard.trace.record.recorder import recording_flags
from bzlyard.trace.sources.outline import is_traced
from bzlyard.trace.store import Trace


def choose(workspace: Workspace, trace: Trace, args: argparse.Namespace) -> list[Fault]:
    """Half are in bodies; the other kinds take turns."""
    rng, files = random.Random(args.seed), trace.summary.files
    graph, patterns = load_graph(workspace, args.patterns, closure=True)
    tests = [test.label for test in tests_matching(graph, patterns)]

    def inputs(label: str) -> Sequence[str]:
        target = graph.targets.get(graph.generated.get(label, label))
        return (target.label, *target.deps) if target else ()

    used = set(reachable(tests, inputs))
    paths = {graph.checkout_path(k) for k in used - graph.targets.keys()}
    paths |= {
        graph.packages[graph.targets[k].package].build_file for k in used & graph.targets.keys()
    }
    paths |= {".bazelrc", "MODULE.bazel", "requirements_lock.txt"}
    rules = [graph.targets[label] for label in used & graph.targets.keys()]
    tools = {k for rule in rules if rule.kind == "genrule" for k in rule.attrs.get("tools", ())}
    generators = {
        graph.checkout_path(k)
        for tool in tools & graph.targets.keys()
        for k in graph.targets[tool].deps
    }
    includers = defaultdict(list)
    for file in files:
        for place in file.includes:
            includers[files[place].path].append(file.path)
    by_kind = defaultdict(list)
    for path in sorted(p for p in paths if p and (workspace.root / p).is_file()):
        source = (workspace.root / path).read_text("latin-1")
        if not is_traced(path):
            faults = other_faults(path, source)
        elif path in generators:
            faults = generator_faults(path, source)
        elif TEST_FILE.search(path) or not path.startswith(args.within):
            continue
        elif len(list(reachable([path], includers.__getitem__))) <= args.max_includers:
            faults = source_faults(path, source, rng)
        else:
            continue
        for fault in faults:
            if re.fullmatch(args.kinds, fault.kind):
                by_kind[fault.kind].append(fault)
    for each in by_kind.values():
        rng.shuffle(each)
    chosen = by_kind.pop("body", [])[: args.count // 2]
    while len(chosen) < args.count and any(by_kind.values()):
        chosen += [each.pop() for each in by_kind.values() if each]
    return chosen[: args.count]


@contextlib.contextmanager
def edited(root: Path, texts: Mapping[str, str]) -> Iterator[None]:
    originals = {path: (root / path).read_bytes() for path in texts}
    try:
        for path, text in texts.items():
            (root / path).write_bytes(text.encode("latin-1"))
        yield
    finally:
        for path, data in originals.items():
            (root / path).write_bytes(data)


def run(root: Path, labels: Sequence[str]) -> Outcome:
    """With the flags of the trace, so that its build is reused."""
    outcome = run_tests(root, labels, recording_flags(effective_flags(root, [])))
    if outcome.errors or outcome.signal:
        raise SystemExit(f"Bazel could not run: {outcome.errors}")
    return outcome


def tripped(root: Path, faults: dict[int, Fault], labels: Sequence[str]) -> dict[int, set[str]]:
    """The tests that touch each fault. Faults that do not compile are taken out of `faults`."""
    while True:
        texts = {
            path: with_tripwires(
                (root / path).read_text("latin-1"),
                {n: f for n, f in faults.items() if f.path == path},
            )
            for path in {fault.path for fault in faults.values()}
        }
        with edited(root, texts):
            outcome = run(root, labels)
        logs = "".join(r.log for r in outcome.results if r.status is Status.BUILD_FAILED)
        named = [number for number, fault in faults.items() if fault.path in logs]
        if not named:
            break
        for number in [n for n in named if "body" not in faults[n].kind] or named:
            print("does not compile:", faults.pop(number), flush=True)
    found = defaultdict(set)
    for result in outcome.results:
        if result.status is not Status.PASSED:
            print(f"{result.label}: {result.status} among the tripwires")
        for folder in outcome.folders.get(result.label, ()):
            for mark in folder.glob("test.outputs/planted-*"):
                found[int(mark.name.partition("-")[2])].add(result.label)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("trace", type=Path)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", default=".*", help="a regular expression")
    parser.add_argument("--within", default="", help="plant in the sources of this folder only")
    parser.add_argument("--max-includers", type=int, default=10**9, help="of an edited header")
    args = parser.parse_args()
    workspace, trace = open_workspace(args.checkout), Trace(args.trace)
    root, job = workspace.root, Job(patterns=tuple(args.patterns))
    faults = dict(enumerate(choose(workspace, trace, args)))
    selected, dropped, failed = {}, {}, {}
    for number, fault in faults.items():
        with edited(root, {fault.path: fault.applied((root / fault.path).read_text("latin-1"))}):
            graph = compare(workspace, "HEAD", job.patterns)
            selected[number] = graph.selection.tests
            dropped[number] = narrow(
                workspace, job, args.trace, selected[number], graph
            ).use.dropped
            print(fault.kind, fault.path, len(selected[number]), len(dropped[number]), flush=True)
            if CRASH not in fault.text:
                results = run(root, dropped[number]).results if dropped[number] else []
                ran = (r for r in results if r.status is not Status.BUILD_FAILED)
                failed[number] = {r.label for r in ran if r.status is not Status.PASSED}
    crashes = {number: fault for number, fault in faults.items() if CRASH in fault.text}
    touched = (
        tripped(root, crashes, [test.label for test in trace.summary.tests]) if crashes else {}
    )
    failed |= {number: touched[number] for number in crashes}

    print(f"{'kind':20} faults  caught  remain  missed")
    for kind in sorted({faults[number].kind for number in failed}):
        own = [number for number in failed if faults[number].kind == kind]
        shares = [1 - len(dropped[n]) / len(selected[n]) for n in own if selected[n]]
        caught = sum(bool(failed[n]) for n in own) if own[0] in crashes else "-"
        missed = sum(not failed[n].isdisjoint(dropped[n]) for n in own)
        print(f"{kind:20} {len(own):6} {caught:>7} {fmean(shares or [1]):7.0%} {missed:7}")
    misses = [(faults[n], label) for n in failed for label in sorted(failed[n] & set(dropped[n]))]
    for fault, label in misses:
        print(f"MISSED {label}: {fault}")
    return 1 if misses else 0


if __name__ == "__main__":
    raise SystemExit(main())
