"""From a pin to the sources that Bazel would patch."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import unquote

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_bytes
from bzlyard.pins.checksums import Checksum, parse_checksum
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.archives import MAX_FILE_BYTES, READABLE_TYPES, Archive, Blob, Contents
from bzlyard.pins.upstream.download import download
from bzlyard.pins.upstream.registry import Registries
from bzlyard.pins.upstream.remotes import fetch_revision
from bzlyard.pins.upstream.settings import Access, Unavailable


class Store(Protocol):
    def read(self, prefix: str, paths: Collection[str]) -> Contents: ...

    def unpack(self, prefix: str, folder: Path) -> None: ...


class Origin(NamedTuple):
    """`overlay` and then `patches` are laid over the store before the checkout's own patches."""

    store: Store
    prefix: str
    overlay: Mapping[str, bytes] = {}
    patches: tuple[tuple[str, bytes], ...] = ()
    patch_strip: int = 0


class _Folder(NamedTuple):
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


def is_readable_archive(pin: Pin) -> bool:
    endings = tuple(f".{ending}" for ending in READABLE_TYPES)
    names = [f".{pin.archive_type}"] if pin.archive_type else pin.urls
    return pin.kind == "archive" and any(n.partition("?")[0].endswith(endings) for n in names)


def fetch_origin(access: Access, pin: Pin) -> Origin:
    """Raises Unavailable."""
    if pin.kind == "module":
        return _module_origin(access, pin)
    store: Store
    if pin.kind == "git":
        store = fetch_revision(access, pin.urls[0], pin.version)
    elif pin.kind == "archive":
        store = fetch_archive(access, pin.urls, parse_checksum(pin.checksum))
    else:
        raise Unavailable(f"bzlyard cannot tell where {pin.rule} takes its sources from")
    patches = tuple((url, _small(access, url, checksum)) for url, checksum in pin.remote_patches)
    return Origin(store, pin.strip_prefix, {}, patches, pin.remote_patch_strip)


def fetch_archive(
    access: Access,
    urls: Collection[str],
    checksum: Checksum | None,
    vet: Callable[[Archive], None] = lambda archive: None,
) -> Archive:
    limit = access.unpacked_mib
    return Archive(download(access, list(urls), checksum, lambda p: vet(Archive(p, limit))), limit)


def _module_origin(access: Access, pin: Pin) -> Origin:
    folder, source = Registries(access, pin.urls).source(pin.module, pin.version)
    store: Store
    if source.type == "git_repository":
        store = fetch_revision(access, source.remote, source.commit or source.tag)
    elif source.type == "local_path" and folder.startswith("file:"):
        store = _Folder(Path(unquote(source.path.removeprefix("file://"))))
    elif source.type == "archive":
        urls = (source.url, *source.mirror_urls)
        store = fetch_archive(access, urls, parse_checksum(source.integrity))
    else:
        raise UserError(f"the registry gives {pin.module} the unknown source type {source.type!r}")
    overlay = {n: _small(access, f"{folder}/overlay/{n}", c) for n, c in source.overlay.items()}
    patches = ((n, _small(access, f"{folder}/patches/{n}", c)) for n, c in source.patches.items())
    return Origin(store, source.strip_prefix, overlay, tuple(patches), source.patch_strip)


def _small(access: Access, url: str, checksum: str) -> bytes:
    return read_bytes(download(access, [url], parse_checksum(str(checksum))), MAX_FILE_BYTES)
