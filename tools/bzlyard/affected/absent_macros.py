"""Guesses about the macros and values of repositories that are not on this machine."""

from collections.abc import Iterable, Iterator

from bzlyard.affected.inputs import strings_of
from bzlyard.affected.paths import is_documentation, may_glob
from bzlyard.affected.reach import Reach, loose_step
from bzlyard.affected.revisions import Revisions, is_starlark
from bzlyard.base.wording import listed
from bzlyard.graph.label import Label
from bzlyard.graph.model import Graph, Target


def is_placeholder(target: Target) -> bool:
    """Whether a target stands for the call of an absent macro, whose name is then its kind."""
    return any(
        symbol.endswith((f"%{target.kind}", f".{target.kind}")) for symbol in target.uncertain
    )


def add_changed_calls(revisions: Revisions, reach: Reach) -> None:
    """Adds the uncertain targets whose statement changed, or any code that it reaches.

    Both graphs may show the same target: an absent value hides the branch that it did not take.
    """
    for package in revisions.head.packages.values():
        if not package.uncertain or (
            package.build_file not in revisions.changed
            and revisions.starlark.isdisjoint(package.loads)
        ):
            continue
        verdicts: dict[tuple[str, str], bool] = {}
        for new in package.targets:
            old = revisions.base.targets.get(new.label)
            if new.uncertain and old and new.label not in reach.seeds:
                if (places := (old.location, new.location)) not in verdicts:
                    verdicts[places] = revisions.is_call_changed(old, new)
                if verdicts[places]:
                    reach.seed([new.label], f"{new.location}: code around an absent value changed")
        if revisions.differs(package.build_file) or not revisions.starlark.isdisjoint(
            package.loads
        ):
            cause = f"{package.build_file} or what it loads changed, and it calls an absent macro"
            reach.add_all(reach.undeclared(package.name), cause)


def add_globbed_files(revisions: Revisions, reach: Reach) -> None:
    """Adds what an absent macro made in a package where a file changed: a macro can glob."""
    for name, files in revisions.owned.items():
        package = revisions.head.packages[name]
        if not package.uncertain:
            continue
        calls = {t.label: [*strings_of(t.attrs)] for t in package.targets if is_placeholder(t)}
        for path, inside in files:
            cause = f"{revisions.describe(path)}, and a macro of an absent repository may read it"
            reach.add_all(
                (k for k, args in calls.items() if may_glob(name, path, inside, args)), cause
            )
            if may_glob(name, path, inside, ()):
                reach.add_all(reach.undeclared(name), cause)


def add_default_labels(revisions: Revisions, reach: Reach) -> None:
    """A file that is exported, and that nothing names, may be an absent macro's default."""
    head = revisions.head
    for name, files in revisions.owned.items():
        for path, inside in files:
            label = f"{name}:{inside}"
            is_spare = label in head.packages[name].exports and not reach.is_used(label)
            if is_spare and not is_documentation(path) and not is_starlark(path):
                cause = f"{revisions.describe(path)}, and an absent macro may name it by default"
                reach.add_all((t.label for t in head.targets.values() if is_placeholder(t)), cause)
                return


def unlisted_tests(head: Graph, targets: Iterable[Label], reach: Reach) -> Iterator[str]:
    """Notes on the tests that affected calls of absent macros may make."""
    calls = filter(is_placeholder, filter(None, map(head.targets.get, targets)))
    if suites := [call.label for call in calls if "test" in call.kind and not call.is_test]:
        yield (
            f"{len(suites)} affected targets, such as {suites[0]}, come from macros of absent "
            "repositories and may stand for tests that are not listed; fetch those repositories"
        )
    if loose := [name for name in head.packages if loose_step(name) in reach.causes]:
        yield (
            f"macros of absent repositories use what changed in {listed(loose, 1)}, and may make "
            "tests that are not listed; fetch those repositories"
        )
