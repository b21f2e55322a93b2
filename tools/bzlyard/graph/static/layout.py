"""The files that shape a workspace: .bazelignore, .bazelrc and other modules' MODULE.bazel."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.workspace import ROOT_MARKERS
from bzlyard.bazel.flags import is_on, values
from bzlyard.bazel.rc import Rc, read_rc
from bzlyard.graph import syntax
from bzlyard.graph.label import apparent_name
from bzlyard.graph.static.tree import Tree, join

_VERSION = re.compile(r"^[ \t]*(?:[\w-]+/)?(\d{1,2})\.(\d+\.\d+)?", re.MULTILINE)
_UNPINNED_VERSION = "7.7.1"
_BOTH = ("module", "workspace")
_IN_CHECKOUT = "file://%workspace%"


def is_repository(folder: str) -> bool:
    return any(os.path.isfile(f"{folder}/{marker}") for marker in ROOT_MARKERS)


def ignored_folders(tree: Tree, top: str = "") -> list[str]:
    """The folders in the .bazelignore of the repository at `top`."""
    lines = (line.strip() for line in _text(tree, join(top, ".bazelignore")).splitlines())
    # Unlike `ignore_directories`, .bazelignore has no wildcards.
    return [os.path.normpath(x) for x in lines if x and not x.startswith("#") and "*" not in x]


def bazel_major(tree: Tree) -> int:
    """The major version that .bazelversion pins; 0 if it pins none."""
    found = _VERSION.search(_text(tree, ".bazelversion"))
    return int(found[1]) if found else 0


def bazel_version(tree: Tree) -> str:
    """What `native.bazel_version` says: the release that .bazelversion pins, or a likely one."""
    found = _VERSION.search(_text(tree, ".bazelversion"))
    return f"{found[1]}.{found[2] or '0.0'}" if found else _UNPINNED_VERSION


def default_flags(tree: Tree) -> list[str]:
    """What the workspace's rc files give `bazel test` when it gets no flags of its own."""
    return [option.text for option in _rc(tree).expand()]


def possible_flags(tree: Tree) -> list[str]:
    """The flags of every config, any of which a job may use."""
    return [option.text for option in _rc(tree).options]


def _rc(tree: Tree) -> Rc:
    def read(path: str) -> bytes | None:
        try:
            return tree.read(path)
        except (OSError, ValueError):
            return None

    return read_rc(Path(tree.root), read)


def deleted_packages(flags: Sequence[str]) -> tuple[str, ...]:
    lists = values(flags, "deleted_packages")
    names = (name for names in lists for name in names.split(",") if name)
    return tuple(name if name[0] == "@" else f"//{name.lstrip('/')}" for name in names)


def systems(flags: Sequence[str], major: int) -> tuple[str, ...]:
    """Which of MODULE.bazel and WORKSPACE Bazel reads. An unknown version may read both."""
    modules, workspace = is_on(flags, "enable_bzlmod"), is_on(flags, "enable_workspace")
    if modules is False or (modules is None and 0 < major < 7):
        return ("workspace",)
    return ("module",) if workspace is False or (major >= 8 and not workspace) else _BOTH


def overrides(flags: Sequence[str]) -> dict[str, str]:
    """The folder that the flags give a module or a repository; an empty one takes that back."""
    options = ("override_module", "override_repository", "inject_repository")
    pairs = (value.partition("=") for option in options for value in values(flags, option))
    found = {apparent_name(name): path.removeprefix("%workspace%/") for name, _, path in pairs}
    return {name: path for name, path in found.items() if path}


def registry_folder(tree: Tree, flags: Sequence[str], module: str, version: str) -> str:
    """The sources of a `local_path` module of a registry in the checkout; empty for any other."""
    for url in values(flags, "registry"):
        if not url.startswith(_IN_CHECKOUT):
            continue
        registry = os.path.normpath(url.removeprefix(_IN_CHECKOUT).lstrip("/") or ".")
        if source := _json(tree, f"{registry}/modules/{module}/{version}/source.json"):
            base = _json(tree, f"{registry}/bazel_registry.json").get("module_base_path", "")
            path = os.path.join(registry, str(base), str(source.get("path", "")))
            return path if source.get("type") == "local_path" else ""
    return ""


class ModuleFile(NamedTuple):
    """What another module's MODULE.bazel says in literals."""

    spellings: dict[str, str]
    """The module behind each `repo_name`."""
    registered: list[str]
    """Its toolchains and execution platforms, as it writes them."""


def read_module_file(tree: Tree, folder: str) -> ModuleFile:
    found = ModuleFile({}, [])
    try:
        module = syntax.parse("MODULE.bazel", _text(tree, f"{folder}/MODULE.bazel"))
    except UserError:
        return found  # Its names then mean what they mean in the root.
    for function, args, given in syntax.literal_calls(module):
        if function in ("module", "bazel_dep"):
            if isinstance(given.get("repo_name"), str) and given.get("name"):
                found.spellings[given["repo_name"]] = str(given["name"])
        elif function.startswith("register_") and not given.get("dev_dependency"):
            found.registered.extend(text for text in args if isinstance(text, str))
    return found


def _json(tree: Tree, path: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(_text(tree, os.path.normpath(path)), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}


def _text(tree: Tree, path: str) -> str:
    try:
        return decode(tree.read(path))
    except (OSError, ValueError):
        return ""
