"""From the labels in an attribute to files, and from files to their imports."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec import Struct

from bzlyard.base.files import decode, read_bytes
from bzlyard.base.findings import split_location
from bzlyard.deps.model import Attrs, Branch, Import
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of, repo_of
from bzlyard.graph.model import Graph, Target

Scanner = Callable[[bytes], list[Import] | None]
"""Returns None for a file that it cannot make sense of."""
Overlay = Mapping[str, bytes | None]

OS_PREFIX = "@platforms//os:"
_RUN = re.compile(r"[\w.+-]+")
_WORD = re.compile(r"\w+")


class SourceFile(Struct, frozen=True, gc=False):
    """`key` is its path in its repository, and `path` leads to it; empty if it is generated."""

    key: str
    path: str
    branch: Branch = ()


class SourceFiles(NamedTuple):
    known: list[SourceFile]
    rules: list[Label]
    """What stands for files that cannot be named."""


class Expander:
    """Looks through filegroups and generators. `consulted` collects the labels that it read."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.consulted: set[Label] = set()

    def target(self, label: Label) -> Target | None:
        self.consulted.add(label)
        return self.graph.targets.get(label)

    def files(self, value: Any) -> SourceFiles:
        """The files of an attribute, over all configurations."""
        found = SourceFiles([], [])
        if isinstance(value, list) and self._are_own_sources(labels := strings(value)):
            self.consulted.update(labels)
            for label in dict.fromkeys(labels):
                package, _, name = label.partition(":")
                path = f"{package[2:]}/{name}" if package != "//" else name
                found.known.append(SourceFile(path, path))
            return found
        stack, seen = list(items_of(value))[::-1], set()
        while stack:
            label, branch = item = stack.pop()
            if item in seen:
                continue
            seen.add(item)
            target = self.target(label)
            if target is None:
                self._add_file(label, branch, found)
            elif target.kind in ("filegroup", "alias") and not target.uncertain:
                attrs = target.attrs
                inner = items_of(attrs.get("srcs") or attrs.get("actual"))
                stack += [(each, branch or own) for each, own in inner][::-1]
            else:
                found.known.extend(SourceFile(path_of(out), "", branch) for out in target.outs)
                if not target.outs or target.uncertain:
                    found.rules.append(label)
        return found

    def files_of(self, attrs: Attrs, names: Iterable[str]) -> SourceFiles:
        """The files of several attributes."""
        parts = [self.files(attrs[name]) for name in names if name in attrs]
        return SourceFiles(
            [file for part in parts for file in part.known],
            [rule for part in parts for rule in part.rules],
        )

    def _are_own_sources(self, labels: list[Label]) -> bool:
        """The usual case: plain files of the root repository."""
        targets, generated = self.graph.targets, self.graph.generated
        for label in labels:
            if label in targets or label in generated or label[:2] != "//":
                return False
        return True

    def _add_file(self, label: Label, branch: Branch, found: SourceFiles) -> None:
        key, repo = path_of(label), repo_of(label)
        folder = self.graph.externals.paths.get(repo) if repo else ""
        if folder is None:
            found.rules.append(label)
        elif label in self.graph.generated:
            found.known.append(SourceFile(key, "", branch))
        else:
            found.known.append(SourceFile(key, f"{folder}/{key}" if folder else key, branch))


class Reader:
    """Reads files by their path from the root. `overlay` replaces some; None makes one absent."""

    def __init__(self, root: str, overlay: Overlay) -> None:
        self.root, self.overlay = root, overlay
        self._texts: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}

    def data(self, path: str) -> bytes | None:
        """None if the file is generated or cannot be read."""
        if not path:
            return None
        if path in self.overlay:
            return self.overlay[path]
        try:
            return read_bytes(path if path[:1] == "/" else f"{self.root}/{path}")
        except (OSError, ValueError):
            return None

    def imports(self, path: str, scanner: Scanner) -> list[Import] | None:
        """None if the file is generated or cannot be read."""
        data = self.data(path)
        return None if data is None else scanner(data)

    def derived(self, question: str, paths: Sequence[str], compute: Callable[[], int]) -> int:
        """Computes an answer that rests on these files alone, so that a cache may keep it."""
        return compute()

    def text(self, path: str) -> str:
        """The file, for a search of its words; empty if it cannot be read."""
        if path not in self._texts:
            self._texts[path] = decode(self.data(path) or b"")
        return self._texts[path]

    def call_text(self, location: str) -> str:
        """The call at a target's location, without its closing line."""
        path, line = split_location(location)
        if path not in self._lines:
            self._lines[path] = self.text(path).split("\n")
        lines = self._lines[path]
        rest = map(lines.__getitem__, range(line, len(lines)))
        return " ".join([*lines[line - 1 : line], *takewhile(lambda t: t[:1] in " \t#", rest)])


def words_of(text: str) -> set[str]:
    """The identifiers in a text, and the base names of the files that it may name."""
    runs = set(_RUN.findall(text))
    return runs.union(*(_WORD.findall(run) for run in runs if not run.isidentifier()))


def os_of(condition: Label) -> str:
    """The operating system that a condition of `@platforms` asks for; empty for any other."""
    name = condition.removeprefix(OS_PREFIX) if condition.startswith(OS_PREFIX) else ""
    return "macos" if name == "osx" else name


def are_exclusive(one: Branch, other: Branch) -> bool:
    """Whether no build takes both branches."""
    if not one or not other:
        return False
    if one[0] in other[1:] and other[0] in one[1:]:
        return True
    first, second = os_of(one[0]), os_of(other[0])
    if first and second:
        return first != second
    system, rest = (first, other) if first else (second, one)
    return bool(system) and rest[0] == selects.DEFAULT_CONDITION and system in map(os_of, rest)


def are_exhaustive(branches: Sequence[Branch]) -> bool:
    """Whether every build takes one of the branches."""
    taken = {branch[0] for branch in branches if branch}
    # Only a default branch lists all the conditions that it yields to.
    return any(b and selects.DEFAULT_CONDITION not in b[1:] and taken >= {*b} for b in branches)


def items_of(value: Any) -> Iterator[tuple[Label, Branch]]:
    """Each item of an attribute, with the branch that it stands in."""
    for part in value[selects.SELECT] if selects.is_select(value) else (value,):
        if isinstance(part, dict):
            branches = part.get(selects.BRANCHES, {})
            everywhere = selects.always({selects.SELECT: [part]})
            for condition, items in branches.items():
                branch = (condition, *(other for other in branches if other != condition))
                for item in strings(items):
                    yield item, () if item in everywhere else branch
        else:
            for item in strings(part):
                yield item, ()


def side_effects_of(attrs: Attrs, names: Iterable[str]) -> tuple[str, ...]:
    """The items of some attributes with their conditions, since only an equal one replaces one."""
    items = (item for name in names if name in attrs for item in items_of(attrs[name]))
    return tuple(" ".join((text, *branch)) for text, branch in items)


def strings(value: Any) -> list[str]:
    """The strings of an attribute, over all configurations. The loader checks no types."""
    if value is None:
        return []
    items = value if isinstance(value, list) else selects.flatten(value)
    try:
        "".join(items)  # The quickest way to learn that all are strings.
    except TypeError:
        return [item for item in items if isinstance(item, str)]
    return items


def beneath(folder: str, path: str) -> str:
    """`path` from `folder`, normalised; the top of the repository is the empty string."""
    joined = posixpath.normpath(f"{folder}/{path}" if folder else path)
    return "" if joined == "." else joined


def respellings(keys: Iterable[str], strip: str, prefix: str = "") -> dict[str, str]:
    """The keys inside the folder `strip`, by their paths from there with `prefix` before them."""
    start = f"{strip}/" if strip else ""
    return {beneath(prefix, key[len(start) :]): key for key in keys if key.startswith(start)}


def stripped_folder(package: str, prefix: str) -> str:
    """The folder that a `strip_include_prefix` or `strip_import_prefix` names."""
    return beneath("", prefix.lstrip("/")) if prefix[:1] == "/" else beneath(package, prefix)
