"""What a call of an absent repository's function may use. With no schema, that is whatever names
a target, or a file of the package."""

import contextlib
import re
from typing import Any

from bzlyard.graph import selects
from bzlyard.graph.label import Label, name_of
from bzlyard.graph.static.eval import schema
from bzlyard.graph.static.eval.attributes import Labels
from bzlyard.graph.static.eval.schema import RuleClass
from bzlyard.graph.static.tree import Tree, join


class EdgeGuesser:
    def __init__(self, labels: Labels, tree: Tree, folder: str) -> None:
        self._labels = labels
        self._tree = tree
        self._folder = folder

    def rule(self, reason: str, attrs: dict[str, Any]) -> RuleClass:
        """The usual attributes keep their meaning where they hold labels."""
        rule = schema.modelled_class(re.split("[%.]", reason)[-1], [], ["out"])
        rule.roles = {
            key: role
            for key, role in rule.roles.items()
            if all(map(self._label, _scalars(attrs.get(key)))) and not _is_nested(attrs.get(key))
        }
        return rule

    def edges(self, value: Any, names: set[str]) -> set[Label]:
        """The labels in a value; a bare word counts if it is a file's name or one of `names`."""
        found = set()
        for text in _scalars(value):
            label = self._label(text)
            if label and (_is_absolute(text) or text in names or self._is_file(name_of(label))):
                found.add(label)
        return found

    def _label(self, text: Any) -> Label | None:
        with contextlib.suppress(ValueError, TypeError):
            return self._labels[text]
        return None

    def _is_file(self, name: str) -> bool:
        folder, _, file = join(self._folder, name).rpartition("/")
        return self._tree.entries(folder).get(file) is False


def _is_absolute(text: str) -> bool:
    return text.startswith((":", "//")) or (text[0] == "@" and "//" in text)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, list | dict) for item in value)


def _scalars(value: Any) -> list[Any]:
    """The scalars in a value as the prelude encodes it, with the keys of dicts."""
    if isinstance(value, dict):
        keys = (key for key in value if key != selects.DEFAULT_CONDITION)
        return _scalars([*keys, *value.values()])
    if isinstance(value, list):
        return [text for item in value for text in _scalars(item)]
    return [] if value is None or (isinstance(value, str) and "\0" in value) else [value]
