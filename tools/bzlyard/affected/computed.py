"""Inputs that no attribute names: transitions, computed defaults and stamps."""

import ast
import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase

from bzlyard.affected.inputs import strings_of
from bzlyard.affected.options import BuildOptions, as_path
from bzlyard.affected.paths import path_words, script_words, within_reach
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions
from bzlyard.bazel.flags import is_on, values
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of, repo_of, resolve
from bzlyard.graph.model import Target
from bzlyard.graph.stored import targets_mentioning
from bzlyard.graph.walks import reachable

_MAX_SCRIPT_BYTES = 2**20


def hidden_edges(revisions: Revisions) -> dict[Label, list[Label]]:
    """The targets that a transition or a computed default may lead to a label, by that label.

    A label has `*` for the parts that are computed.
    """
    head, symbols = revisions.head, revisions.new_symbols
    loads = {file for package in head.packages.values() for file in package.loads}
    with_transitions = {
        file
        for file in loads
        if (path := head.checkout_path(file))
        and b"transition(" in (revisions.new_data(path) or b"")
    }
    has_transitions = bool(with_transitions)
    by_rule: dict[str, list[Target]] = defaultdict(list)
    for package in head.packages.values():
        may_transition = not with_transitions.isdisjoint(package.loads)
        for target in targets_mentioning(
            [package], ".bzl%" if may_transition else "a computed default"
        ):
            if target.definition and (may_transition or target.uncertain):
                by_rule[target.definition].append(target)
    edges = defaultdict(list)
    for rule, targets in by_rule.items():
        transitions = symbols.transitions(rule) if has_transitions else []
        of_transitions = {label for symbol in transitions for label in symbols.labels(symbol)}
        for target in targets:
            labels = {*of_transitions, *(_labels_as_text(revisions, target) if transitions else ())}
            if any(doubt.startswith(f"{rule}.") for doubt in target.uncertain):
                labels.update(symbols.labels(rule))
            for label in sorted(labels.difference(target.deps)):
                edges[label].append(target.label)
    return edges


def link(edges: dict[Label, list[Label]], revisions: Revisions, reach: Reach) -> None:
    """Adds the edges of `hidden_edges`, a computed label's to every label that it may be."""
    head = revisions.head
    for pattern, users in edges.items():
        labels = [pattern]
        if "*" in pattern:
            repo, glob = repo_of(pattern), path_of(pattern)
            every = (*head.targets, *reach.files)
            labels = [x for x in every if fnmatchcase(path_of(x), glob) and repo_of(x) == repo]
        for label in labels:
            for user in users:
                reach.link(label, user)


def add_stamped(revisions: Revisions, options: BuildOptions, reach: Reach) -> set[str]:
    """Adds what is stamped, if the workspace status script names a changed file. Returns those."""
    commands = values(options.texts, "workspace_status_command")
    read = set()
    if scripts := [as_path(word) for command in commands for word in command.split()]:
        words: set[str] = set().union(*map(path_words, scripts))

        def sourced(script: str) -> Iterator[str]:
            data = revisions.new_data(script) or b""
            if len(data) <= _MAX_SCRIPT_BYTES and (script in scripts or data.startswith(b"#")):
                own = set(script_words(script, os.fsdecode(data)))
                words.update(own)
                yield from filter(revisions.is_file, sorted(own))

        files = set(reachable(scripts, sourced))
        read = (revisions.changed.keys() & files) | within_reach([""], words, revisions.changed)
    if read:
        cause = f"{revisions.describe(min(read))}, and the workspace status command may read it"
        reach.seed(_stamped(revisions, is_on(options.texts, "stamp") is True), cause)
    return read


def _stamped(revisions: Revisions, stamps_binaries: bool) -> Iterator[Label]:
    reads_status: dict[str, bool] = {"": False}
    for target in revisions.head.targets.values():
        if (rule := target.definition) not in reads_status:
            nodes = revisions.new_symbols.nodes(rule)
            reads_status[rule] = revisions.head.checkout_path(rule) is None or any(
                isinstance(node, ast.Attribute) and node.attr == "info_file" for node in nodes
            )
        attrs = target.attrs if b'stamp"' in target.encoded_attrs else {}
        default = -1 if target.kind.endswith("_binary") else 0
        stamps = selects.flatten(attrs.get("stamp", default))
        is_stamped = any(stamp and (stamp != -1 or stamps_binaries) for stamp in stamps)
        if is_stamped or reads_status[rule] or attrs.get("linkstamp"):
            yield target.label


def _labels_as_text(revisions: Revisions, target: Target) -> Iterator[Label]:
    """A transition may take a label from a string attribute."""
    attrs = {key: value for key, value in target.attrs.items() if key != "visibility"}
    for text in strings_of(attrs):
        if text.startswith((":", "//")) or (text.startswith("@") and "//" in text):
            with contextlib.suppress(ValueError):
                yield resolve(text, target.package, revisions.head.externals.names)
