"""Which profiles there are, and which packages can differ between them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache

from bzlyard.base.workspace import Workspace
from bzlyard.graph.label import Label, repo_of
from bzlyard.graph.model import Graph
from bzlyard.graph.static.eval.model_sources import model_source
from bzlyard.graph.static.settings import profile_names, read_settings


def other_profiles(workspace: Workspace, graphs: Iterable[Graph]) -> dict[str, set[str]]:
    """For each profile but the workspace's, the packages that load something that it changes."""
    loaders: dict[Label, set[str]] = {}
    spellings: dict[str, set[str]] = {}
    for graph in graphs if workspace.loader == "static" else ():
        for package in graph.packages.values():
            for file in package.absent_loads:
                loaders.setdefault(file, set()).add(package.name)
        for spelling, name in graph.externals.names.items():
            spellings.setdefault(name, set()).add(spelling)
    if not loaders:
        return {}
    own, found = read_settings(workspace), {}
    for profile in profile_names(workspace):
        other = read_settings(workspace._replace(profile=profile))
        keys = [
            k for k in own.profile | other.profile if own.profile.get(k) != other.profile.get(k)
        ]
        globs = [
            glob if "//" in glob else f"{glob}//*"
            for glob in own.symbols | other.symbols
            if own.symbols.get(glob) != other.symbols.get(glob)
        ]
        files = [
            file
            for file in loaders
            for models in [(repo_of(file), *spellings.get(repo_of(file), ()))]
            if any(_reads(model, key) for model in models for key in keys)
            or any(fnmatchcase(file, glob) for glob in globs)
        ]
        if files:
            found[profile] = set().union(*map(loaders.__getitem__, files))
    return found


@cache
def _reads(model: str, setting: str) -> bool:
    return f'setting("{setting}")' in model_source(model)
