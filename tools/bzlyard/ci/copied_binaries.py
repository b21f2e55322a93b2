"""Finds the binaries that reach a test as copies, without their runfiles.

Such a test passes locally, where the copy lies beside Bazel's `_solib` folder, and fails remotely.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bzlyard.base.findings import Finding
from bzlyard.base.wording import listed
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.reverse_edges import ReverseEdges
from bzlyard.graph.stored import targets_mentioning
from bzlyard.graph.walks import reachable

_SELF_CONTAINED = "self-contained"
_NATIVE_BINARIES = frozenset(("cc_binary", "cc_test", "rust_binary"))
_LAUNCHERS = frozenset(("java_binary", "py_binary"))
_COPY_RULE = re.compile(r"_?copy_x?file")
_COPY_PROGRAM = re.compile(
    r"(?:.*[/-])?(?:cp|ln|install|mv|cat|rsync|strip|objcopy|patchelf)|\$\((?:STRIP|OBJCOPY)\)"
)
_COMMAND_END = re.compile(r"&&|\|\||[;\n]|\b(?:then|do|else)\s")
_FILE_REFERENCE = re.compile(r"\$\((?:location|execpath)s?\s+([^)\s]+)\s*\)")
_ALL_SOURCES = re.compile(r"\$<|\$\(SRCS\)|\$\(<\)")


def _values(attrs: dict[str, Any], *names: str) -> list[Any]:
    return [value for name in names for value in selects.flatten(attrs.get(name))]


def _makers(graph: Graph, labels: Iterable[Any]) -> Iterator[Target]:
    """The targets behind labels, through aliases and generated files."""
    for label in labels:
        for actual in graph.actuals(label) if isinstance(label, str) else ():
            if target := graph.targets.get(graph.generated.get(actual, actual)):
                yield target


def _is_copier(target: Target) -> bool:
    return target.kind == "genrule" or bool(_COPY_RULE.fullmatch(target.kind))


def _spells(written: str, label: Label, package: str) -> bool:
    if "//" not in written:
        return label == f"{package}:{written.removeprefix(':')}"
    full = written if ":" in written else f"{written}:{written.rpartition('/')[2]}"
    return full.partition("//")[2] == label.partition("//")[2]


def _copied_inputs(target: Target) -> list[Label]:
    """What a target passes on as it is. A genrule that runs a binary does not copy it."""
    attrs = target.attrs
    if target.kind != "genrule":
        return _values(attrs, "src", "srcs")
    sources, copied = _values(attrs, "srcs"), []
    inputs = sources + _values(attrs, "tools")
    for script in _values(attrs, "cmd", "cmd_bash"):
        for command in _COMMAND_END.split(str(script).replace("\\\n", " ")):
            program, *operands = command.split(maxsplit=1) or [""]
            if not operands or "|" in command or not _COPY_PROGRAM.fullmatch(program):
                continue
            copied += sources if _ALL_SOURCES.search(operands[0]) else []
            for written in _FILE_REFERENCE.findall(operands[0]):
                copied += [label for label in inputs if _spells(written, label, target.package)]
    return copied


def _needs_runfiles(binary: Target) -> bool:
    if binary.kind not in _NATIVE_BINARIES:
        return binary.kind in _LAUNCHERS
    attrs = binary.attrs
    if attrs.get("linkshared") in (True, 1):
        return False
    options = selects.always(attrs.get("features")) + selects.always(attrs.get("linkopts"))
    return not any(option in ("fully_static_link", "-static", "-static-pie") for option in options)


def _original(graph: Graph, copy: Target) -> Target | None:
    """The binary behind a chain of copies, if it needs more than its own file."""

    def sources(label: Label) -> list[Label]:
        target = graph.targets[label]
        if not _is_copier(target) and target.kind != "filegroup":
            return []
        # A binary's other outputs, such as its deploy jar, are not the program.
        inputs = [i for i in _copied_inputs(target) if not i.endswith((".jar", ".dwp", ".zip"))]
        return [t.label for t in _makers(graph, inputs) if _SELF_CONTAINED not in t.tags]

    chain = (graph.targets[label] for label in reachable([copy.label], sources))
    return next(filter(_needs_runfiles, chain), None)


def _carried(graph: Graph, target: Target) -> Iterator[Target]:
    """The targets whose files end up in the runfiles of `target`."""
    # The tools of `lit_test_suite` are given their libraries back.
    if _is_copier(target) or target.kind == "lit_tools":
        return iter(())
    compiles = target.kind.startswith(("cc_", "py_", "java_", "rust_"))
    names = ("data",) if compiles else ("data", "src", "srcs")
    return _makers(graph, _values(target.attrs, *names, "deps", "runtime_deps"))


def _tests_using(label: Label, users: dict[Label, list[Label]], tests: set[Label]) -> set[Label]:
    return tests.intersection(reachable([label], lambda each: users.get(each, ())))


def _runfiles_users(graph: Graph, ends: Iterable[Target]) -> dict[Label, list[Label]]:
    """For each of `ends` and each target above them, the targets that put it in their runfiles."""
    edges = ReverseEdges(graph)

    def dependents(label: Label) -> list[Label]:
        return [user for used in (label, *graph.targets[label].outs) for user in edges.users(used)]

    # Reading attributes is slow, and few targets lie above a copy.
    users: dict[Label, list[Label]] = defaultdict(list)
    for user in reachable((end.label for end in ends), dependents):
        for target in _carried(graph, graph.targets[user]):
            users[target.label].append(user)
    return users


def _depth(label: Label) -> int:
    return path_of(label).count("/")


def check_copied_binaries(graph: Graph, targets: Sequence[Target]) -> list[Finding]:
    """One finding for each copy that some test among `targets` gets in place of the binary."""
    if not (labels := {target.label for target in targets if target.is_test}):
        return []
    copies = [
        (target, original)
        for target in targets_mentioning(graph.packages.values(), "genrule", "copy_")
        if _is_copier(target)
        and _SELF_CONTAINED not in target.tags
        and (original := _original(graph, target))
    ]
    if not copies:
        return []
    users = _runfiles_users(graph, [target for pair in copies for target in pair])
    findings = []
    for copy, original in sorted(copies, key=lambda pair: pair[0].label):
        broken = _tests_using(copy.label, users, labels)
        # The original brings its runfiles, and `$ORIGIN/..` leads to them from the same depth.
        same_depth = all(_depth(out) == _depth(original.label) for out in copy.outs)
        if same_depth or original.kind in _LAUNCHERS:
            broken -= _tests_using(original.label, users, labels)
        if broken:
            message = (
                f"copies {original.label} into the data of {listed(sorted(broken), 1)} without"
                " its runfiles, so on a remote worker it lacks its shared libraries and data. Use"
                " the binary itself (lit_test_suite renames with tools = {NAME: LABEL}), or tag"
                f" the copy {_SELF_CONTAINED} if the binary needs no other file"
            )
            findings.append(Finding("copied-binary", copy.label, copy.location, message))
    return findings
