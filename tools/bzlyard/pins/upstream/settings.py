"""Where downloads come from, and how large they may be."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flag


@dataclass(frozen=True)
class Access:
    """`rewrites` maps the start of an address to what is used in its place."""

    distdirs: tuple[Path, ...] = ()
    rewrites: Mapping[str, str] = field(default_factory=dict)
    registries: tuple[str, ...] = ()
    offline: bool = False
    download_mib: int = 4096
    unpacked_mib: int = 8192
    tell: Callable[[str], None] = lambda message: None

    def address(self, url: str) -> str:
        """The address to use for a URL. Raises Unavailable for one that may not be used."""
        start = max((old for old in self.rewrites if url.startswith(old)), key=len, default=None)
        url = url if start is None else self.rewrites[start] + url[len(start) :]
        if self.offline and not url.startswith(("file:", "/")):
            raise Unavailable(f"{mask_flag(url)} is not tried, because of --offline")
        return url


class Unavailable(UserError):
    """Something outside could not be had."""


class Rejected(Unavailable):
    """A download could be had, but it is not the right one."""
