"""Makes one trace of several: those of a job's shards, or an old one and a new run."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from operator import itemgetter
from pathlib import Path

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.graph.label import Label
from bzlyard.graph.walks import reachable
from bzlyard.trace.index import FunctionIndex
from bzlyard.trace.model import Executed, ObjectFile, Summary, includers_of
from bzlyard.trace.store import Trace, offsets_of, write_trace


def merge(paths: Sequence[Path], output: Path) -> Summary:
    """A test in several traces executed what any of them shows, and is untraced if one says so."""
    traces = [Trace(path) for path in paths]
    first = traces[0].summary
    keys = [traces[0].keys(place) for place in range(len(first.files))]
    for path, trace in zip(paths, traces, strict=True):
        for field in ("commit", "configuration", "files"):
            if getattr(trace.summary, field) != getattr(first, field):
                what = "list of sources" if field == "files" else field
                raise UserError(f"this trace has another {what} than {paths[0]}", str(path))
    untraced = {k: why for trace in traces for k, why in trace.summary.untraced.items()}
    remaining = Counter(test.label for trace in traces for test in trace.summary.tests)

    def executed() -> Iterator[Executed]:
        partial: dict[Label, int] = {}
        for test, flags in (each for trace in traces for each in trace.executed()):
            remaining[test.label] -= 1
            union = partial.pop(test.label, 0) | int.from_bytes(flags)
            if remaining[test.label]:
                partial[test.label] = union
            elif test.label not in untraced:
                yield Executed(test, union.to_bytes(len(flags)))

    objects = {n: built for trace in traces for n, built in trace.summary.objects.items()}
    summary = replace(first, untraced=untraced, objects=objects)
    return write_trace(output, summary, keys, executed())


def carried_over(old: Trace, labels: Container[Label], index: FunctionIndex) -> Iterator[Executed]:
    """The traces of some tests, with their flags in the order of a newer commit's functions."""
    offsets = offsets_of(old.summary.files)
    never = offsets[-1]
    sources: list[int] = []
    for file, keys in zip(index.files, index.keys, strict=True):
        if (place := old.places.get(file.path)) is None:
            sources += [never] * (len(keys) + 1)
            continue
        start = offsets[place]
        known = {key: start + number for number, key in enumerate(old.keys(place), 1)}
        sources += [start, *(known.get(key, start) for key in keys)]
    pick = itemgetter(*sources, never, never)  # With under two items it would return no tuple.
    for test, flags in old.executed():
        if test.label in labels:
            yield Executed(test, bytes(pick(flags + b"\0")[:-2]))


def unchanged_objects(
    old: Trace, changed: Container[str], index: FunctionIndex
) -> dict[int, ObjectFile]:
    """Those that no changed path went into, with the places of a newer commit's files."""
    files, includers = old.summary.files, includers_of(old.summary.files)
    edited = (n for n, file in enumerate(files) if file.path in changed)
    stale = set(reachable(edited, lambda n: includers.get(n, ())))
    moved = {old.places[f.path]: n for n, f in enumerate(index.files) if f.path in old.places}
    return {
        moved[place]: replace(built, needs=tuple(moved[n] for n in built.needs if n in moved))
        for place, built in old.summary.objects.items()
        if place in moved and place not in stale
    }
