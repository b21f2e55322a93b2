"""From two graphs and the changed paths to a selection."""

from collections.abc import Iterator, Mapping, Sequence

from bzlyard.affected import packages
from bzlyard.affected.inputs import Inputs
from bzlyard.affected.reach import Reach, files_step, loose_step
from bzlyard.affected.repositories import Repositories
from bzlyard.affected.revisions import STARLARK_ENDINGS, Revisions
from bzlyard.affected.selection import Selection
from bzlyard.affected.settings import Root, Settings, global_changes
from bzlyard.graph.label import repo_of
from bzlyard.graph.model import Graph, Repository
from bzlyard.graph.patterns import Pattern, match
from bzlyard.graph.suites import tests_matching

_REPOSITORY_FILES = (*STARLARK_ENDINGS, ".patch", ".diff", ".BUILD", ".bazel", ".tpl", ".lock")


def analyze(
    revisions: Revisions,
    patterns: Sequence[Pattern],
    inputs: list[tuple[Repository, Inputs]],
    roots: Sequence[Root],
    settings: Settings,
    global_files: Mapping[str, str],
) -> Selection:
    """Selects among the targets that the patterns match.

    A change to one of `global_files` selects everything, for the reason given with it.
    """
    head = revisions.head
    tests = [test.label for test in tests_matching(head, patterns)]
    targets = sorted({*tests, *(t.label for t in match(head, patterns, manual=False))})
    changed = tuple(revisions.changed)
    if not changed:
        return Selection(False, (), (), (), changed, {})

    reach = Reach(head)
    repositories = Repositories(revisions, inputs, settings, reach)
    packages.add_changed_files(revisions, reach)
    packages.add_changed_targets(revisions, reach)
    packages.link_transitions(revisions, reach)
    repositories.add_changes()
    reach.spread()

    reasons = [*global_changes(revisions, settings, global_files), *_unread_declarations(revisions)]
    reached = list(_reached_roots(revisions, roots, reach))
    if reasons or reached:
        last = reasons[0] if reasons else reached[0][0]
        roles = dict(reversed(reached))  # One toolchain repository holds many roots.
        reasons += [f"{step} is affected and {roles[step]}" for step in dict(reached)]
        reach.add_all(targets, last)
        notes = [f"selected everything: {reason}" for reason in reasons[:5]]
        return Selection(True, tuple(targets), tuple(tests), tuple(notes), changed, reach.causes)

    notes = [*_add_guesses(revisions, settings, reach), *repositories.add_guesses()]
    for label in targets if settings.always_tags else ():
        for tag in set(head.targets[label].tags).intersection(settings.always_tags):
            reach.add(label, f"the tag `{tag}` is in `affected.always_tags`")
    targets = [label for label in targets if label in reach.causes]
    tests = [label for label in tests if label in reach.causes]
    notes += _unlisted_tests(head, targets)
    if loose := [name for name in head.packages if loose_step(name) in reach.causes]:
        more = f" and {len(loose) - 1} more" if loose[1:] else ""
        notes.append(
            f"macros of absent repositories use what changed in {loose[0]}{more}, and may make "
            "tests that are not listed; fetch those repositories"
        )
    return Selection(False, tuple(targets), tuple(tests), tuple(notes), changed, reach.causes)


def _unread_declarations(revisions: Revisions) -> Iterator[str]:
    """Where WORKSPACE or MODULE.bazel could not be evaluated, a changed pin may go unseen."""
    for externals in (revisions.head.externals, revisions.base.externals):
        for error in externals.errors[:1]:
            for path in revisions.changed:
                name = path.rpartition("/")[2]
                if name != "BUILD.bazel" and (
                    path in externals.files
                    or name.endswith(_REPOSITORY_FILES)
                    or name.startswith(("WORKSPACE", "requirements"))
                ):
                    yield (
                        f"{revisions.describe(path)}, and the repositories are not all known "
                        f"({error.location}: {error.message})"
                    )
                    return


def _reached_roots(
    revisions: Revisions, roots: Sequence[Root], reach: Reach
) -> Iterator[tuple[str, str]]:
    for pattern, role in roots:
        repo = repo_of(pattern.package)
        if repo and files_step(repo) in reach.causes:
            yield files_step(repo), f"holds {pattern.text}, which {role}"
        elif pattern.name:
            if (label := f"{pattern.package}:{pattern.name}") in reach.causes:
                yield label, role
        else:
            for label in filter(pattern.matches, reach.causes):
                target = revisions.head.targets.get(label) or revisions.base.targets.get(label)
                if target and (
                    target.kind in ("toolchain", "platform", "alias") or target.uncertain
                ):
                    yield label, role


def _add_guesses(revisions: Revisions, settings: Settings, reach: Reach) -> Iterator[str]:
    head = revisions.head
    sure = len(reach.causes)
    packages.add_guesses(revisions, reach)
    if settings.uncertain == "always":
        uncertain = (target.label for target in head.targets.values() if target.uncertain)
        reach.add_all(uncertain, "`affected.uncertain` is `always`")
    if guessed := list(reach.causes)[sure:]:
        more = f" and {len(guessed) - 1} more" if guessed[1:] else ""
        yield (
            f"selected {guessed[0]}{more} as uncertain: they rest on code of an absent "
            "repository, so they may use files that the graph does not show"
        )
    for package in head.packages.values():
        if package.error is None or head.checkout_path(package.name) is None:
            continue
        if labels := reach.labels_in_package(package.name):
            reach.add_all(labels, f"{package.error.location}: {package.error.message}")
            yield f"selected the users of {package.name}, because it does not load"
    reach.spread()


def _unlisted_tests(head: Graph, targets: list[str]) -> Iterator[str]:
    unclear = [t for t in map(head.targets.__getitem__, targets) if packages.is_stand_in(t)]
    if suites := [
        target.label for target in unclear if "test" in target.kind and not target.is_test
    ]:
        yield (
            f"{len(suites)} affected targets, such as {suites[0]}, come from macros of absent "
            "repositories and may stand for tests that are not listed; fetch those repositories"
        )
