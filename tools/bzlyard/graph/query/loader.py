"""The `bazel` loader: the graph as `bazel query` gives it. It needs Bazel 7 or later."""

import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import IO

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.process import Process, run
from bzlyard.base.secrets import Masker
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.bazel.program import find_bazel
from bzlyard.bazel.rc import effective_flags
from bzlyard.graph.label import package_id, path_of, repo_of
from bzlyard.graph.model import Externals, Graph, LoadError, Package
from bzlyard.graph.patterns import Pattern
from bzlyard.graph.query.errors import QueryErrors
from bzlyard.graph.query.loads import Loads
from bzlyard.graph.query.mirror import ignored_folders, mirror
from bzlyard.graph.query.names import Names
from bzlyard.graph.query.output import read_packages
from bzlyard.graph.query.records import repair_text

_PARTIAL_RESULT = 3
_STOP_SECONDS = 30
# Flags that a .bazelrc might set otherwise are all spelled out.
_FLAGS = (
    "--keep_going",
    "--color=no",
    "--curses=no",
    "--noshow_progress",
    "--noshow_timestamps",
    "--order_output=no",
    "--relative_locations",
    "--noconsistent_labels",
)
_RECORDS = (
    "--output=streamed_jsonproto",
    "--proto:default_values",
    "--proto:definition_stack",
    "--proto:instantiation_stack",
    "--proto:output_rule_attrs=all",
    "--proto:rule_inputs_and_outputs",
    "--noproto:flatten_selects",
    "--implicit_deps",
    "--tool_deps",
    "--aspect_deps=conservative",
)


def query_graph(
    workspace: Workspace,
    patterns: Sequence[Pattern],
    externals: Externals,
    closure: bool,
    overlay: Mapping[str, bytes | None] | None,
) -> Graph:
    """Loads the packages that the patterns name. The arguments are those of `load_graph`."""
    with contextlib.ExitStack() as stack:
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="bzlyard-"))
        ).resolve()
        root, command = workspace.root, [find_bazel()]
        if overlay:
            outside = [path for path in externals.paths.values() if path.startswith("/")]
            root = mirror(root, overlay, scratch / "tree", outside)
            command += [f"--output_base={scratch / 'outputs'}", "--max_idle_secs=60"]
            stack.callback(run, [*command, "shutdown"], cwd=root, timeout=_STOP_SECONDS)
        loader = _Loader(command, root, scratch, externals)
        loader.load_patterns(patterns)
        if closure:
            loader.load_closure()
        loader.locate_groups()
    return Graph(workspace.root, [loader.packages[n] for n in sorted(loader.packages)], externals)


class _Loader:
    def __init__(self, command: list[str], root: Path, scratch: Path, externals: Externals) -> None:
        self.packages: dict[str, Package] = {}
        self._command = command
        self._root = root
        self._mask = Masker(effective_flags(root, (), "query"))
        self._scratch = scratch
        self._names = Names(externals)
        self._disk = Graph(root, (), externals)
        self._loads = Loads(self._disk)

    def load_patterns(self, patterns: Sequence[Pattern]) -> None:
        terms = [
            f"{'-' if p.negative else '+'} {self._word(p.package, p.recursive)}"
            for p in patterns
            if not (p.negative and p.name)
        ]
        errors = self._load(" ".join(["set()", *(term for term, _ in groupby(terms))]))
        if errors is None:
            return
        # One load cycle makes Bazel drop a whole pattern, and it names none of the packages.
        on_disk = {name for p in patterns if not p.negative for name in self._packages_of(p)}
        self._load_each(name for name in on_disk if _wanted(patterns, name))
        self.packages = {n: p for n, p in self.packages.items() if _wanted(patterns, n)}
        for pattern in patterns:
            found = any(map(pattern.covers, on_disk | self.packages.keys()))
            if not pattern.negative and not found:
                word = self._word(pattern.package, pattern.recursive)[1:-3]
                said = [e for e in errors.entries if word in e] or errors.entries
                raise UserError(
                    f"no package matches {pattern.text}: {self._mask(''.join(said[:1]))}"
                )

    def load_closure(self) -> None:
        """Follows edges and visibility, but not into a repository that is yet to be fetched."""
        seen: set[str] = set()
        while fresh := self.packages.keys() - seen:
            seen |= fresh
            reached = {other for name in fresh for other in self.packages[name].reaches}
            self._load_each(name for name in reached if self._build_name(name))

    def locate_groups(self) -> None:
        """Only the `location` output says where a package group is declared."""
        groups = [t for p in self.packages.values() for t in p.targets if t.kind == "package_group"]
        homes = sorted({group.package for group in groups})
        if not homes:
            return
        expression = f'kind("package group", set({" ".join(map(self._word, homes))}))'
        with self._query(expression, ["--output=location"]) as (output, _):
            text = repair_text(output.read()).decode(errors="replace")
        places = {
            self._names.label(label): line
            for path, line, label in re.findall(r"(.*):(\d+):\d+: package group (.*)", text)
            if path.endswith(BUILD_NAMES)
        }
        for home in homes:
            package = self.packages[home]
            targets = tuple(
                msgspec.structs.replace(t, location=f"{package.build_file}:{places[t.label]}")
                if t.label in places
                else t
                for t in package.targets
            )
            self.packages[home] = msgspec.structs.replace(package, targets=targets)

    def _load_each(self, names: Iterable[str]) -> None:
        """Loads packages that are known to exist; one that Bazel then omits is an error."""
        missing = sorted(set(names) - self.packages.keys())
        errors = self._load(f"set({' '.join(map(self._word, missing))})") if missing else None
        for name in missing:
            if errors and name not in self.packages and not self._is_deleted(name, errors):
                self._refuse(name, errors, "")

    def _is_deleted(self, name: str, errors: QueryErrors) -> bool:
        word = self._word(name)[1:-1]
        return any(f"'{word}'" in e and "considered deleted" in e for e in errors.entries)

    def _load(self, expression: str) -> QueryErrors | None:
        with self._query(expression, _RECORDS) as (output, errors):
            try:
                read = list(read_packages(output, self._names, self._loads))
            except msgspec.DecodeError as error:
                raise UserError(f"cannot read the output of bazel query: {error}") from None
        self.packages.update((package.name, package) for package, _ in read)
        known = errors or QueryErrors("", self._root)
        said = {package.name: "" for package, broken in read if broken}
        for folder, text in known.flawed.items():
            # Bazel names the folder without its repository.
            named = [p for p, broken in read if broken is not False and path_of(p.name) == folder]
            blamed = [p for p in named if known.blames(p.build_file)]
            said |= {package.name: text for package in blamed or named}
        said |= {self._names.label(name): text for name, text in known.failed.items()}
        for name, text in said.items():
            self._refuse(name, known, text)
        return errors

    def _refuse(self, name: str, errors: QueryErrors, said: str) -> None:
        known = self.packages.get(name)
        file = known.build_file.rpartition("/")[2] if known else self._build_name(name) or "BUILD"
        build_file = self._names.path(f"{name}:{file}")
        error = errors.explain(build_file, path_of(f"{name}:{file}"), said)
        error = LoadError(error.location, self._mask(error.message))
        self.packages[name] = Package(name, build_file, error=error)

    @contextlib.contextmanager
    def _query(
        self, expression: str, flags: Sequence[str]
    ) -> Iterator[tuple[IO[bytes], QueryErrors | None]]:
        """Yields Bazel's output, which can be large, as a file; and its errors, if any."""
        query_file = self._scratch / "query"
        query_file.write_bytes(os.fsencode(expression))
        argv = [*self._command, "query", *_FLAGS, *flags, f"--query_file={query_file}"]
        with open(self._scratch / "output", "w+b") as output:
            with Process(argv, cwd=self._root, stdout=output.fileno()) as bazel:
                try:
                    done = bazel.communicate()
                except KeyboardInterrupt:
                    # A killed client would leave the server at work on the query.
                    bazel.send_signal(signal.SIGINT)
                    bazel.wait(_STOP_SECONDS)
                    raise
            stderr = repair_text(done.stderr).decode(errors="replace")
            errors = QueryErrors(stderr, self._root)
            if done.code not in (0, _PARTIAL_RESULT):
                said = "\n".join(errors.entries or stderr.splitlines()[-20:])
                raise UserError(
                    f"bazel query failed with exit code {done.code}:\n{self._mask(said)}"
                )
            output.seek(0)
            yield output, errors if done.code else None

    def _word(self, package: str, recursive: bool = False) -> str:
        """The quoted pattern for every target and file of a package."""
        text = self._names.spelling(package)
        if recursive:
            text += "..." if text.endswith("//") else "/..."
        if '"' in text and "'" in text:
            raise UserError(f"bazel query cannot name {package}, which has both kinds of quote")
        return f"'{text}:*'" if '"' in text else f'"{text}:*"'

    def _build_name(self, package: str) -> str | None:
        folder = self._disk.disk_path(package)
        return next((n for n in BUILD_NAMES if folder and (folder / n).is_file()), None)

    def _packages_of(self, pattern: Pattern) -> Iterator[str]:
        """The packages on disk that a pattern covers."""
        repo = repo_of(pattern.package)
        top = self._disk.disk_path(package_id(repo, ""))
        if top is None:
            return
        ignored = ignored_folders(top)
        for directory, folders, files in os.walk(top / path_of(pattern.package)):
            folder = os.path.relpath(directory, top)
            if not pattern.recursive or folder in ignored:
                folders.clear()
            if folder not in ignored and any(name in files for name in BUILD_NAMES):
                yield package_id(repo, "" if folder == "." else folder)


def _wanted(patterns: Sequence[Pattern], package: str) -> bool:
    deciding = [p for p in patterns if p.covers(package) and not (p.negative and p.name)]
    return bool(deciding) and not deciding[-1].negative
