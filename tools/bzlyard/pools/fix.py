"""Edits the tags of BUILD files to settle findings. It writes nothing.

An edit is kept only if loading the edited file shows that it had the wanted effect and no other.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.findings import Finding, split_location
from bzlyard.base.workspace import Workspace
from bzlyard.graph.edit import lists
from bzlyard.graph.edit.source import Edit, Source, quotation_mark, quote, string_value
from bzlyard.graph.label import package_of
from bzlyard.graph.loading import load_graph
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.pools.assign import assign
from bzlyard.pools.findings import TagFinding
from bzlyard.pools.model import Policy

Check = Callable[[Mapping[str, bytes]], tuple[Graph, Sequence[Finding]]]
"""Checks the checkout with some BUILD files replaced."""

# A new tag makes findings of the target's dependents, so each round climbs one level.
_MAX_ROUNDS = 100
_ADDENDS = (ast.Attribute, ast.BinOp, ast.Call, ast.ListComp, ast.Name, ast.Subscript)


@dataclass
class TagFixes:
    """`old` and `new` hold BUILD files by path; `left` has the reason for each open finding."""

    old: dict[str, bytes] = field(default_factory=dict)
    new: dict[str, bytes] = field(default_factory=dict)
    fixed: list[Finding] = field(default_factory=list)
    left: list[tuple[Finding, str]] = field(default_factory=list)


def plan_tag_fixes(workspace: Workspace, policy: Policy, check: Check) -> TagFixes:
    fixes = TagFixes()
    refused: dict[tuple[str, str], str] = {}
    for round_number in range(_MAX_ROUNDS + 1):
        graph, findings = check(fixes.new)
        calls: dict[tuple[str, int], list[TagFinding]] = defaultdict(list)
        for finding in findings:
            if isinstance(finding, TagFinding) and finding.add_tags:
                calls[split_location(finding.location)].append(finding)
        progress = False
        # From the bottom up, so that an edit moves no line that is still to be edited. A refused
        # call is tried again, since by now the other targets that it makes may need the tag too.
        for (path, line), found in sorted(calls.items(), reverse=True):
            try:
                if round_number == _MAX_ROUNDS:
                    raise UserError(f"it is still open after {_MAX_ROUNDS} rounds; run again")
                package = graph.packages[package_of(found[0].label)]
                fixes.new[path] = _edited(workspace, policy, fixes, package, line, found)
            except UserError as error:
                refused |= {(each.label, each.message): error.message for each in found}
            else:
                fixes.fixed += found
                progress = True
        if not progress:
            break
    fixes.fixed.sort(key=lambda finding: (split_location(finding.location), finding.label))
    fixes.left = [(f, refused.get((f.label, f.message), "no tag settles it")) for f in findings]
    return fixes


def _edited(
    workspace: Workspace,
    policy: Policy,
    fixes: TagFixes,
    package: Package,
    line: int,
    findings: Sequence[TagFinding],
) -> bytes:
    """The BUILD file with the findings of one call settled. Raises UserError with why not."""
    path = package.build_file
    if path not in fixes.old:
        file = workspace.root / path
        if file.resolve() != file or not file.is_file():
            raise UserError("its BUILD file is outside the checkout, or behind a symbolic link")
        fixes.old[path] = read_bytes(file)
    source = Source(path, fixes.new.get(path, fixes.old[path]))
    made = [target for target in package.targets if target.location == findings[0].location]
    present = set.intersection(*(set(target.tags) for target in made))
    for old, new in {(f.remove_tags[0], f.add_tags[0]) for f in findings if f.remove_tags}:
        source = _replace_tag(source, line, old, None if new in present else new)
    if added := {tag for f in findings if not f.remove_tags for tag in f.add_tags}:
        source = _add_tags(source, line, added)
    overlay = fixes.new | {path: source.data}
    graph = load_graph(workspace, [f"{package.name}:all"], overlay=overlay).graph
    if broken := graph.packages[package.name].error:
        raise UserError(f"the edited file would not load: {broken.message}")
    if {t.label for t in package.targets} != {
        t.label for t in graph.packages[package.name].targets
    }:
        raise UserError("the edit would change which targets the macro makes")
    is_one_call = _is_named_by_literal(_call_at(source, line))
    for target in made:
        own = [finding for finding in findings if finding.label == target.label]
        _verify(policy, target, graph.targets[target.label], own, is_one_call)
    return source.data


def _verify(
    policy: Policy, old: Target, new: Target, own: Sequence[TagFinding], is_one_call: bool
) -> None:
    """Raises UserError if one target of the edited call did not change as its findings ask."""
    wanted = {tag for finding in own for tag in finding.add_tags}
    unwanted = {tag for finding in own for tag in finding.remove_tags}
    if not wanted <= set(new.tags) or unwanted & set(new.tags):
        raise UserError(f"the macro does not pass `tags` on to {old.label}")
    # A macro's helper targets may share its tags. Another test, so tagged, might never run again.
    gained = set(new.tags) - set(old.tags)
    if gained and not own and (old.is_test or not is_one_call):
        raise UserError(f"the call also makes {old.label}, which does not need {min(gained)}")
    if new.is_test and (error := assign(policy, new).error) and not assign(policy, old).error:
        raise UserError(f"then it {error}" if error.startswith("needs") else f"then {error}")


def _call_at(source: Source, line: int) -> ast.Call:
    nodes = (
        node
        for statement in source.tree.body
        if statement.lineno <= line <= (statement.end_lineno or line)
        for node in ast.walk(statement)
    )
    calls = [n for n in nodes if isinstance(n, ast.Call) and n.lineno == line and n.keywords]
    calls = [call for call in calls if _argument(call, "name")] or calls
    if len(calls) != 1:
        raise UserError("its line does not hold exactly one call with keyword arguments")
    return calls[0]


def _argument(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def _is_named_by_literal(call: ast.Call) -> bool:
    """False for a call in a comprehension, which stands for many."""
    return isinstance(_argument(call, "name"), ast.Constant)


def _tag_lists(value: ast.expr | None) -> list[ast.List]:
    """The list literals in a sum."""
    if isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        return _tag_lists(value.left) + _tag_lists(value.right)
    return [value] if isinstance(value, ast.List) else []


def _replace_tag(source: Source, line: int, old: str, new: str | None) -> Source:
    """Respells a tag where it stands; with None, removes it."""
    edits = []
    for holder in _tag_lists(_argument(_call_at(source, line), "tags")):
        items = [item for item in holder.elts if string_value(item) == old]
        if new is None:
            edits += lists.remove_items(source, holder, items)
        else:
            edits += [Edit(*source.span(i), quote(new, quotation_mark(source, i))) for i in items]
    if not edits:
        raise UserError("the tag is not written in the call, but comes from a variable or a macro")
    return source.apply(edits)


def _add_tags(source: Source, line: int, tags: set[str]) -> Source:
    call = _call_at(source, line)
    value = _argument(call, "tags")
    if holders := _tag_lists(value):
        return source.apply(lists.add_strings(source, holders[0], tags))
    if value is None:
        if any(keyword.arg is None for keyword in call.keywords):
            raise UserError("the call takes arguments from `**`, which may hold `tags`")
        edits = lists.add_argument(source, call, "tags", "[]")
    elif isinstance(value, ast.Constant) and value.value is None:
        edits = [Edit(*source.span(value), "[]")]
    elif isinstance(value, ast.IfExp):
        start, end = source.span(value)
        edits = [Edit(start, start, "("), Edit(end, end, ") + []")]
    elif isinstance(value, _ADDENDS):
        end = source.span(value)[1]
        edits = [Edit(end, end, " + []")]
    else:
        raise UserError("`tags` is not a list or a sum of lists")
    return _add_tags(source.apply(edits), line, tags)
