"""Where downloads come from, and how large they may be."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flag
from bzlyard.bazel.flags import values
from bzlyard.bazel.rc import effective_flags


@dataclass(frozen=True)
class Access:
    """`rewrites` maps the start of an address to what is used in its place."""

    distdirs: tuple[Path, ...] = ()
    rewrites: Mapping[str, str] = field(default_factory=dict)
    registries: tuple[str, ...] = ()
    allowed_yanked: tuple[str, ...] = ()
    """The values of `--allow_yanked_versions`: `all`, or `MODULE@VERSION`."""
    offline: bool = False
    download_mib: int = 4096
    unpacked_mib: int = 8192
    incoming: Path | None = None
    """Where new downloads wait, if they may not enter the cache yet."""
    tell: Callable[[str], None] = lambda message: None

    def address(self, url: str) -> str:
        """The address to use for a URL. Raises Unavailable for one that may not be used."""
        start = max((old for old in self.rewrites if url.startswith(old)), key=len, default=None)
        url = url if start is None else self.rewrites[start] + url[len(start) :]
        if self.offline and not url.startswith(("file:", "/")):
            raise Unavailable(f"{mask_flag(url)} is not tried, because of --offline")
        return url


def access_by_flags(root: Path, flags: Sequence[str]) -> Access:
    """The distdirs and registries that Bazel would use with these flags and its rc files."""
    given = [flag.replace("%workspace%", str(root)) for flag in effective_flags(root, flags)]
    yanked = [
        *values(given, "allow_yanked_versions"),
        os.getenv("BZLMOD_ALLOW_YANKED_VERSIONS", ""),
    ]
    return Access(
        distdirs=tuple(root / folder for folder in values(given, "distdir")),
        registries=tuple(dict.fromkeys(values(given, "registry"))),
        allowed_yanked=tuple(filter(None, ",".join(yanked).split(","))),
    )


class Unavailable(UserError):
    """Something outside could not be had."""


class Rejected(Unavailable):
    """A download could be had, but it is not the right one."""


class TooLarge(Unavailable):
    """A download passes `Access.download_mib`."""
