"""The sources that Bazel would patch, wherever they are stored."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from bzlyard.base.files import read_bytes
from bzlyard.pins.checksums import Checksum, parse_checksum
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.archives import MAX_FILE_BYTES, Archive, Blob, Contents
from bzlyard.pins.upstream.download import download


class Container(Protocol):
    """An archive, a git revision or a folder. `prefix` is the part of it that counts."""

    def read(self, prefix: str, paths: Collection[str]) -> Contents: ...

    def unpack(self, prefix: str, folder: Path) -> None: ...


class Origin(NamedTuple):
    """`overlay` and then `patches` are laid over the store before the checkout's own patches."""

    store: Container
    prefix: str
    overlay: Mapping[str, bytes] = {}
    patches: tuple[tuple[str, bytes], ...] = ()
    patch_strip: int = 0


class Folder(NamedTuple):
    path: Path

    def read(self, prefix: str, paths: Collection[str]) -> Contents:
        top = (self.path / prefix).resolve()
        inside = (p for p in top.rglob("*") if p.is_file() and p.resolve().is_relative_to(top))
        names = frozenset(path.relative_to(top).as_posix() for path in inside)
        blobs = {
            name: Blob(read_bytes(top / name, MAX_FILE_BYTES), os.access(top / name, os.X_OK))
            for name in names.intersection(paths)
        }
        return Contents(blobs, names)

    def unpack(self, prefix: str, folder: Path) -> None:
        shutil.copytree(self.path / prefix, folder, symlinks=True, dirs_exist_ok=True)


def origin_in(store: Container, access: Access, pin: Pin) -> Origin:
    """The origin of a pin that names its own store, prefix and downloaded patches."""
    patches = tuple(
        (url, fetch_file(access, url, checksum)) for url, checksum in pin.remote_patches
    )
    return Origin(store, pin.strip_prefix, {}, patches, pin.remote_patch_strip)


def fetch_archive(
    access: Access,
    urls: Collection[str],
    checksum: Checksum | None,
    vet: Callable[[Archive], None] = lambda archive: None,
) -> Archive:
    limit = access.unpacked_mib
    return Archive(download(access, list(urls), checksum, lambda p: vet(Archive(p, limit))), limit)


def fetch_file(access: Access, url: str, checksum: str) -> bytes:
    return read_bytes(download(access, [url], parse_checksum(str(checksum))), MAX_FILE_BYTES)
