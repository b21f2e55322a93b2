"""From both sides of a change to a selection."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from bzlyard.affected import (
    absent_macros,
    accounting,
    computed,
    everything,
    local_repositories,
    packages,
    profiles,
    unread,
)
from bzlyard.affected.branches import SelectBranches
from bzlyard.affected.compatibility import incompatible
from bzlyard.affected.inputs import Inputs
from bzlyard.affected.options import BuildOptions, ImplicitRoot
from bzlyard.affected.reach import Reach, changed_repository
from bzlyard.affected.repositories import RepositorySteps
from bzlyard.affected.revisions import Revisions
from bzlyard.affected.selection import BY_TAG, Guess, Seeds, Selection
from bzlyard.affected.settings import AffectedSettings
from bzlyard.base.wording import listed
from bzlyard.bazel.flags import values
from bzlyard.graph.label import Label, package_of
from bzlyard.graph.model import Graph, Repository
from bzlyard.graph.patterns import Pattern, includes, match
from bzlyard.graph.stored import targets_mentioning
from bzlyard.graph.suites import traits_matching
from bzlyard.graph.walks import reachable


class Question(NamedTuple):
    """All that a selection is made from."""

    revisions: Revisions
    patterns: Sequence[Pattern]
    settings: AffectedSettings
    options: BuildOptions
    roots: Sequence[ImplicitRoot]
    inputs: list[tuple[Repository, Inputs]]
    hidden_edges: dict[Label, list[Label]]
    global_files: Mapping[str, str]
    """Further paths whose change selects everything, each with the reason."""
    other_profiles: Mapping[str, Revisions]
    is_profile_named: bool
    """If so, other profiles add to the seeds, but select nothing."""


def analyze(question: Question) -> Selection:
    """Selects among the targets that the patterns match."""
    revisions = question.revisions
    broken = unread.already_broken(revisions)
    if not revisions.changed:
        match(revisions.head, [p for p in question.patterns if p.name])  # Each must exist.
        notes = tuple(unread.broken_notes(broken))
        return Selection(False, (), (), notes, (), {}, already_broken=broken)
    search = _Search(question)
    search.add_what_is_sure()
    reasons = search.reasons_for_everything()
    if not reasons:
        search.add_likely_inputs()
        reasons = search.guessed_reasons_for_everything()
    if not reasons:
        search.add_guesses(broken)
    search.notes += unread.broken_notes(broken)
    return search.selection(reasons)._replace(already_broken=broken)


class _Search:
    """One search, whose phases `analyze` runs in order."""

    def __init__(self, question: Question) -> None:
        self.notes: list[str] = []
        self._question = question
        self._revisions = question.revisions
        self._head = self._revisions.head
        self._others = {} if question.is_profile_named else question.other_profiles
        graphs = [self._head, *(other.head for other in self._others.values())]
        branches = SelectBranches(self._revisions, graphs, question.options)
        self._reach = Reach(self._head, branches.is_unused_edge)
        self._repositories = RepositorySteps(
            self._revisions, question.inputs, question.settings, self._reach
        )
        self._global_files = question.options.files() | dict(question.global_files)
        self._read: set[str] = set()

    def add_what_is_sure(self) -> None:
        revisions, reach = self._revisions, self._reach
        packages.add_changed_files(revisions, reach)
        packages.add_changed_targets(revisions, reach)
        self._repositories.add_changes()
        self._read |= local_repositories.add_changes(revisions, self._question.options, reach)
        reach.spread()

    def reasons_for_everything(self) -> list[str]:
        question, revisions = self._question, self._revisions
        options_changed, note = question.options.compare(revisions)
        self.notes += filter(None, [note])
        reasons = [
            *["the options in .bazelrc or its imports changed"] * options_changed,
            *everything.changed_setup(revisions, question.options),
            *everything.changed_files(revisions, question.settings, self._global_files),
            *everything.unread_pins(revisions),
        ]
        if reasons:
            self._reach.add_all(self._matched(self._head)[0], reasons[0])
        return reasons + self._add_reached_roots()

    def add_likely_inputs(self) -> None:
        """Adds the guesses that are close enough to select everything if they reach a toolchain."""
        question, revisions, reach = self._question, self._revisions, self._reach
        with reach.guessing(Guess.COMPUTED_EDGE):
            computed.link(question.hidden_edges, revisions, reach)
            self._read |= computed.add_stamped(revisions, question.options, reach)
            self._repositories.add_files_read_by_path()
        with reach.guessing(Guess.ABSENT_MACRO):
            reach.follow_absent_macros()
        if question.is_profile_named:
            aside = Reach(Graph(self._head.root, ()))
            profiles.add_changed_targets(question.other_profiles, aside)
            reach.seeds |= aside.seeds | reach.seeds
        elif question.other_profiles:
            with reach.guessing(Guess.OTHER_PROFILE) as guessed:
                profiles.link(self._head, question.other_profiles, reach)
                profiles.add_changed_targets(question.other_profiles, reach)
            if labels := self._among_targets(guessed):
                self.notes.append(
                    f"selected {listed(labels, 1)} for the profiles "
                    f"{', '.join(question.other_profiles)}; name one with --profile"
                )

    def guessed_reasons_for_everything(self) -> list[str]:
        with self._reach.guessing(Guess.COMPUTED_EDGE):
            return self._add_reached_roots()

    def add_guesses(self, broken: Container[str]) -> None:
        revisions, reach, head = self._revisions, self._reach, self._head
        with reach.guessing(Guess.ABSENT_MACRO) as guessed:
            absent_macros.add_changed_calls(revisions, reach)
            absent_macros.add_globbed_files(revisions, reach)
            absent_macros.add_default_labels(revisions, reach)
            if self._question.settings.uncertain == "always":
                uncertain = (target.label for target in head.targets.values() if target.uncertain)
                reach.add_all(uncertain, "`affected.uncertain` is `always`")
        if labels := self._among_targets(guessed):
            self.notes.append(
                f"selected {listed(labels, 1)} as uncertain: they rest on code of an absent "
                "repository, so they may use files that the graph does not show"
            )
        with reach.guessing(Guess.UNREAD_PACKAGE):
            self.notes += unread.add_users(revisions, broken, reach)
        with reach.guessing(Guess.ABSENT_REPOSITORY):
            self.notes += self._repositories.add_guesses()

    def selection(self, reasons: list[str]) -> Selection:
        reach, head = self._reach, self._head
        self._add_tagged()
        for label, users in self._question.hidden_edges.items():
            if label in reach.causes:  # Bazel shows no edge to a transition's platform.
                reach.seeds |= dict.fromkeys(users, label) | reach.seeds
        matched, tests = self._matched(self._around(reach.causes))
        for target in profiles.foreign_targets(head, self._others, reach):
            if "manual" not in target.tags and includes(self._question.patterns, target.label):
                matched.append(target.label)
                tests.update([target.label] * target.is_test)
        targets = sorted(label for label in matched if label in reach.causes)
        is_fixed = partial(profiles.is_fixed, graph=head, others=self._others)
        never = incompatible(head, reach.edges.users, is_fixed) if targets else set()
        if parked := [label for label in targets if label in never and label in tests]:
            self.notes.append(f"left out {listed(parked, 1)}, which no platform can build")
        targets = [label for label in targets if label not in never]
        if skipped := self._among_targets(sorted(reach.skipped - reach.causes.keys())):
            self.notes.append(
                f"left out {listed(skipped, 1)}: the changed documentation reaches them only "
                "through a `select` branch that this run's flags rule out"
            )
        notes = [f"selected everything: {reason}" for reason in reasons[:5]]
        if not reasons:
            self.notes += absent_macros.unlisted_tests(head, targets, reach)
        selection = Selection(
            everything=bool(reasons),
            targets=tuple(targets),
            tests=tuple(label for label in targets if label in tests),
            notes=(*notes, *self.notes),
            changed=tuple(self._revisions.changed),
            causes=reach.causes,
            guesses={label: reach.guesses[label] for label in targets if label in reach.guesses},
            seeds=self._seeds(reasons),
            entries=reach.seeds | reach.entries,
        )
        return selection if reasons else self._with_accounts(selection)

    def _seeds(self, reasons: list[str]) -> Seeds:
        revisions, seeds = self._revisions, self._reach.seeds
        repositories = {repo: seeds[step] for step in seeds if (repo := changed_repository(step))}
        opaque = (p for p in self._head.packages.values() if p.uncertain or p.error)
        inputs = (
            (p.name, revisions.changed_input(p, repositories) or revisions.lost_file(p.name))
            for p in opaque
        )
        return Seeds(
            targets={step: why for step, why in seeds.items() if not changed_repository(step)},
            packages={name: cause for name, cause in inputs if cause},
            repositories=repositories,
            starlark=frozenset(revisions.starlark),
            everything=tuple(reasons),
        )

    def _add_reached_roots(self) -> list[str]:
        reached = everything.reached_roots(self._revisions, self._question.roots, self._reach)
        if reached:
            self._reach.add_all(self._matched(self._head)[0], next(iter(reached)))
        return [f"{step} is affected and {role}" for step, role in reached.items()]

    def _add_tagged(self) -> None:
        """Adds what any change selects, and none of its users."""
        always = set(self._question.settings.always_tags)
        for target in targets_mentioning(self._head.packages.values(), "external", *always):
            if tags := always.intersection(target.tags):
                cause = f"{BY_TAG} `{min(tags)}` is in `affected.always_tags`"
            elif "external" in target.tags and target.is_test:
                cause = f"{BY_TAG} `external` makes Bazel run the test every time"
            else:
                continue
            self._reach.seed([target.label], cause)
            self._reach.guesses.pop(target.label, None)

    def _matched(self, graph: Graph) -> tuple[list[Label], set[Label]]:
        """The targets of a graph that the patterns match, and the tests among them."""
        tests = set(traits_matching(graph, self._question.patterns))
        others = (target.label for target in match(graph, self._question.patterns, manual=False))
        return sorted(tests.union(others)), tests

    def _around(self, steps: Iterable[str]) -> Graph:
        """The part of the graph that decides whether the patterns match these steps."""
        head, users = self._head, self._reach.edges.users

        def suites(label: Label) -> list[Label]:
            return [
                x for x in users(label) if (t := head.targets.get(x)) and t.kind == "test_suite"
            ]

        # A suite depends on its tests, so those of any other affected test are affected too.
        names = set(map(package_of, [*steps, *reachable(list(self._reach.seeds), suites)]))
        names.update(pattern.package for pattern in self._question.patterns if pattern.name)
        return Graph(head.root, (p for n, p in head.packages.items() if n in names), head.externals)

    def _among_targets(self, steps: list[str]) -> list[Label]:
        found = filter(None, map(self._head.targets.get, steps))
        return [t.label for t in found if includes(self._question.patterns, t.label)]

    def _with_accounts(self, selection: Selection) -> Selection:
        question, repositories = self._question, self._repositories
        read = {*self._read, *repositories.read, *question.options.rc.files}
        read.update(everything.GLOBAL_FILES, self._global_files)
        paths = tuple(accounting.unaccounted(self._revisions, self._reach, read))
        has_rules = any(found.code for _, found in question.inputs)
        has_status = bool(values(question.options.texts, "workspace_status_command"))
        may_read = bool(paths) and (has_rules or has_status)
        spots = accounting.blind_spots(self._revisions, repositories.unknown(), may_read)
        return selection._replace(unaccounted=paths, blind_spots=tuple(spots))
