"""Phase 3: from the results of single calls to findings that are safe to act on together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from bzlyard.base.baseline import Accepted
from bzlyard.base.findings import Finding, split_location
from bzlyard.deps.analysis.additions import Chooser, CycleGuard
from bzlyard.deps.analysis.calls import LabelSpelling
from bzlyard.deps.analysis.removals import needed_removals
from bzlyard.deps.analysis.workspace import CheckedWorkspace
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.model import (
    MISSING,
    UNUSED,
    CallResult,
    LintReport,
    MissingDep,
    ProposedEdit,
    UnusedDep,
    Withheld,
)
from bzlyard.deps.settings import IgnoreRule, Operation, apply_rules
from bzlyard.deps.sources import are_exclusive, are_exhaustive, os_of, strings
from bzlyard.graph.label import Label

Reported = Callable[[str, CallResult], CallResult | None]
"""Given a package and a call's result: the part of it to report on, or None for nothing."""


class _Candidate(NamedTuple):
    proposal: ProposedEdit
    call: CallResult
    settles: Sequence[MissingDep] = ()


def collect_findings(
    checked: CheckedWorkspace,
    reported: Reported,
    rules: Sequence[IgnoreRule] = (),
    baseline: Collection[Accepted] = (),
    unfixed: Collection[Accepted] = (),
) -> LintReport:
    """The findings of the reported calls, less those that a rule or the baseline drops.

    Those in `unfixed` are reported, but no other finding counts on their being settled.
    """
    report = LintReport()
    candidates = list(_all_candidates(checked, reported, report))
    operations = [_operation(candidate.proposal) for candidate in candidates]
    dropped, report.unused_rules = apply_rules(rules, operations, checked.graph.externals.names)
    report.ignored = len(dropped)
    accepted_deps: dict[tuple[Label, str], set[Label]] = defaultdict(set)
    for entry in baseline:
        accepted_deps[entry.label, entry.code].add(entry.dep)
    additions, removals = [], []
    cycles = CycleGuard(checked.links)
    settled: set[int] = set()
    for number, (proposal, call, settles) in enumerate(candidates):
        finding = proposal.finding
        accepted = accepted_deps[finding.label, finding.code]
        # Which of several providers is the best may change while the need stays.
        providers = [label for missing in settles for label in missing.providers]
        known = checked.index.among(accepted, providers) | (accepted & {proposal.dep})
        if number in dropped or known:
            report.accepted.update(Accepted(finding.label, finding.code, dep) for dep in known)
        elif proposal.key in unfixed:
            report.proposals.append(proposal)
        elif not settles:
            removals.append(proposal)
        elif cycles.admit(call.targets, proposal.dep):
            additions.append(proposal)
            settled.update(map(id, settles))
        else:
            report.withhold("cycle", finding.label, finding.location, settles[0].text)
    uses = _transitive_uses(checked, settled) if removals else {}
    needed = needed_removals(checked, removals, additions, uses)
    for proposal, reason in needed.items():
        report.withhold(reason, proposal.finding.label, proposal.finding.location, proposal.dep)
    report.proposals += [each for each in additions + removals if each not in needed]
    report.proposals.sort(key=lambda p: (p.package, p.line, p.finding.code, p.dep))
    report.withheld.sort(key=lambda each: (split_location(each.location), each.subject))
    return report


def _operation(proposal: ProposedEdit) -> Operation:
    verb = "add" if proposal.is_addition else "remove"
    return Operation(verb, proposal.finding.label, (proposal.dep,))


def _transitive_uses(
    checked: CheckedWorkspace, settled: Collection[int]
) -> dict[Label, list[Label]]:
    """What each target of the checkout will still use without declaring it, reported or not."""
    uses: dict[Label, list[Label]] = defaultdict(list)
    for calls in checked.results.values():
        for call in calls:
            for label, labels in call.transitive_uses.items():
                uses[label] += labels
            for missing in call.missing:
                for label in missing.targets if id(missing) not in settled else ():
                    uses[label] += missing.providers
    return uses


def _all_candidates(
    checked: CheckedWorkspace, reported: Reported, report: LintReport
) -> Iterator[_Candidate]:
    """Counts what was checked, and yields an edit for each missing or unused dependency."""
    chooser = Chooser(checked)
    for package, calls in checked.results.items():
        for whole in calls:
            if (call := reported(package, whole)) is None:
                continue
            if "uncertain-target" not in call.unchecked and "opted-out" not in call.unchecked:
                report.checked += len(call.targets)
            for reason, count in call.unchecked.items():
                report.count(reason, count)
            if call.missing or call.unused or call.withheld:
                yield from _CallEdits(checked, chooser, package, call).candidates(report)


class _CallEdits:
    """Words the findings of one call."""

    def __init__(
        self, checked: CheckedWorkspace, chooser: Chooser, package: str, call: CallResult
    ) -> None:
        self._graph, self._index, self._chooser = checked.graph, checked.index, chooser
        self._package, self._call, self._language = package, call, LANGUAGES[call.language]
        self._deps: dict[Label, dict[str, set[Label]]] = {}
        named = f"{package}:{call.name}"
        self._label = named if named in self._graph.targets else call.targets[0]

    def candidates(self, report: LintReport) -> Iterator[_Candidate]:
        call, label = self._call, self._label
        report.withheld += [Withheld(why, label, at, subject) for why, at, subject in call.withheld]
        by_dep: dict[Label, list[MissingDep]] = {}
        chosen: set[Label] = set()
        for missing in sorted(call.missing, key=lambda each: len(each.providers)):
            dep, reason = self._chooser.choose(call, missing)
            if reason:
                report.withhold(reason, label, missing.location, missing.text)
                continue
            # One new dependency may satisfy several uses.
            dep = min(self._index.among(chosen, missing.providers), default=dep)
            by_dep.setdefault(dep, []).append(missing)
            chosen.add(dep)
        for dep, settles in by_dep.items():
            if proposal := self._addition(dep, settles):
                yield _Candidate(proposal, call, settles)
            else:
                report.withhold("conditional", label, settles[0].location, settles[0].text)
        for unused in call.unused:
            yield _Candidate(self._removal(unused), call)

    def _addition(self, dep: Label, settles: Sequence[MissingDep]) -> ProposedEdit | None:
        """None if the dependency is in one branch and would have to go into every build."""
        call, language = self._call, self._language
        first = min(settles, key=lambda m: (m.attribute != "deps", bool(m.branch), bool(m.wrapper)))
        targets = tuple(dict.fromkeys(target for each in settles for target in each.targets))
        holders = [name for name, deps in self._deps_of(first.targets[0]).items() if dep in deps]
        branches = tuple(dict.fromkeys(each.branch for each in settles))
        is_conditional = len({each.wrapper for each in settles}) == 1 and all(
            are_exclusive(*pair) for pair in combinations(branches, 2)
        )
        if first.attribute in holders and not is_conditional:
            return None
        branches, wrapper = (tuple(filter(None, branches)), first.wrapper)
        # A condition that changes nothing is left out, unless the source itself names the system.
        is_idle = branches and not (holders or wrapper or os_of(branches[0][0]))
        if not is_conditional or (is_idle and self._chooser.is_always_reached(first, dep)):
            branches, wrapper = (), ""
        elif are_exhaustive(branches) and not holders:
            branches = ()
        moved_from = next((holder for holder in holders if holder != first.attribute), "")
        action = f"move {dep} from {moved_from}" if moved_from else f"add {dep}"
        message = f"{language.verb} {first.text}; {action} to {first.attribute}"
        if wrapper or branches:
            message += f" under {wrapper or ' and '.join(branch[0] for branch in branches)}"
        written = LabelSpelling(self._package, self._graph.externals).write(dep)
        # With no name to go by, as in a comprehension, the first target in need is the best label.
        label = self._label if call.name else targets[0]
        finding = Finding(MISSING, label, first.location, message, dep)
        place = (self._package, call.line, call.name, targets, first.attribute)
        return ProposedEdit(finding, dep, *place, written, branches, wrapper, moved_from)

    def _deps_of(self, label: Label) -> dict[str, set[Label]]:
        """A target's dependencies, by attribute."""
        if label not in self._deps:
            attrs = self._graph.targets[label].attrs
            self._deps[label] = {k: set(strings(attrs.get(k))) for k in self._language.attributes}
        return self._deps[label]

    def _removal(self, unused: UnusedDep) -> ProposedEdit:
        graph, call, dep = self._graph, self._call, unused.dep
        location = f"{graph.packages[self._package].build_file}:{unused.line}"
        verb = self._language.verb
        message = f"no source {verb} anything from {dep}; remove it from {unused.attribute}"
        targets = tuple(each for each in call.targets if dep in graph.targets[each].deps)
        finding = Finding(UNUSED, self._label, location, message, dep)
        place = (self._package, call.line, call.name, targets, unused.attribute)
        return ProposedEdit(finding, dep, *place, unused.written)
