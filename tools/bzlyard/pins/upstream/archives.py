"""Reads tar and zip archives. Nothing leaves the archive's folder, and its size is limited."""

import contextlib
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from bzlyard.base.errors import UserError

READABLE_TYPES = tuple(
    "tar tar.gz tgz tar.bz2 tbz tbz2 tar.xz txz zip jar war aar whl nupkg".split()
)
MAX_FILE_BYTES = 64 * 2**20
_MAX_MEMBERS = 2_000_000
_MAX_LINK_HOPS = 40
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(NotImplementedError, RuntimeError, ValueError),
)


class Blob(NamedTuple):
    data: bytes
    executable: bool = False


class Contents(NamedTuple):
    """The files that were asked for, and the names of all files."""

    blobs: dict[str, Blob]
    names: frozenset[str]


class _Member(NamedTuple):
    """A file, or a link to `target`, which is a path from the archive's top like `name`."""

    name: str
    size: int
    executable: bool
    target: str | None
    open: Callable[[], IO[bytes] | None]
    is_hard_link: bool = False


class Archive(NamedTuple):
    path: Path
    limit_mib: int

    def names(self) -> frozenset[str]:
        """Also proves that the whole archive can be unpacked safely."""
        return self.read("", ()).names

    def read(self, prefix: str, paths: Collection[str]) -> Contents:
        """Reads some files below `prefix`, through links, without writing to disk."""
        start = _as_start(prefix)
        wanted = {start + path for path in paths}
        blobs, links, names = self._scan(wanted)
        real = {name: through_links(name, links) for name in wanted - blobs.keys()}
        if missing := (set(real.values()) & names) - blobs.keys() - links.keys():
            blobs |= self._scan(missing)[0]
        return Contents(
            {n[len(start) :]: blobs[real.get(n, n)] for n in wanted if real.get(n, n) in blobs},
            frozenset(name[len(start) :] for name in names if name.startswith(start)),
        )

    def unpack(self, prefix: str, folder: Path) -> None:
        """Links are made last, and only those that stay inside, so none is written through."""
        start, links, folder = _as_start(prefix), [], folder.resolve()
        with self._members() as members:
            for member in (m for m in members if m.name.startswith(start)):
                path = folder / member.name[len(start) :]
                path.parent.mkdir(parents=True, exist_ok=True)
                if member.target is None:
                    with path.open("wb") as file:
                        shutil.copyfileobj(_stream(member), file)
                    path.chmod(0o755 if member.executable else 0o644)
                elif member.target.startswith(start) and not _escapes(member.target):
                    links.append((path, folder / member.target[len(start) :]))
            for path, target in links:
                if not os.path.lexists(path):
                    path.symlink_to(target)

    def _scan(self, wanted: Collection[str]) -> tuple[dict[str, Blob], dict[str, str], set[str]]:
        blobs, links, names = {}, {}, set()
        with self._members() as members:
            for member in members:
                names.add(member.name)
                if member.target is not None:
                    links[member.name] = member.target
                elif member.name in wanted:
                    if member.size > MAX_FILE_BYTES:
                        raise UserError(f"{member.name} is too large to patch: over 64 MiB")
                    blobs[member.name] = Blob(_stream(member).read(), member.executable)
        for name in names if links else ():
            folder = name
            while folder := posixpath.dirname(folder):
                if folder in links and _escapes(through_links(folder, links)):
                    raise UserError(f"the archive writes {name!r} through a link out of its folder")
        return blobs, links, names

    @contextlib.contextmanager
    def _members(self) -> Iterator[Iterator[_Member]]:
        try:
            with self.path.open("rb") as file:
                # A tar file that ends with a zip file passes for one, so the start decides.
                is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)
            if is_zip:
                with zipfile.ZipFile(self.path) as zipped:
                    yield self._within_limits(_zip_members(zipped))
            else:
                with tarfile.open(self.path) as tar:
                    yield self._within_limits(_tar_members(tar))
        except _DAMAGE as error:
            why = str(error).partition("\n")[0].rstrip(":")
            raise UserError(f"it cannot be read as a tar or zip archive: {why}") from None

    def _within_limits(self, members: Iterator[_Member]) -> Iterator[_Member]:
        total = 0
        for count, member in enumerate(members):
            total += member.size
            if _escapes(member.name) or (member.is_hard_link and _escapes(member.target or "")):
                raise UserError(f"the archive's entry {member.name!r} leads out of its folder")
            if total > self.limit_mib * 2**20 or count > _MAX_MEMBERS:
                raise UserError(
                    f"the archive unpacks to more than {self.limit_mib} MiB or {_MAX_MEMBERS:,} "
                    "files; raise bump.limits.unpacked_mib if that is right"
                )
            yield member


def through_links(name: str, links: Mapping[str, str]) -> str:
    for _ in range(_MAX_LINK_HOPS):
        link = name
        while link and link not in links and link != "/":
            link = posixpath.dirname(link)
        if link not in links:
            break
        name = posixpath.normpath(links[link] + name[len(link) :])
    return name


def link_target(name: str, text: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(name), text))


def _tar_members(tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        name, target = posixpath.normpath(info.name), None
        if info.issym() or info.islnk():
            target = link_target(name if info.issym() else "", info.linkname)
        if info.isfile() or target is not None or _escapes(name):
            opener = partial(tar.extractfile, info)
            yield _Member(name, info.size, bool(info.mode & 0o100), target, opener, info.islnk())
    # tarfile takes a header that is cut short for the end, and stops before gzip's checksum.
    if stream := tar.fileobj:
        if stream.tell() % tarfile.BLOCKSIZE:
            raise EOFError("it ends in the middle of an entry")
        while stream.read(2**20):
            pass


def _zip_members(zipped: zipfile.ZipFile) -> Iterator[_Member]:
    for info in zipped.infolist():
        name, mode, target = posixpath.normpath(info.filename), info.external_attr >> 16, None
        if stat.S_ISLNK(mode):
            with zipped.open(info) as link:
                target = link_target(name, os.fsdecode(link.read(4096)))
        if not info.is_dir() or _escapes(name):
            yield _Member(
                name, info.file_size, bool(mode & 0o100), target, partial(zipped.open, info)
            )


def _stream(member: _Member) -> IO[bytes]:
    stream = member.open()
    assert stream is not None, "only a regular file is opened"
    return stream


def _escapes(name: str) -> bool:
    return f"{name}/".startswith(("/", "../"))


def _as_start(prefix: str) -> str:
    return "" if (folder := posixpath.normpath(prefix)) == "." else f"{folder}/"
