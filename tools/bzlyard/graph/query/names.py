"""Repository names as Bazel prints them, and as the model spells them."""

import re

from bzlyard.graph.label import Label, apparent_name, path_of, repo_of
from bzlyard.graph.model import Externals


class Names:
    """Translates between the model's labels and those that Bazel prints and accepts."""

    def __init__(self, externals: Externals) -> None:
        self._externals = externals
        self._ours: dict[str, str] = {}
        self._theirs: dict[str, str] = {}

    def label(self, text: str) -> Label:
        """The model's form of a label or a package as Bazel prints it."""
        if text[:1] != "@":
            return text
        printed, _, rest = text.partition("//")
        if printed not in self._ours:
            repo = self._repository(printed.lstrip("@"))
            self._ours[printed] = f"@{repo}" if repo else ""
            self._theirs.setdefault(self._ours[printed], printed if repo else "")
        return f"{self._ours[printed]}//{rest}"

    def _repository(self, name: str) -> str:
        names = self._externals.names
        if name in names:
            return names[name]
        if unknown := re.match(r"\[unknown repo '([^']*)'", name):
            name = unknown[1]
        else:
            name = apparent_name(name)
        return names.get(name, name)

    def spelling(self, package: str) -> str:
        """How to name a package to Bazel."""
        repo, _, rest = package.partition("//")
        return f"{self._theirs.get(repo, repo)}//{rest}"

    def path(self, label: Label) -> str:
        """A file's path as locations show it."""
        repo = repo_of(label)
        folder = self._externals.paths.get(repo, "/") if repo else ""
        if folder.startswith("/"):
            folder = f"external/{repo}"
        return f"{folder}/{path_of(label)}".lstrip("/")
