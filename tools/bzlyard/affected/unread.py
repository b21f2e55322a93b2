"""Packages that do not load: whether the change touches them, and what their users may see."""

import contextlib
import re
from collections.abc import Container, Iterator

from bzlyard.affected.paths import may_glob
from bzlyard.affected.reach import Reach, files_step
from bzlyard.affected.revisions import Revisions
from bzlyard.base.wording import listed
from bzlyard.graph.label import repo_of, resolve
from bzlyard.graph.model import LoadError, Package

_STRING = re.compile(r"""(?<=")[^"'\s]+(?=")|(?<=')[^"'\s]+(?=')""")


def already_broken(revisions: Revisions) -> dict[str, LoadError]:
    """The packages that fail as they did at the merge base, and whose inputs are unchanged."""
    return {
        package.name: error
        for package, error in _unread(revisions)
        if (old := revisions.base.packages.get(package.name))
        and old.error
        and old.error.message == error.message
        and not _is_touched(revisions, package)
    }


def add_users(revisions: Revisions, broken: Container[str], reach: Reach) -> Iterator[str]:
    """Adds the users of the packages that the change may have altered. Yields the notes.

    Of a package in `broken`, the text is all that is known: its users are added only if a label
    that stands there is affected.
    """
    head = revisions.head
    for package, error in _unread(revisions):
        labels = reach.labels_in_package(package.name)
        if package.name in broken:
            for text in _strings(revisions, package):
                with contextlib.suppress(ValueError):
                    if text.startswith(("//", "@")):
                        label = resolve(text, package.name, head.externals.names)
                        if not label.endswith(".bzl") or repo_of(label):
                            reach.link(label, unread_step(package.name))
                        if repo := repo_of(label):
                            reach.link(files_step(repo), unread_step(package.name))
            for label in list(labels):
                reach.link(unread_step(package.name), label)
        elif labels:
            reach.add_all(labels, f"{error.location}: {error.message}")
            yield f"selected the users of {package.name}, because it does not load"


def broken_notes(broken: dict[str, LoadError]) -> Iterator[str]:
    if broken:
        error = next(iter(broken.values()))
        yield (
            f"{listed(broken)} did not load at the merge base either, and the change leaves "
            f"{'them' if len(broken) > 1 else 'it'} alone; no test there is listed "
            f"({error.location}: {error.message})"
        )


def unread_step(package: str) -> str:
    """Something is affected that the BUILD file of a package names, although it does not load."""
    return f"the unread package {package}"


def _unread(revisions: Revisions) -> Iterator[tuple[Package, LoadError]]:
    for package in revisions.head.packages.values():
        if package.error and revisions.head.checkout_path(package.name) is not None:
            yield package, package.error


def _is_touched(revisions: Revisions, package: Package) -> bool:
    if revisions.changed_input(package):
        return True
    files = [file for file in revisions.owned.get(package.name, ()) if revisions.differs(file[0])]
    texts = _strings(revisions, package) if files else []
    return any(may_glob(package.name, path, name, texts) for path, name in files)


def _strings(revisions: Revisions, package: Package) -> list[str]:
    """By a regular expression, since the file may have a syntax error."""
    return _STRING.findall(revisions.new_text(package.build_file) or "")
