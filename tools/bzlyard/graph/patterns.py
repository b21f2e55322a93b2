"""Bazel's target patterns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.graph.label import Label, package_id, package_of, resolve
from bzlyard.graph.model import Graph, Target

_WILDCARDS = ("all", "*", "all-targets")


class Pattern(NamedTuple):
    """`name` is empty for a wildcard; `recursive` takes the packages beneath too."""

    text: str
    package: str
    name: str
    recursive: bool
    negative: bool

    def covers(self, package: str) -> bool:
        """Whether the pattern can match something in `package`."""
        if package == self.package:
            return True
        prefix = self.package if self.package.endswith("//") else self.package + "/"
        return self.recursive and package.startswith(prefix)

    def matches(self, label: str) -> bool:
        package, _, name = label.partition(":")
        return self.covers(package) and self.name in ("", name)


def parse_pattern(
    text: str, directory: str = "", names: Mapping[str, str] | None = None
) -> Pattern:
    """Reads one pattern. A relative one starts at `directory`; a leading `-` subtracts."""
    body = text.strip().removeprefix("-")
    if not body.startswith(("//", "@")):
        body = f"//{directory}/{body}" if directory and body[:1] != ":" else f"//{directory}{body}"
    head, colon, name = body.partition(":")
    recursive = head.endswith("/...")
    if recursive:
        head = head[:-3]
    if not head.endswith("//"):
        head = head.removesuffix("/")
    try:
        if "..." in head.split("/") or (recursive and colon and name not in _WILDCARDS):
            raise ValueError(text)
        wildcard = recursive or name in _WILDCARDS
        label = resolve(f"{head}:all" if wildcard else head + colon + name, "//", names)
    except ValueError:
        raise UserError(
            f"{text!r} is no target pattern; write //pkg:name, //pkg:all or //pkg/..."
        ) from None
    package, _, name = label.partition(":")
    return Pattern(text, package, "" if wildcard else name, recursive, text.strip()[:1] == "-")


def parse_patterns(
    texts: Iterable[str], directory: str = "", names: Mapping[str, str] | None = None
) -> list[Pattern]:
    """Reads a command's patterns. With none, or only subtractions, it starts from `//...`."""
    patterns = [parse_pattern(text, directory, names) for text in texts]
    if all(pattern.negative for pattern in patterns):
        patterns.insert(0, Pattern("//...", package_id("", ""), "", True, False))
    return patterns


def asks_for(patterns: Sequence[Pattern], package: str) -> bool:
    """Whether the patterns may match a target of a package, whatever targets it has."""
    deciding = [p for p in patterns if p.covers(package) and not (p.negative and p.name)]
    return bool(deciding) and not deciding[-1].negative


def includes(patterns: Sequence[Pattern], label: str) -> bool:
    """Whether the patterns select a label: the last one that matches decides."""
    return next((not p.negative for p in reversed(patterns) if p.matches(label)), False)


def match(
    graph: Graph,
    patterns: Sequence[Pattern],
    *,
    manual: bool = True,
    among: Iterable[Label] | None = None,
) -> list[Target]:
    """The targets that the patterns select, sorted by label.

    With `manual=False` a wildcard skips targets tagged `manual`, as `bazel test` does. With
    `among`, only those labels are looked at.
    """
    some = None if among is None else {k: t for k in among if (t := graph.targets.get(k))}
    chosen: dict[str, Target] = {}
    for pattern in patterns:
        found = _named(graph, pattern) if pattern.name else _wildcard(graph, pattern, some)
        if pattern.negative:
            for target in found:
                chosen.pop(target.label, None)
        else:
            takes_all = manual or pattern.name
            chosen |= {t.label: t for t in found if takes_all or "manual" not in t.tags}
    return [chosen[label] for label in sorted(chosen) if some is None or label in some]


def _wildcard(graph: Graph, pattern: Pattern, some: Mapping[Label, Target] | None) -> list[Target]:
    targets: Iterable[Target]
    if some is None:
        targets = (
            t for name, p in graph.packages.items() if pattern.covers(name) for t in p.targets
        )
    else:
        covers = cache(pattern.covers)
        targets = (target for label, target in some.items() if covers(label.partition(":")[0]))
    groups = pattern.text.endswith(("*", "all-targets"))
    return [target for target in targets if groups or target.kind != "package_group"]


def _named(graph: Graph, pattern: Pattern) -> list[Target]:
    label = f"{pattern.package}:{pattern.name}"
    target = graph.targets.get(graph.generated.get(label, label))
    if target is not None:
        return [target]
    package = graph.packages.get(package_of(label))
    if pattern.negative or (package is not None and package.error):
        return []
    import difflib

    known = [target.label for target in package.targets] if package else []
    hints = "".join(f"; did you mean {c}?" for c in difflib.get_close_matches(label, known, 1))
    raise UserError(f"no such target {label}{hints}", package.build_file if package else "")
