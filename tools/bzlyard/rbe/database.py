"""A PostgreSQL that has no TCP port, a socket in a private folder, and a random password."""

import os
import pwd
import secrets
import stat
import tempfile
from pathlib import Path

from bzlyard.base.errors import UserError
from bzlyard.rbe.daemon.state import ClusterPaths, ClusterState, write_secret
from bzlyard.rbe.install import clone

# The data lasts only as long as the cluster, so nothing is worth a flush to disk.
_SETTINGS = (
    "listen_addresses=",
    "fsync=off",
    "synchronous_commit=off",
    "full_page_writes=off",
    "shared_buffers=32MB",
    "dynamic_shared_memory_type=mmap",
    "timezone=GMT",
)
_MAX_PARENT_PATH = 60  # A socket's whole path may have 107 bytes.


def prepare_database(paths: ClusterPaths, state: ClusterState) -> None:
    """Makes the database's folder, and writes into `state` how to fill and serve it."""
    state.account = account = _account()
    folder = Path(tempfile.mkdtemp(prefix="bzlyard-rbe-", dir=_temporary_parent(bool(account))))
    state.database = str(folder)
    state.save(paths.state)
    password, prefix = secrets.token_hex(24), Path(state.postgres)
    write_secret(paths.passwords, f"*:*:*:*:{password}\n".encode())
    write_secret(first := folder / "password", password.encode())
    if account:
        # Root's cache is usually closed to other accounts.
        prefix = prefix if _anyone_can_execute(prefix) else clone(prefix, folder / "programs")
        for path in (first, folder):
            os.chown(path, *account)
    state.create = [f"{prefix}/bin/initdb", f"--pgdata={folder}/data", f"--pwfile={first}"]
    state.create += ["--username=bzlyard", "--auth=scram-sha-256", "--no-sync"]
    state.create += ["--encoding=UTF8", "--no-locale"]
    state.serve = [f"{prefix}/bin/postgres", "-D", f"{folder}/data", "-k", str(folder)]
    state.serve += [f"--{setting}" for setting in _SETTINGS]
    state.save(paths.state)


def _account() -> list[int]:
    if os.geteuid():
        return []
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise UserError("PostgreSQL refuses to run as root; create the user `nobody`") from None
    return [nobody.pw_uid, nobody.pw_gid]


def _temporary_parent(shared: bool) -> Path:
    for name in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
        path = Path(name).resolve()
        plain = len(bytes(path)) <= _MAX_PARENT_PATH and not set(str(path)) & set(", \"'\\")
        if plain and os.access(path, os.W_OK) and (not shared or _anyone_can_execute(path)):
            return path
    raise UserError("found no temporary folder that PostgreSQL can use; set TMPDIR to one")


def _anyone_can_execute(folder: Path) -> bool:
    """Whether every account may run programs from there."""
    folder = folder.resolve()
    reachable = all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))
    return reachable and not os.statvfs(folder).f_flag & os.ST_NOEXEC
