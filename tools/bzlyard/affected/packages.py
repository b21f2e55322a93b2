"""The targets and files that a change touches directly."""

import posixpath
from collections.abc import Iterator

import msgspec

from bzlyard.affected.paths import is_documentation
from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import Revisions, folders_above, labels_of, places_of
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph.label import Label, package_id, package_of, path_of, repo_of
from bzlyard.graph.model import Graph, Package, Target
from bzlyard.graph.stored import may_name

# These defaults are part of each target's own attributes; any other applies to the whole package.
_PER_TARGET_DEFAULTS = ("default_visibility", "default_testonly", "default_deprecation")


def add_changed_files(revisions: Revisions, reach: Reach) -> None:
    """Adds each changed file, and each folder above it that a target takes as a source."""
    head = revisions.head
    folders: dict[str, str] = {}
    for path, status in revisions.changed.items():
        cause = revisions.describe(path)
        if is_documentation(path):
            reach.documentation.add(cause)
        for label in _valid_labels(revisions, path):
            if not _may_hold(head, label) or head.targets.get(label) is None:
                reach.add_file(label, cause)
        for folder in folders_above(path):
            if folder not in folders or folders[folder] in reach.documentation:
                folders[folder] = cause
        if status != "deleted" and (head.root / path).is_dir():  # A link to a folder.
            for repo, inside in places_of(head.externals, path):
                reach.seed(_beneath(revisions, reach, repo, inside), cause)
    for folder, cause in folders.items():
        whole = [f"{package_id(*place)}:." for place in places_of(head.externals, folder)]
        for label in (*_valid_labels(revisions, folder), *whole):
            if not _may_hold(head, label) or not head.declares(label):
                reach.add_file(label, cause)


def add_changed_targets(revisions: Revisions, reach: Reach) -> None:
    """Adds the targets that differ between the two graphs, or whose rule's code does."""
    base, head = revisions.base, revisions.head
    if base is head:
        return
    for name in sorted(base.packages.keys() | head.packages.keys()):
        old, new = base.packages.get(name), head.packages.get(name)
        if old and new and old.fingerprint and old.fingerprint == new.fingerprint:
            continue
        if old != new:
            for label, cause in _differences(old, new, reach):
                reach.seed([label], cause)
    for path, status in revisions.changed.items():
        if status != "changed" and posixpath.basename(path) in BUILD_NAMES:
            reach.seed(_moved_files(revisions, reach, path), revisions.describe(path))
    instances = [
        target
        for package in head.packages.values()
        if revisions.starlark and not revisions.starlark.isdisjoint(package.loads)
        for target in package.targets
        if target.definition
    ]
    rules = revisions.changed_code({target.definition for target in instances})
    for target in instances:
        if symbol := rules.get(target.definition):
            reach.seed([target.label], f"{symbol} changed, which is part of the rule {target.kind}")


def _valid_labels(revisions: Revisions, path: str) -> Iterator[Label]:
    """The labels of a path, less those that cross the boundary of a package on both sides."""
    bounded = set()
    for label in labels_of(revisions.head.externals, path):
        if (repo := repo_of(label)) not in bounded:
            yield label
            if all(package_of(label) in g.packages for g in (revisions.head, revisions.base)):
                bounded.add(repo)


def _may_hold(graph: Graph, label: Label) -> bool:
    """False if the label's package does not mention it, which is told without decoding it."""
    package = graph.packages.get(package_of(label))
    return package is not None and may_name(package, label)


def _differences(
    old: Package | None, new: Package | None, reach: Reach
) -> Iterator[tuple[Label, str]]:
    package = new or old
    assert package is not None
    before = {target.label: target for target in old.targets} if old else {}
    after = {target.label: target for target in new.targets} if new else {}
    shared = _shared_difference(old, new)
    for label, target in after.items():
        if label not in before:
            why = "its package did not load before" if old and old.error else "the target is new"
            yield label, f"{target.location}: {why}"
        elif what := shared or _difference(before[label], target):
            yield label, f"{target.location}: {what} changed"
    kept = {name for t in after.values() for name in (t.label, *t.outs)}
    for target in before.values():
        for label in (target.label, *target.outs):
            if label not in kept:
                yield label, f"{package.build_file}: the target was removed"
    if old and not new and reach.is_opaque(f"{old.name}:"):
        for label in reach.labels_in_package(old.name):
            yield label, f"{old.build_file}: the folder is no package any more"
    if old and new:
        # Other packages may use a source file only while its own package declares it.
        files = {dep for target in before.values() for dep in target.deps} - kept
        if old.defaults.get("default_visibility") == new.defaults.get("default_visibility"):
            files -= {dep for target in after.values() for dep in target.deps}
        files -= new.exports.keys()
        files |= {label for label, _ in old.exports.items() ^ new.exports.items()}
        for label in sorted(files):
            if package_of(label) == package.name and reach.is_used(label):
                yield label, f"{package.build_file}: the file's visibility changed"


def _shared_difference(old: Package | None, new: Package | None) -> str:
    if old and new:
        for key in sorted(old.defaults.keys() | new.defaults.keys()):
            if key not in _PER_TARGET_DEFAULTS and old.defaults.get(key) != new.defaults.get(key):
                return f"the package's `{key}`"
    return ""


def _difference(old: Target, new: Target) -> str:
    """What differs in a way that Bazel can see; the place and the macro's name do not count."""
    if (old.kind, old.definition) != (new.kind, new.definition):
        return "the rule"
    if old.encoded_attrs != new.encoded_attrs:
        before, after = old.attrs, new.attrs
        encode = msgspec.json.encode  # The order of a dict's entries matters to a rule.
        for key in sorted(before.keys() | after.keys()):
            differs = encode(before.get(key)) != encode(after.get(key))
            if differs and not key.startswith("generator_"):
                return f"`{key}`"
    if (old.deps, old.outs, old.tags) != (new.deps, new.outs, new.tags):
        return "its tests" if new.kind == "test_suite" else "the rule's defaults"
    return "" if old.uncertain == new.uncertain else "the use of an absent repository"


def _moved_files(revisions: Revisions, reach: Reach, build_file: str) -> Iterator[Label]:
    """The labels that name another file, or none, now that a package has come or gone."""
    for repo, inside in places_of(revisions.head.externals, build_file):
        folder = posixpath.dirname(inside)
        name = package_id(repo, folder)
        old, new = revisions.base.packages.get(name), revisions.head.packages.get(name)
        if old and new and not old.error and not new.error:
            continue  # BUILD became BUILD.bazel.
        yield from reach.labels_in_package(name)
        for above in (*folders_above(folder), "") if folder else ():
            labels = reach.labels_in_package(package_id(repo, above))
            yield from (label for label in labels if path_of(label).startswith(f"{folder}/"))


def _beneath(revisions: Revisions, reach: Reach, repo: str, folder: str) -> Iterator[Label]:
    for package in revisions.head.packages.values():
        if repo_of(package.name) == repo:
            labels = (*reach.labels_in_package(package.name), *(t.label for t in package.targets))
            yield from (label for label in labels if path_of(label).startswith(f"{folder}/"))
