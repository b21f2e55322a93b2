"""Drops known false findings from the `buildozer` lines that bant prints. Nothing here is run."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from bzlyard.deps.settings import IgnoreRule, Operation, apply_rules
from bzlyard.graph.label import Label, package_of, resolve

HasDep = Callable[[Label, Callable[[Label], bool]], bool | None]
"""Whether a target has a dependency that passes a test; None if the graph cannot tell."""

_STRING_VIEW = "//absl/strings:string_view"
_STRINGS = "//absl/strings:strings"
_BUILT_IN = "absl/strings exports absl/strings/string_view.h"
_MAX_LINE = 10_000
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\x1b\]8;[^\x1b\x07]*(?:\x1b\\|\x07)")


class Filtered(NamedTuple):
    kept: list[str]
    dropped: list[tuple[str, str]]
    """Each line with the reason."""
    unused_rules: list[int]


def filter_lines(
    lines: Sequence[str], rules: Sequence[IgnoreRule], names: Mapping[str, str], has_dep: HasDep
) -> Filtered:
    """A line with several edits is dropped only if all of them are."""
    parsed = [parse_line(line, names) for line in lines]
    operations = [operation for some in parsed for operation in some]
    by_rule, unused = apply_rules(rules, operations, names)
    reasons = {operations[index]: rule.reason for index, rule in by_rule.items()}
    reasons |= dict.fromkeys(_about_string_view(operations, has_dep), _BUILT_IN)
    result = Filtered([], [], unused)
    for line, some in zip(lines, parsed, strict=True):
        if some and all(operation in reasons for operation in some):
            result.dropped.append((line, reasons[some[0]]))
        else:
            result.kept.append(line)
    return result


def parse_line(line: str, names: Mapping[str, str]) -> list[Operation]:
    """Empty for a line that is anything but edits of dependencies."""
    try:
        words = shlex.split(_COLOURS.sub("", line), comments=True) if len(line) < _MAX_LINE else []
        commands = [word.split() for word in words[1:] if " " in word]
        targets = [_label(word, "//", names) for word in words[1:] if " " not in word]
        if words[:1] != ["buildozer"] or not all(map(_is_edit, commands)):
            return []
        if not all(word.startswith(("//", "@", ":")) for word in words[1:] if " " not in word):
            return []
        operations = []
        for target in targets:
            for verb, _, *texts in commands:
                deps = tuple(_label(text, package_of(target), names) for text in texts)
                groups = [deps] if verb == "replace" else [(dep,) for dep in deps]
                operations += [Operation(verb, target, group) for group in groups]
    except ValueError:
        return []
    return operations


def _is_edit(words: Sequence[str]) -> bool:
    if len(words) < 3 or not words[1].endswith("deps"):
        return False
    return words[0] in ("add", "remove") or (words[0] == "replace" and len(words) == 4)


def _label(text: str, package: str, names: Mapping[str, str]) -> Label:
    # A canonical repository name ends in `~` or `+`, and perhaps a version.
    return resolve(re.sub(r"^@@([\w.-]+)[~+][\w.-]*//", r"@\1//", text), package, names)


def _about_string_view(operations: Sequence[Operation], has_dep: HasDep) -> list[Operation]:
    """bant knows one provider of string_view.h, where `layering_check` accepts two."""
    additions, removals = defaultdict(list), defaultdict(list)
    for operation in operations:
        verb, target, deps = operation
        adds, removes = deps[-1].endswith(_STRING_VIEW), deps[0].endswith(_STRINGS)
        if adds and (verb == "add" or (verb == "replace" and removes)):
            additions[target].append(operation)
        elif removes and verb == "remove":
            removals[target].append(operation)
    return [
        operation
        for target, some in additions.items()
        if has_dep(target, lambda dep: dep.endswith(_STRINGS)) is not False
        for operation in some + removals[target]
    ]
