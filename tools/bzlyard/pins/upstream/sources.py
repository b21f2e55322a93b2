"""From a pin of any kind to the sources that Bazel would patch."""

from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.upstream.archives import READABLE_TYPES
from bzlyard.pins.upstream.origin import Origin


def fetch_origin(access: Access, pin: Pin) -> Origin:
    """Raises Unavailable."""
    if (fetch := kind_of(pin).fetch) is None:
        raise Unavailable(f"bzlyard cannot tell where {pin.rule} takes its sources from")
    return fetch(access, pin)


def is_readable_archive(pin: Pin) -> bool:
    """Whether the pin is a download that Bazel unpacks, in a format that bzlyard reads too."""
    kind, endings = kind_of(pin), tuple(f".{ending}" for ending in READABLE_TYPES)
    names = [f".{pin.archive_type}"] if pin.archive_type else pin.urls
    is_unpacked = kind.is_download and kind.fetch is not None
    return is_unpacked and any(name.partition("?")[0].endswith(endings) for name in names)
