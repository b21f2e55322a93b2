"""Evaluates one BUILD file into a Package."""

import contextlib
import re
from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.graph import selects
from bzlyard.graph.census import is_in_suite, traits_of
from bzlyard.graph.label import Label, name_of, package_of, repo_of
from bzlyard.graph.model import LoadError, Package, Target
from bzlyard.graph.static.eval import globbing, schema, taint
from bzlyard.graph.static.eval.attributes import convert, convert_all
from bzlyard.graph.static.eval.existing_rules import ExistingRules, RuleCall
from bzlyard.graph.static.eval.failures import StarlarkFailure
from bzlyard.graph.static.eval.host import FileContext, outermost_call
from bzlyard.graph.static.eval.interpreter import Interpreter, Unit, unknowns_behind
from bzlyard.graph.static.eval.package_checks import PackageChecks
from bzlyard.graph.static.eval.schema import NAMES, OUTPUTS, RuleClass
from bzlyard.graph.static.eval.stand_ins import EdgeGuesser
from bzlyard.graph.static.repositories import Repositories

_MAX_TARGETS = 100_000
_PACKAGE_DEFAULTS = {
    "default_visibility": "visibility",
    "default_testonly": "testonly",
    "default_deprecation": "deprecation",
    "default_compatible_with": "compatible_with",
    "default_restricted_to": "restricted_to",
    "default_applicable_licenses": "applicable_licenses",
    "default_package_metadata": "applicable_licenses",
}


def evaluate_package(interpreter: Interpreter, name: str) -> Package:
    label = interpreter.repositories.build_file(name) or f"{name}:BUILD"
    unit = interpreter.new_unit(label, "build")
    builder = _Builder(interpreter.repositories, unit, None)

    def run(others: dict[str, Any] | None) -> None:
        nonlocal unit, builder
        if unit.text:
            unit = interpreter.new_unit(label, "build")
            builder = _Builder(interpreter.repositories, unit, others)
        with interpreter.host.within(builder):
            interpreter.read(unit)
            interpreter.run_file(unit)

    def unknowns(failure: StarlarkFailure) -> Sequence[str]:
        return unknowns_behind(failure, unit, builder)

    try:
        interpreter.recovery.run(partial(run, None), unknowns)
        if builder.has_finalizers:
            # A finalizer sees every other target, so the file runs again with those known.
            interpreter.recovery.run(partial(run, builder.existing.so_far()), unknowns)
        package = builder.finish()
    except UserError as error:
        package = Package(name, unit.path, error=LoadError(error.location, error.message))
    return replace(
        package, loads=tuple(sorted(unit.loads)), absent_loads=tuple(sorted(unit.absent_loads))
    )


class _Builder(FileContext):
    """Collects what a BUILD file declares."""

    def __init__(
        self, repositories: Repositories, unit: Unit, final: dict[str, Any] | None
    ) -> None:
        super().__init__(package := package_of(unit.label))
        self.has_finalizers = False
        self._final = final
        self._finalizing = False
        self._repositories = repositories
        self._unit = unit
        self._labels = repositories.labels_in(package)
        self._checks = PackageChecks(repositories, unit, self._labels)
        self._targets: dict[str, Target] = {}
        self._written: dict[str, RuleCall] = {}
        self.existing = ExistingRules(unit, self._targets, self._written)
        self._guesser = EdgeGuesser(
            self._labels, repositories.tree, repositories.path(package) or ""
        )
        self._guessed: dict[str, dict[str, Any]] = {}
        """The arguments of each stand-in that made a target."""
        self._loose: list[tuple[int, dict[str, Any]]] = []
        """The line and the arguments of each stand-in that made none."""
        self._exports: dict[Label, tuple[Label, ...]] = {}
        self._defaults: dict[str, Any] = {}
        self._defaults_line = 0
        self._inherited: dict[str, Any] = {}
        if not repo_of(package):
            self._apply_defaults(repositories.externals.defaults)

    def instantiate(
        self, rule: RuleClass, attrs: dict[str, Any], stack: str, reasons: tuple[str, ...] = ()
    ) -> None:
        name = attrs.get("name")
        if not rule.kind or rule.is_repository:
            raise ValueError("only a rule that a .bzl file holds in a global can make a target")
        if not isinstance(name, str):
            raise ValueError(f"{rule.kind} needs a `name` that is a string")
        label = self._labels[":" + name]
        if name in self._guessed:  # So the absent macro names its own targets otherwise.
            self._loose.append((self._written[name].line, self._guessed.pop(name)))
        elif name in self._targets:
            raise ValueError(f"{name!r} is already defined at {self._targets[name].location}")
        if len(self._targets) >= _MAX_TARGETS:
            raise ValueError(f"the package has more than the limit of {_MAX_TARGETS} targets")
        line, macro = outermost_call(stack)
        computed = attrs.pop("@computed", {})
        edges: set[Label] = set()
        outs: set[Label] = set()
        inherited = {} if rule.kind == "package_group" else self._inherited
        repeats: dict[str, Label] = {}
        values = convert_all(rule, inherited, attrs, self._labels, edges, outs, repeats)
        tags = values.get("tags")
        if tags is not None and not _is_tags(tags):
            raise ValueError(f"`tags` of {name!r} must be a list of strings, with no select")
        if not reasons:
            self._checks.check_call(rule, attrs, repeats, line, stack)
        if rule.attrs or rule.tools:
            reasons += self._add_implicit_edges(rule, values, computed, edges)
        more = (computed.get("@outputs") or {}).values() if computed else ()
        for template in (*rule.outputs, *more):
            if ending := _plain_ending(template):
                outs.add(label + ending)
            else:
                outs.update(self._labels[":" + out] for out in _expand(template, name, values))
        selected = {key: attrs.get(key) for key in values if type(values[key]) is dict}
        self._written[name] = RuleCall(rule, selected, line)
        self.progress += 1
        self._targets[name] = Target(
            label,
            rule.kind,
            f"{self._unit.path}:{line}",
            tuple(sorted(set(tags))) if tags else (),
            tuple(sorted(edges)),
            tuple(sorted(outs)),
            reasons,
            macro,
            rule.definition,
            msgspec.json.encode(values),
        )

    def stand_in(self, reason: str, kind: str, attrs: dict[str, Any], stack: str) -> None:
        self.record_use([reason], stack)
        name = attrs.get("name")
        arguments = {
            key: value for key, value in attrs.items() if key not in ("name", "visibility")
        }
        if isinstance(name, str) and name not in self._targets:
            # A macro may take what no rule would, such as a pattern for a name.
            if attrs.get("tags") is not None and not _is_tags(attrs["tags"]):
                attrs["@tags"] = attrs.pop("tags")
            with contextlib.suppress(ValueError):
                self.instantiate(self._guesser.rule(kind or reason, attrs), attrs, stack, (reason,))
                self._guessed[name] = arguments
                return
        self._loose.append((outermost_call(stack)[0], arguments))

    def set_defaults(self, encoded: str, stack: str) -> None:
        self._defaults_line = outermost_call(stack)[0]
        self._apply_defaults(msgspec.json.decode(encoded))

    def default_visibility(self) -> list[str]:
        return list(self._inherited.get("visibility", ()))

    def exports_files(self, files: list[str], visibility: list[str] | None) -> None:
        audience = ("//visibility:public",) if visibility is None else visibility
        for file in files:
            self._exports[self._labels[file]] = tuple(self._labels[label] for label in audience)

    def glob(
        self, include: Any, exclude: Any, folders: bool, empty: bool | None, stack: str
    ) -> list[str]:
        kinds = (globbing.FILE, globbing.FOLDER) if folders else (globbing.FILE,)
        found = self._matches(include, exclude, kinds, empty is not False)
        if empty is None and not found and self._repositories.externals.refuses_empty_globs:
            message = f"glob({include}) matches nothing; pass allow_empty = True if that is right"
            self._checks.add(outermost_call(stack)[0], message)
        return [f":{path}" if path[0] == "@" else path for path in found if path.isprintable()]

    def subpackages(self, include: Any, exclude: Any, empty: bool) -> list[str]:
        return self._matches(include, exclude, (globbing.PACKAGE,), empty)

    def _matches(self, include: Any, exclude: Any, kinds: Sequence[int], empty: bool) -> list[str]:
        found = globbing.matches(
            self._repositories, self.package, _patterns(include), _patterns(exclude), kinds
        )
        if not found and not empty:
            raise ValueError("the patterns match nothing, and allow_empty is False")
        return found

    def finalizing(self, starting: bool) -> bool:
        """Returns whether a finalizer runs in this pass."""
        self.has_finalizers = True
        self._finalizing = starting and self._final is not None
        return self._finalizing

    def existing_rule(self, name: str, stack: str) -> str:
        return msgspec.json.encode(self._visible_rules(stack).get(name)).decode()

    def existing_rules(self, stack: str) -> str:
        return msgspec.json.encode(self._visible_rules(stack)).decode()

    def finish(self) -> Package:
        unit = self._unit
        lines: dict[int, tuple[str, ...]] = {}
        loose: tuple[Label, ...] = ()
        if self.uses:
            declaring = {call.line for call in self._written.values()}
            lines = taint.spread(unit.path, unit.text, self.uses, declaring).lines
            loose = self._add_guessed_edges()
        reasons = tuple(sorted(set().union(*self.uses.values())))
        targets, of_defaults = [], lines.get(self._defaults_line, ())
        for name, target in self._targets.items():
            extra = lines.get(self._written[name].line, ()) + of_defaults if lines else ()
            if target.kind == "test_suite" and not target.attrs.get("tests"):
                target = replace(
                    target, deps=tuple(sorted({*target.deps, *self._tests_of(target)}))
                )
                extra += reasons
            if extra:
                target = replace(target, uncertain=tuple(sorted({*target.uncertain, *extra})))
            targets.append(target)
        reached = {label.partition(":")[0] for label in self._labels.values()}
        reached -= {self.package, "//conditions", "//visibility"}
        return Package(
            self.package,
            self._unit.path,
            tuple(targets),
            exports=self._exports,
            defaults=self._defaults,
            uncertain=reasons,
            reaches=tuple(sorted(reached)),
            loose_deps=loose,
            refusal=self._checks.refusal(dict(zip(self._targets, targets, strict=True)), lines),
        )

    def _add_guessed_edges(self) -> tuple[Label, ...]:
        """Runs once all names are known. Returns the edges that belong to no known target."""
        names = set(self._targets)
        for name, arguments in self._guessed.items():
            target = self._targets[name]
            edges = self._guesser.edges(list(arguments.values()), names)
            edges -= {target.label, *target.outs}
            self._targets[name] = replace(target, deps=tuple(sorted({*target.deps, *edges})))
        # A helper such as `if_cuda` hands its lists on, and the target beside it has those edges.
        shown: dict[int, set[Label]] = {}
        for name, call in self._written.items():
            target = self._targets[name]
            shown.setdefault(call.line, set()).update(target.deps, [target.label])
        loose: set[Label] = set()
        for line, arguments in self._loose:
            loose |= self._guesser.edges(list(arguments.values()), names) - shown.get(line, set())
        return tuple(sorted(loose))

    def _apply_defaults(self, arguments: dict[str, Any]) -> None:
        for key, value in arguments.items():
            attribute = _PACKAGE_DEFAULTS.get(key)
            if value is not None:
                role = schema.COMMON_ROLES.get(attribute or "")
                self._defaults[key] = convert(value, role, self._labels, set(), set())
                if attribute:
                    self._inherited[attribute] = value

    def _add_implicit_edges(
        self, rule: RuleClass, values: dict[str, Any], computed: dict[str, Any], edges: set[Label]
    ) -> tuple[str, ...]:
        """Adds the defaults that apply. Returns the computed ones that could not be evaluated."""
        edges.update(self._labels[tool] for tool in rule.tools)
        reasons = []
        for key, attribute in rule.attrs.items():
            value = values.get(key)
            if (role := rule.roles.get(key)) in (None, OUTPUTS, NAMES):
                continue
            if value is None or any(branch is None for _, branch in selects.branches(value)):
                convert(computed.get(key, attribute.default), role, self._labels, edges, edges)
                if attribute.computed and key not in computed:
                    reasons.append(f"{rule.definition}.{key} (a computed default)")
            if value or attribute.default:
                edges.update(self._labels[tool] for tool in attribute.tools)
        return tuple(reasons)

    def _tests_of(self, suite: Target) -> list[Label]:
        """A suite with no `tests` has the package's tests that are not manual and fit its tags."""
        return [
            k for traits, some in self._tests.items() if is_in_suite(traits, suite) for k in some
        ]

    @cached_property
    def _tests(self) -> dict[Target, list[Label]]:
        """By their traits."""
        groups: dict[Target, list[Label]] = {}
        for test in self._targets.values():
            if test.is_test and "manual" not in test.tags:
                groups.setdefault(traits_of(test), []).append(test.label)
        return groups

    def _visible_rules(self, stack: str) -> dict[str, dict[str, Any]]:
        if self.uses:  # A stand-in may have hidden targets from the caller.
            self.record_use(sorted(set().union(*self.uses.values())), stack)
        return (
            self._final if self._finalizing and self._final is not None else self.existing.so_far()
        )


@cache
def _plain_ending(template: str) -> str:
    """`.txt` for the usual `outputs` template, `%{name}.txt`; empty for any other."""
    found = re.fullmatch(r"%\{name\}([\w.+-]+)", template)
    return found[1] if found else ""


def _expand(template: str, name: str, values: dict[str, Any]) -> list[str]:
    """The files of an `outputs` template such as `%{name}.txt` or `%{srcs}.o`."""
    found = re.search(r"%\{(\w+)\}", template)
    if found is None:
        return [template]
    choices = [name] if found[1] == "name" else selects.flatten(values.get(found[1]))
    stems = [name_of(c).rsplit(".", 1)[0] if "//" in str(c) else str(c) for c in choices]
    rests = _expand(template[found.end() :], name, values)
    return [template[: found.start()] + stem + rest for stem in stems for rest in rests]


def _is_tags(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and set(map(type, value)) <= {str}


def _patterns(value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError("glob patterns must be a list of strings")
    return value
