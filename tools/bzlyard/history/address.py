"""Which database holds the history.

Only the user chooses it, never a file of the checkout: a pull request must not be able to send a
runner's credentials to a server of its own.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from bzlyard.base.cache import digest
from bzlyard.base.errors import UserError
from bzlyard.vcs.git import Git

VARIABLE = "BZLYARD_HISTORY"
OFF = "off"
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+psycopg)?://(.*)", re.DOTALL)
_SQLITE = "sqlite:///"


class StoreAddress(NamedTuple):
    """A PostgreSQL `url`, or else the `path` of a SQLite file. As text, it holds no password."""

    url: str = ""
    path: Path = Path()

    def __str__(self) -> str:
        if not self.url:
            return str(self.path)
        return "postgresql://" + re.sub(r"^[^?]*@|\?.*", "", self.url.partition("://")[2])

    def __repr__(self) -> str:
        return f"Address({self})"

    @property
    def is_absent(self) -> bool:
        """Whether it is a file that nothing has been recorded in yet."""
        return not self.url and not os.path.exists(self.path)


def data_directory() -> Path:
    """`$BZLYARD_DATA_DIR`, or `bzlyard` in the user's data folder."""
    if chosen := os.environ.get("BZLYARD_DATA_DIR"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "bzlyard")


def chosen_history(option: str | None) -> str:
    """The value of `--history`, or else of the variable; empty for the default store."""
    return (os.environ.get(VARIABLE, "") if option is None else option).strip()


def default_history(root: Path) -> StoreAddress:
    """The user's own store for the workspace at `root`."""
    return StoreAddress(path=data_directory() / "history" / f"{_repository_name(root)}.sqlite")


def find_history(chosen: str, start: Path) -> StoreAddress | None:
    """The store that a user named; None if it is off. A relative path begins at `start`."""
    if chosen == OFF:
        return None
    if found := _POSTGRES.fullmatch(chosen):
        # Otherwise a piece of the password would be taken for the host, and shown in errors.
        if found[1].count("@") > 1 or "?" in found[1].rpartition("@")[0]:
            raise UserError("in the history's URL, write @ as %40 and ? as %3F, but for the last @")
        return StoreAddress(f"postgresql+psycopg://{found[1]}")
    if re.search(r"://|password=|:.*@", chosen) and not chosen.startswith(_SQLITE):
        raise UserError(f"the history must be a postgresql:// URL, a file's path or `{OFF}`")
    return StoreAddress(path=(start / os.path.expanduser(chosen.removeprefix(_SQLITE))).absolute())


def _repository_name(root: Path) -> str:
    """The same for every clone of one `origin`, and for every worktree of one clone."""
    git = Git(root)
    found = git.attempt("rev-parse", "--show-prefix", "--git-common-dir")
    if found.code:
        prefix, source = "", str(root)
    else:
        prefix, _, common = os.fsdecode(found.stdout).removesuffix("\n").partition("\n")
        origin = git.setting("remote.origin.url")
        # The scheme and the user differ between clones, and a token in the URL between runs.
        source = re.sub(r"^\w+://(?:[^/]*@)?|^[^/:]*@", "", origin).replace(":", "/")
        source = source or str((root / common).resolve())
    source = source.rstrip("/").removesuffix(".git").rstrip("/")
    name = re.sub(r"[^A-Za-z0-9_-]", "_", source.rpartition("/")[2])[:40]
    return f"{name}-{digest(source, prefix)[:12]}"
