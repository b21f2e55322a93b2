"""A bare version, as in a module extension's tag. Only the extension knows what it fetches."""

from bzlyard.graph.model import Repository
from bzlyard.pins.attributes import first_text, version_attribute
from bzlyard.pins.kinds.interface import Kind, Pinned, respell_version
from bzlyard.pins.model import Pin


def _read(declared: Repository) -> Pinned | None:
    version = version_attribute(declared.attrs) or first_text(declared.attrs, "commit")
    return Pinned(version) if version else None


def _why_fixed(pin: Pin) -> str:
    return "it has a hash, but no URL to compute a new one from" if pin.checksum else ""


KIND = Kind(
    "tag", read=_read, moves_only_when_named=True, why_fixed=_why_fixed, respell=respell_version
)
