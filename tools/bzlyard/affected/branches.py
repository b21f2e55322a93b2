"""Which `select` branches a run cannot take, as far as its Starlark flags and defines tell."""

from collections.abc import Sequence
from functools import cached_property

from bzlyard.affected.inputs import strings_of
from bzlyard.affected.options import BuildOptions
from bzlyard.affected.revisions import Revisions
from bzlyard.bazel.flags import values
from bzlyard.graph import selects
from bzlyard.graph.label import Label, name_of
from bzlyard.graph.model import Graph

_SPELLINGS = dict.fromkeys(("1", "t", "y", "yes"), "true") | dict.fromkeys(
    ("0", "f", "n", "no"), "false"
)
# Code that holds one of these may change a flag for a part of the build.
_SETTERS = (b"transition(", b"with_cfg(")


class SelectBranches:
    """`graphs` are those of the working tree under each profile that counts."""

    def __init__(
        self, revisions: Revisions, graphs: Sequence[Graph], options: BuildOptions
    ) -> None:
        self._revisions = revisions
        self._graphs = graphs
        self._options = options
        self._verdicts: dict[Label, bool] = {}

    def is_unused_edge(self, user: str, dep: str) -> bool:
        """Whether `user` names `dep` only in branches that the run cannot take."""
        targets = [t for graph in self._graphs if (t := graph.targets.get(user)) and dep in t.deps]
        conditions = [
            [
                condition
                for value in target.attrs.values()
                for condition, part in selects.branches(value)
                if dep in strings_of(part)
            ]
            for target in targets
        ]
        return bool(conditions) and all(
            some and all(each and self._is_false(each) for each in some) for some in conditions
        )

    def _is_false(self, condition: Label) -> bool:
        if condition not in self._verdicts:
            setting = self._revisions.head.targets.get(condition)
            is_plain = setting and setting.kind == "config_setting" and not setting.uncertain
            attrs = setting.attrs if setting and is_plain else {}
            defines = values(self._options.texts, "define")
            self._verdicts[condition] = any(
                f"{key}={value}" not in defines and not self._may_be_set(key)
                for key, value in attrs.get("define_values", {}).items()
            ) or any(
                self._cannot_be(flag, value) for flag, value in attrs.get("flag_values", {}).items()
            )
        return self._verdicts[condition]

    def _cannot_be(self, flag: Label, wanted: object) -> bool:
        target = self._revisions.head.targets.get(flag)
        if not target or target.kind.startswith("label_") or self._may_be_set(name_of(flag)):
            return False
        default = target.attrs.get("build_setting_default")
        possible = [default, *self._options.values_of(flag)]
        return isinstance(default, str | int) and _plain(wanted) not in map(_plain, possible)

    def _may_be_set(self, name: str) -> bool:
        return any(name.encode() in text for text in self._setters)

    @cached_property
    def _setters(self) -> list[bytes]:
        head = self._revisions.head
        loads = {file for package in head.packages.values() for file in package.loads}
        paths = filter(None, map(head.checkout_path, loads))
        texts = (self._revisions.new_data(path) or b"" for path in paths)
        mappings = self._revisions.new_data("platform_mappings") or b""
        return [mappings, *(text for text in texts if any(word in text for word in _SETTERS))]


def _plain(value: object) -> str:
    text = str(value).lower()
    return _SPELLINGS.get(text, text)
