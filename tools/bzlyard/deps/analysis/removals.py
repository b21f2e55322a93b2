"""Finds the unused dependencies that must stay for the sake of what lies behind them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from bzlyard.deps.analysis.additions import Chooser
from bzlyard.deps.analysis.judge import ANY_ABSENT
from bzlyard.deps.analysis.reach import Reach
from bzlyard.deps.analysis.survey import Survey
from bzlyard.deps.model import Proposal
from bzlyard.graph.label import Label


def unsafe_removals(
    survey: Survey,
    chooser: Chooser,
    removals: Sequence[Proposal],
    additions: Sequence[Proposal],
    leans: Mapping[Label, Sequence[Label]],
) -> dict[Proposal, str]:
    """Gives the reason for each. `leans` is what targets use with no direct dependency on it."""
    if not removals:
        return {}
    bits, linked, links = chooser.bits, chooser.linked, chooser.links
    added: dict[Label, list[Label]] = defaultdict(list)
    removed: dict[Label, set[Label]] = defaultdict(set)
    for addition in additions:
        for label in addition.targets if not addition.branch else ():
            added[label].append(addition.dep)
    offers, absent = survey.index.offers, survey.index.absent
    acting = bits.of(k for k, offer in offers.items() if offer.acts or offer.opaque)
    acting |= bits.of(k for k in (*offers, *absent) if k.endswith("main"))
    implementers = _implementers(survey, chooser)
    shared_code = sum(code for code, _ in implementers)
    unsafe: dict[Proposal, str] = {}
    losses: dict[Proposal, int] = {}
    for removal in removals:
        lost = left = 0
        for label in removal.targets:
            kept = set(links.certain(label)) - removed[label] - {removal.dep}
            reached = linked.of((*kept, *added[label]))
            lost |= linked[removal.dep] & ~reached
            left |= reached | bits[label]
        shared = implementers if lost & shared_code else ()
        if lost & acting or any(lost & code and left & users for code, users in shared):
            unsafe[removal] = "link-time"
            continue
        losses[removal] = lost
        for label in removal.targets:
            removed[label].add(removal.dep)

    def edges(label: Label) -> list[Label]:
        found = links.possible(label)
        if label in added or label in removed:
            return [*(dep for dep in found if dep not in removed[label]), *added[label]]
        return found

    at_risk = 0
    for lost in losses.values():
        at_risk |= lost
    after, any_absent = Reach(bits, edges), bits.of(absent)
    wanted = {label: _mask(survey, chooser, some, any_absent) for label, some in leans.items()}
    wanted = {label: mask & at_risk for label, mask in wanted.items() if mask & at_risk}
    # What a library uses and cannot reach, those above it supply.
    orphans = [(bits[k], mask & ~linked[k]) for k, mask in wanted.items() if mask & ~linked[k]]
    for label in {label for removal in losses for label in removal.targets}:
        for bit, mask in orphans:
            if linked[label] & bit:
                wanted[label] = wanted.get(label, 0) | mask
    for label, mask in wanted.items():
        if (mask := mask & linked[label]) and (gone := mask & ~after[label]):
            for removal in losses:
                if linked[removal.dep] & gone and linked[label] & bits.of(removal.targets):
                    unsafe[removal] = "leaned-on"
    return unsafe


def _implementers(survey: Survey, chooser: Chooser) -> list[tuple[int, int]]:
    """The libraries that compile code for a header, each with the others that have that header.

    Whoever links only one of those others may still need the code.
    """
    holders: dict[str, list[Label]] = defaultdict(list)
    offers, bits = survey.index.offers, chooser.bits
    for label, offer in offers.items():
        for key in offer.files + offer.private:
            holders[key].append(label)
    twins: dict[Label, int] = defaultdict(int)
    for labels in {tuple(labels) for labels in holders.values() if labels[1:]}:
        mask = bits.of(labels)
        for label in labels:
            if offers[label].has_code:
                twins[label] |= mask & ~bits[label]
    return [(bits[label], mask) for label, mask in twins.items()]


def _mask(survey: Survey, chooser: Chooser, labels: Sequence[Label], any_absent: int) -> int:
    mask = any_absent if ANY_ABSENT in labels else 0
    for label in labels:
        offer = survey.index.offers.get(label)
        if offer is None or offer.files or not offer.forwards:  # An alias itself is no loss.
            mask |= chooser.bits[label]
        # Generated code is reached along the edges between the libraries of its schemas.
        target = survey.graph.targets.get(label)
        if target and target.kind.endswith("_proto_library"):
            mask |= chooser.bits.of(chooser.links.possible(label))
    return mask
