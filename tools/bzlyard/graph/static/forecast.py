"""Guesses, before the checkout is walked, whether a load will have anything to evaluate.

A wrong guess costs time and changes no result.
"""

import os
from collections.abc import Iterable

from bzlyard.base.cache import Cache, digest

_FILES_WATCHED = 1000


class Forecast:
    """Watches the BUILD and .bzl files of the last load that evaluated something."""

    def __init__(self, root: str) -> None:
        self._root, self._key = root, digest(root)
        self._cache = Cache("graph-forecast", dict[str, int])

    def expects_work(self) -> bool:
        times = self._cache.get(self._key) or {}
        return any(self._time(path) != time for path, time in times.items())

    def watch(self, paths: Iterable[str]) -> None:
        # With more files than that, a child's start is a small part of the load.
        watched = list(paths)[:_FILES_WATCHED]
        self._cache.put(self._key, {path: self._time(path) for path in watched})
        self._cache.prune()

    def _time(self, path: str) -> int:
        try:
            return os.lstat(os.path.join(self._root, path)).st_mtime_ns
        except (OSError, ValueError):
            return 0
