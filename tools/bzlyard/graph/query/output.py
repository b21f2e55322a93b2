"""Turns the records of `bazel query` into packages."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph import selects
from bzlyard.graph.label import Label, name_of, package_of, path_of, repo_of
from bzlyard.graph.model import Package, Target
from bzlyard.graph.query.loads import Loads
from bzlyard.graph.query.names import Names
from bzlyard.graph.query.records import (
    AttributeRecord,
    File,
    PackageGroupRecord,
    Record,
    Rule,
    read_attribute,
    repair_text,
)

_BUILTIN_RULES = "/virtual_builtins_bzl/"
_PRIVATE = ["//visibility:private"]
_NOT_WRITTEN = ("name", "generator_function", "generator_location", "generator_name")
_PACKAGE_DEFAULTS = frozenset(
    (
        "applicable_licenses",
        "compatible_with",
        "deprecation",
        "package_metadata",
        "restricted_to",
        "testonly",
        "visibility",
    )
)
# Bazel follows these only once it has a configuration, so its query shows no edge.
_LATE_EDGES = (
    ("constraint_setting", "default_constraint_value"),
    ("label_flag", "build_setting_default"),
    ("label_setting", "build_setting_default"),
    ("toolchain", "toolchain"),
)
# Bazel adds these to Starlark rules; they are not among the rule's own defaults.
_ADDED_BY_BAZEL = frozenset(
    (
        "$allowlist_function_transition",
        "$collect_coverage_script",
        "$config_dependencies",
        "$test_runtime",
        "$test_setup_script",
        "$test_wrapper",
        "$xml_generator_script",
        "$xml_writer",
    )
)


@dataclass
class _Draft:
    """A package whose records are still arriving; they come in no order.

    Bazel repeats a record for each pattern that covers it.
    """

    builds: dict[str, File] = field(default_factory=dict)
    targets: dict[Label, Target] = field(default_factory=dict)
    files: dict[Label, list[Label]] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)


def read_packages(
    lines: Iterable[bytes], names: Names, loads: Loads
) -> Iterator[tuple[Package, bool | None]]:
    """Yields each package, and whether it has errors; None where the output does not say.

    The query must ask for `:*`, with default values and with selects not flattened.
    """
    decoder = msgspec.json.Decoder(Record)
    drafts: dict[str, _Draft] = {}
    for line in lines:
        record = decoder.decode(repair_text(line))
        if not (item := record.rule or record.source_file or record.package_group):
            continue
        label = names.label(item.name)
        draft = drafts.get(package_of(label)) or drafts.setdefault(package_of(label), _Draft())
        if isinstance(item, Rule):
            draft.targets[label] = _rule(label, item, names, draft.defaults)
        elif isinstance(item, PackageGroupRecord):
            draft.targets[label] = _group(label, item, names)
        elif name_of(label) in BUILD_NAMES:
            draft.builds[name_of(label)] = item
        else:
            draft.files[label] = [names.label(text) for text in item.visibility_label]
    for name, draft in drafts.items():
        if build := next((draft.builds[n] for n in BUILD_NAMES if n in draft.builds), None):
            loaded = {names.label(text) for text in build.subinclude}
            if build.package_contains_errors is None:
                loaded = loads.of(names.label(build.name))
            package = _package(name, draft, build, tuple(sorted(loaded)), names)
            yield package, build.package_contains_errors


def _package(
    name: str, draft: _Draft, build: File, loads: tuple[Label, ...], names: Names
) -> Package:
    build_file = names.path(names.label(build.name))
    definitions = {
        path: _file_among(path, loads, names)
        for path in {t.definition for t in draft.targets.values()}
        if path
    }
    targets = [
        msgspec.structs.replace(
            target,
            location=f"{build_file}:{target.location}",
            definition=target.definition and f"{definitions[target.definition]}%{target.kind}",
        )
        for target in sorted(draft.targets.values(), key=lambda t: (int(t.location), t.label))
    ]
    usual = draft.defaults.get("default_visibility") or list(
        map(names.label, build.visibility_label)
    )
    if usual != _PRIVATE:
        draft.defaults["default_visibility"] = usual
    # Bazel does not say which files were exported; these cannot be there for another reason.
    used = {dep for target in targets for dep in target.deps}
    exports = {
        file: tuple(visibility)
        for file, visibility in draft.files.items()
        if file not in used or visibility not in (usual, _PRIVATE)
    }
    audiences = {v for t in targets for v in t.attrs.get("visibility", ())}.union(*exports.values())
    groups = {v for v in audiences if name_of(v) not in ("__pkg__", "__subpackages__")}
    reaches = {package_of(label) for label in used | groups} - {name, "//visibility"}
    return Package(
        name,
        build_file,
        tuple(targets),
        loads,
        exports=exports,
        defaults=draft.defaults,
        reaches=tuple(sorted(reaches)),
    )


def _file_among(path: str, loads: tuple[Label, ...], names: Names) -> Label:
    """The loaded file that a stack frame names. Only the package's own repository is relative."""

    def fit(label: Label) -> tuple[int, bool]:
        folder = path.removesuffix(path_of(label)).rstrip("/").rpartition("/")[2]
        return len(path_of(label)), repo_of(label) in re.split("[~+]", folder)

    fitting = [label for label in loads if f"/{path}".endswith(f"/{path_of(label)}")]
    repo, _, inside = path.partition("/external/")[2].partition("/")
    folder, _, name = (inside or path.lstrip("/")).rpartition("/")
    return max(fitting, key=fit, default=names.label(f"@@{repo}//{folder}:{name}"))


def _group(label: Label, group: PackageGroupRecord, names: Names) -> Target:
    includes = [names.label(text) for text in group.included_package_group]
    attrs = {"packages": group.contained_package, "includes": includes}
    return Target(
        label,
        "package_group",
        "1",
        deps=tuple(sorted(set(includes))),
        encoded_attrs=msgspec.json.encode({key: value for key, value in attrs.items() if value}),
    )


def _rule(label: Label, rule: Rule, names: Names, defaults: dict[str, Any]) -> Target:
    """The location is only a line, and the definition a path, until the package is complete."""
    defined_in = rule.definition_stack[0].rsplit(":", 3)[0] if rule.definition_stack else ""
    if defined_in.startswith(_BUILTIN_RULES):
        defined_in = ""
    attrs: dict[str, Any] = {}
    deps: set[Label] = set()
    added: set[str] = set()

    def edge(text: str) -> Label:
        deps.add(found := names.label(text))
        return found

    for attribute in rule.attribute:
        name = attribute.name
        if name == "linkstatic" and not defined_in and _is_windows_default(attribute):
            continue
        if attribute.explicitly_specified:
            value = read_attribute(attribute, names, edge)
            if (rule.rule_class, name) in _LATE_EDGES:
                deps.update(selects.flatten(value))
            if name[0] not in "$:" and name not in _NOT_WRITTEN:
                attrs[name] = value
        elif name in _PACKAGE_DEFAULTS:
            value = read_attribute(attribute, names, edge)
            always = name == "testonly" and rule.rule_class.endswith(("_test", "test_suite"))
            if value and value != _PRIVATE and not always:
                attrs[name] = value
                if rule.rule_class != "config_setting":  # It is public whatever the default.
                    defaults[f"default_{name}"] = value
        elif name[0] == ":" or name in _ADDED_BY_BAZEL:
            added.update(attribute.string_list_value, [attribute.string_value or ""])
    if rule.default_setting:
        defaults["features"] = list(rule.default_setting)
    if defined_in:
        # Besides what was set, the inputs are the defaults of the rule and of its aspects.
        deps.update(names.label(text) for text in rule.rule_input if text not in added)
    callers = [f for f in rule.instantiation_stack[1:] if not f.startswith(_BUILTIN_RULES)]
    place = re.search(r":(\d+):\d+(?:: |$)", (*rule.instantiation_stack, rule.location)[0])
    return Target(
        label,
        rule.rule_class,
        place[1] if place else "1",
        tags=tuple(attrs.get("tags", ())),
        deps=tuple(sorted(deps)),
        outs=tuple(sorted(f"{package_of(label)}:{name_of(out)}" for out in rule.rule_output)),
        macro=callers[0].rpartition(": ")[2] if callers else "",
        definition=defined_in,
        encoded_attrs=msgspec.json.encode(attrs),
    )


def _is_windows_default(attribute: AttributeRecord) -> bool:
    """Bazel's `cc_test` is a macro, which passes this `select` if the caller passes nothing."""
    selectors = attribute.selector_list.elements if attribute.selector_list else ()
    branches = [(b.label.partition("//")[2], b.boolean_value) for s in selectors for b in s.entries]
    return branches == [("os:windows", True), ("conditions:default", False)]
