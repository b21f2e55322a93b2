"""Finds the unused dependencies that must stay for the sake of what lies behind them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial

from bzlyard.deps.analysis.per_call import ANY_ABSENT
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.languages.interface import Remaining
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.model import ProposedEdit
from bzlyard.graph.label import Label


class EditedEdges:
    """The dependencies that some proposals add to every build, and those that they remove."""

    def __init__(self, proposals: Iterable[ProposedEdit]) -> None:
        self._added: dict[Label, list[Label]] = defaultdict(list)
        self._removed: dict[Label, set[Label]] = defaultdict(set)
        for proposal in proposals:
            self.include(proposal)

    def include(self, proposal: ProposedEdit) -> None:
        for label in proposal.targets:
            if not proposal.is_addition:
                self._removed[label].add(proposal.dep)
            elif not proposal.branches:
                self._added[label].append(proposal.dep)

    def applied(self, label: Label, edges: list[Label]) -> list[Label]:
        """A target's edges after the edits."""
        if label not in self._added and label not in self._removed:
            return edges
        return [*(dep for dep in edges if dep not in self._removed[label]), *self._added[label]]


def needed_removals(
    checked: CheckedWorkspace,
    removals: Sequence[ProposedEdit],
    additions: Sequence[ProposedEdit],
    transitive_uses: Mapping[Label, Sequence[Label]],
) -> dict[ProposedEdit, str]:
    """The removals that would take away something that is needed, each with its reason."""
    if not removals:
        return {}
    links, edits = checked.links, EditedEdges(additions)
    linked, needs = links.in_some_build, _LinkNeeds(checked)
    reasons: dict[ProposedEdit, str] = {}
    losses: dict[ProposedEdit, int] = {}
    kept_by_all = _Kept(checked, EditedEdges([*additions, *removals]))
    for removal in removals:
        lost = remaining = 0
        for label in removal.targets:
            reached = kept_by_all.reached(label)
            lost |= linked[removal.dep] & ~reached
            remaining |= reached | links.bits[label]
        if lost and needs.is_needed(removal, lost, remaining):
            reasons[removal] = "link-time"
            kept_by_all.restore(removal)
        else:
            losses[removal] = lost
            edits.include(removal)
    return reasons | dict.fromkeys(_relied_on(checked, losses, edits, transitive_uses), "leaned-on")


class _Kept:
    """What targets reach through the dependencies that they keep in every build."""

    def __init__(self, checked: CheckedWorkspace, edits: EditedEdges) -> None:
        self._links, self._edits = checked.links, edits
        self._reached: dict[Label, int] = {}
        self._certain = cache(lambda label: set(self._links.certain(label)))

    def reached(self, label: Label) -> int:
        if label not in self._reached:
            kept = self._edits.applied(label, self._links.certain(label))
            self._reached[label] = self._links.in_some_build.of(kept)
        return self._reached[label]

    def restore(self, removal: ProposedEdit) -> None:
        for label in removal.targets:
            if removal.dep in self._certain(label):
                self._reached[label] |= self._links.in_some_build[removal.dep]


class _LinkNeeds:
    """Looks for evidence that a program needs a library of which it imports nothing."""

    def __init__(self, checked: CheckedWorkspace) -> None:
        self._checked, self._provides, self._links = checked, checked.index.provides, checked.links
        self._giver_mask = cache(lambda effect: checked.links.bits.of(checked.index.givers[effect]))

    def is_needed(self, removal: ProposedEdit, lost: int, remaining: int) -> bool:
        if lost & self._acting:
            return True
        bits = self._links.bits
        libraries = sorted(bits.labels(lost & self._libraries), key=lambda k: (k != removal.dep, k))
        for label in libraries:
            provided = self._provides[label]
            givers = map(self._giver_mask, provided.side_effects)
            if not all(remaining & mask for mask in givers):
                return True
            if provided.has_code and remaining & bits.of(self._sharers(label)):
                return True  # It may implement a header that a remaining target has too.

        def remaining_deps(*labels: Label) -> list[Label]:
            deps = (dep for label in labels for dep in self._links.possible(label))
            behind = (each for dep in deps for each in self._checked.index.behind(dep))
            return [each for each in dict.fromkeys(behind) if remaining & bits[each]]

        beside = partial(remaining_deps, *removal.targets)
        return any(
            LANGUAGES[self._provides[label].language].is_needed_by(
                label,
                Remaining(remaining_deps(label), beside, partial(bits.labels, remaining)),
                self._checked.context,
            )
            for label in libraries
            if self._provides[label].language
        )

    @cached_property
    def _acting(self) -> int:
        """The targets that may have an effect by being linked, such as a test's `main`."""
        acting = (k for k, each in self._provides.items() if each.acts_when_linked or each.opaque)
        mains = (k for k in (*self._provides, *self._checked.index.absent) if k.endswith("main"))
        return self._links.bits.of((*acting, *mains))

    @cached_property
    def _libraries(self) -> int:
        provides = self._provides.items()
        return self._links.bits.of(k for k, p in provides if p.files or p.side_effects)

    def _sharers(self, label: Label) -> set[Label]:
        """The other targets that have one of a target's files."""
        provided = self._provides[label]
        table = self._checked.index.table(provided.language)
        matches = filter(None, (table[f"/{key}"] for key in provided.files + provided.private))
        return set().union(*(match.holders for match in matches)) - {label}


def _relied_on(
    checked: CheckedWorkspace,
    losses: Mapping[ProposedEdit, int],
    edits: EditedEdges,
    transitive_uses: Mapping[Label, Sequence[Label]],
) -> set[ProposedEdit]:
    """The removals after which some target no longer reaches what it uses without declaring it."""
    links, bits, linked = checked.links, checked.links.bits, checked.links.in_some_build
    at_risk = 0
    for lost in losses.values():
        at_risk |= lost
    if not at_risk:
        return set()
    any_absent = bits.of(checked.index.absent)
    masks = ((k, _mask(checked, uses, any_absent) & at_risk) for k, uses in transitive_uses.items())
    wanted = {label: mask for label, mask in masks if mask}
    # What a library uses and cannot reach, those above it supply.
    unreached = {label: mask & ~linked[label] for label, mask in wanted.items()}
    dependent = bits.of(label for label, mask in unreached.items() if mask)
    by_target: dict[Label, list[ProposedEdit]] = defaultdict(list)
    for removal, lost in losses.items():
        for label in removal.targets if lost else ():
            by_target[label].append(removal)
    for label in {label for removal in losses for label in removal.targets}:
        for below in bits.labels(linked[label] & dependent):
            wanted[label] = wanted.get(label, 0) | unreached[below]
    after = links.closure(lambda label: edits.applied(label, links.possible(label)))
    edited = bits.of(by_target)
    found: set[ProposedEdit] = set()
    for label, mask in wanted.items():
        if (mask := mask & linked[label]) and (gone := mask & ~after[label]):
            for target in bits.labels(linked[label] & edited):
                found.update(each for each in by_target[target] if linked[each.dep] & gone)
    return found


def _mask(checked: CheckedWorkspace, labels: Sequence[Label], any_absent: int) -> int:
    """The targets that must stay reachable for some transitive uses."""
    bits, provides = checked.links.bits, checked.index.provides
    mask = any_absent if ANY_ABSENT in labels else 0
    for label in labels:
        mask |= bits[label]
        # Generated code is reached along the edges between the libraries of its schemas.
        if label in provides:
            mask |= bits.of(provides[label].schemas)
    return mask
