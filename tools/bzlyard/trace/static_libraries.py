"""The programs that an edit may link with other static initializers. See `references.py`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import or_
from typing import NamedTuple

from bzlyard.graph.label import Label
from bzlyard.graph.walks import reachable, strong_components
from bzlyard.trace.consumers import Consumers
from bzlyard.trace.edits import SourceEdit
from bzlyard.trace.store import Trace


class Referrer(NamedTuple):
    """An edit of C++ that the trace judges. Files are known by their places."""

    edit: SourceEdit
    compiling: Sequence[int]
    """Its file and all that include it."""
    visible: Sequence[int]
    """The files whose declarations the edited code may use, before or after."""


def relinked(referrers: Sequence[Referrer], trace: Trace, consumers: Consumers) -> dict[Label, str]:
    """Each such program, with the reason."""
    linker, found = _Linker(trace, consumers), {}
    linking = trace.summary.names.linking
    leading = [each for each in referrers if each.edit.names is None or each.edit.names & linking]
    if at_stake := linker.within_reach(leading):
        edited = linker.programs({each.edit.path: each.edit.path for each in leading})
        recompiled = {place for each in leading for place in each.compiling}
        for label, path in linker.unheld(edited, at_stake, recompiled):
            found[label] = (
                f"the edit of {edited[label]} may decide whether {label} links {path}, "
                "which acts at start-up and has no `alwayslink`"
            )
    calling = {e.path: f"the use of {e.callee} in {e.path}" for e, _, _ in referrers if e.callee}
    for label, what in linker.programs(calling).items():
        if library := consumers.unread_code.get(label):
            found.setdefault(label, f"{what} may decide what {label} links of {library}")
    return found


class _Linker:
    def __init__(self, trace: Trace, consumers: Consumers) -> None:
        self._trace, self._consumers = trace, consumers
        self._summary, self._files = trace.summary, trace.summary.files
        self._is_optional = cache(lambda n: consumers.is_linked_on_demand(self._files[n].path))

    def programs(self, reasons: Mapping[str, str]) -> dict[Label, str]:
        """Those that may link one of the paths from a static library, each with its reason."""
        consumers = self._consumers
        seeds = {k: why for path, why in reasons.items() for k in consumers.labels(path)}
        whole = {test.label for test in self._summary.tests if seeds and test.links_whole_libraries}
        found = consumers.dependents(seeds).items()
        return {k: why for k, why in found if k not in whole and consumers.is_program(k)}

    def within_reach(self, referrers: Sequence[Referrer]) -> list[int]:
        """The files that act when linked, and that the edits may start or cease to bring in."""
        files, objects = self._files, self._summary.objects
        definitions = self._summary.names.definitions
        starts = [place for each in referrers for place in each.visible]
        for edit, _, _ in referrers:
            # A header may use what only its includers declare.
            for name in edit.declared | (edit.names or frozenset()):
                defining = definitions.get(name, ()) + definitions.get(f"{name}::{name}", ())
                starts += filter(self._is_optional, defining)

        def referenced(place: int) -> Iterable[int]:
            return (*files[place].includes, *filter(self._is_optional, files[place].links))

        # A file has no say in whether it is linked itself.
        own = {self._trace.places[each.edit.path] for each in referrers if len(referrers) == 1}
        reached = (n for n in reachable(starts, referenced) if n not in own)
        return [n for n in reached if files[n].acts(objects.get(n)) and self._is_optional(n)]

    def unheld(
        self, programs: Iterable[Label], at_stake: Sequence[int], recompiled: set[int]
    ) -> Iterator[tuple[Label, str]]:
        """The programs that may link a file of `at_stake`, and have no lasting reference to it.

        A reference lasts if it is in an object file that stays as it was when the trace was
        recorded, and that is itself always linked or held by such a reference.
        """
        bits = {place: 1 << number for number, place in enumerate(at_stake)}
        objects, places, consumers = self._summary.objects, self._trace.places, self._consumers

        def needs(place: int) -> Sequence[int]:
            return objects[place].needs if place in objects and place not in recompiled else ()

        brought: dict[int, int] = {}
        for group in strong_components(objects, needs):
            around = (*group, *(other for place in group for other in needs(place)))
            mask = reduce(or_, (brought.get(n, 0) | bits.get(n, 0) for n in around))
            brought.update(dict.fromkeys(group, mask))

        linked = cache(consumers.linked_into)
        available: dict[Label, int] = {}
        held: dict[Label, int] = {}
        for labels in strong_components(programs, lambda label: linked(label).maybe):
            for label in labels:
                parts, place = linked(label), places.get(consumers.path(label), -1)
                available[label] = reduce(
                    or_, (available.get(k, 0) for k in parts.maybe), bits.get(place, 0)
                )
                whole = (brought.get(places.get(consumers.path(k), -1), 0) for k in parts.whole)
                held[label] = reduce(or_, (*whole, *(held.get(k, 0) for k in parts.surely)), 0)
        for label in programs:
            if loose := available[label] & ~held[label]:
                yield label, self._files[at_stake[loose.bit_length() - 1]].path
