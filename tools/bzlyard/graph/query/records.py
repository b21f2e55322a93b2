"""The records of `bazel query --output=streamed_jsonproto`, and their attributes' values.

They follow `Target` in Bazel's src/main/protobuf/build.proto.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from bzlyard.bazel.labels import repaired
from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.query.names import Names

_TRISTATE = {"NO": 0, "YES": 1, "AUTO": -1}
_LABEL_TYPES = ("LABEL", "LABEL_LIST", "LABEL_DICT_UNARY", "LABEL_LIST_DICT")


class _Pair(msgspec.Struct):
    key: str
    value: Any = None


class _Value(msgspec.Struct, rename="camel", gc=False):
    """The fields that an attribute and a branch of a `select` share."""

    int_value: int | None = None
    string_value: str | None = None
    boolean_value: bool | None = None
    tristate_value: str | None = None
    license: dict[str, list[str]] | None = None
    string_list_value: tuple[str, ...] = ()
    int_list_value: tuple[int, ...] = ()
    string_dict_value: tuple[_Pair, ...] = ()
    string_list_dict_value: tuple[_Pair, ...] = ()
    label_dict_unary_value: tuple[_Pair, ...] = ()
    label_list_dict_value: tuple[_Pair, ...] = ()
    label_keyed_string_dict_value: tuple[_Pair, ...] = ()


class _Branch(_Value):
    label: str = ""
    is_default_value: bool = False


class _Selector(msgspec.Struct):
    entries: tuple[_Branch, ...] = ()


class _SelectorList(msgspec.Struct):
    type: str
    elements: tuple[_Selector, ...] = ()


class AttributeRecord(_Value):
    name: str = ""
    type: str = ""
    explicitly_specified: bool = False
    nodep: bool = False
    selector_list: _SelectorList | None = None


class Rule(msgspec.Struct, rename="camel"):
    name: str
    rule_class: str
    location: str = ""
    attribute: tuple[AttributeRecord, ...] = ()
    rule_input: tuple[str, ...] = ()
    default_setting: tuple[str, ...] = ()
    rule_output: tuple[str, ...] = ()
    instantiation_stack: tuple[str, ...] = ()
    definition_stack: tuple[str, ...] = ()


class File(msgspec.Struct, rename="camel"):
    name: str
    subinclude: tuple[str, ...] = ()
    visibility_label: tuple[str, ...] = ()
    package_contains_errors: bool | None = None
    """Set, like `subinclude`, only for a file named exactly `BUILD`."""


class PackageGroupRecord(msgspec.Struct, rename="camel"):
    name: str
    contained_package: tuple[str, ...] = ()
    included_package_group: tuple[str, ...] = ()


class Record(msgspec.Struct, rename="camel"):
    rule: Rule | None = None
    source_file: File | None = None
    package_group: PackageGroupRecord | None = None


def repair_text(data: bytes) -> bytes:
    """Bazel 7 reads files as Latin-1, so what was UTF-8 comes out encoded twice."""
    if data.isascii():
        return data
    return repaired(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def read_attribute(attribute: AttributeRecord, names: Names, edge: Callable[[str], Label]) -> Any:
    """An attribute's value; `edge` is given every label that it depends on."""
    kind = attribute.selector_list.type if attribute.selector_list else attribute.type
    text: Callable[[str], str] = str
    if kind in (*_LABEL_TYPES, "LABEL_KEYED_STRING_DICT"):
        text = edge
    elif attribute.nodep or kind.startswith("OUTPUT"):
        text = names.label
    if not attribute.selector_list:
        return _plain(attribute, kind, text)
    parts = []
    for selector in attribute.selector_list.elements:
        branches = {
            branch.label if branch.label == selects.DEFAULT_CONDITION else edge(branch.label): (
                None if branch.is_default_value else _plain(branch, kind, text)
            )
            for branch in selector.entries
        }
        # Bazel holds a fixed part of a sum as a `select` with only a default.
        fixed = list(branches) == [selects.DEFAULT_CONDITION]
        parts.append(branches[selects.DEFAULT_CONDITION] if fixed else {selects.BRANCHES: branches})
    return {selects.SELECT: parts}


def _plain(value: _Value, kind: str, text: Callable[[str], str]) -> Any:
    match kind:
        case "STRING" | "LABEL" | "OUTPUT":
            return None if value.string_value is None else text(value.string_value)
        case "STRING_LIST" | "LABEL_LIST" | "OUTPUT_LIST" | "DISTRIBUTION_SET":
            return [text(item) for item in value.string_list_value]
        case "BOOLEAN":
            return value.boolean_value
        case "INTEGER":
            return value.int_value
        case "INTEGER_LIST":
            return value.int_list_value
        case "TRISTATE":
            return _TRISTATE.get(value.tristate_value or "")
        case "LICENSE":
            return [name.lower() for name in (value.license or {}).get("licenseType", ())]
        case "STRING_DICT" | "LABEL_DICT_UNARY":
            pairs = value.string_dict_value or value.label_dict_unary_value
            return {pair.key: text(pair.value or "") for pair in pairs}
        case "STRING_LIST_DICT" | "LABEL_LIST_DICT":
            pairs = value.string_list_dict_value or value.label_list_dict_value
            return {pair.key: [text(item) for item in pair.value or ()] for pair in pairs}
        case "LABEL_KEYED_STRING_DICT":
            return {
                text(pair.key): pair.value or "" for pair in value.label_keyed_string_dict_value
            }
    return None
