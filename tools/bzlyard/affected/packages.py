"""The targets and files that a change touches directly."""

import posixpath
from collections.abc import Iterator

import msgspec

from bzlyard.affected.reach import Reach
from bzlyard.affected.revisions import (
    STARLARK_ENDINGS,
    Revisions,
    folders_above,
    labels_of,
    places_of,
)
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph.label import Label, package_id, package_of, path_of, repo_of
from bzlyard.graph.model import Package, Target

# These defaults are part of each target's own attributes; any other applies to the whole package.
_PER_TARGET_DEFAULTS = ("default_visibility", "default_testonly", "default_deprecation")


def add_changed_files(revisions: Revisions, reach: Reach) -> None:
    """Adds each changed file, and each folder above it that a target takes as a source."""
    head = revisions.head
    folders: dict[str, str] = {}
    for path, status in revisions.changed.items():
        cause = revisions.describe(path)
        for label in labels_of(head.externals, path):
            if reach.is_used(label) and label not in head.targets:
                reach.add(label, cause)
        for folder in folders_above(path):
            folders.setdefault(folder, cause)
        if status != "deleted" and (head.root / path).is_dir():  # A link to a folder.
            for repo, inside in places_of(head.externals, path):
                reach.add_all(_beneath(revisions, reach, repo, inside), cause)
    for folder, cause in folders.items():
        whole = [f"{package_id(*place)}:." for place in places_of(head.externals, folder)]
        for label in (*labels_of(head.externals, folder), *whole):
            if reach.is_used(label) and label not in head.targets and label not in head.generated:
                reach.add(label, cause)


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
                reach.add(label, cause)
    for path, status in revisions.changed.items():
        if status != "changed" and posixpath.basename(path) in BUILD_NAMES:
            reach.add_all(_moved_files(revisions, reach, path), revisions.describe(path))
    instances = [
        target
        for package in head.packages.values()
        if not revisions.starlark.isdisjoint(package.loads)
        for target in package.targets
        if target.definition
    ]
    rules = revisions.changed_code({target.definition for target in instances})
    for target in instances:
        if symbol := rules.get(target.definition):
            reach.add(target.label, f"{symbol} changed, which is part of the rule {target.kind}")


def link_transitions(revisions: Revisions, reach: Reach) -> None:
    """A transition can point a label flag or the platform at a target that no edge leads to."""
    instances = [target for target in revisions.head.targets.values() if target.definition]
    labels = revisions.transition_labels({target.definition for target in instances})
    for target in instances if labels else ():
        for label in labels[target.definition]:
            reach.link(label, target.label)


def _add_changed_calls(revisions: Revisions, reach: Reach) -> None:
    """A stand-in hides what its arguments, or the branch that it did not take, would have made."""
    for package in revisions.head.packages.values():
        if not package.uncertain or (
            package.build_file not in revisions.changed
            and revisions.starlark.isdisjoint(package.loads)
        ):
            continue
        verdicts: dict[tuple[str, str], bool] = {}
        for new in package.targets:
            old = revisions.base.targets.get(new.label)
            if new.uncertain and old and new.label not in reach.causes:
                if (places := (old.location, new.location)) not in verdicts:
                    verdicts[places] = revisions.is_call_changed(old, new)
                if verdicts[places]:
                    reach.add(new.label, f"{new.location}: code around a stand-in changed")


def add_guesses(revisions: Revisions, reach: Reach) -> None:
    """Adds what a stand-in made in a package where a file changed: a macro can glob."""
    head = revisions.head
    _add_changed_calls(revisions, reach)
    for path in revisions.changed:
        names = map(package_of, labels_of(head.externals, path))
        owners: dict[str, Package] = {}
        for name in filter(head.packages.__contains__, names):
            owners.setdefault(repo_of(name), head.packages[name])
        for package in owners.values():
            cause = f"{revisions.describe(path)}, and a macro of an absent repository may read it"
            if package.uncertain:
                reach.add_all(reach.unseen(package.name), cause)
            if path != package.build_file and not path.endswith(STARLARK_ENDINGS):
                reach.add_all((t.label for t in package.targets if is_stand_in(t)), cause)


def is_stand_in(target: Target) -> bool:
    """Whether a call of an absent macro made a target, which then has the macro's name as kind."""
    return any(
        symbol.endswith((f"%{target.kind}", f".{target.kind}")) for symbol in target.uncertain
    )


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
