"""Works out the edited BUILD files, and proves each edit by loading the result. Writes nothing."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bzlyard.base.baseline import Accepted
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.findings import Finding
from bzlyard.base.workspace import Workspace
from bzlyard.deps.analysis.check import Report, key_of
from bzlyard.deps.analysis.sources import strings
from bzlyard.deps.fix.rewrite import rewrite
from bzlyard.deps.model import MISSING, Proposal
from bzlyard.graph import selects
from bzlyard.graph.edit.source import Source
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, Target

Lint = Callable[[Mapping[str, bytes], Mapping[Accepted, str]], tuple[Graph, Report]]
"""Checks the checkout with some BUILD files replaced, given the findings that will stay."""

_MAX_ROUNDS = 20


@dataclass
class Fixes:
    """`old` and `new` hold BUILD files by path; `left` has the reason for each finding."""

    old: dict[str, bytes] = field(default_factory=dict)
    new: dict[str, bytes] = field(default_factory=dict)
    fixed: list[Finding] = field(default_factory=list)
    left: list[tuple[Finding, str]] = field(default_factory=list)


def plan_fixes(workspace: Workspace, lint: Lint) -> Fixes:
    """Goes on until nothing is left to do, since one edit may make another safe."""
    fixes = Fixes()
    refused: dict[Accepted, str] = {}
    done: set[Accepted] = set()
    for _ in range(_MAX_ROUNDS):
        graph, report = lint(fixes.new, refused)
        refused |= {
            key: "the edit does not settle it"
            for key in map(key_of, report.proposals)
            if key in done
        }
        todo = [proposal for proposal in report.proposals if key_of(proposal) not in refused]
        if not todo:
            break
        edited, failures = _attempt(workspace, graph, fixes, todo)
        if failures:
            # A removal may have counted on an addition that failed, so all is judged again.
            refused.update((key_of(proposal), why) for proposal, why in failures.items())
            continue
        fixes.new |= edited
        fixes.fixed += [proposal.finding for proposal in todo]
        done.update(map(key_of, todo))
    gave_up = f"it is still open after {_MAX_ROUNDS} rounds of edits"
    fixes.left = [(p.finding, refused.get(key_of(p), gave_up)) for p in report.proposals]
    return fixes


def _attempt(
    workspace: Workspace, graph: Graph, fixes: Fixes, proposals: Sequence[Proposal]
) -> tuple[dict[str, bytes], dict[Proposal, str]]:
    by_file: dict[str, list[Proposal]] = defaultdict(list)
    for proposal in proposals:
        by_file[graph.packages[proposal.package].build_file].append(proposal)
    edited: dict[str, bytes] = {}
    failures: dict[Proposal, str] = {}
    for path, some in by_file.items():
        try:
            if (workspace.root / path).resolve() != workspace.root / path:
                raise UserError("its BUILD file is reached through a symbolic link")
            if path not in fixes.old:
                fixes.old[path] = read_bytes(workspace.root / path)
            source = Source(path, fixes.new.get(path, fixes.old[path]))
            result, refused = rewrite(source, graph, some)
            edited[path] = result.data
            failures |= refused
        except UserError as error:
            failures |= dict.fromkeys(some, error.message)
    made = [proposal for proposal in proposals if proposal not in failures]
    if not made:
        return edited, failures
    patterns = sorted({f"{proposal.package}:all" for proposal in made})
    after = load_graph(workspace, patterns, overlay=fixes.new | edited).graph
    for path, some in by_file.items():
        some = [proposal for proposal in some if proposal not in failures]
        if some and (broken := after.packages[some[0].package].error):
            # Loading stops at the first bad call; halving finds it and any others.
            halves = [some[: len(some) // 2], some[len(some) // 2 :]] if some[1:] else []
            found = {
                p: why for h in halves for p, why in _attempt(workspace, graph, fixes, h)[1].items()
            }
            failures |= found or dict.fromkeys(
                some, f"the edited file {path} would not load: {broken.message}"
            )
        else:
            failures |= {p: why for p in some if (why := _flaw(p, some, graph, after))}
    return edited, failures


def _flaw(proposal: Proposal, made: Sequence[Proposal], before: Graph, after: Graph) -> str:
    """What is wrong with the graph after one of the edits that were made; empty if nothing is."""
    old, new = (graph.packages[proposal.package].targets for graph in (before, after))
    if [target.label for target in old] != [target.label for target in new]:
        return "the edit would change which targets the macro makes"
    if proposal.finding.code != MISSING:
        meant = {each.dep for each in made if each.line == proposal.line}
        for label in proposal.targets:
            had, has = (
                set(strings(graph.targets[label].attrs.get(proposal.attribute)))
                for graph in (before, after)
            )
            if lost := had - has - meant:
                return f"the macro would take {min(lost)} away too"
        return ""
    for label in proposal.targets:
        if proposal.dep not in strings(after.targets[label].attrs.get(proposal.attribute)):
            return f"the macro does not pass `{proposal.attribute}` on to {label}"
    if any(_repeats(target, proposal) for target in new if proposal.dep in target.deps):
        return "a target would list the dependency twice"
    return ""


def _repeats(target: Target, proposal: Proposal) -> bool:
    value = target.attrs.get(proposal.attribute, [])
    parts = value[selects.SELECT] if selects.is_select(value) else [value]
    if proposal.branch or len(parts) == 1:
        return any(strings(items).count(proposal.dep) > 1 for _, items in selects.branches(value))
    return (
        proposal.dep in selects.always(value)
        and sum(proposal.dep in strings({selects.SELECT: [part]}) for part in parts) > 1
    )
