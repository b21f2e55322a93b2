"""`bzlyard doctor`: one screen on how well bzlyard sees a workspace, and what would help."""

import argparse
import json
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from bzlyard.base.errors import EXIT_CLEAN, UserError
from bzlyard.base.files import decode
from bzlyard.base.process import run
from bzlyard.base.wording import counted, listed
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.program import VARIABLE, find_bazel
from bzlyard.cli.options import add_format, workspace_from
from bzlyard.cli.output import print_json, print_lines
from bzlyard.graph import absences
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, LoadError, Target, merged_errors
from bzlyard.graph.static.settings import profile_name
from bzlyard.pins.fetch.pinned import PinnedRepositories

_SHOWN = 3
_NAMES_SHOWN = 5
_BAZEL_SECONDS = 20


class _Bazel(msgspec.Struct, frozen=True):
    path: str = ""
    version: str = ""
    pinned: str = ""
    problem: str = ""


class _Advice(msgspec.Struct, frozen=True):
    """A command, or lines for bzlyard.yaml, with the most that it can change."""

    effect: str
    command: str = ""
    config: str = ""


class _Diagnosis(msgspec.Struct, frozen=True):
    systems: tuple[str, ...]
    profile: str
    bazel: _Bazel
    packages: int
    targets: int
    tests: int
    errors: list[LoadError]
    refusals: list[LoadError]
    uncertain_targets: int
    uncertain_tests: int
    uncertain_by_repository: dict[str, int]
    absent_edges: dict[str, int]
    fetched: tuple[str, ...]
    advice: list[_Advice]


def configure(parser: argparse.ArgumentParser) -> None:
    add_format(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    diagnosis = _diagnose(workspace_from(args))
    if args.format == "json":
        print_json(diagnosis)
    else:
        print_lines(_lines(diagnosis))
    return EXIT_CLEAN


def _diagnose(workspace: Workspace) -> _Diagnosis:
    # Bazel's own copies are left out, so that the numbers hold for a fresh runner too.
    graph = load_graph(workspace._replace(read_fetched=False)).graph
    pinned, targets = PinnedRepositories(workspace), list(graph.targets.values())
    packages = graph.packages.values()
    version = next((pin.version for pin in pinned.pins if pin.location.startswith(".bazelv")), "")
    edges = absences.absent_edges(graph, targets)
    return _Diagnosis(
        graph.externals.systems,
        profile_name(workspace),
        _find_bazel(workspace, version),
        sum(not package.error for package in packages),
        len(targets),
        sum(target.is_test for target in targets),
        [*graph.errors, *graph.externals.errors],
        merged_errors((p.name, p.refusal) for p in packages if p.refusal),
        sum(bool(target.uncertain) for target in targets),
        sum(target.is_test for target in targets if target.uncertain),
        dict(absences.uncertain_by_repository(targets).most_common()),
        dict(edges.most_common()),
        graph.externals.fetched,
        list(_advice(workspace, graph, targets, edges, pinned)),
    )


def _find_bazel(workspace: Workspace, pinned: str) -> _Bazel:
    path = ""
    try:
        path = find_bazel()
        # Bazelisk chooses the version by the folder, but must not run the checkout's tools/bazel.
        env = os.environ | {"BAZELISK_SKIP_WRAPPER": "1"}
        done = run([path, "--version"], cwd=workspace.root, env=env, timeout=_BAZEL_SECONDS)
    except UserError as error:
        return _Bazel(path, pinned=pinned, problem=error.message)
    words = decode(done.stdout).split()
    if done.code or len(words) < 2:
        return _Bazel(path, pinned=pinned, problem=f"{path} --version fails; set {VARIABLE}")
    return _Bazel(path, words[1].rstrip("-"), pinned)


def _advice(
    workspace: Workspace,
    graph: Graph,
    targets: Sequence[Target],
    edges: Counter[str],
    pinned: PinnedRepositories,
) -> Iterator[_Advice]:
    absent = absences.absent_repositories(graph)
    weights = edges + absences.uncertain_by_repository(targets)
    plain = {name for name in absent if not pinned.obstacle(name)}
    patched = {name for name in absent - plain if not pinned.obstacle(name, run_commands=True)}
    for names, words in ((plain, []), (patched, ["--run-patch-cmds", *sorted(patched)])):
        settled = absences.settled_by(targets, plain | names)
        settled -= absences.settled_by(targets, plain) if words else 0
        if effect := _effect(settled, sum(edges[name] for name in names)):
            heaviest = sorted(names, key=lambda name: (-weights[name], name))
            effect = f"{effect}: {listed((f'@{name}' for name in heaviest), _NAMES_SHOWN)}"
            yield _Advice(effect, command=shlex.join(["bzlyard", "fetch", *words]))
    fetchable = plain | patched
    constants = _constants(targets, fetchable)
    gain = absences.settled_by(targets, fetchable, constants) - absences.settled_by(
        targets, fetchable
    )
    if gain:
        effect = f"{_effect(gain, 0)}, once each ... is the value that the repository's rule writes"
        yield _Advice(effect, config=_symbols_section(profile_name(workspace), constants))


def _constants(targets: Sequence[Target], fetchable: set[str]) -> list[str]:
    """The most used constants of repositories that only Bazel can make."""
    uses = Counter(
        reason
        for target in targets
        for reason in target.uncertain
        if absences.repository_of(reason) not in ("", *fetchable)
        and (symbol := reason.partition("%")[2]).isupper()
        and symbol.isidentifier()
    )
    return [reason for reason, _ in uses.most_common(_NAMES_SHOWN)]


def _symbols_section(profile: str, constants: Sequence[str]) -> str:
    by_file = defaultdict(list)
    for file, _, symbol in (reason.partition("%") for reason in constants):
        by_file[file].append(f"{symbol}: ...")
    head = ["graph:", "  profiles:", f"    {profile}:", "      symbols:"]
    rows = (f"        {json.dumps(file)}: {{{', '.join(some)}}}" for file, some in by_file.items())
    return "\n".join([*head, *rows])


def _effect(settled: int, edges: int) -> str:
    parts = [f"makes up to {counted(settled, 'target')} certain"] * bool(settled)
    return " and ".join(parts + [f"lets up to {counted(edges, 'edge')} be followed"] * bool(edges))


def _lines(found: _Diagnosis) -> Iterator[str]:
    files = {"module": "MODULE.bazel", "workspace": "WORKSPACE"}
    yield f"Reading    {' or '.join(files[s] for s in found.systems)}, profile {found.profile}"
    bazel = found.bazel
    wish = f"; .bazelversion asks for {bazel.pinned}" * (bazel.pinned not in ("", bazel.version))
    yield f"Bazel      {bazel.problem or f'{bazel.version} at {bazel.path}'}{wish}"
    counts = (found.packages, "package"), (found.targets, "target"), (found.tests, "test")
    yield f"Loaded     {', '.join(counted(*pair) for pair in counts)}"
    for title, errors in (("Not loaded", found.errors), ("Refused", found.refusals)):
        for error in errors[:_SHOWN]:
            stops = f" (stops {listed(error.packages, _NAMES_SHOWN)})" * bool(error.packages)
            yield f"{title:<11}{error.location}: {error.message}{stops}"
        if errors[_SHOWN:]:
            yield f"{title:<11}{len(errors) - _SHOWN} more; `bzlyard targets` lists them"
    if found.fetched:
        yield f"Fetched    {listed((f'@{name}' for name in found.fetched), _NAMES_SHOWN)}"
    if found.uncertain_targets:
        tests = counted(found.uncertain_tests, "test")
        yield f"Uncertain  {counted(found.uncertain_targets, 'target')} ({tests}), because of"
        yield f"           {_weighted(found.uncertain_by_repository)}"
    if found.absent_edges:
        edges = counted(sum(found.absent_edges.values()), "edge")
        yield f"Absent     {edges} into repositories that are not here:"
        yield f"           {_weighted(found.absent_edges)}"
    yield ""
    yield "What would help most:" if found.advice else "No command or setting would show more."
    for advice in found.advice:
        yield f"  {advice.command or 'in bzlyard.yaml:'}"
        yield from (f"    {line}" for line in advice.config.splitlines())
        yield f"      {advice.effect}"


def _weighted(counts: dict[str, int]) -> str:
    parts = (f"{f'@{name}' if name else 'computed defaults'} {n:,}" for name, n in counts.items())
    return listed(parts, _NAMES_SHOWN)
