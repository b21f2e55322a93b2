"""Which tests cannot have reached anything that changed since a trace was recorded.

Such a test would take the path that it took then, when it passed.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import and_, or_
from typing import NamedTuple

from bzlyard.graph.label import Label
from bzlyard.graph.walks import reachable
from bzlyard.trace import linkage
from bzlyard.trace.consumers import FORCED_INCLUDE, Consumers
from bzlyard.trace.edits import Extent, SourceEdit
from bzlyard.trace.model import includers_of
from bzlyard.trace.sources.outline import COMPILED_ENDINGS, is_python
from bzlyard.trace.static_libraries import Referrer, relinked
from bzlyard.trace.store import Trace


class Reached(NamedTuple):
    tests: dict[Label, str]
    """Why each of these may be affected. It may hold other targets, and tests with no trace."""
    carriers: set[Label]
    """The targets that the edits reach along edges that the trace can speak for."""
    widened: list[str]
    """A sentence for each edit that reaches beyond functions."""


def reached_by(
    edits: Sequence[SourceEdit], seeds: Mapping[Label, str], trace: Trace, consumers: Consumers
) -> Reached:
    """`seeds` are the targets that changed in another way than by the edits, with reasons."""
    search = _Search(trace, consumers)
    for edit in edits:
        search.add(edit)
    uses = consumers.uses(edit.path for edit in edits)
    # An included file is compiled again by each target that depends on it.
    included = [e for e in edits if search.may_be_included(e.path)]
    copies = consumers.uses(
        (e.path for e in included if e.functions), consumers.untraced_compilation
    )
    declared = (e.path for e in included if e.extent is Extent.FILE)
    includers = consumers.uses(declared, consumers.unknown_includes)
    loaders = consumers.uses((e.path for e in edits if e.may_unresolve), consumers.late_linking)
    unseen = relinked(search.referrers, trace, consumers)
    unseen |= loaders.unseen | includers.unseen | copies.unseen | uses.unseen
    by_graph = consumers.dependents({**unseen, **search.seeds, **seeds})
    if onlookers := search.onlookers():
        compiled = consumers.uses(e.path for e in edits if not is_python(e.path)).carriers
        why = "it runs none of the C++ that it depends on, so it may look at the built files"
        by_graph |= {k: why for k in onlookers if k in compiled and k not in by_graph}
    keeping = {by_graph.get(test.label) for test in trace.summary.tests}
    widened = [*search.widened, *(why for why in unseen.values() if why in keeping)]
    return Reached(by_graph | search.tests, uses.carriers, widened)


class _Search:
    def __init__(self, trace: Trace, consumers: Consumers) -> None:
        self.tests: dict[Label, str] = {}
        self.seeds: dict[Label, str] = {}
        self.widened: list[str] = []
        self.referrers: list[Referrer] = []
        self._trace, self._consumers, self._files = trace, consumers, trace.summary.files
        self._taken = 0

    def add(self, edit: SourceEdit) -> None:
        place = self._trace.places.get(edit.path)
        if place is None:
            edit = edit._replace(extent=Extent.GRAPH, why="the trace does not list it")
        elif edit.extent is Extent.FILE and (why := self._reaches_other_files(edit, place)):
            edit = edit._replace(extent=Extent.GRAPH, why=why)
        if edit.why:
            self.widened.append(f"{edit.path}: {edit.why}")
        if place is None or edit.extent is Extent.GRAPH:
            self._add_dependents(edit.path, f"{edit.path}: {edit.why}")
            return
        if not is_python(edit.path) and (edit.functions or edit.extent is Extent.FILE):
            compiling = self._compiling(edit, place)
            named = (other for spelling in edit.includes for other in self._named(spelling))
            visible = [*compiling, *named] if edit.extent is Extent.FILE else [place]
            self.referrers.append(Referrer(edit, compiling, visible))
        if edit.extent is Extent.FILE:
            self._add_users(edit, place)
        elif edit.functions:
            callers = self._trace.callers(place)
            for function in edit.functions:
                # Another version of bzlyard may have told the functions apart otherwise.
                row = callers.get(function.key, self._trace.users(place))
                self._take(row, f"it executed {function.name} ({edit.path}:{function.first_line})")
        elif is_python(edit.path):
            # A test that read the file has every function's flag, and may care about comments.
            readers = reduce(and_, self._trace.callers(place).values(), self._trace.users(place))
            self._take(readers, f"it may have read {edit.path} as text")

    def onlookers(self) -> list[Label]:
        """The tests that are no C++ program and executed none, such as one that checks a size."""
        trace, files = self._trace, enumerate(self._files)
        rows = (trace.users(n) for n, file in files if file.path.endswith(COMPILED_ENDINGS))
        others = trace.labels(reduce(or_, rows, 0) ^ (1 << len(trace.summary.tests)) - 1)
        return [label for label in others if not self._consumers.is_program(label)]

    def may_be_included(self, path: str) -> bool:
        if path.endswith(COMPILED_ENDINGS):
            return self._trace.places.get(path) in self._includers or any(
                path.rpartition("/")[2] in str([o.attrs.get("hdrs"), o.attrs.get("textual_hdrs")])
                for o in self._consumers.owners(path)
            )
        return not is_python(path)

    def _is_forced(self, path: str) -> bool:
        flags = " ".join(self._trace.summary.configuration)
        return bool(FORCED_INCLUDE.search(flags.encode())) and self.may_be_included(path)

    def _compiling(self, edit: SourceEdit, place: int) -> list[int]:
        """A file and all that may include it."""
        start = [place]
        if self.may_be_included(edit.path):
            start += (n for n, file in enumerate(self._files) if file.includes_anything)
        return list(reachable(start, lambda n: self._includers.get(n, ())))

    def _add_users(self, edit: SourceEdit, place: int) -> None:
        for each in self._compiling(edit, place):
            file = self._files[each]
            which = file.path if each == place else f"{file.path}, which includes {edit.path}"
            self._take(self._trace.users(each), f"it used {which}, where {edit.why}")
            if file.escapes:
                self._add_dependents(
                    file.path, f"it links {which}, where {edit.why}; {file.escapes}"
                )

    def _reaches_other_files(self, edit: SourceEdit, place: int) -> str:
        """Why an edit of declarations may matter to tests that use none of its includers."""
        if self._is_forced(edit.path):
            return "a flag may include it in every file"
        for spelling in sorted(edit.includes):
            named = list(self._named(spelling))
            if not named and not linkage.is_standard(spelling):
                return f"including {spelling}, which is not in the checkout, may add start-up code"
            for each in reachable(named, lambda n: self._files[n].includes):
                if self._files[each].may_initialize:
                    return f"including {self._files[each].path} may add code that runs at start-up"
        for name in sorted(edit.defined):
            for other in sorted(set(self._trace.summary.names.definitions.get(name, ())) - {place}):
                return f"its {name} may replace that of {self._files[other].path}"
        return ""

    def _named(self, spelling: str) -> Iterator[int]:
        name = spelling.rpartition("/")[2]
        for place, file in enumerate(self._files):
            if file.path.endswith(name) and linkage.may_name(spelling, file.path):
                yield place

    def _take(self, row: int, why: str) -> None:
        if fresh := row & ~self._taken:
            self._taken |= row
            self.tests.update(dict.fromkeys(self._trace.labels(fresh), why))

    def _add_dependents(self, path: str, why: str) -> None:
        for label in self._consumers.labels(path):
            self.seeds.setdefault(label, why)

    @cached_property
    def _includers(self) -> Mapping[int | None, Iterable[int]]:
        return includers_of(self._files)
