"""Targets as `native.existing_rules` shows them to a macro."""

from typing import Any, NamedTuple

from bzlyard.graph import selects, syntax
from bzlyard.graph.label import Label, package_of, shorten
from bzlyard.graph.model import Target
from bzlyard.graph.static.eval.interpreter import Unit
from bzlyard.graph.static.eval.schema import RuleClass

_UNSET = {"tags": [], "testonly": False, "features": [], "visibility": [], "exec_properties": {}}
_UNSET_IN_CC: dict[str, Any] = {"alwayslink": False, "linkstatic": False} | {
    key: [] for key in ("copts", "defines", "includes", "linkopts", "local_defines", "textual_hdrs")
}
_USUAL_LISTS = ("srcs", "hdrs", "deps", "data", "compatible_with", "target_compatible_with")


class RuleCall(NamedTuple):
    """How a target was declared; `line` is that of the top-level call."""

    rule: RuleClass
    selects: dict[str, Any]
    """The attributes that may hold a `select`, as they were written."""
    line: int


class ExistingRules:
    """Follows the `targets` and `calls` of a package, by name, while they grow."""

    def __init__(self, unit: Unit, targets: dict[str, Target], calls: dict[str, RuleCall]) -> None:
        self._unit = unit
        self._targets = targets
        self._calls = calls
        self._views: dict[str, dict[str, Any]] = {}
        self._call_names: dict[int, str] | None = None

    def so_far(self) -> dict[str, dict[str, Any]]:
        for name in list(self._calls)[len(self._views) :]:
            self._views[name] = self._view(name)
        return {name: view for name, view in self._views.items() if view["kind"] != "package_group"}

    def _view(self, name: str) -> dict[str, Any]:
        rule, written, line = self._calls[name]
        target = self._targets[name]
        view: dict[str, Any] = dict(_UNSET)
        view.update({key: [] for key in _USUAL_LISTS if key in rule.roles})
        view.update(_UNSET_IN_CC if rule.kind.startswith("cc_") else {})
        view.update({k: a.default for k, a in rule.attrs.items() if a.default is not None})
        view.update({"size": "medium", "testonly": True} if target.is_test else {})
        for key, value in target.attrs.items():
            if selects.is_select(value):
                value = written.get(key)
            elif key in rule.roles and isinstance(value, list):
                value = [self._as_written(label) for label in value]
            elif key in rule.roles and isinstance(value, str):
                value = self._as_written(value)
            view[key] = value
        view.update(name=name, kind=rule.kind, generator_function=target.macro)
        caller = self._generator_name(name, line) if target.macro else ""
        return view | {"generator_name": caller, "generator_location": target.location}

    def _generator_name(self, name: str, line: int) -> str:
        """The `name` given to the outermost macro. The call stack has no arguments, so it is read
        from the source; where it is computed, the shortest sibling that starts `name` stands in."""
        if self._call_names is None:
            self._call_names = syntax.call_names(syntax.parse(self._unit.path, self._unit.text))
        siblings = (n for n, (_, _, at) in self._calls.items() if at == line)
        return self._call_names.get(line) or min(filter(name.startswith, siblings), key=len)

    def _as_written(self, label: Label) -> str:
        package = package_of(self._unit.label)
        return shorten(label, package) if package_of(label) == package else label
