"""Remembers what was worked out from a file's source, which runs again for each profile."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_MAX_FILES = 128
_MAX_LENGTH = 8 * 2**20


def cached_by_source(function: Callable[..., T]) -> Callable[..., T]:
    """As `lru_cache`, for a function whose first arguments are a path and that file's source.

    The sources are held as keys and count against the child's limit on memory, so all are dropped
    once they add up to `_MAX_LENGTH`.
    """
    length = 0

    @lru_cache(maxsize=_MAX_FILES)
    def cached(path: str, source: str | bytes, *rest: Hashable) -> T:
        nonlocal length
        length += len(source)
        if length > _MAX_LENGTH:
            cached.cache_clear()
            length = len(source)
        return function(path, source, *rest)

    return cached
