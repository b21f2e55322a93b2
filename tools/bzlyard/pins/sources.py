"""The Starlark behind the pins, read as text: where a pin is defined, and how a rule patches."""

import ast
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.base.findings import split_location
from bzlyard.graph.edit.source import Source
from bzlyard.graph.syntax import bound_names, used_names

_SOURCE_WORDS = ("url", "sha256", "integrity", "commit", "tag", "version", "remote", "branch")


class RulePatching(NamedTuple):
    """What a repository rule's own code says of its patches."""

    strip: int | None = None
    cmds_first: bool = False


class Sources:
    """The files of one state of a workspace, parsed on demand."""

    def __init__(self, root: Path, overlay: Mapping[str, bytes | None]) -> None:
        self._root, self._overlay = root, overlay
        self._sources: dict[str, Source | None] = {}
        self._forwards: dict[str, bool] = {}
        self._patching: dict[tuple[str, str], RulePatching] = {}

    def read(self, path: str) -> bytes | None:
        if path in self._overlay:
            return self._overlay[path]
        try:
            if not (self._root / path).resolve().is_relative_to(self._root):
                return None
            return read_bytes(self._root / path)
        except (OSError, ValueError, RuntimeError):
            return None

    def get(self, path: str) -> Source | None:
        """None for a file that is absent or is no Starlark."""
        if path not in self._sources:
            data = self.read(path)
            source = None if data is None else Source(path, data)
            try:
                self._sources[path] = source if source and source.tree else None
            except UserError:
                self._sources[path] = None
        return self._sources[path]

    def defining_call(self, stack: Sequence[str]) -> str:
        """The innermost call that chooses a source itself, where a wrapper is only told one."""
        for location in reversed(stack[1:]):
            if location not in self._forwards:
                self._forwards[location] = self._is_forwarding(*split_location(location))
            if not self._forwards[location]:
                return location
        return stack[0] if stack else "MODULE.bazel:1"

    def patching(self, path: str, rule: str) -> RulePatching:
        if (path, rule) not in self._patching:
            source = self.get(path)
            self._patching[path, rule] = _patching(source.tree, rule) if source else RulePatching()
        return self._patching[path, rule]

    def _is_forwarding(self, path: str, line: int) -> bool:
        source = self.get(path)
        if source is None:
            return True
        function = next(
            (s for s in source.tree.body if s.lineno <= line <= (s.end_lineno or 0)), None
        )
        if not isinstance(function, ast.FunctionDef):
            return False
        calls = [n for n in ast.walk(function) if isinstance(n, ast.Call) and n.lineno == line]
        given = {a.arg for a in ast.walk(function.args) if isinstance(a, ast.arg)} - {"name"}
        for node in ast.walk(function):
            if isinstance(node, ast.For) and used_names(node.iter) & given:
                given |= used_names(node.target)
            elif isinstance(node, ast.Assign | ast.AugAssign) and used_names(node.value) & given:
                given |= bound_names(node)
        values = [*calls[0].args] if calls else []
        for keyword in calls[0].keywords if calls else ():
            if keyword.arg is None or any(word in keyword.arg for word in _SOURCE_WORDS):
                values.append(keyword.value)
        return any(used_names(value) & given for value in values)


def _patching(tree: ast.Module, rule: str) -> RulePatching:
    names = [
        used_names(s) for s in tree.body if isinstance(s, ast.Assign) and rule in bound_names(s)
    ]
    reached = set().union(*names)
    functions = {s.name: s for s in tree.body if isinstance(s, ast.FunctionDef)}
    for _ in range(3):
        reached = reached.union(*(used_names(functions[n]) for n in reached & functions.keys()))
    strip, patch_line, cmds_line = None, 0, 0
    for name in sorted(reached & functions.keys()):
        for node in ast.walk(functions[name]):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "patch":
                given = [*node.args[1:2], *(k.value for k in node.keywords if k.arg == "strip")]
                level = getattr(given[0], "value", None) if given else 0
                strip, patch_line = (level if isinstance(level, int) else None), node.lineno
            elif isinstance(node, ast.For) and getattr(node.iter, "attr", "") == "patch_cmds":
                cmds_line = node.lineno
    return RulePatching(strip, 0 < cmds_line < patch_line)
