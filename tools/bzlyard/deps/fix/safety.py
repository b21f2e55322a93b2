"""Phase 4: tells the removals that cannot change a link or a run from those that need a proof.

A removal is safe if every library that it unlinks does nothing by itself, and if no target that is
linked together with that library refers to it without also depending on it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from bzlyard.deps.analysis.removals import EditedEdges
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.languages.interface import Footprint, References
from bzlyard.deps.languages.registry import LANGUAGE_OF_KIND, LANGUAGES, PROGRAM_KINDS
from bzlyard.deps.model import ProposedEdit
from bzlyard.graph import selects
from bzlyard.graph.label import Label
from bzlyard.graph.walks import reachable


class Risk(NamedTuple):
    """Why the text cannot show that a removal is safe, and what could."""

    reason: str
    needs_test: bool
    """A program might still link, and then behave in another way."""
    is_conditional: bool
    """Only some configurations have the dependency, or what the removal could break."""
    programs: tuple[Label, ...]
    """The tests, binaries and targets of unknown rules that would lose a library."""


def rate_removals(
    checked: CheckedWorkspace, proposals: Sequence[ProposedEdit]
) -> dict[ProposedEdit, Risk]:
    """The risk of each removal that has one, if all the proposals are made."""
    rater = _Rater(checked, EditedEdges(proposals))
    risks = ((each, rater.rate(each)) for each in proposals if not each.is_addition)
    return {removal: risk for removal, risk in risks if risk}


class _Rater:
    def __init__(self, checked: CheckedWorkspace, edits: EditedEdges) -> None:
        self._graph, self._index, self._links = checked.graph, checked.index, checked.links
        self._context, self._edits = checked.context, edits
        self._public = checked.links.closure(self._public_edges)
        self._footprints: dict[Label, Footprint] = {}
        self._references: dict[Label, References] = {}

    def rate(self, removal: ProposedEdit) -> Risk | None:
        lost = sorted(
            {each for label in removal.targets for each in self._lost(label, removal.dep)}
        )
        if not lost:
            return None
        users = self._users(removal.targets, self._links.bits.of(lost))
        reason, needs_test = self._objection(removal, lost, users)
        if not reason:
            return None
        is_conditional = self._is_conditional(removal, lost, users)
        return Risk(reason, needs_test, is_conditional, tuple(filter(self._is_final, users)))

    def _public_edges(self, label: Label) -> list[Label]:
        """What a target gives its users in every build, after the edits."""
        private = self._links.private(label)
        return [dep for dep in self._certain_edges(label) if dep not in private]

    def _certain_edges(self, label: Label) -> list[Label]:
        return self._edits.applied(label, self._links.certain(label))

    def _lost(self, label: Label, dep: Label) -> Iterable[Label]:
        """The libraries that a target, or one of its users, may no longer have."""
        is_private = dep in self._links.private(label)
        kept = self._public.of(
            self._certain_edges(label) if is_private else self._public_edges(label)
        )

        def unkept(labels: Iterable[Label]) -> list[Label]:
            return [each for each in labels if not kept & self._links.bits[each]]

        return reachable(unkept([dep]), lambda each: unkept(self._links.possible(each)))

    def _users(self, targets: Sequence[Label], lost: int) -> list[Label]:
        """The targets, and all above them that lose a library too."""

        def above(label: Label) -> Iterable[Label]:
            # What runs a program, as a test or as a tool, does not link it.
            is_program = self._graph.targets[label].kind in PROGRAM_KINDS
            for user in self._dependents.get(label, ()):
                is_linked = label in self._links.possible(user)
                if (is_linked or not is_program) and lost & ~self._public[user]:
                    yield user

        return list(reachable(targets, above))

    def _objection(
        self, removal: ProposedEdit, lost: Sequence[Label], users: Sequence[Label]
    ) -> tuple[str, bool]:
        """Why the loss may matter, if it may; and whether only a test can show it."""
        if effect := self._effect(removal, lost):
            return effect, True
        provides = self._index.provides
        needs_test = not all(
            LANGUAGES[name].link_shows_names for k in lost if (name := provides[k].language)
        )
        first = ""
        for label in self._linked_with(removal, users):
            if reason := self._reference(label, lost):
                references = self._references.get(label)
                if needs_test or not references or references.doubt or references.is_weak:
                    return reason, True
                first = first or reason
        return first, False

    def _is_conditional(
        self, removal: ProposedEdit, lost: Sequence[Label], users: Sequence[Label]
    ) -> bool:
        """Whether a `select` may keep the removal, or what it could break, out of a build."""
        links, bits = self._links, self._links.bits

        def sometimes(*labels: Label) -> int:
            return links.in_some_build.of(labels) & ~links.in_every_build.of(labels)

        edited = bits.of(removal.targets)
        if any(removal.dep not in links.certain(label) for label in removal.targets):
            return True
        if any(sometimes(user) & edited for user in users):
            return True
        optional = [label for label in lost if sometimes(removal.dep) & bits[label]]
        if optional and self._objection(removal, optional, users)[0]:
            return True
        optional_users = sometimes(*users)
        return any(
            self._reference(label, lost)
            for label in self._linked_with(removal, users)
            if optional_users & bits[label] or self._selects_sources(label)
        )

    def _selects_sources(self, label: Label) -> bool:
        target = self._graph.targets.get(label)
        return target is not None and selects.is_select(target.attrs.get("srcs"))

    def _effect(self, removal: ProposedEdit, lost: Sequence[Label]) -> str:
        """What one of the libraries may do though nothing refers to it."""
        for label in lost:
            if doubt := self._footprint(label).doubt:
                return f"it would unlink {label}, which {doubt}"
        for label in lost:
            for effect in self._index.provides[label].side_effects:
                givers = self._links.bits.of(self._index.givers[effect])
                if not all(self._public[target] & givers for target in removal.targets):
                    return f"it would unlink {label}, which brings {effect.split()[0]}"
        return ""

    def _linked_with(self, removal: ProposedEdit, users: Sequence[Label]) -> Iterable[Label]:
        """All that the users may still link, since the other removals may not be made."""
        provides = self._index.provides

        def edges(label: Label) -> list[Label]:
            possible = self._links.possible(label)
            kept = (dep for dep in possible if dep != removal.dep or label not in removal.targets)
            # A library or a program in `data` shares the target's files when it runs.
            others = set(self._links.all_edges(label)).difference(possible)
            beside = (k for k in sorted(others) if k in provides and provides[k].language)
            return [*kept, *self._edits.applied(label, []), *beside]

        return reachable(users, edges)

    def _reference(self, label: Label, lost: Sequence[Label]) -> str:
        """How a target may refer to one of the libraries that it will no longer be linked with."""
        provides, bits = self._index.provides, self._links.bits
        kept = self._public.of(self._certain_edges(label)) | bits[label]
        missed = [each for each in lost if not kept & bits[each]]
        if label not in self._graph.targets:
            served = (each for each in missed if self._footprint(each).serves_absent)
            return next((f"{label}, which is not fetched, may use {each}" for each in served), "")
        missed = [each for each in missed if self._footprint(each).names]
        if not missed:
            return ""
        references = self._references_of(label)
        if references.doubt:
            return f"it would unlink {missed[0]}, and {label} {references.doubt}"
        files = provides[label].files if label in provides else ()
        own_roots = provides[label].roots if label in provides else ()
        for each in missed:
            for name in self._footprint(each).names:
                if all(_has_word(references, word) for word in name):
                    return f"it would unlink {each}, and {label} mentions `{name[-1]}`"
            for root in set(provides[each].roots).difference(own_roots):
                if any(key.startswith(f"{root}/") for key in files):
                    return f"it would unlink {each}, whose search path leads to {label}"
        return ""

    def _footprint(self, label: Label) -> Footprint:
        if label not in self._footprints:
            provided = self._index.provides.get(label)
            if provided is None:
                found = Footprint(doubt="is not on this machine")
            elif provided.opaque:
                found = Footprint(doubt="is of a rule that is not known")
            elif provided.acts_when_linked:
                found = Footprint(doubt="has an effect by being linked")
            elif provided.language:
                found = LANGUAGES[provided.language].footprint(label, self._context)
            else:
                found = Footprint()
            self._footprints[label] = found
        return self._footprints[label]

    def _references_of(self, label: Label) -> References:
        if label not in self._references:
            target = self._graph.targets[label]
            if target.uncertain:
                found = References(doubt="was made with a symbol of an absent repository")
            elif language := LANGUAGE_OF_KIND.get(target.kind):
                found = language.references(target, self._context)
            elif target.kind in ("alias", "label_flag", "label_setting", "filegroup", "test_suite"):
                found = References()
            else:
                found = References(doubt=f"is a `{target.kind}`, which may use anything")
            self._references[label] = found
        return self._references[label]

    def _is_final(self, label: Label) -> bool:
        """Whether building a target shows if it has all that it needs."""
        target = self._graph.targets[label]
        is_known = target.kind in LANGUAGE_OF_KIND or label in self._index.forwards
        return target.kind in PROGRAM_KINDS or not (is_known or target.kind == "filegroup")

    @cached_property
    def _dependents(self) -> dict[Label, list[Label]]:
        dependents = defaultdict(list)
        for target in self._graph.targets.values():
            for dep in target.deps:
                dependents[dep].append(target.label)
        return dependents


def _has_word(references: References, word: str) -> bool:
    words = references.words
    if word in words or word.startswith(references.stems):
        return True
    cuts = range(1, len(word)) if references.pastes else ()
    return any(word[:cut] in words and word[cut:] in words for cut in cuts)
