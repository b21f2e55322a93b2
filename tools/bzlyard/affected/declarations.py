"""What a declaration of an external repository means for selection."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.graph import syntax
from bzlyard.graph.label import repo_of
from bzlyard.graph.model import Externals, Repository

_USE_EXTENSION = re.compile(r"use_extension\((?:\w+=)?'([^']+)', (?:\w+=)?'(\w+)'")
_VERSIONED_FOLDER = re.compile(r"-v?(\d+(?:[.-]\d+)+)$")


def host_of(repository: Repository) -> str:
    """The external repository whose rule, macro or extension makes this one, if any."""
    return repo_of(repository.definition) if "//" in repository.definition else ""


def names_of(repository: Repository, externals: Externals) -> list[str]:
    """The repositories that a declaration makes, as labels spell them."""
    if repository.kind in ("call", "bind"):
        return []
    names = repository.provides if repository.kind == "tag" else (repository.name,)
    return list(filter(None, (externals.names.get(name, name) for name in names)))


def by_identity(externals: Externals) -> dict[tuple[str, str], dict[bytes, Repository]]:
    """The declarations that take effect, by name, each under what decides its contents."""
    found: dict[tuple[str, str], dict[bytes, Repository]] = defaultdict(dict)
    for repository in externals.declared:
        if not repository.shadowed:
            attrs = dict(repository.attrs)
            if attrs.get("sha256") or attrs.get("integrity"):  # Another mirror has the same files.
                attrs.pop("url", None)
                attrs.pop("urls", None)
            # A rule sees the order within a dict, but not that of its attributes.
            parts = (repository.kind, repository.definition, sorted(attrs.items()))
            identity = msgspec.json.encode(parts)
            name = repository.definition if repository.kind in ("tag", "call") else repository.name
            found[repository.system, name][identity] = repository
    return found


def imports(text: str | None) -> set[tuple[str, str]]:
    """Each repository that MODULE.bazel takes from an extension, with where it comes from."""
    try:
        body = syntax.parse("MODULE.bazel", text or "").body
    except UserError:  # The loader reports it.
        return set()
    variables, imports = {}, set()
    edits: list[tuple[str, str]] = []
    for statement in body:
        match statement:
            case ast.Assign([ast.Name(variable)], ast.Call() as call):
                variables[variable] = ast.unparse(call)
            case ast.Expr(
                ast.Call(ast.Name("inject_repo" | "override_repo"), [ast.Name(variable), *_])
            ):
                edits.append((variables.get(variable, ""), ast.unparse(statement)))
            case ast.Expr(ast.Call(ast.Name("use_repo"), [ast.Name(variable), *names], renamed)):
                pairs = [(getattr(name, "value", ""), name) for name in names]
                pairs += [(keyword.arg, keyword.value) for keyword in renamed]
                source = variables.get(variable)
                imports |= {(str(name), f"{source} {ast.unparse(node)}") for name, node in pairs}
    # These two change what any repository of the extension sees, and so its module's targets.
    for source, edit in edits:
        seen = {name for name, origin in imports if origin.startswith(f"{source} ")}
        imports |= {(name, edit) for name in (*seen, *re.findall(r"'@+([^/']+)//", source))}
    return imports


def extensions(text: str | None) -> dict[tuple[str, str], list[str]]:
    """The file and name of each extension in MODULE.bazel, with the repositories taken from it."""
    found = defaultdict(list)
    for name, origin in sorted(imports(text)):
        if used := _USE_EXTENSION.match(origin):
            found[used[1], used[2]].append(name)
    return found


def is_dependency(repository: Repository) -> bool:
    return repository.kind == "bazel_dep" or repository.kind.endswith("_override")


def is_modular(repository: Repository) -> bool:
    return is_dependency(repository) or (repository.kind == "tag" and bool(host_of(repository)))


def bound_label(bind: Repository) -> str:
    return f"//external:{bind.name}"


def sets_version(repository: Repository) -> bool:
    """False for an override that only adds patches."""
    return repository.kind != "single_version_override" or bool(repository.attrs.get("version"))


def version_of(declared: Iterable[Repository]) -> str:
    """The release that a repository's declarations name, an override's first; empty if none."""
    for repository in sorted(declared, key=lambda repository: repository.kind == "bazel_dep"):
        prefix = _VERSIONED_FOLDER.search(str(repository.attrs.get("strip_prefix", "")))
        if version := repository.attrs.get("version") or (prefix and prefix[1]):
            return str(version)
    return ""
