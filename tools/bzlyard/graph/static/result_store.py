"""The results of evaluations, on disk.

An index holds the results of the last large load in one file, so that a warm load opens few others.
Any other result has an entry under the contents of its BUILD file, and each bulk has a file of its
own. Clones and revisions share all of them.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial

import msgspec
from msgspec.structs import replace

from bzlyard.base.cache import Cache, digest
from bzlyard.base.errors import UserError
from bzlyard.graph.model import Package
from bzlyard.graph.static import known_files
from bzlyard.graph.static.protocol import LoadResult
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.stored import Columns, decode_package

Evaluate = Callable[[Sequence[str]], Iterable[LoadResult]]

# One BUILD file is often loaded over two or three versions of its macros: a change and its base.
_VERSIONS_KEPT = 3
_COLUMNS = msgspec.msgpack.Decoder(Columns)


class ResultStore:
    """Results by their source: the label of a BUILD file, or a digest for the repositories.

    `salt` covers all that they rest on besides their `inputs`. The results of another revision
    than the working tree do not go into the index.
    """

    def __init__(self, salt: str, repositories: Repositories) -> None:
        self._salt, self._repositories, self._tree = salt, repositories, repositories.tree
        self._entries = Cache("graph", list[LoadResult])
        self._bulks = Cache("graph", memoryview)
        self._indexes = Cache("graph", dict[str, LoadResult])
        self._index_key = digest("index", salt)
        self._unindexed: dict[str, LoadResult] = {}
        self._has_index_pending = False
        """So many results are new that they need no entries."""
        self._held: dict[str, bytes] = {}
        """By fingerprint, the bulks that came from a child and have not been decoded."""
        self._unread: dict[str, str] = {}
        """By fingerprint, the packages whose bulk is still to be read from the disk."""

    def find(self, sources: Collection[str]) -> dict[str, LoadResult]:
        """The results that are current."""
        is_large = len(sources) > known_files.WORTH_SAVING
        # With no index, few packages have entries, and looking for them would delay the children.
        is_first = is_large and self._tree.is_working_tree and not self._index
        found = {}
        for source in (each for each in sources if not (is_first and _is_build_file(each))):
            # A few entries are quicker to read than the index.
            if result := is_large and self._indexed(source):
                found[source] = result
            elif result := self._entry(source):
                found[source] = self._unindexed[source] = result
            elif result := not is_large and self._indexed(source):
                found[source] = result
        if len(sources) - len(found) > known_files.WORTH_SAVING and self._tree.is_working_tree:
            self._has_index_pending = True
        return found

    def add(self, source: str, result: LoadResult) -> None:
        if not result.cacheable:
            return
        if result.bulk:
            self._tree.is_current(result.inputs)  # So that the known files have what a child read.
            self._bulks.put(
                _COLUMNS.decode(result.value).outline.fingerprint, memoryview(result.bulk)
            )
        self._unindexed[source] = result = replace(result, value=result.value.copy(), bulk=b"")
        if not (self._has_index_pending and _is_build_file(source)):
            self._add_entry(self._key(source), result)

    def package(self, result: LoadResult, evaluate: Evaluate) -> Package:
        """`evaluate` is for when the bulk is wanted, and turns out to be damaged or gone."""
        columns = _COLUMNS.decode(result.value)
        outline = columns.outline
        if result.bulk:
            self._held[outline.fingerprint] = result.bulk
        else:
            self._unread[outline.fingerprint] = outline.name
        return decode_package(columns, partial(self._bulk, evaluate))

    def save_index(self) -> None:
        """Writes the index anew if this load found many results outside it."""
        if not self._has_index_pending and len(self._unindexed) <= known_files.WORTH_SAVING:
            return
        for source, result in self._unindexed.items():
            if old := self._index.get(source):  # The merge base or another branch may want it.
                self._add_entry(self._key(source, old.inputs), old)
            self._index[source] = result
        self._unindexed, self._has_index_pending = {}, False
        self._indexes.put(self._index_key, self._index)

    def prune(self) -> None:
        self._entries.prune()

    @cached_property
    def _index(self) -> dict[str, LoadResult]:
        return self._indexes.get(self._index_key) or {}

    def _indexed(self, source: str) -> LoadResult | None:
        result = self._index.get(source)
        return result if result and self._tree.is_current(result.inputs) else None

    def _entry(self, source: str) -> LoadResult | None:
        versions = self._entries.get(self._key(source)) or ()
        return next((each for each in versions if self._tree.is_current(each.inputs)), None)

    def _add_entry(self, key: str, result: LoadResult) -> None:
        if result not in (versions := self._entries.get(key) or []):
            self._entries.put(key, [result, *versions][:_VERSIONS_KEPT])

    def _key(self, source: str, inputs: Mapping[str, str] = {}) -> str:
        """For the BUILD file as it is in `inputs`, or else now."""
        repositories = self._repositories
        path = repositories.path(repositories.source_of(source)) if _is_build_file(source) else None
        return digest(
            self._salt, source, inputs.get(path) or self._tree.stamp(path) if path else ""
        )

    def _bulk(self, evaluate: Evaluate, fingerprint: str) -> bytes | memoryview:
        if data := self._held.pop(fingerprint, None) or self._bulks.get(fingerprint):
            self._unread.pop(fingerprint, None)
            return data
        # What took one entry has mostly taken many, and each start of a child is slow.
        lost = [name for key, name in self._unread.items() if self._bulks.get(key) is None]
        for result in evaluate(lost):
            key = _COLUMNS.decode(result.value).outline.fingerprint
            self._unread.pop(key, None)
            self._held[key] = result.bulk
            self._bulks.put(key, memoryview(result.bulk))
        if fingerprint not in self._held:
            raise UserError("the checkout and the cache changed while they were read; run again")
        return self._held.pop(fingerprint)


def _is_build_file(source: str) -> bool:
    return "//" in source
