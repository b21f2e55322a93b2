"""Repositories whose files lie in the checkout, although the graph lacks their packages.

They come from a rule of the user's own, an override in a job's flags, a registry in the checkout,
or Bazel's vendor mode. Any file of theirs counts for the whole repository.
"""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bzlyard.affected.options import BuildOptions
from bzlyard.affected.reach import Reach, files_step
from bzlyard.affected.revisions import Revisions, folders_above, places_of, read_data
from bzlyard.bazel.flags import values
from bzlyard.graph.label import package_id

_OVERRIDES = ("override_module", "override_repository", "inject_repository")


class _Registry(msgspec.Struct):
    module_base_path: str = ""


class _Source(msgspec.Struct):
    path: str = ""
    url: str = ""


def add_changes(revisions: Revisions, options: BuildOptions, reach: Reach) -> set[str]:
    """Adds the repositories that hold a changed file. Returns those files."""
    head, read = revisions.head, set()
    by_place: dict[str, list[str]] = {}
    for name, place in _places(revisions, options):
        by_place.setdefault(place, []).append(head.externals.names.get(name, name))
    for path in revisions.changed:
        names = [n for place in (path, *folders_above(path)) for n in by_place.get(place, ())]
        reach.add_all(map(files_step, names), revisions.describe(path))
        # A rule that links a folder may write the BUILD files that the folder lacks.
        labels = [
            label
            for repo, inside in places_of(head.externals, path)
            for folder in ((*folders_above(inside), "") if repo else ())
            if package_id(repo, folder) not in head.packages
            for label in reach.labels_in_package(package_id(repo, folder))
            if not revisions.is_file(head.checkout_path(label) or "")
        ]
        reach.add_all(labels, revisions.describe(path))
        if names or labels:
            read.add(path)
    return read


def _places(revisions: Revisions, options: BuildOptions) -> Iterator[tuple[str, str]]:
    """Each repository with a file or a folder that it is made from, as a path from the root."""
    root, externals = revisions.head.root, revisions.head.externals
    for declared in externals.declared:
        has_build = declared.attrs.get("build_file") or declared.attrs.get("build_file_content")
        is_read = declared.name in externals.build_files or declared.name in externals.build_texts
        if has_build and not (is_read or declared.shadowed) and declared.name in externals.paths:
            yield declared.name, _from_root(root, externals.paths[declared.name])
    for flag in _OVERRIDES:
        for name, _, written in (value.partition("=") for value in values(options.texts, flag)):
            name, folder = _apparent(name), _from_root(root, written)
            if written and externals.paths.get(externals.names.get(name, name)) != folder:
                yield name, folder
    for written in values(options.texts, "vendor_dir"):
        prefix = f"{_from_root(root, written)}/"
        for path in revisions.changed:
            if path.startswith(prefix):
                yield _apparent(path[len(prefix) :].partition("/")[0]), path
    for url in values(options.texts, "registry"):
        if url.startswith("file://"):
            registry = _from_root(root, url.removeprefix("file://"))
            # One outside the workspace may be a whole public registry, which is slow to list.
            is_outside = registry.startswith("../")
            if not is_outside or any(path.startswith("../") for path in revisions.changed):
                places = _registry_places(root, registry)
                yield from (pair for pair in places if externals.paths.get(pair[0]) != pair[1])


def _registry_places(root: Path, registry: str) -> Iterator[tuple[str, str]]:
    index = posixpath.normpath(f"{registry}/bazel_registry.json")
    try:
        base = msgspec.json.decode(read_data(root, index) or b"{}", type=_Registry).module_base_path
    except msgspec.DecodeError:
        base = ""
    for file in sorted((root / registry).glob("modules/*/*/source.json")):
        module = file.parent.parent
        yield from ((module.name, place) for place in (index, _from_root(root, str(module))))
        try:
            source = msgspec.json.decode(read_data(root, str(file)) or b"{}", type=_Source)
        except msgspec.DecodeError:
            continue
        if source.path:
            yield module.name, _from_root(root, os.path.join(registry, base, source.path))
        elif source.url.startswith("file://"):
            yield module.name, _from_root(root, source.url.removeprefix("file://"))


def _from_root(root: Path, written: str) -> str:
    return os.path.relpath(root / written.replace("%workspace%", str(root)), root)


def _apparent(name: str) -> str:
    """`lib` for the canonical `lib+`, `lib~1.0` and `module++extension+lib`."""
    parts = re.split("[~+]", name.lstrip("@"))
    return parts[0] if len(parts) <= 2 else parts[-1]
