"""The `deps` section of bzlyard.yaml, and its rules for dropping findings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from bzlyard.base.config import Document
from bzlyard.base.errors import UserError
from bzlyard.graph.label import Label
from bzlyard.graph.patterns import parse_pattern


class Pair(Struct, frozen=True, forbid_unknown_fields=True):
    add: str
    remove: str


class IgnoreRule(Struct, frozen=True, forbid_unknown_fields=True):
    reason: str
    target: str | list[str] = []
    dep: str | list[str] = []
    operation: str = ""
    pair: Pair | None = None


class DepsSettings(Struct, frozen=True, forbid_unknown_fields=True):
    ignore: list[IgnoreRule] = []
    filter: list[IgnoreRule] = []
    baseline: str = ""
    python_modules: dict[str, list[str]] = {}


class Operation(NamedTuple):
    """An edit in buildozer's terms. A `replace` has the old dependency and the new."""

    verb: str
    target: Label
    deps: tuple[Label, ...]


def read_settings(config: Document) -> DepsSettings:
    settings = config.convert(DepsSettings, "deps")
    for key, rules in (("ignore", settings.ignore), ("filter", settings.filter)):
        for number, rule in enumerate(rules):
            try:
                _validate(rule)
            except UserError as error:
                raise UserError(error.message, config.location("deps", key, number)) from None
    return settings


def _validate(rule: IgnoreRule) -> None:
    if not rule.reason.strip():
        raise UserError("give the rule a `reason`")
    if rule.operation not in ("", "add", "remove", "replace"):
        raise UserError(f"{rule.operation!r} is no operation; write add, remove or replace")
    if rule.pair and (rule.dep or rule.operation):
        raise UserError("a rule with `pair` takes neither `dep` nor `operation`")
    if not (rule.target or rule.dep or rule.operation or rule.pair):
        raise UserError("the rule drops everything; give a target, dep, operation or pair")
    pair = [rule.pair.add, rule.pair.remove] if rule.pair else []
    for text in (*_listed(rule.target), *_listed(rule.dep), *pair):
        if not text.startswith(("//", "@", "*")):
            raise UserError(f"{text!r} is no pattern; start it with //, @ or *")
        _matches(text, "//:a", {})


def apply_rules(
    rules: Sequence[IgnoreRule], operations: Sequence[Operation], names: Mapping[str, str]
) -> tuple[dict[int, IgnoreRule], list[int]]:
    """The rule that drops each operation, by its index; and the indices of the unused rules."""
    dropped: dict[int, IgnoreRule] = {}
    unused = []
    for number, rule in enumerate(rules):
        on_target = {
            index: operation
            for index, operation in enumerate(operations)
            if _any_matches(rule.target, (operation.target,), names)
        }
        if rule.pair:
            hits = _paired(rule.pair, on_target, names)
        else:
            hits = [
                index
                for index, (verb, _, deps) in on_target.items()
                if rule.operation in ("", verb) and _any_matches(rule.dep, deps, names)
            ]
        dropped = dict.fromkeys(hits, rule) | dropped
        unused += [] if hits else [number]
    return dropped, unused


def _paired(pair: Pair, operations: Mapping[int, Operation], names: Mapping[str, str]) -> list[int]:
    halves: dict[Label, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (verb, target, deps) in operations.items():
        adds, removes = _matches(pair.add, deps[-1], names), _matches(pair.remove, deps[0], names)
        if adds and (verb == "add" or (verb == "replace" and removes)):
            halves[target]["add"].append(index)
        if removes and (verb == "remove" or (verb == "replace" and adds)):
            halves[target]["remove"].append(index)
    return [i for both in halves.values() if len(both) == 2 for i in both["add"] + both["remove"]]


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _any_matches(texts: str | list[str], labels: Sequence[Label], names: Mapping[str, str]) -> bool:
    return not texts or any(_matches(t, label, names) for t in _listed(texts) for label in labels)


def _matches(text: str, label: Label, names: Mapping[str, str]) -> bool:
    """`text` is a target pattern, or a glob over the full label."""
    if "*" not in text and "?" not in text:
        return parse_pattern(text, "", names).matches(label)
    repo, slashes, rest = text.partition("//")
    if slashes and (name := names.get(repo.lstrip("@"))) is not None:
        text = f"@{name}//{rest}" if name else f"//{rest}"
    return fnmatchcase(label, text)
