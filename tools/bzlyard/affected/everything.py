"""The changes that can alter any target."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from bzlyard.affected.options import BuildOptions, ImplicitRoot
from bzlyard.affected.reach import Reach, files_step
from bzlyard.affected.revisions import STARLARK_ENDINGS, Revisions
from bzlyard.affected.settings import AffectedSettings
from bzlyard.graph.label import repo_of

GLOBAL_FILES = (
    ".bazelversion",
    ".bazeliskrc",
    "platform_mappings",
    "tools/bazel",
    "tools/build_rules/prelude_bazel",
)
_PIN_ENDINGS = (*STARLARK_ENDINGS, ".patch", ".diff", ".BUILD", ".bazel", ".tpl", ".lock")


def changed_files(
    revisions: Revisions, settings: AffectedSettings, files: Mapping[str, str]
) -> Iterator[str]:
    """A reason for each changed file that every build reads. `files` are further such paths."""
    for path, status in revisions.changed.items():
        if status == "unknown":
            yield (
                f"cannot tell who uses {path}: it is a submodule that lacks the old commit, a link "
                "that led to a folder or out of the repository, or a name that is not UTF-8"
            )
        elif path in GLOBAL_FILES or posixpath.basename(path) == "REPO.bazel":
            old, new = revisions.old_text(path) or "", revisions.new_text(path) or ""
            if path == "tools/bazel" or (old.strip() != new.strip() and revisions.differs(path)):
                yield revisions.describe(path)
        elif path in files:
            yield f"{revisions.describe(path)}, and {files[path]}"
        elif any(fnmatchcase(path, glob) for glob in settings.everything):
            yield f"{revisions.describe(path)}, and `affected.everything` lists it"


def changed_setup(revisions: Revisions, options: BuildOptions) -> Iterator[str]:
    """A reason for each change to the workspace's name, registrations, aspects and flags."""
    base, head = revisions.base, revisions.head
    if base is head:
        return
    if base.externals.registered != head.externals.registered:
        yield "the registered toolchains or platforms changed"
    old, new = ({k for k, name in g.externals.names.items() if not name} for g in (base, head))
    if old != new:
        yield "the name of the workspace changed"
    for aspect, symbol in sorted(revisions.changed_code(set(options.aspects())).items()):
        yield f"{symbol} changed, which is part of the aspect {aspect}"
    for label in options.flag_targets():
        before, after = base.targets.get(label), head.targets.get(label)
        if before and not (after and after.kind == before.kind):
            yield f"the options set {label}, which is gone or of another kind"
    removed = revisions.removed_packages()
    aspect_files = (head.checkout_path(aspect.partition("%")[0]) for aspect in options.aspects())
    for path in filter(None, (*base.externals.files, *aspect_files)) if removed else ():
        build_file = removed.get(posixpath.dirname(path))
        if build_file and path.endswith(STARLARK_ENDINGS) and revisions.is_file(path):
            yield f"{revisions.describe(build_file)}, and every build loads {path}"


def unread_pins(revisions: Revisions) -> Iterator[str]:
    """Where WORKSPACE or MODULE.bazel could not be evaluated, a changed pin may go unseen."""
    for externals in (revisions.head.externals, revisions.base.externals):
        for error in externals.errors[:1]:
            for path in revisions.changed:
                name = posixpath.basename(path)
                may_pin = name.endswith(_PIN_ENDINGS) or name.startswith(
                    ("WORKSPACE", "requirements")
                )
                is_read = path in externals.files and not name.endswith("rc")
                if name != "BUILD.bazel" and (may_pin or is_read) and revisions.differs(path):
                    yield (
                        f"{revisions.describe(path)}, and the repositories are not all known "
                        f"({error.location}: {error.message})"
                    )
                    return


def reached_roots(
    revisions: Revisions, roots: Sequence[ImplicitRoot], reach: Reach
) -> dict[str, str]:
    """The affected steps that every build may use, each with its role."""
    reached: dict[str, str] = {}
    for pattern, role, flag in roots:
        if flag and not ((setting := revisions.head.targets.get(flag)) and "label" in setting.kind):
            continue
        repo = repo_of(pattern.package)
        if repo and files_step(repo) in reach.causes:
            reached.setdefault(files_step(repo), f"holds {pattern.text}, which {role}")
        elif pattern.name:
            label = f"{pattern.package}:{pattern.name}"
            if label in reach.files and revisions.is_file(
                revisions.head.checkout_path(label) or ""
            ):
                reach.add(label, reach.files[label])
            if label in reach.causes:
                reached.setdefault(label, role)
        else:
            for graph in (revisions.head, revisions.base):
                for package in filter(pattern.covers, graph.packages):
                    for target in graph.packages[package].targets:
                        is_root = (
                            target.kind in ("toolchain", "platform", "alias") or target.uncertain
                        )
                        if is_root and target.label in reach.causes:
                            reached.setdefault(target.label, role)
    return reached
