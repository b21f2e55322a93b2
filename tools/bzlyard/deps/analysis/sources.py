"""From the labels in an attribute to files, and from files to their imports."""

import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from bzlyard.base.files import decode, read_bytes
from bzlyard.deps.model import Branch, Import
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of, repo_of
from bzlyard.graph.model import Graph, Target

Scanner = Callable[[bytes], list[Import] | None]
"""Returns None for a file that it cannot make sense of."""
Scans = dict[str, tuple[int, list[Import] | None]]

# A file may change again within one tick of the file system's clock, with no new stamp.
_RACY_NANOSECONDS = 20_000_000
_COARSE_NANOSECONDS = 2_000_000_000
_RACY, _ABSENT = -1, -2


class File(Struct, frozen=True, gc=False):
    """`key` is its path in its repository, and `path` leads to it; empty if it is generated."""

    key: str
    path: str
    branch: Branch = ()


class Files(NamedTuple):
    known: list[File]
    rules: list[Label]
    """What stands for files that cannot be named."""


class Expander:
    """Looks through filegroups and generators. `consulted` collects the packages that it read."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.consulted: set[str] = set()

    def target(self, label: Label) -> Target | None:
        self.consulted.add(label.partition(":")[0])
        return self.graph.targets.get(label)

    def files(self, value: Any) -> Files:
        """The files of an attribute, over all configurations."""
        found = Files([], [])
        if isinstance(value, list) and self._are_own_sources(labels := strings(value)):
            for label in dict.fromkeys(labels):
                package, _, name = label.partition(":")
                self.consulted.add(package)
                path = f"{package[2:]}/{name}" if package != "//" else name
                found.known.append(File(path, path))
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
                found.known.extend(File(path_of(out), "", branch) for out in target.outs)
                if not target.outs or target.uncertain:
                    found.rules.append(label)
        return found

    def _are_own_sources(self, labels: list[Label]) -> bool:
        """The usual case: plain files of the root repository."""
        targets, generated = self.graph.targets, self.graph.generated
        for label in labels:
            if label in targets or label in generated or label[:2] != "//":
                return False
        return True

    def _add_file(self, label: Label, branch: Branch, found: Files) -> None:
        key, repo = path_of(label), repo_of(label)
        folder = self.graph.externals.paths.get(repo) if repo else ""
        if folder is None:
            found.rules.append(label)
        elif label in self.graph.generated:
            found.known.append(File(key, "", branch))
        else:
            found.known.append(File(key, f"{folder}/{key}" if folder else key, branch))


class Reader:
    """Reads the files of one package. `stamps` says which were read, and in what state."""

    def __init__(self, root: str, earlier: Scans, overlay: Mapping[str, bytes]) -> None:
        self.stamps: dict[str, int] = {}
        self.scans: Scans = {}
        self._root = root
        self.earlier = earlier
        self._overlay = overlay
        self._texts: dict[str, str] = {}

    def imports(self, path: str, scanner: Scanner) -> list[Import] | None:
        """None if the file is generated or cannot be read."""
        if not path:
            return None
        if path not in self.scans:
            stamp = self._stamp(path)
            known = self.earlier.get(path)
            if known is None or known[0] != stamp or stamp == _RACY:
                data = self._read(path)
                known = stamp, None if data is None else scanner(data)
            self.scans[path] = known
        return self.scans[path][1]

    def text(self, path: str) -> str:
        """Empty if the file cannot be read."""
        if path not in self._texts:
            self._stamp(path)
            self._texts[path] = decode(self._read(path) or b"")
        return self._texts[path]

    def _stamp(self, path: str) -> int:
        if path not in self.stamps:
            is_real = path not in self._overlay
            self.stamps[path] = stamp_of(self._root, path, time.time_ns()) if is_real else _RACY
        return self.stamps[path]

    def _read(self, path: str) -> bytes | None:
        if path in self._overlay:
            return self._overlay[path]
        try:
            return read_bytes(path if path[0] == "/" else f"{self._root}/{path}")
        except (OSError, ValueError):
            return None


def stamp_of(root: str, path: str, now: int = 0) -> int:
    """Changes whenever the file does. With `now`, a file just written matches nothing."""
    try:
        info = os.stat(path if path[0] == "/" else f"{root}/{path}")
    except (OSError, ValueError):
        return _ABSENT
    changed = info.st_ctime_ns
    if now and now - changed < (_RACY_NANOSECONDS if changed % 10**9 else _COARSE_NANOSECONDS):
        return _RACY
    return hash((changed, info.st_mtime_ns, info.st_size, info.st_ino)) & (2**62 - 1)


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
