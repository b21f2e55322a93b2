"""The files that shape a workspace: .bazelignore, .bazelrc and other modules' MODULE.bazel."""

import ast
import os
import re
from collections.abc import Iterable, Mapping

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.workspace import ROOT_MARKERS
from bzlyard.graph import syntax
from bzlyard.graph.model import Repository
from bzlyard.graph.static.tree import Tree


def is_repository(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{marker}") for marker in ROOT_MARKERS)


def ignored_folders(tree: Tree) -> list[str]:
    lines = (line.strip() for line in _text(tree, ".bazelignore").splitlines())
    # Unlike `ignore_directories`, .bazelignore has no wildcards.
    return [os.path.normpath(x) for x in lines if x and not x.startswith("#") and "*" not in x]


def deleted_packages(tree: Tree) -> tuple[str, ...]:
    lists = re.findall(r"--deleted_packages[= ][\"']?([^\s\"']+)", _default_flags(tree))
    return tuple(f"//{name.lstrip('/')}" for names in lists for name in names.split(","))


def uses_modules(tree: Tree) -> bool:
    """Whether Bazel reads MODULE.bazel when it is given no flags."""
    switches = re.findall(r"--(no)?enable_bzlmod\b(?:=(\w+))?", _default_flags(tree))
    return not switches or not (switches[-1][0] or switches[-1][1] in ("false", "0", "no"))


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


def _default_flags(tree: Tree) -> str:
    lines = _text(tree, ".bazelrc").replace("\\\n", " ")
    return " ".join(re.findall(r"^\s*(?:common|always|build|query)[ \t]([^#\n]*)", lines, re.M))


def _text(tree: Tree, path: str) -> str:
    try:
        return decode(tree.read(path))
    except OSError:
        return ""
