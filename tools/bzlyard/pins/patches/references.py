"""Finds the patch files that nothing uses."""

import ast
import os
import posixpath
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from bzlyard.base.workspace import BUILD_NAMES, ROOT_MARKERS
from bzlyard.graph.edit.source import string_value
from bzlyard.graph.label import package_id, path_of
from bzlyard.graph.model import Graph
from bzlyard.pins.attributes import strings
from bzlyard.pins.listing import patch_path
from bzlyard.pins.model import Pins
from bzlyard.pins.sources import Sources

_ENDINGS = (".patch", ".diff")
_STARLARK = (".bzl", ".bazel", "BUILD", "WORKSPACE", ".bzlmod")


def unreferenced_patches(root: Path, pins: Pins, sources: Sources) -> list[str]:
    files = list(_files(root, pins.externals.ignored))
    patches = {path for path in files if path.endswith(_ENDINGS)}
    return sorted(patches - patches_in_use(root, pins, sources, patches, files))


def patches_in_use(
    root: Path,
    pins: Pins,
    sources: Sources,
    patches: Collection[str],
    files: Collection[str] | None = None,
) -> set[str]:
    """Those that a declaration uses, or a macro that only other repositories call, or a rule."""
    graph = Graph(root, (), pins.externals)
    used = {path for pin in pins.pins for path in pin.patches}
    for declared in pins.externals.declared:
        used |= {
            patch_path(graph, t, "//") for t in strings(declared.attrs) if t.endswith(_ENDINGS)
        }
    left = set(patches) - used
    names = {posixpath.basename(path).encode(errors="surrogateescape") for path in left}
    for path in (_files(root, pins.externals.ignored) if files is None else files) if left else ():
        if not path.endswith(_STARLARK):
            continue
        data = sources.read(path) or b""
        is_build = posixpath.basename(path) in BUILD_NAMES
        mentions = any(name in data for name in names) or (is_build and b"*.patch" in data)
        if not mentions or (source := sources.get(path)) is None:
            continue
        folder = posixpath.dirname(path)
        for text in _used_strings(source.tree, is_build):
            named = patch_path(graph, text, package_id("", folder))
            # Another repository's name may well be the one that this checkout has there.
            named = path_of(named) if named.startswith("@") else named
            used |= {patch for patch in left if patch == named or fnmatchcase(patch, named)}
    return used.intersection(patches)


def _used_strings(tree: ast.Module, is_build: bool) -> Iterator[str]:
    for statement in tree.body:
        rule = getattr(getattr(getattr(statement, "value", None), "func", None), "id", "")
        if not (is_build and rule in ("exports_files", "filegroup")):
            texts = filter(None, map(string_value, ast.walk(statement)))
            yield from (text for text in texts if text.endswith(_ENDINGS))


def _files(root: Path, ignored: Collection[str]) -> Iterator[str]:
    """The workspace's own files: none of a workspace inside it, nor of a registry's modules."""
    for directory, folders, names in os.walk(root):
        here = os.path.relpath(directory, root)
        start = "" if here == "." else f"{here}/"
        is_nested = any(marker in names for marker in ROOT_MARKERS) or "pyvenv.cfg" in names
        if start and (is_nested or any(fnmatchcase(here, pattern) for pattern in ignored)):
            folders.clear()
            continue
        folders[:] = [
            name for name in folders if not name.startswith(".") and name != "node_modules"
        ]
        yield from (start + name for name in names)
