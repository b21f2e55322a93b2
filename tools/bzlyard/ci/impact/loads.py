"""Follows `load` statements through the repositories that Bazel has fetched.

`cquery` does not list loads, and `query` would fetch repositories again without the build's flags.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from bzlyard.base.files import decode, read_bytes
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.bazel.labels import repository_of
from bzlyard.bazel.repositories import FetchedRepositories
from bzlyard.graph.walks import reachable

_LOAD = re.compile(r"""\bload\s*\((?:\s|#.*\n)*r?["']+([^"'\n]+)""")
_LABEL = re.compile(r"""["']((?:@[^"'\s/]*)?//[^"'\s]*|:[^"'\s]+)["']""")


class FetchedLoads:
    """Files are named by canonical labels. `names` are the static graph's repository names."""

    def __init__(self, repositories: FetchedRepositories, names: Mapping[str, str]) -> None:
        self._repositories, self._names = repositories, names
        self._direct: dict[str, list[str]] = {}

    def build_file(self, package: str) -> str:
        labels = [f"{package}:{name}" for name in BUILD_NAMES]
        return next(filter(self._exists, labels), labels[-1])

    def closure(self, file: str) -> Iterator[str]:
        """The file, and all that it may load at any depth."""
        return reachable([file], self._loaded_by)

    def named_in(self, file: str) -> Iterator[str]:
        """All that the labels in a file's text may stand for."""
        for text in _LABEL.findall(self.text(file)):
            yield from self.resolve(text, file, may_be_target=True)

    def text(self, file: str) -> str:
        try:
            return decode(read_bytes(Path(self._repositories.path(file))))
        except OSError:
            return ""

    def resolve(self, text: str, file: str, *, may_be_target: bool = False) -> list[str]:
        """What a label in `file` may mean. Each module has its own names for repositories."""
        written, slashes, rest = text.partition("//")
        if not slashes:
            return [f"{file.partition(':')[0]}:{text.removeprefix(':')}"]
        rest += "" if ":" in rest else f":{rest.rpartition('/')[2]}"
        name = written.lstrip("@")
        if not name:
            return [_label("" if written else repository_of(file), rest)]
        known = self._names.get(name, name)
        likely = [*self._repositories.called(name), *self._repositories.called(known)]
        found = [_label(repository, rest) for repository in (likely if known else [""])]
        others = (_label(repository, rest) for repository in ("", *self._repositories.names))
        found = found if may_be_target else list(filter(self._exists, found))
        return found or list(filter(self._exists, others))

    def _loaded_by(self, file: str) -> list[str]:
        if file not in self._direct:
            texts = _LOAD.findall(self.text(file))
            self._direct[file] = [x for t in texts for x in self.resolve(t, file)]
        return self._direct[file]

    def _exists(self, file: str) -> bool:
        return os.path.isfile(self._repositories.path(file))


def _label(repository: str, rest: str) -> str:
    return f"@@{repository}//{rest}" if repository else f"//{rest}"
