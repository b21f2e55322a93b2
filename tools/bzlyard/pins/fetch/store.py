"""Puts a copy into the cache, whole or not at all."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bzlyard.graph.static.copies import store_directory

# Starlark, and the code that the lint reads. A name with no ending may be either, as BUILD and
# Eigen's `Core` are. Of any other file only the name is kept, for globs.
_KEPT_ENDINGS = frozenset(
    """
        bazel bazelignore build bzl bzlmod scl c cc cpp cu cuh cxx c++ def h hh hpp hxx h++ in inc
        inl ipp m mm tcc td proto py pyi diff patch
    """.split()
)
_KEEP_SECONDS = 30 * 24 * 3600
_ABANDONED_SECONDS = 24 * 3600


@contextlib.contextmanager
def staging(name: str) -> Iterator[Path]:
    """An empty folder, which becomes the copy `name` if the block ends well."""
    store = store_directory()
    store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store, prefix=".staging-") as scratch:
        top = Path(scratch, "tree").resolve()
        top.mkdir()
        yield top
        _trim(top)
        try:
            top.rename(store / name)
        except OSError:
            if not (store / name).is_dir():  # Else another run has just brought the same copy.
                raise


def renew(name: str) -> bool:
    """Whether there is such a copy. It is then kept for another 30 days."""
    path = store_directory() / name
    with contextlib.suppress(OSError):
        os.utime(path)
    return path.is_dir()


def prune() -> None:
    """Removes the copies that no fetch has asked for in 30 days, and what killed runs left."""
    store = store_directory()
    with contextlib.suppress(OSError):
        for path in list(store.iterdir()):
            age = time.time() - path.stat().st_mtime
            if path.name.startswith(".") and age > _ABANDONED_SECONDS:
                shutil.rmtree(path)
            elif "@" in path.name and age > _KEEP_SECONDS:
                # Renamed first, so that no load meets half a copy.
                shutil.rmtree(path.rename(store / f".old-{path.name}"))


def _trim(top: Path) -> None:
    """Empties the files that nothing reads, and leaves only relative links that stay inside."""
    paths = [Path(folder, n) for folder, below, files in os.walk(top) for n in (*below, *files)]
    links = {path: Path(os.path.realpath(path)) for path in paths if path.is_symlink()}
    behind_links = {target for path, target in links.items() if _is_kept(path)}
    for path in paths:
        if path in links:
            path.unlink()
            if links[path].is_relative_to(top):
                path.symlink_to(os.path.relpath(links[path], path.parent))
        elif not _is_kept(path) and path not in behind_links and path.is_file():
            path.unlink()
            path.touch()


def _is_kept(path: Path) -> bool:
    _, dot, ending = path.name.rpartition(".")
    return not dot or ending.lower() in _KEPT_ENDINGS
