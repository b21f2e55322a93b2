"""Works out the edited BUILD files, and checks each edit by loading the result."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bzlyard.base.baseline import Accepted
from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.findings import split_location
from bzlyard.base.workspace import Workspace
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.fix.rewrite import rewrite
from bzlyard.deps.fix.safety import Risk, rate_removals
from bzlyard.deps.model import LintReport, ProposedEdit
from bzlyard.deps.sources import strings
from bzlyard.graph import selects
from bzlyard.graph.edit.source import Source
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, Target

Lint = Callable[[Mapping[str, bytes], Collection[Accepted]], tuple[CheckedWorkspace, LintReport]]
"""Checks the checkout with some BUILD files replaced, given the findings that will stay."""
Veto = Callable[[ProposedEdit, Risk | None], str]
"""Gives the reason not to make an edit, or nothing."""

_MAX_ROUNDS = 20


@dataclass
class Fixes:
    """A set of edits that hold together."""

    old: dict[str, bytes] = field(default_factory=dict)
    new: dict[str, bytes] = field(default_factory=dict)
    """The edited BUILD files, by path."""
    fixed: list[ProposedEdit] = field(default_factory=list)
    left: list[tuple[ProposedEdit, str]] = field(default_factory=list)
    """The findings that stay, each with the reason."""
    risks: dict[Accepted, Risk] = field(default_factory=dict)
    """For the removals, fixed or left, that the text cannot show to be safe."""


def plan_fixes(workspace: Workspace, lint: Lint, veto: Veto) -> Fixes:
    """Edits in rounds until nothing is left to do, since one edit may make another possible."""
    fixes = Fixes()
    refused: dict[Accepted, str] = {}
    seen: dict[Accepted, ProposedEdit] = {}
    for _ in range(_MAX_ROUNDS):
        checked, report = lint(fixes.new, refused)
        done = {proposal.key for proposal in fixes.fixed}
        refused |= {p.key: "the edit does not settle it" for p in report.proposals if p.key in done}
        todo = [proposal for proposal in report.proposals if proposal.key not in refused]
        if not todo:
            break
        # A finding is shown with its line in the file as it is now.
        seen = {proposal.key: proposal for proposal in todo} | seen
        risks = rate_removals(checked, todo)
        fixes.risks |= {removal.key: risk for removal, risk in risks.items()}
        failures = {p: why for p in todo if (why := veto(p, risks.get(p)))}
        # A removal may have counted on an addition, or have been rated with one.
        is_sound = not any(proposal.is_addition for proposal in failures)
        todo = [proposal for proposal in todo if proposal not in failures]
        edited, flaws = _attempt(workspace, checked.graph, fixes, todo) if is_sound else ({}, {})
        refused.update((proposal.key, why) for proposal, why in (failures | flaws).items())
        if is_sound and not flaws:
            fixes.new |= edited
            fixes.fixed += [seen[proposal.key] for proposal in todo]
    gave_up = f"it is still open after {_MAX_ROUNDS} rounds of edits"
    fixes.left = [(p, refused.get(p.key, gave_up)) for p in report.proposals]
    return fixes


def _attempt(
    workspace: Workspace, graph: Graph, fixes: Fixes, proposals: Sequence[ProposedEdit]
) -> tuple[dict[str, bytes], dict[ProposedEdit, str]]:
    """The files with the edits made, and why each edit that does not work does not."""
    by_file: dict[str, list[ProposedEdit]] = defaultdict(list)
    for proposal in proposals:
        by_file[graph.packages[proposal.package].build_file].append(proposal)
    edited: dict[str, bytes] = {}
    failures: dict[ProposedEdit, str] = {}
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
            failures |= _flaws(some, graph, after)
    return edited, failures


def _flaws(made: Sequence[ProposedEdit], before: Graph, after: Graph) -> dict[ProposedEdit, str]:
    """What is wrong with the graph after the edits of one package."""
    if not made:
        return {}
    old, new = (graph.packages[made[0].package].targets for graph in (before, after))
    if [target.label for target in old] != [target.label for target in new]:
        return dict.fromkeys(made, "the edit would change which targets the macro makes")
    meant: dict[int, set[str]] = defaultdict(set)
    for proposal in made:
        meant[proposal.line].add(proposal.dep)
    changed = defaultdict(list)
    for was, now in zip(old, new, strict=True):
        if was.encoded_attrs != now.encoded_attrs:
            changed[split_location(was.location)[1]].append(now)
    flaws = {
        each: _addition_flaw(each, changed[each.line], after)
        if each.is_addition
        else _removal_flaw(each, meant[each.line], before, after)
        for each in made
    }
    return {proposal: why for proposal, why in flaws.items() if why}


def _removal_flaw(removal: ProposedEdit, meant: set[str], before: Graph, after: Graph) -> str:
    for label in removal.targets:
        had, has = (
            set(strings(graph.targets[label].attrs.get(removal.attribute)))
            for graph in (before, after)
        )
        if lost := had - has - meant:
            return f"the macro would take {min(lost)} away too"
    return ""


def _addition_flaw(addition: ProposedEdit, changed: Sequence[Target], after: Graph) -> str:
    for label in addition.targets:
        if addition.dep not in strings(after.targets[label].attrs.get(addition.attribute)):
            return f"the macro does not pass `{addition.attribute}` on to {label}"
    if any(_repeats(target, addition) for target in changed if addition.dep in target.deps):
        return "a target would list the dependency twice"
    return ""


def _repeats(target: Target, proposal: ProposedEdit) -> bool:
    """Whether some configuration would list the dependency twice, which Bazel refuses."""
    value = target.attrs.get(proposal.attribute, [])
    parts = value[selects.SELECT] if selects.is_select(value) else [value]
    if proposal.branches or len(parts) == 1:
        return any(strings(items).count(proposal.dep) > 1 for _, items in selects.branches(value))
    return (
        proposal.dep in selects.always(value)
        and sum(proposal.dep in strings({selects.SELECT: [part]}) for part in parts) > 1
    )
