"""The repositories whose contents a change may alter, by canonical name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from bzlyard.affected.selection import ANY_MODULE
from bzlyard.bazel.labels import repository_of
from bzlyard.bazel.repositories import FetchedRepositories
from bzlyard.ci.impact.loads import FetchedLoads
from bzlyard.ci.impact.paths import ChangedPaths
from bzlyard.graph.model import Externals

# The canonical names of modules, and of what the extensions of other modules than the root make.
_OF_A_MODULE = re.compile(r"platforms|(?!_main~|bazel_tools)[^~+]+[~+].*")
_USE = re.compile(r"""use_(extension|repo_rule)\s*\([^"']*["']([^"']+)["'][^"']*["'](\w+)""")
_WORKSPACE_FILES = ("//:WORKSPACE", "//:WORKSPACE.bazel", "//:WORKSPACE.bzlmod")


class RepositoryChanges:
    """`starlark` gives the changed path behind a file's label, if its code differs."""

    def __init__(
        self,
        repositories: FetchedRepositories,
        externals: Externals,
        paths: ChangedPaths,
        loads: FetchedLoads,
        starlark: Callable[[str], str],
    ) -> None:
        self._repositories, self._externals = repositories, externals
        self._paths, self._loads, self._starlark = paths, loads, starlark

    def find(
        self, declared: Mapping[str, str], has_starlark_changed: bool, unaccounted: Sequence[str]
    ) -> dict[str, str]:
        """Each with the reason. `declared` are those that the static graph knows to differ."""
        changed = {name: why for short, why in declared.items() for name in self._named(short)}
        users = defaultdict(list)
        for name, read in self._repositories.reads():
            users[read.repository].append(name)
            ask = {"FILE": self._paths.at, "DIRENTS": self._paths.listing}.get(read.kind)
            if path := (ask or self._paths.at_or_beneath)(read.path):
                why = f"{self._paths.describe(path)}, and the repository @@{name} reads it"
                changed.setdefault(name, why)
        neighbours = self._beside_labels(unaccounted)
        is_needed = changed or has_starlark_changed or neighbours
        for definition, made in self._definitions() if is_needed else ():
            # The static graph follows the checkout's own definitions, symbol by symbol.
            for file in self._loads.closure(definition):
                users[repository_of(file)] += made
                is_unseen = repository_of(definition) or repository_of(file)
                if is_unseen and (path := self._starlark(file)):
                    why = f"{self._paths.describe(path)}, and {definition} loads it"
                    changed = dict.fromkeys(made, why) | changed
                text = self._loads.text(file) if is_unseen and neighbours else ""
                # With no entry in a lock, nothing records that an extension read a file.
                for path in neighbours if ".dirname" in text else ():
                    if re.search(f"[/\"']{re.escape(os.path.basename(path))}[\"']", text):
                        why = f"{self._paths.describe(path)}, and {file} may read it"
                        changed = dict.fromkeys(made, why) | changed
        for name in (pending := list(changed)):
            for user in users[name]:
                if user not in changed:
                    changed[user] = changed[name]
                    pending.append(user)
        return changed

    def _beside_labels(self, paths: Sequence[str]) -> list[str]:
        """Those that lie in or below the folder of a file that the declarations name."""
        files = (f"//:{path}" for path in self._externals.files if paths)
        labels = (x for file in files for x in self._loads.named_in(file) if x.startswith("//"))
        named = (x[2:].replace(":", "/").lstrip("/") for x in labels if not x.endswith(".bzl"))
        folders = tuple({os.path.join(os.path.dirname(path), "") for path in named})
        return [path for path in paths if path.startswith(folders)]

    def _named(self, short_name: str) -> list[str]:
        repositories, names = self._repositories, self._externals.names
        if short_name == ANY_MODULE:
            modules = filter(_OF_A_MODULE.fullmatch, repositories.names)
            return [name for name in modules if not repositories.is_local(name)]
        spellings = [short_name, *(other for other, name in names.items() if name == short_name)]
        return [name for spelling in spellings for name in repositories.called(spelling)]

    def _definitions(self) -> Iterator[tuple[str, list[str]]]:
        """Each file whose code makes repositories, with those that it may make."""
        repositories, externals, loads = self._repositories, self._externals, self._loads
        for declared in externals.declared:
            if declared.definition and declared.kind != "tag":
                for file in loads.resolve(declared.definition.partition("%")[0], "//:"):
                    yield file, self._named(declared.name)
        own = (f"//:{path}" for path in externals.files if path.endswith("MODULE.bazel"))
        for module in (*own, *(f"@@{name}//:MODULE.bazel" for name in repositories.names)):
            holder = re.split("[~+]", repository_of(module))[0]
            for kind, written, symbol in _USE.findall(loads.text(module)):
                made = repositories.called(symbol if kind == "extension" else holder)
                made = [name for name in made if len(re.split("[~+]", name)) > 2]
                for file in loads.resolve(written, module) if made else ():
                    yield file, made
        # A macro that WORKSPACE loads may declare any repository that is not plainly declared.
        plain = {each.name for each in externals.declared if not each.uncertain} | {"bazel_tools"}
        unknown = [
            name
            for name in repositories.names
            if not (name in plain or re.search("[~+]", name) or repositories.is_local(name))
        ]
        yield from ((file, unknown) for file in _WORKSPACE_FILES)
