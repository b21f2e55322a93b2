"""Measures `bzlyard deps check` on a git checkout, and prints a Markdown table.

    python -m benchmarks.deps speed CHECKOUT --bant PROGRAM
    python -m benchmarks.deps deletion CHECKOUT [--count 100] [--seed 0]
    python -m benchmarks.deps history CHECKOUT FILE.json... [--fetch NAME=GIT_FOLDER]...

All work is done on a temporary export of the checkout. A history file is a list of commits, each
with `commit`, `parent` and `edits` (`target`, `op`, `dep`, `build_file`). A commit that changes
only BUILD files is replayed on its parent; any other on itself, with its parent's BUILD files.
`--fetch` has `bzlyard fetch` bring a repository, from an archive of its pinned revision in a clone.
"""

import argparse
import ast
import hashlib
import json
import os
import random
import re
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.measure import compile_bytecode
from bzlyard.base import process
from bzlyard.base.findings import split_location
from bzlyard.base.workspace import open_workspace
from bzlyard.graph import selects
from bzlyard.graph.edit.lists import remove_items
from bzlyard.graph.edit.source import Source, string_value
from bzlyard.graph.label import path_of, resolve
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, Target
from bzlyard.pins.listing import list_pins

_CHECK = (sys.executable, "-m", "bzlyard", "deps", "check")
_DIRECTIVE = re.compile(r'^#\s*(if|endif|include)\w*\s*(?:"([^"]+)")?', re.MULTILINE)

Row = Sequence[object]


class Export:
    """The files of one commit after another, in a folder of their own."""

    def __init__(self, checkout: Path, scratch: Path) -> None:
        self.root = scratch / "tree"
        self.root.mkdir()
        self._checkout, self._index = checkout, scratch / "index"

    def git(self, *arguments: str, codes: Sequence[int] = (0,)) -> bytes:
        env = {**os.environ, "GIT_INDEX_FILE": str(self._index), "GIT_WORK_TREE": str(self.root)}
        return _run(["git", "-C", str(self._checkout), *arguments], self.root, env, codes)

    def show(self, commit: str) -> None:
        self.git("read-tree", "--reset", commit)
        for path in filter(None, self.git("ls-files", "-z", "--others").split(b"\0")):
            (self.root / os.fsdecode(path)).unlink()
        # A copy of a repository may lack its largest files.
        self.git("checkout-index", "--all", "--force", "--index", codes=(0, 1, 128))

    def fetch(self, clones: Mapping[str, str]) -> None:
        """An archive that is made here differs from the pinned one, so the pin gets its hash."""
        distdir = self.root.parent / "archives"
        distdir.mkdir(exist_ok=True)
        pins = list_pins(open_workspace(self.root))
        for pin in pins.pins:
            if pin.name not in clones or pin.shadowed or not pin.urls:
                continue
            archive = distdir / pin.urls[-1].rpartition("/")[2]
            if not archive.exists():
                _make_archive(Path(clones[pin.name]), pin.strip_prefix, archive)
            checksum = hashlib.sha256(archive.read_bytes()).hexdigest().encode()
            for file in (self.root / path for path in pins.externals.files):
                if file.is_file() and pin.checksum and pin.checksum.encode() in file.read_bytes():
                    file.write_bytes(file.read_bytes().replace(pin.checksum.encode(), checksum))
        argv = [sys.executable, "-m", "bzlyard", "fetch", "--offline", f"--distdir={distdir}"]
        if (done := process.run([*argv, *clones], cwd=self.root, timeout=3600)).code:
            print(done.stdout.decode(), done.stderr.decode(), file=sys.stderr)

    def check(self, *patterns: str) -> dict[str, Any]:
        argv = [*_CHECK, "--format=json", "--show-withheld", *patterns]
        return dict(json.loads(_run(argv, self.root, codes=(0, 2, 3))))


def _make_archive(clone: Path, prefix: str, archive: Path) -> None:
    """`prefix` is the archive's top folder, which ends in a commit or a version."""
    with tempfile.TemporaryDirectory() as scratch:
        export, revision = Export(clone, Path(scratch)), prefix.rpartition("-")[2]
        tags = export.git("tag", "--list", f"v{revision}", f"release-{revision}").decode().split()
        export.show(tags[0] if tags else revision)
        export.root.rename(Path(scratch, prefix))
        form = "zip" if archive.suffix == ".zip" else "gztar"
        shutil.move(shutil.make_archive(f"{scratch}/archive", form, scratch, prefix), archive)


def speed(export: Export, bant: str, runs: int) -> Iterator[Row]:
    """Each run of bzlyard follows one of bant, so that both meet the same load on the machine."""
    export.show("HEAD")
    graph = load_graph(open_workspace(export.root)).graph
    by_size = sorted(graph.packages.values(), key=lambda package: len(package.targets))
    by_size = [package for package in by_size if any(_files(t, "srcs") for t in package.targets)]
    library = next(t for t in by_size[-1].targets if _files(t, "srcs") and _files(t, "hdrs"))
    fresh = iter(range(10**9))

    def empty_cache() -> None:
        os.environ["BZLYARD_CACHE_DIR"] = str(export.root.parent / f"cache{next(fresh)}")

    def prepend(path: str, text: str) -> Callable[[], object]:
        file = export.root / path
        return lambda: file.write_text(text.format(next(fresh)) + file.read_text())

    source = path_of(_files(library, "srcs")[0])
    cases = {
        "Cold": empty_cache,
        "After a new comment in a source": prepend(source, "// {}\n"),
        "After a new include, which changes the report": prepend(source, '#include "new/{}.h"\n'),
    }
    for percentile in (50, 90, 99, 100):
        package = by_size[(len(by_size) - 1) * percentile // 100]
        size = f"{len(package.targets):,} targets (percentile {percentile})"
        cases[f"After an edit to a BUILD file of {size}"] = prepend(package.build_file, "# {}\n")
    yield "Run", "bzlyard (CPU)", "bant (CPU)", "Ratio of wall times"
    for name, prepare in cases.items():
        samples = []
        for _ in range(runs):
            prepare()
            peer = _timed([bant, "-q", "dwyu", "//..."], export.root)
            samples.append((*_timed(_CHECK, export.root), *peer))
        wall, cpu, peer_wall, peer_cpu = map(statistics.median, zip(*samples, strict=True))
        ours, theirs = f"{wall:.2f} s ({cpu:.2f} s)", f"{peer_wall:.2f} s ({peer_cpu:.2f} s)"
        yield name, ours, theirs, f"{wall / peer_wall:.2f}"


def deletion(export: Export, count: int, seed: int) -> Iterator[Row]:
    """Deletes one needed dependency from each of some random calls, all at once."""
    export.show("HEAD")
    graph = load_graph(open_workspace(export.root), closure=True).graph
    calls = {t.location: t for t in graph.targets.values() if t.kind.startswith("cc_")}
    shuffled = random.Random(seed)
    deleted: list[tuple[Target, str]] = []
    for target in shuffled.sample(list(calls.values()), len(calls)):
        if len(deleted) < count and (needed := _needed(graph, target)):
            deleted.append((target, shuffled.choice(needed)))
    for target, dep in sorted(deleted, key=lambda pair: split_location(pair[0].location))[::-1]:
        source, holder, nodes = _written(graph, target)[dep]
        (export.root / source.path).write_bytes(
            source.apply(remove_items(source, holder, nodes)).data
        )
    result = export.check()
    yield "Deleted dependencies", "Count"
    outcomes = Counter(_outcome(graph, result, t.label, "add", dep) for t, dep in deleted)
    yield from outcomes.most_common()


def history(export: Export, files: Sequence[Path], clones: Mapping[str, str]) -> Iterator[Row]:
    yield "File", "Edit", "Outcome", "Count"
    for file in files:
        outcomes: Counter[tuple[str, str]] = Counter()
        for commit in json.loads(file.read_text()):
            changed = export.git(
                "diff-tree", "-r", "--name-only", commit["parent"], commit["commit"]
            )
            is_build_only = all(b"BUILD" in path for path in changed.splitlines())
            export.show(commit["parent" if is_build_only else "commit"])
            build_files = sorted({edit["build_file"] for edit in commit["edits"]})
            for path in build_files:
                (export.root / path).write_bytes(export.git("show", f"{commit['parent']}:{path}"))
            if clones:
                export.fetch(clones)
            patterns = [f"//{os.path.dirname(path)}:all" for path in build_files]
            result = export.check(*patterns)
            graph = load_graph(open_workspace(export.root), patterns, closure=True).graph
            for edit in commit["edits"]:
                target, dep = (
                    resolve(edit[k], "//", graph.externals.names) for k in ("target", "dep")
                )
                outcome = _outcome(graph, result, target, edit["op"], dep)
                outcomes[edit["op"], outcome] += 1
                print(f"{target}: {edit['op']} {dep}: {outcome}", file=sys.stderr)
        for (operation, outcome), count in sorted(outcomes.items()):
            yield file.name, operation, outcome, count


def _outcome(graph: Graph, result: dict[str, Any], label: str, operation: str, dep: str) -> str:
    target = graph.targets.get(label)
    siblings = graph.packages[target.package].targets if target else ()
    labels = {label, *(t.label for t in siblings if target and t.location == target.location)}
    code = "missing-dep" if operation == "add" else "unused-dep"
    found = [f["dep"] for f in result["findings"] if f["label"] in labels and f["code"] == code]
    if dep in found:
        return "reported"
    if operation == "add" and any(_headers(graph, dep) & _headers(graph, other) for other in found):
        return "reported, as another target that exports the header"
    if graph.disk_path(dep) is None:
        return "in an absent repository"
    if any(
        each and each.uncertain
        for each in (*map(graph.targets.get, labels), graph.targets.get(dep))
    ):
        return "withheld: an unresolved symbol touched it"
    subjects = {dep, *(f'"{header}"' for header in _headers(graph, dep))}
    held = [w for w in result["withheld"] if w["label"] in labels and w["subject"] in subjects]
    made = [each for each in siblings if each.label in labels]
    return f"withheld: {held[0]['reason']}" if held else _why_not(graph, made, operation, dep)


def _why_not(graph: Graph, targets: Sequence[Target], operation: str, dep: str) -> str:
    if not targets or dep not in graph.targets:
        return "not in the graph"
    if any("nofixdeps" in target.tags for target in targets):
        return "the target opts out"
    included = {header for target in targets for header in _included(graph, target)}
    used = _headers(graph, dep) & included
    direct = {label for target in targets for label in _files(target, "deps")}
    if operation == "add":
        if not used:
            return "no header of it is included"
        is_met = used <= {header for label in direct for header in _headers(graph, label)}
        return "another direct dependency exports the header" if is_met else "not reported"
    if dep not in direct:
        return "the macro gives it to no target"
    return "a header of it is included" if used else "not reported"


def _files(target: Target, *attributes: str) -> list[str]:
    attrs = target.attrs
    return [label for name in attributes for label in selects.flatten(attrs.get(name))]


def _headers(graph: Graph, label: str) -> set[str]:
    """An oracle that shares no code with the linter, and knows paths from the root alone."""
    found = set()
    for target in filter(None, map(graph.targets.get, graph.actuals(label))):
        if target.kind == "cc_proto_library":
            libraries = filter(None, map(graph.targets.get, _files(target, "deps")))
            schemas = (path_of(file) for each in libraries for file in _files(each, "srcs"))
            found |= {path.removesuffix(".proto") + ".pb.h" for path in schemas}
        for file in _files(target, "hdrs", "textual_hdrs"):
            group = graph.targets.get(file)
            found |= set(map(path_of, _files(group, "srcs") if group else [file]))
    return found


def _included(graph: Graph, target: Target) -> set[str]:
    """What its sources include outside any `#if`."""
    included: set[str] = set()
    for label in _files(target, "srcs", "hdrs"):
        path, depth = graph.disk_path(label), -1 if label.endswith(".h") else 0
        for word, name in _DIRECTIVE.findall(path.read_text() if path and path.is_file() else ""):
            depth += {"if": 1, "endif": -1}.get(word, 0)
            included |= {name} if name and depth <= 0 else set()
    return included


def _needed(graph: Graph, target: Target) -> list[str]:
    """The written dependencies that alone export a header which is included."""
    included = _included(graph, target)
    included -= _headers(graph, target.label) | set(map(path_of, _files(target, "srcs")))
    exports = {dep: _headers(graph, dep) & included for dep in _files(target, "deps")}
    counts = Counter(header for headers in exports.values() for header in headers)
    alone = [dep for dep, headers in exports.items() if any(counts[h] == 1 for h in headers)]
    return sorted(_written(graph, target).keys() & alone) if alone else []


def _written(graph: Graph, target: Target) -> dict[str, tuple[Source, ast.List, list[ast.expr]]]:
    path, line = split_location(target.location)
    source = Source(path, (graph.root / path).read_bytes())
    statements = [statement for statement in source.tree.body if statement.lineno == line]
    keywords = [n for s in statements for n in ast.walk(s) if getattr(n, "arg", "") == "deps"]
    return {
        resolve(text, target.package, graph.externals.names): (source, holder, [node])
        for keyword in keywords
        for holder in ast.walk(keyword)
        if isinstance(holder, ast.List)
        for node in holder.elts
        if (text := string_value(node)) and text.startswith((":", "//", "@"))
    }


def _run(
    argv: Sequence[str], cwd: Path, env: dict[str, str] | None = None, codes: Sequence[int] = (0,)
) -> bytes:
    done = process.run(argv, cwd=cwd, env=env, timeout=3600)
    if done.code not in codes or (done.code == 2 and not done.stdout):
        raise SystemExit(f"{argv} exited with {done.code}:\n{done.stderr.decode()[-2000:]}")
    return done.stdout


def _timed(argv: Sequence[str], cwd: Path) -> tuple[float, float]:
    """The wall time, and the processor time with all children."""
    used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    _run(argv, cwd, codes=(0, 3))
    seconds = time.perf_counter() - started
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("experiment", choices=("speed", "deletion", "history"))
    parser.add_argument("checkout", type=Path)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--fetch", action="append", default=[], metavar="NAME=GIT_FOLDER")
    parser.add_argument("--bant", default="bant")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    compile_bytecode()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BZLYARD_CACHE_DIR"] = f"{scratch}/cache"
        export = Export(args.checkout.resolve(), Path(scratch).resolve())
        experiments = {
            "speed": speed(export, args.bant, args.runs),
            "deletion": deletion(export, args.count, args.seed),
            "history": history(export, args.files, dict(each.split("=") for each in args.fetch)),
        }
        for number, row in enumerate(experiments[args.experiment]):
            print(f"| {' | '.join(map(str, row))} |", flush=True)
            print("|---" * len(row) + "|\n" if number == 0 else "", end="")


if __name__ == "__main__":
    main()
