"""Where a checkout's transactions keep their state. Every command looks there, so this is light."""

import os
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.files import read_bytes
from bzlyard.base.workspace import find_root


class JournalFolder(NamedTuple):
    """`path` holds the lock, the journal and the backups of the checkout at `top`."""

    top: Path
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal"


def journal_folder(start: Path) -> JournalFolder:
    """It lies in the git directory, where no commit can bring one, or with no git in the cache."""
    start = Path(os.path.realpath(start))
    for top in (start, *start.parents):
        if os.path.isfile(own := top / ".git"):
            own = top / os.fsdecode(read_bytes(own).removeprefix(b"gitdir:").strip())
        if os.path.exists(own / "HEAD"):
            return JournalFolder(top, own / "bzlyard")
    top = find_root(start) or start
    return JournalFolder(top, cache_directory() / "checkouts" / digest(str(top)))
