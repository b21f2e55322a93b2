"""From the verdicts on single calls to findings that are safe to act on together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from bzlyard.base.baseline import Accepted
from bzlyard.base.findings import Finding, split_location
from bzlyard.deps.analysis.additions import Chooser
from bzlyard.deps.analysis.calls import Spelling
from bzlyard.deps.analysis.index import LANGUAGES
from bzlyard.deps.analysis.removals import unsafe_removals
from bzlyard.deps.analysis.sources import strings
from bzlyard.deps.analysis.survey import Survey
from bzlyard.deps.model import MISSING, UNUSED, Need, Proposal, Site, Spare
from bzlyard.deps.settings import Operation, Rule, apply_rules
from bzlyard.graph.label import Label

InScope = Callable[[str, Site], bool]
"""Whether to report on a call in a package."""


class Withheld(Struct, frozen=True):
    """What might have been a finding."""

    reason: str
    label: Label
    location: str
    subject: str


class Report(Struct):
    proposals: list[Proposal] = []
    checked: int = 0
    """How many targets were checked."""
    unchecked: dict[str, int] = {}
    withheld: list[Withheld] = []
    ignored: int = 0
    unused_rules: list[int] = []
    accepted: set[Accepted] = set()
    """The entries of the baseline that matched."""

    @property
    def findings(self) -> list[Finding]:
        return [proposal.finding for proposal in self.proposals]

    def count(self, reason: str, number: int) -> None:
        self.unchecked[reason] = self.unchecked.get(reason, 0) + number

    def withhold(self, reason: str, label: Label, location: str, subject: str) -> None:
        self.count(reason, 1)
        self.withheld.append(Withheld(reason, label, location, subject))


class _Candidate(NamedTuple):
    proposal: Proposal
    site: Site
    needs: Sequence[Need] = ()


def check(
    survey: Survey,
    in_scope: InScope,
    rules: Sequence[Rule] = (),
    baseline: Collection[Accepted] = (),
    unfixed: Collection[Accepted] = (),
) -> Report:
    """`unfixed` are reported, but no other finding counts on their being settled."""
    report, chooser = Report(), Chooser(survey)
    candidates: list[_Candidate] = []
    for package, sites in survey.sites.items():
        for site in sites:
            if not in_scope(package, site):
                continue
            if "uncertain-target" not in site.unchecked and "opted-out" not in site.unchecked:
                report.checked += len(site.targets)
            for reason, count in site.unchecked.items():
                report.count(reason, count)
            if site.needs or site.spares or site.withheld:
                candidates += _candidates(survey, chooser, package, site, report)
    operations = [_operation(candidate.proposal) for candidate in candidates]
    dropped, report.unused_rules = apply_rules(rules, operations, survey.graph.externals.names)
    report.ignored = len(dropped)
    additions, removals = [], []
    added: list[tuple[int, int]] = []
    met: set[int] = set()
    for number, (proposal, site, needs) in enumerate(candidates):
        finding = proposal.finding
        # Which of several providers is the best may change while the need stays.
        deps = {proposal.dep, *(label for need in needs for label in need.providers)}
        known = {
            key for dep in deps if (key := Accepted(finding.label, finding.code, dep)) in baseline
        }
        if number in dropped or known:
            report.accepted |= known
        elif key_of(proposal) in unfixed:
            report.proposals.append(proposal)
        elif not needs:
            removals.append(proposal)
        elif chooser.closes_cycle(site.targets, proposal.dep, added):
            report.withhold("cycle", finding.label, finding.location, needs[0].text)
        else:
            additions.append(proposal)
            met.update(map(id, needs))
    unsafe = unsafe_removals(survey, chooser, removals, additions, _leans(survey, met))
    for proposal, reason in unsafe.items():
        report.withhold(reason, proposal.finding.label, proposal.finding.location, proposal.dep)
    report.proposals += [each for each in additions + removals if each not in unsafe]
    report.proposals.sort(key=lambda p: (p.package, p.line, p.finding.code, p.dep))
    report.withheld.sort(key=lambda each: (split_location(each.location), each.subject))
    return report


def key_of(proposal: Proposal) -> Accepted:
    return Accepted(proposal.finding.label, proposal.finding.code, proposal.dep)


def _operation(proposal: Proposal) -> Operation:
    verb = "add" if proposal.finding.code == MISSING else "remove"
    return Operation(verb, proposal.finding.label, (proposal.dep,))


def _leans(survey: Survey, met: Collection[int]) -> dict[Label, list[Label]]:
    """Takes in the whole checkout: a removal must not break a target that nobody asked about."""
    leans: dict[Label, list[Label]] = defaultdict(list)
    for sites in survey.sites.values():
        for site in sites:
            for label, labels in site.leans.items():
                leans[label] += labels
            for need in site.needs:
                for label in need.targets if id(need) not in met else ():
                    leans[label] += need.providers
    return leans


def _candidates(
    survey: Survey, chooser: Chooser, package: str, site: Site, report: Report
) -> Iterator[_Candidate]:
    named = f"{package}:{site.name}"
    label = named if named in survey.graph.targets else site.targets[0]
    report.withheld += [Withheld(why, label, at, subject) for why, at, subject in site.withheld]
    by_dep: dict[Label, list[Need]] = defaultdict(list)
    for need in sorted(site.needs, key=lambda need: len(need.providers)):
        dep, reason = chooser.choose(site, need)
        if reason:
            report.withhold(reason, label, need.location, need.text)
        else:
            # One new dependency may satisfy several needs.
            by_dep[next((d for d in by_dep if d in need.providers), dep)].append(need)
    for dep, needs in by_dep.items():
        if proposal := _addition(survey, chooser, package, site, label, dep, needs):
            yield _Candidate(proposal, site, needs)
        else:
            report.withhold("conditional", label, needs[0].location, needs[0].text)
    for spare in site.spares:
        yield _Candidate(_removal(survey, package, site, label, spare), site)


def _addition(
    survey: Survey,
    chooser: Chooser,
    package: str,
    site: Site,
    label: Label,
    dep: Label,
    needs: Sequence[Need],
) -> Proposal | None:
    """None if the dependency is in one branch and would have to go into several others."""
    need = min(needs, key=lambda n: (n.attribute != "deps", bool(n.branch), bool(n.wrapper)))
    targets = tuple(dict.fromkeys(target for each in needs for target in each.targets))
    attrs = survey.graph.targets[need.targets[0]].attrs
    holders = [a for a in LANGUAGES[site.language].attributes if dep in strings(attrs.get(a))]
    is_one_place = len({(each.branch, each.wrapper) for each in needs}) == 1
    if need.attribute in holders and not is_one_place:
        return None
    branch, wrapper = (need.branch, need.wrapper) if is_one_place else ((), "")
    if not (holders or wrapper) and branch and chooser.is_always_reached(need, dep):
        branch = ()
    moved_from = next((holder for holder in holders if holder != need.attribute), "")
    action = f"move {dep} from {moved_from}" if moved_from else f"add {dep}"
    message = f"{LANGUAGES[site.language].verb} {need.text}; {action} to {need.attribute}"
    if wrapper or branch:
        message += f" under {wrapper or branch[0]}"
    written = Spelling(package, survey.graph.externals).write(dep)
    # With no name to go by, as in a comprehension, the first target in need is the best label.
    finding = Finding(MISSING, label if site.name else targets[0], need.location, message, dep)
    place = (package, site.line, site.name, targets, need.attribute)
    return Proposal(finding, dep, *place, written, branch, wrapper, moved_from)


def _removal(survey: Survey, package: str, site: Site, label: Label, spare: Spare) -> Proposal:
    graph, dep = survey.graph, spare.dep
    location = f"{graph.packages[package].build_file}:{spare.line}"
    verb = LANGUAGES[site.language].verb
    message = f"no source {verb} anything from {dep}; remove it from {spare.attribute}"
    targets = tuple(each for each in site.targets if dep in graph.targets[each].deps)
    finding = Finding(UNUSED, label, location, message, dep)
    place = (package, site.line, site.name, targets, spare.attribute)
    return Proposal(finding, dep, *place, spare.written)
