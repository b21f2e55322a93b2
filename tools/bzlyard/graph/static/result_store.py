"""The results of evaluations, on disk.

Each result has an entry under the contents of its BUILD file, which clones and revisions share, and
its bulk has another. An index holds the results of the checkout's last load in one file, so that a
warm load opens no entry but those of the packages that have changed since.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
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

    `salt` covers all that they rest on besides their `inputs`.
    """

    def __init__(self, salt: str, repositories: Repositories) -> None:
        self._salt, self._repositories, self._tree = salt, repositories, repositories.tree
        self._entries = Cache("graph", list[LoadResult])
        self._bulks = Cache("graph", memoryview)
        self._indexes = Cache("graph", dict[str, LoadResult])
        self._index: dict[str, LoadResult] | None = None
        self._unindexed: dict[str, LoadResult] = {}
        self._held: dict[str, bytes] = {}
        """By fingerprint, the bulks that came from a child and have not been decoded."""
        self._unread: dict[str, str] = {}
        """By fingerprint, the packages whose bulk is still to be read from the disk."""

    def find(self, sources: Collection[str]) -> dict[str, LoadResult]:
        """The results that are current."""
        if self._index is None and len(sources) > known_files.WORTH_SAVING:
            self._index = self._indexes.get(self._index_key) or {}
        found, index, is_current = {}, self._index or {}, self._tree.is_current
        for source in sources:
            if (indexed := index.get(source)) and is_current(indexed.inputs):
                found[source] = indexed
                continue
            for version in self._entries.get(self._key(source)) or ():
                if is_current(version.inputs):
                    found[source] = self._unindexed[source] = version
                    break
        return found

    def add(self, source: str, result: LoadResult) -> None:
        if not result.cacheable:
            return
        if result.bulk:
            self._tree.is_current(result.inputs)  # So that the known files have what a child read.
            self._bulks.put(
                _COLUMNS.decode(result.value).outline.fingerprint, memoryview(result.bulk)
            )
        key = self._key(source)
        self._unindexed[source] = result = replace(result, value=result.value.copy(), bulk=b"")
        self._entries.put(key, [result, *(self._entries.get(key) or ())][:_VERSIONS_KEPT])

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
        if self._index is not None and len(self._unindexed) > known_files.WORTH_SAVING:
            self._index |= self._unindexed
            self._unindexed = {}
            self._indexes.put(self._index_key, self._index)

    def prune(self) -> None:
        self._entries.prune()

    @cached_property
    def _index_key(self) -> str:
        return digest("index", self._salt, self._tree.root)

    def _key(self, source: str) -> str:
        repositories = self._repositories
        path = repositories.path(repositories.source_of(source)) if "//" in source else None
        return digest(self._salt, source, self._tree.stamp(path) if path else "")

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
