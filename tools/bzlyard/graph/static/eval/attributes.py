"""Turns attribute values as the prelude encodes them into the model's: see `selects`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from bzlyard.graph.label import Label, resolve
from bzlyard.graph.selects import BRANCHES, DEFAULT_CONDITION, SELECT
from bzlyard.graph.static.eval.schema import KEYS, LABELS, NAMES, NATIVE_RULES, OUTPUTS, RuleClass

_LIST_MARK = "\0select"


class Labels(dict[str, Label]):
    """Resolves the labels written in one package, each once.

    `absolute` is shared by the packages of a repository, which name the same targets often.
    """

    def __init__(self, package: str, names: Mapping[str, str], absolute: dict[str, Label]) -> None:
        self._absolute = absolute
        self._package = package
        self._names = names
        self.options: dict[bytes, tuple[Any, set[Label]]] = {}
        """By their JSON, the converted values that are no labels, each with its conditions."""

    def __missing__(self, text: str) -> Label:
        label = self._absolute.get(text)
        if label is None:
            if not isinstance(text, str):
                raise TypeError(f"a label must be a string, not {type(text).__name__}")
            if (name := text.removeprefix(":")).replace(".", "").isidentifier():
                label = f"{self._package}:{name}"
            else:
                label = resolve(text, self._package, self._names)
                if text.startswith(("//", "@")):
                    self._absolute[text] = label
        self[text] = label
        return label


def convert_all(
    rule: RuleClass,
    inherited: dict[str, Any],
    attrs: dict[str, Any],
    labels: Labels,
    edges: set[Label],
    outs: set[Label],
    repeats: dict[str, Label],
) -> dict[str, Any]:
    """The attributes that are set, less `name`, in order. Adds to `edges` and `outs`, and to
    `repeats` a label that an attribute lists twice.

    This runs for every target, so the usual values are dealt with here, without a call.
    """
    values, given, role_of = {}, inherited | attrs, rule.roles.get
    del given["name"]
    try:
        for key in sorted(given):
            value = given[key]
            if value is None and (value := inherited.get(key)) is None:
                continue
            role, kind = role_of(key), type(value)
            is_plain_list = kind is list and _LIST_MARK not in value
            if is_plain_list and role in (LABELS, NAMES):
                value = list(map(labels.__getitem__, value))
                if role == LABELS:
                    expected = len(edges) + len(value)
                    edges.update(value)
                    if len(edges) < expected and len(set(value)) < len(value):
                        repeats[key] = Counter(value).most_common(1)[0][0]
            elif kind is dict and _takes_keys(rule, key, value):
                value = _resolve(list(value), LABELS, labels, edges)
            elif role:
                found = outs if role == OUTPUTS else set() if role == NAMES else edges
                value = convert(value, role, labels, found, edges)
            elif (kind in (list, dict) and not is_plain_list) or (kind is str and "\0" in value):
                value = _convert_options(value, labels, edges)
            values[key] = value
    except TypeError:
        raise ValueError(f"`{key}` of {attrs['name']!r} must hold labels, as strings") from None
    return values


def _convert_options(value: Any, labels: Labels, edges: set[Label]) -> Any:
    """As `convert` with no role. A macro gives the same `copts` to each of its targets."""
    if (known := labels.options.get(key := msgspec.json.encode(value))) is None:
        conditions: set[Label] = set()
        known = labels.options[key] = convert(value, None, labels, set(), conditions), conditions
    edges |= known[1]
    return known[0]


def _takes_keys(rule: RuleClass, key: str, value: dict[str, Any]) -> bool:
    """Whether a dict stands for a list of labels, as in `tests = existing_rules()`."""
    if key in rule.attrs:
        is_list = rule.attrs[key].kind == "label_list"
    else:
        is_list = rule.kind in NATIVE_RULES and key in ("tests", "srcs", "hdrs", "deps", "data")
    return is_list and not any("\0" in name for name in value)


def convert(
    value: Any, role: str | None, labels: Labels, found: set[Label], edges: set[Label]
) -> Any:
    """Adds the value's labels to `found` (if it has a `role`) and its conditions to `edges`."""
    kind = type(value)
    if kind is list:
        if _LIST_MARK not in value:
            return _resolve(value, role, labels, found) if role else value
        parts = _list_parts(value)
    elif kind is str and "\0" in value:
        pieces = enumerate(value.split("\0"))
        parts = [{BRANCHES: msgspec.json.decode(p)} if i % 2 else p for i, p in pieces if p]
    elif kind is dict and any("\0" in key for key in value):
        parts = _dict_parts(value)
    else:
        return _resolve(value, role, labels, found) if role else value
    for index, part in enumerate(parts):
        if type(part) is dict and BRANCHES in part:
            part[BRANCHES] = _convert_branches(part[BRANCHES], role, labels, found, edges)
        elif role:
            parts[index] = _resolve(part, role, labels, found)
    return {SELECT: parts}


def _convert_branches(
    written: dict[str, Any], role: str | None, labels: Labels, found: set[Label], edges: set[Label]
) -> dict[Label, Any]:
    branches = {}
    for key, value in written.items():
        if type(value) is list and _LIST_MARK in value:
            raise ValueError("a select cannot stand inside a branch of another")
        condition = labels[key]
        branches[condition] = _resolve(value, role, labels, found) if role and value else value
        if condition != DEFAULT_CONDITION:
            edges.add(condition)
    return branches


def _list_parts(value: list[Any]) -> list[Any]:
    parts: list[Any] = []
    start = 0
    for _ in range(value.count(_LIST_MARK)):
        mark = value.index(_LIST_MARK, start)
        if mark + 1 == len(value) or type(value[mark + 1]) is not dict:
            raise ValueError("a select cannot be taken apart")
        if mark > start:
            parts.append(value[start:mark])
        parts.append({BRANCHES: value[mark + 1]})
        start = mark + 2
    return [*parts, value[start:]] if start < len(value) else parts


def _dict_parts(value: dict[str, Any]) -> list[Any]:
    parts: list[Any] = [{}]
    for key, item in value.items():
        if "\0" in key:
            parts += [{BRANCHES: msgspec.json.decode(key.strip("\0"))}, {}]
        else:
            parts[-1][key] = item
    return [part for part in parts if part]


def _resolve(value: Any, role: str, labels: Labels, found: set[Label]) -> Any:
    if value is None:
        return None
    if type(value) is dict:
        if role == KEYS:
            return {_resolve(key, role, labels, found): item for key, item in value.items()}
        if "\0member" not in value.values():
            return {key: _resolve(item, role, labels, found) for key, item in value.items()}
    elif type(value) is not list:
        found.add(labels[value])
        return labels[value]
    resolved = list(map(labels.__getitem__, value))
    found.update(resolved)
    return resolved
