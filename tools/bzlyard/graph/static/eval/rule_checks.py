"""Calls of rules that the prelude takes and Bazel does not.

The attributes of language rules change with their rule sets' versions, which are not at hand. So
for those, only a name that is one slip away from a usual attribute counts as unknown.
"""

from collections.abc import Iterator, Mapping, Set
from functools import cache
from typing import Any

from bzlyard.graph.static.eval import schema
from bzlyard.graph.static.eval.schema import RuleClass

_COMMON = frozenset(
    (
        *schema.COMMON_NAMES,
        *"name licenses distribs transitive_configs expect_failure".split(),
        *"generator_function generator_location generator_name".split(),
    )
)
_OF_PROGRAMS = frozenset((*schema.TEST_NAMES, "output_licenses", "build_setting_default", "help"))
_SHELL = "srcs deps data use_bash_launcher"
# All the attributes of the rules that Bazel keeps stable, in versions 7 to 9. `!` marks the needed.
_STABLE_RULES = {
    "alias": "actual!",
    "config_setting": "constraint_values define_values flag_values values",
    "constraint_value": "constraint_setting!",
    "filegroup": "data output_group output_licenses path srcs",
    "genrule": """cmd cmd_bash cmd_bat cmd_ps exec_tools executable heuristic_label_expansion local
        message output_licenses output_to_bindir outs! srcs stamp tools""",
    "sh_binary": f"{_SHELL} args env env_inherit output_licenses",
    "sh_library": _SHELL,
    "sh_test": f"{_SHELL} {' '.join(schema.TEST_NAMES)}",
    "test_suite": "tests",
    "toolchain": "target_settings toolchain! toolchain_type! use_target_platform_constraints",
}
_LISTS = frozenset(
    """
        srcs hdrs textual_hdrs deps implementation_deps runtime_deps data tools outs tests copts
        linkopts defines local_defines includes imports args features visibility constraint_values
        target_compatible_with exec_compatible_with compatible_with toolchains
    """.split()
)
_SCALARS = frozenset("actual cmd main size timeout include_prefix strip_include_prefix".split())
_USUAL = (
    _LISTS | _SCALARS | {*_COMMON, *schema.TEST_NAMES, "alwayslink", "linkstatic", "linkshared"}
)
# Real attributes that are one slip away from a usual one.
_NEIGHBOURS = {*schema.NATIVE_ROLES, "out", "opts"} - {"src"}
_TYPES_OF_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("label", "output", "string"), (str,)),
    **dict.fromkeys(("label_list", "output_list", "string_list", "int_list"), (list, dict)),
    **dict.fromkeys(("string_dict", "string_list_dict", "label_keyed_string_dict"), (dict,)),
    "bool": (bool, int),
    "int": (int,),
}
_NATIVE_TYPES: dict[str, tuple[type, ...] | None] = {
    **dict.fromkeys(_LISTS, (list, dict)),
    **dict.fromkeys(_SCALARS, (str,)),
}
_RULE_SETS = {
    "@rules_cc//cc:{}.bzl": "cc_binary cc_import cc_library cc_shared_library cc_test objc_library",
    "@rules_java//java:{}.bzl": "java_binary java_import java_library java_plugin java_test",
    "@rules_python//python:{}.bzl": "py_binary py_library py_runtime py_test",
    "@rules_shell//shell:{}.bzl": "sh_binary sh_library sh_test",
    "@protobuf//bazel:{}.bzl": "cc_proto_library java_proto_library proto_library",
}
_HOMES = {kind: file.format(kind) for file, kinds in _RULE_SETS.items() for kind in kinds.split()}
_NATIVE = frozenset(schema.NATIVE_RULES)


def missing_load(rule: RuleClass) -> str:
    """Why Bazel 9 refuses a call of a built-in rule; empty if it still has the rule."""
    if not rule.is_built_in or rule.kind not in _HOMES:
        return ""
    return f'Bazel 9 has no built-in {rule.kind}; add load("{_HOMES[rule.kind]}", "{rule.kind}")'


def may_have_faults(rule: RuleClass, attrs: Mapping[str, Any]) -> bool:
    """A quick test, which looks only once at each combination of attributes and their types."""
    shape = (*attrs, *map(type, attrs.values()))
    if shape not in rule.sound_shapes and not any(attribute_faults(rule, _blanked(attrs))):
        rule.sound_shapes.add(shape)
    return shape not in rule.sound_shapes


def _blanked(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: type(value)() for key, value in attrs.items()}


def attribute_faults(rule: RuleClass, attrs: Mapping[str, Any]) -> Iterator[str]:
    """Attributes that are unknown, missing or of the wrong type. `attrs` are as written."""
    if rule.definition and rule.is_complete:
        known: Set[str] = rule.attrs.keys() | _COMMON | _OF_PROGRAMS
        # Bazel's own name for the private attribute `_a` is `$a`, by which a macro can set it.
        unknown = {key for key in attrs.keys() - known if key.replace("$", "_", 1) not in known}
        needed = [key for key, a in rule.attrs.items() if a.mandatory and key[0] != "_"]
        types = {k: _TYPES_OF_KINDS.get(rule.attrs[k].kind) for k in attrs if k in rule.attrs}
    elif not rule.definition and (rule.kind in _STABLE_RULES or rule.kind in _HOMES):
        known, needed = _native_attributes(rule.kind)
        unknown = attrs.keys() - known
        if unknown and rule.kind not in _STABLE_RULES:
            unknown = set(filter(_is_slip, unknown))
        types = _NATIVE_TYPES
    else:
        return
    for key in sorted(unknown):
        if attrs[key] is not None:
            import difflib

            close = difflib.get_close_matches(key, known, 1)
            yield f"{rule.kind} has no attribute `{key}`" + "".join(f"; use `{c}`" for c in close)
    for key in needed:
        if attrs.get(key) is None:
            yield f"{rule.kind} needs the attribute `{key}`"
    for key, value in attrs.items():
        wanted = types.get(key)
        if wanted and type(value) not in wanted and value is not None and not _is_select(value):
            have, want = (
                kind.__name__.replace("str", "string") for kind in (type(value), wanted[0])
            )
            yield f"`{key}` must be of the type {want}, not {have}"


def forbids_repeats(rule: RuleClass) -> bool:
    """Whether a label may stand only once in a list. A modelled macro may remove repeats."""
    return bool(rule.definition) or rule.kind in _NATIVE


@cache
def _native_attributes(kind: str) -> tuple[Set[str], list[str]]:
    """The attributes that need no closer look, and those that must be given."""
    if kind not in _STABLE_RULES:
        return _USUAL, []
    words = _STABLE_RULES[kind].split()
    return _COMMON | {w.rstrip("!") for w in words}, [w[:-1] for w in words if w[-1] == "!"]


@cache
def _is_slip(word: str) -> bool:
    """Whether one letter more, less, changed or swapped with the next gives a usual attribute."""
    shorter = {word[:i] + word[i + 1 :] for i in range(len(word))} | {word}
    return word not in _NEIGHBOURS and any(
        not shorter.isdisjoint({usual, *(usual[:i] + usual[i + 1 :] for i in range(len(usual)))})
        for usual in _USUAL
    )


def _is_select(value: Any) -> bool:
    """As the prelude encodes one."""
    return isinstance(value, str | list | dict) and any("\0" in str(part) for part in value)
