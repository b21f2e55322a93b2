"""An archive by URL: `http_archive`, `archive_override`, and any rule with such attributes."""

from bzlyard.graph.model import Repository
from bzlyard.pins.addresses import by_trust, read_address, version_in
from bzlyard.pins.attributes import PREFIX_ATTRIBUTES, URL_ATTRIBUTES, first_text, strings
from bzlyard.pins.checksums import parse_checksum
from bzlyard.pins.kinds.interface import Kind, Pinned, respell_source
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access
from bzlyard.pins.upstream.origin import Origin, fetch_archive, origin_in


def _read(declared: Repository) -> Pinned | None:
    values = (declared.attrs.get(key) for key in URL_ATTRIBUTES)
    if not (urls := tuple(url for value in values for url in strings(value) if "://" in url)):
        return None
    address = read_address(by_trust(urls)[0])
    folder = first_text(declared.attrs, *PREFIX_ATTRIBUTES).partition("/")[0]
    return Pinned(address.version or version_in(folder), urls, address.is_branch)


def _fetch(access: Access, pin: Pin) -> Origin:
    return origin_in(fetch_archive(access, pin.urls, parse_checksum(pin.checksum)), access, pin)


KIND = Kind(
    "archive",
    read=_read,
    is_download=True,
    remote=lambda pin: read_address(by_trust(pin.urls)[0]).remote,
    respell=respell_source,
    fetch=_fetch,
)
