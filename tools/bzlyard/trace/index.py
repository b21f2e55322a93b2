"""The functions and includes of a checkout's sources, and which of them a line belongs to."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from bzlyard.graph.walks import reachable
from bzlyard.trace import linkage
from bzlyard.trace.model import ObjectFile, SpecialNames, TracedFile, includers_of
from bzlyard.trace.references import References
from bzlyard.trace.sources.model import Outline
from bzlyard.trace.sources.outline import COMPILED_ENDINGS, is_cpp, is_traced, outline_of
from bzlyard.trace.sources.tokens import words
from bzlyard.trace.store import offsets_of

_SYSTEM_HEADERS = ("/usr/include/", "/usr/lib/", "/usr/local/include/")


class FunctionIndex:
    """`files`, `names` and `keys` go into a trace. A flag is a place in `Executed.flags`."""

    def __init__(
        self,
        paths: Iterable[str],
        read: Callable[[str], bytes | None],
        numbered: Iterable[str] = (),
    ) -> None:
        sources = {p: data for p in sorted(set(paths)) if is_traced(p) and (data := read(p))}
        outlines = {path: outline_of(path, source) for path, source in sources.items()}
        self._paths = list(sources)
        self._places = {path: place for place, path in enumerate(sources)}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for path, place in self._places.items():
            self._by_name[posixpath.basename(path)].append(place)
        functions = [outline.functions if outline else [] for outline in outlines.values()]
        self.keys = [[function.key for function in each] for each in functions]
        self.lines = [[(f.first_line, f.last_line) for f in each] for each in functions]
        self.names = replace(linkage.collect_names(outlines.values()), numbered=frozenset(numbered))
        self.files = tuple(self._describe(path, sources[path], outlines) for path in sources)
        self._references = References(
            self._paths,
            [outline if is_cpp(path) else None for path, outline in outlines.items()],
            [file.includes for file in self.files],
            [any(map(linkage.is_fragment, linkage.includes_in(each))) for each in sources.values()],
        )
        self._add_links(list(outlines.values()))
        self.offsets = offsets_of(self.files)
        self.places_of = cache(self._places_of)

    def names_for(self, objects: Mapping[int, ObjectFile]) -> SpecialNames:
        """`names` in full. `objects` are those of `Summary`."""
        acting = (n for n, file in enumerate(self.files) if file.acts(objects.get(n)))
        return replace(self.names, linking=self._references.leading_to(acting))

    def flags_at(self, path: str, line: int) -> list[int]:
        """The flags that executing a line sets. Line 0 is outside every function."""
        found = []
        for place in self.places_of(path):
            start, lines = self.offsets[place], enumerate(self.lines[place], 1)
            found += [start, *(start + n for n, (first, last) in lines if first <= line <= last)]
        return found

    def flags_in(self, place: int) -> range:
        return range(self.offsets[place], self.offsets[place + 1])

    def _places_of(self, path: str) -> list[int]:
        """Every source that a path from a sandbox, a worker or a compiler may stand for."""
        path = f"/{posixpath.normpath(path).lstrip('/')}"
        namesakes = self._by_name.get(posixpath.basename(path), [])
        exact = [place for place in namesakes if path.endswith(f"/{self._paths[place]}")]
        # `include_prefix` and -fdebug-prefix-map give a C++ file a path that only keeps its name.
        is_foreign = "/external/" in path or path.startswith(_SYSTEM_HEADERS) or not is_cpp(path)
        return exact if is_foreign or (exact and "/_virtual_includes/" not in path) else namesakes

    def _add_links(self, outlines: Sequence[Outline | None]) -> None:
        includers = includers_of(self.files)
        initializing = (n for n, file in enumerate(self.files) if file.may_initialize)
        starting = set(reachable(initializing, lambda n: includers.get(n, ())))
        files = []
        for place, (file, outline) in enumerate(zip(self.files, outlines, strict=True)):
            file = replace(file, links=tuple(sorted(self._references.links[place])))
            if file.path.endswith(COMPILED_ENDINGS):
                functions = outline.functions if outline else ()
                is_adding = any(self.names.initializing & words(f.body) for f in functions)
                replaces = any(
                    each.kind == "function" and linkage.replaces_default(each, self.names)
                    for each in (outline.declarations if outline else ())
                )
                file = replace(file, may_start_up=place in starting or is_adding, replaces=replaces)
            files.append(file)
        self.files = tuple(files)
        self.names = replace(self.names, definitions=self._references.definitions)

    def _describe(
        self, path: str, source: bytes, outlines: Mapping[str, Outline | None]
    ) -> TracedFile:
        outline = outlines[path]
        count = len(outline.functions) if outline else 0
        if not is_cpp(path):
            return TracedFile(path, count)
        spellings = linkage.includes_in(source)
        includes = sorted(
            place
            for spelling in spellings
            for place in self._by_name.get(posixpath.basename(spelling), ())
            if linkage.may_name(spelling, self._paths[place])
        )
        escapes = linkage.escapes(path, source, outline, self.names)
        for other in (self._paths[place] for place in includes):
            if not escapes and linkage.defines_for_includer(outlines[other]):
                escapes = f"it compiles the definitions in {other}"
        may_initialize = linkage.may_initialize(outline, self.names) or any(
            map(linkage.is_fragment, spellings)
        )
        return TracedFile(path, count, tuple(includes), escapes, may_initialize, "" in spellings)
