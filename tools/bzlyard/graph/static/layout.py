"""The files that shape a workspace: .bazelignore, .bazelrc and other modules' MODULE.bazel."""

import ast
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.workspace import ROOT_MARKERS
from bzlyard.bazel.flags import is_on, values
from bzlyard.bazel.rc import read_rc
from bzlyard.graph import syntax
from bzlyard.graph.model import Repository
from bzlyard.graph.static.tree import Tree


def is_repository(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{marker}") for marker in ROOT_MARKERS)


def ignored_folders(tree: Tree) -> list[str]:
    lines = (line.strip() for line in _text(tree, ".bazelignore").splitlines())
    # Unlike `ignore_directories`, .bazelignore has no wildcards.
    return [os.path.normpath(x) for x in lines if x and not x.startswith("#") and "*" not in x]


def default_flags(tree: Tree) -> list[str]:
    """What the workspace's rc files give `bazel test` when it gets no flags of its own."""

    def read(path: str) -> bytes | None:
        try:
            return tree.read(path)
        except (OSError, ValueError):
            return None

    return [option.text for option in read_rc(Path(tree.root), read).expand()]


def deleted_packages(tree: Tree) -> tuple[str, ...]:
    lists = values(default_flags(tree), "deleted_packages")
    return tuple(f"//{name.lstrip('/')}" for names in lists for name in names.split(",") if name)


def uses_modules(tree: Tree) -> bool:
    """Whether Bazel reads MODULE.bazel when it is given no flags."""
    return is_on(default_flags(tree), "enable_bzlmod") is not False


def mappings(
    tree: Tree, paths: Mapping[str, str], names: Mapping[str, str], declared: Iterable[Repository]
) -> dict[str, dict[str, str]]:
    """How each readable repository spells the others, from `repo_mapping` and its MODULE.bazel."""
    found: dict[str, dict[str, str]] = {repo: {} for repo in paths}
    for repository in declared:
        mapping = repository.attrs.get("repo_mapping")
        if repository.name in found and isinstance(mapping, dict) and not repository.shadowed:
            found[repository.name] = {k.lstrip("@"): str(v).lstrip("@") for k, v in mapping.items()}
    for repo, folder in paths.items():
        try:
            module = syntax.parse("MODULE.bazel", _text(tree, f"{folder}/MODULE.bazel"))
        except UserError:
            continue  # Its names then mean what they mean in the root.
        for call in ast.walk(module):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in (
                "module",
                "bazel_dep",
            ):
                given = {
                    k.arg: k.value.value for k in call.keywords if isinstance(k.value, ast.Constant)
                }
                if isinstance(given.get("repo_name"), str) and given.get("name"):
                    found[repo][str(given["repo_name"])] = str(given["name"])
    return {
        repo: {spelling: names.get(name, name) for spelling, name in mapping.items()}
        for repo, mapping in found.items()
        if mapping
    }


def _text(tree: Tree, path: str) -> str:
    try:
        return decode(tree.read(path))
    except OSError:
        return ""
