"""`bzlyard deps filter`."""

import argparse
import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

from bzlyard.base import process
from bzlyard.base.config import Document, read_config
from bzlyard.base.errors import EXIT_CLEAN, EXIT_FINDINGS, UserError
from bzlyard.base.files import MAX_TEXT_BYTES, decode, read_text
from bzlyard.base.findings import split_location
from bzlyard.base.workspace import Workspace, find_root
from bzlyard.cli.options import workspace_from
from bzlyard.cli.output import note, print_json, print_lines
from bzlyard.deps.analysis.calls import LabelSpelling, call_at
from bzlyard.deps.bant import filter_lines
from bzlyard.deps.settings import read_settings
from bzlyard.graph.edit.source import Source
from bzlyard.graph.label import Label, name_of, package_of
from bzlyard.graph.loading import load_externals, load_graph
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.syntax import call_names

_BANT_SECONDS = 3600


def run_filter(args: argparse.Namespace) -> int:
    if not args.bant and (args.patterns or args.bant_arg):
        raise UserError("patterns and --bant-arg are for bant; name it with --bant PROGRAM")
    start = Path(args.directory).resolve()
    workspace = workspace_from(args) if find_root(start) or not start.is_dir() else None
    chosen = Path(args.directory, args.config) if args.config else None
    config: Document = workspace.config if workspace else read_config(start, chosen)
    rules = read_settings(config).filter
    text, code = _run_bant(args, start) if args.bant else (_read_input(), EXIT_CLEAN)
    lines = text.removesuffix("\n").split("\n") if text else []
    if code not in (EXIT_CLEAN, EXIT_FINDINGS):
        print_lines(lines)
        note(f"error: bant failed with exit code {code}")
        return code
    witness = _Witness(workspace, lines)
    kept, dropped, unused = filter_lines(lines, rules, witness.names, witness.has_dep)
    stale = [
        {"location": config.location("deps", "filter", number), "reason": rules[number].reason}
        for number in unused
    ]
    if args.format == "json":
        reasons = [{"line": line, "reason": reason} for line, reason in dropped]
        print_json({"kept": kept, "dropped": reasons, "unused_rules": stale})
    else:
        print_lines(kept)
    for rule in stale:
        note(f"warning: {rule['location']}: unused rule: {rule['reason']}")
    if witness.unknown:
        note(f"warning: the graph could not confirm absl/strings on {witness.unknown} targets")
    left = [line for line in kept if line.strip() and not line.lstrip().startswith("#")]
    note(f"dropped {len(dropped)} lines; {len(left)} left")
    return EXIT_FINDINGS if left else EXIT_CLEAN


def _read_input() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError("pipe the output of `bant dwyu` in, or name a bant with --bant PROGRAM")
    data = getattr(sys.stdin, "buffer", sys.stdin).read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise UserError(f"the input is larger than the limit of {MAX_TEXT_BYTES // 2**20} MiB")
    return decode(data.encode(errors="replace") if isinstance(data, str) else data)


def _run_bant(args: argparse.Namespace, folder: Path) -> tuple[str, int]:
    argv = [args.bant, *args.bant_arg, "dwyu", *(args.patterns or ["//..."])]
    done = process.run(argv, cwd=folder, timeout=_BANT_SECONDS)
    for line in decode(done.stderr).splitlines():
        note(f"bant: {line}")
    return decode(done.stdout), done.code if done.code >= 0 else 128 - done.code


class _Witness:
    """Asks the graph about bant's targets. A filter must work where the graph does not load."""

    def __init__(self, workspace: Workspace | None, lines: list[str]) -> None:
        self.unknown = 0
        self.names: dict[str, str] = {}
        self._workspace = workspace
        self._graph: Graph | None = None
        self._sources: dict[str, tuple[Source, dict[str, int]]] = {}
        if workspace and lines:
            with contextlib.suppress(UserError):
                self.names = load_externals(workspace).names

    def has_dep(self, label: Label, test: Callable[[Label], bool]) -> bool | None:
        with contextlib.suppress(UserError):
            if self._workspace and self._graph is None:
                workspace, self._workspace = self._workspace, None
                self._graph = load_graph(workspace, ["//..."], closure=True).graph
            if graph := self._graph:
                targets, written = self._call_of(graph, label)
                deps = {*written, *(dep for target in targets for dep in target.deps)}
                if any(test(each) for dep in deps for each in (dep, *graph.actuals(dep))):
                    return True
                if targets and not any(target.uncertain for target in targets):
                    return False
        self.unknown += 1
        return None

    def _call_of(self, graph: Graph, label: Label) -> tuple[list[Target], list[Label]]:
        """The targets that a call makes, and the dependencies that are written in it.

        bant names a macro's call. A target of that name may be missing or a mere placeholder, and
        under one profile the call may make no other.
        """
        package, target = graph.packages.get(package_of(label)), graph.targets.get(label)
        if package is None or (target and target.macro in ("", target.kind)):
            return [target] if target else [], []
        path = package.build_file
        if path not in self._sources:
            source = Source(path, read_text(graph.root / path, path).encode())
            self._sources[path] = source, {n: at for at, n in call_names(source.tree).items()}
        source, lines = self._sources[path]
        line = split_location(target.location)[1] if target else lines.get(name_of(label), 0)
        call = call_at(source, line, LabelSpelling(package.name, graph.externals))
        made = [each for each in package.targets if split_location(each.location)[1] == line]
        return made, [entry.label for entry in call.entries] if call else []
