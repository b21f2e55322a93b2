"""Collects the reasons for which Bazel would refuse a package that the interpreter has read."""

import ast
import contextlib
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from bzlyard.graph import syntax
from bzlyard.graph.label import Label, name_of, package_of
from bzlyard.graph.model import LoadError, Target
from bzlyard.graph.static.eval import rule_checks
from bzlyard.graph.static.eval.attributes import Labels
from bzlyard.graph.static.eval.host import has_model_frame
from bzlyard.graph.static.eval.interpreter import Unit
from bzlyard.graph.static.eval.load_checks import boundary_fault
from bzlyard.graph.static.eval.schema import RuleClass
from bzlyard.graph.static.repositories import Repositories


class PackageChecks:
    """Only a fault that no model and no stand-in can have caused is reported."""

    def __init__(self, repositories: Repositories, unit: Unit, labels: Labels) -> None:
        self._repositories = repositories
        self._unit = unit
        self._labels = labels
        self._faults: list[tuple[int, str]] = []
        self._is_on = repositories.is_in_checkout(unit.label)

    def add(self, line: int, message: str) -> None:
        self._faults.append((line, message))

    def check_call(
        self,
        rule: RuleClass,
        attrs: dict[str, Any],
        repeats: dict[str, Label],
        line: int,
        stack: str,
    ) -> None:
        """`attrs` are as written. `repeats` has each attribute that lists a label twice."""
        if not self._is_on:
            return
        faults: list[str] = []
        if rule_checks.may_have_faults(rule, attrs):
            faults += rule_checks.attribute_faults(rule, attrs)
        if rule.is_built_in and not self._repositories.externals.autoloads:
            faults += filter(None, [rule_checks.missing_load(rule)])
        for key, label in repeats.items():
            if rule_checks.forbids_repeats(rule) and self._is_surely_repeated(label, line):
                faults.append(f"`{key}` lists {label} twice")
        if faults and not has_model_frame(stack):
            self.add(line, f"{attrs['name']}: {faults[0]}")

    def refusal(self, targets: Mapping[str, Target], tainted: Container[int]) -> LoadError | None:
        """The first fault, once the file has run. `tainted` are the lines that used stand-ins."""
        if self._unit.refusal or not self._is_on:
            return self._unit.refusal
        certain = [target for target in targets.values() if not target.uncertain]
        faults = [*self._faults, *self._crossings(certain), *_output_conflicts(certain, targets)]
        line, message = min((f for f in faults if f[0] not in tainted), default=(0, ""))
        return LoadError(f"{self._unit.path}:{line}", message) if message else None

    def _is_surely_repeated(self, label: Label, line: int) -> bool:
        """Bazel allows a repeat across selects, and the models of a machine's configuration give
        plain lists where the real code gives those. Beside them, one literal must hold both."""
        if not any(load.startswith("@local_config_") for load in self._unit.absent_loads):
            return True
        body = syntax.parse(self._unit.path, self._unit.text).body
        statements = (s for s in body if s.lineno <= line <= (s.end_lineno or 0))
        lists = (node for s in statements for node in ast.walk(s) if isinstance(node, ast.List))
        return any(list(self._literal_labels(node)).count(label) > 1 for node in lists)

    def _literal_labels(self, node: ast.List) -> Iterator[Label]:
        for item in node.elts:
            if isinstance(item, ast.Constant):
                with contextlib.suppress(ValueError, TypeError):
                    yield self._labels[item.value]  # type: ignore[index]

    def _crossings(self, targets: list[Target]) -> Iterator[tuple[int, str]]:
        """The package's own labels that reach into a subpackage."""
        prefix = f"{package_of(self._unit.label)}:"
        own = (x for x in self._labels.values() if x.startswith(prefix) and "/" in x[len(prefix) :])
        by_folder = {label.rpartition("/")[0]: label for label in own}
        for label in by_folder.values():
            if message := boundary_fault(self._repositories, label):
                for target in targets:
                    if label == target.label or label in target.deps or label in target.outs:
                        yield _line_of(target), message


def _output_conflicts(
    certain: Iterable[Target], targets: Mapping[str, Target]
) -> Iterator[tuple[int, str]]:
    makers: dict[Label, Target] = {}
    for target in certain:
        # The by-products of other rules, such as `.stripped`, differ between versions.
        for out in target.outs if target.definition or target.kind == "genrule" else ():
            other = makers.get(out) or targets.get(name_of(out))
            if other and other is not target and not other.uncertain:
                yield _line_of(target), f"the output {out} is also declared at {other.location}"
            makers[out] = target


def _line_of(target: Target) -> int:
    return int(target.location.rpartition(":")[2])
