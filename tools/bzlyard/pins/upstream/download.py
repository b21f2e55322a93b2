"""Downloads, with mirrors, retries and a cache by content."""

import contextlib
import dataclasses
import netrc
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from bzlyard.base.cache import cache_directory
from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flag
from bzlyard.pins.addresses import by_trust
from bzlyard.pins.checksums import Checksum, checksum_of
from bzlyard.pins.upstream.access import Access, Rejected, TooLarge, Unavailable

_PAUSES = (0.0, 0.5, 2.0, 4.0)
_SILENCE_SECONDS = 30
_MAX_SECONDS = 3600
_MAX_REDIRECTS = 10
_PROGRESS_SECONDS = 2
_KEEP_SECONDS = 14 * 24 * 3600
_TOO_LARGE = "it is larger than the limit of"
_MAX_DOCUMENT_BYTES = 32 * 2**20


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Failure(Exception):
    def __init__(self, why: str, *, may_pass: bool = False, is_absent: bool = False) -> None:
        super().__init__(why)
        self.may_pass, self.is_absent = may_pass, is_absent


def download(
    access: Access,
    urls: Sequence[str],
    checksum: Checksum | None = None,
    vet: Callable[[Path], None] = lambda path: None,
) -> Path:
    """A local file with the contents of the first URL that works. Raises Unavailable.

    `vet` raises UserError for a file that cannot be the right one; the next mirror is then tried.
    """
    store = _store()
    rejected: list[Path] = []

    def check(path: Path) -> None:
        try:
            if checksum and (found := checksum_of(path, checksum.algorithm)) != checksum:
                raise UserError(
                    f"its {found.algorithm} is {found.digest.hex()}, not the pinned one"
                )
            vet(path)
        except UserError as error:
            rejected.append(path)
            raise _Failure(error.message) from None

    reasons: dict[str, str] = {}
    for path in _local_copies(access, store, urls, checksum):
        try:
            check(path)
            return path
        except _Failure as failure:
            reasons[str(path)] = str(failure)
    pending = by_trust(urls)
    for pause in _PAUSES:
        time.sleep(pause if pending else 0)
        for url in list(pending):
            with tempfile.TemporaryDirectory(dir=store) as folder:
                path = Path(folder, "download")
                try:
                    address = access.address(url)
                    access.tell(f"downloading {mask_flag(address)}")
                    with path.open("wb") as file:
                        _copy(address, file.write, access.download_mib * 2**20, access.tell)
                    check(path)
                    return path.replace((access.incoming or store) / checksum_of(path).digest.hex())
                except (_Failure, Unavailable) as failure:
                    is_barred = isinstance(failure, Unavailable)
                    reasons[url] = "not tried, because of --offline" if is_barred else str(failure)
                    if not getattr(failure, "may_pass", False):
                        pending.remove(url)
    tried = "; ".join(f"{mask_flag(url)}: {why}" for url, why in reasons.items())
    if rejected:
        raise Rejected(f"no download is usable ({tried})")
    if any(why.startswith(_TOO_LARGE) for why in reasons.values()):
        raise TooLarge(f"cannot download it ({tried}); raise bump.limits.download_mib")
    raise Unavailable(f"cannot download it ({tried}); check the version, or use --distdir")


@contextlib.contextmanager
def kept_on_success(access: Access) -> Iterator[Access]:
    """An access whose downloads enter the cache only if the block ends well."""
    store = _store()
    with tempfile.TemporaryDirectory(dir=store) as folder:
        yield dataclasses.replace(access, incoming=Path(folder))
        for path in Path(folder).iterdir():
            path.replace(store / path.name)


def read_document(access: Access, url: str) -> bytes | None:
    """A small file, or None if the server says that there is none. Raises Unavailable."""
    address, why = access.address(url), ""
    for pause in _PAUSES:
        time.sleep(pause)
        chunks: list[bytes] = []
        try:
            _copy(address, chunks.append, _MAX_DOCUMENT_BYTES, lambda message: None)
            return b"".join(chunks)
        except _Failure as failure:
            if failure.is_absent:
                return None
            why = str(failure)
            if not failure.may_pass:
                break
    raise Unavailable(f"cannot read {mask_flag(address)}: {why}")


def _local_copies(
    access: Access, store: Path, urls: Sequence[str], checksum: Checksum | None
) -> Iterator[Path]:
    names = dict.fromkeys(unquote(url.partition("?")[0].rpartition("/")[2]) for url in urls)
    paths = [folder / name for folder in access.distdirs for name in names if "/" not in name]
    if checksum and checksum.algorithm == "sha256":
        paths.insert(0, store / checksum.digest.hex())
    return (path for path in paths if os.path.isfile(path))


def _copy(
    url: str, write: Callable[[bytes], object], limit: int, tell: Callable[[str], None]
) -> None:
    start = told = time.monotonic()
    done = 0
    try:
        with _open(url) as (stream, total):
            while max(done, total) <= limit and (chunk := stream.read(2**18)):
                write(chunk)
                done, now = done + len(chunk), time.monotonic()
                if now - start > _MAX_SECONDS:
                    raise _Failure(f"it takes longer than the limit of {_MAX_SECONDS} s")
                if now - told > _PROGRESS_SECONDS:
                    told, of = now, f" of {total / 2**20:,.0f}" if total else ""
                    tell(f"  {done / 2**20:,.0f}{of} MiB")
    except ValueError:
        raise _Failure("the address is malformed") from None
    except OSError as error:
        is_absent = isinstance(error, FileNotFoundError | NotADirectoryError)
        raise _Failure(error.strerror or str(error), is_absent=is_absent) from None
    if max(done, total) > limit:
        raise _Failure(f"{_TOO_LARGE} {limit // 2**20} MiB")


@contextlib.contextmanager
def _open(url: str) -> Iterator[tuple[_Stream, int]]:
    """A stream, and its length if that is known."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        path = Path(unquote(parts.path))
        if path.exists() and not path.is_file():
            raise _Failure("it is no regular file")
        with path.open("rb") as file:
            yield file, 0
        return
    from bzlyard.base import http  # Slow to import, and listing pins needs no network.

    try:
        with _get(parts) as found:
            yield found
    except http.NoAnswer as error:
        raise _Failure(str(error), may_pass=error.may_pass) from None


@contextlib.contextmanager
def _get(parts: SplitResult) -> Iterator[tuple[_Stream, int]]:
    from bzlyard.base import http

    for redirects in range(_MAX_REDIRECTS + 1):
        if parts.scheme not in ("http", "https"):
            raise _Failure("only https, http and file addresses are read")
        # A redirect may lead to another host, so only the first request has credentials.
        login = None if redirects else _login(parts)
        headers = http.basic_authorization(*login) if login else {}
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        with http.request("GET", url, timeout=_SILENCE_SECONDS, headers=headers) as reply:
            if (status := reply.status) < 300:
                yield reply, reply.length_remaining or 0
                return
            if status not in http.REDIRECTS or "location" not in reply.headers:
                may_pass = status >= 500 or status in (408, 429)
                is_absent = status in (404, 410)
                raise _Failure(f"HTTP {status}", may_pass=may_pass, is_absent=is_absent)
            parts = urlsplit(urljoin(url, reply.headers["location"]))
        if url.startswith("https:") and parts.scheme != "https":
            raise _Failure("it redirects to an address that is not encrypted")
    raise _Failure(f"it redirects more than {_MAX_REDIRECTS} times")


def _login(parts: SplitResult) -> tuple[str, str] | None:
    """In .netrc, only an entry for this very host counts: the checkout chooses the address."""
    if parts.username:
        return unquote(parts.username), unquote(parts.password or "")
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(parts.hostname or "")
    except (OSError, netrc.NetrcParseError, UnicodeError):
        return None
    return (entry[0], entry[2]) if entry else None


def _store() -> Path:
    """The folder of downloads, without the old ones and what killed runs left."""
    store = cache_directory() / "downloads"
    store.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        for path in list(store.iterdir()):
            if time.time() - path.stat().st_mtime > _KEEP_SECONDS:
                path.unlink() if path.is_file() else shutil.rmtree(path)
    return store
