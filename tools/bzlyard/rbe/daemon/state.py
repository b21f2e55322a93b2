"""The files through which the commands and the cluster's processes talk."""

import contextlib
import json
import os
import shutil
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bzlyard.base.files import write_atomic

VERSION = 1
HOST = "127.0.0.1"
WATCHDOG = "watchdog:"
"""Starts the names of the sessions that refuse the work of a pool with no worker."""


@dataclass(frozen=True)
class PoolQueue:
    """A pool as BuildGrid knows it. `workers` is how many this machine starts."""

    label: str
    properties: dict[str, str]
    gpus: int
    workers: int


@dataclass
class ClusterState:
    """A cluster's settings, and what its supervisor has started."""

    port: int
    pools: dict[str, PoolQueue]
    python: str = ""
    """The interpreter that has BuildGrid."""
    postgres: str = ""
    """The folder that holds PostgreSQL's `bin`."""
    buildbox: bool = False
    supervisor: int = 0
    database: str = ""
    """The folder of PostgreSQL's data and socket."""
    create: list[str] = field(default_factory=list)
    """The command line of `initdb`."""
    serve: list[str] = field(default_factory=list)
    """The command line of the PostgreSQL server."""
    account: list[int] = field(default_factory=list)
    """The user and group that PostgreSQL runs as; empty for this user."""
    workers: dict[str, int] = field(default_factory=dict)
    """The process id of each worker that the supervisor started."""
    ready: bool = False
    version: int = VERSION

    @property
    def address(self) -> str:
        return f"grpcs://{HOST}:{self.port}"

    def save(self, path: Path) -> None:
        write_atomic(path, json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "ClusterState":
        """Raises OSError or ValueError."""
        try:
            data = json.loads(path.read_bytes())
            if data["version"] != VERSION:
                raise ValueError(f"this bzlyard reads version {VERSION}, not {data['version']}")
            return cls(**data | {"pools": {k: PoolQueue(**v) for k, v in data["pools"].items()}})
        except (LookupError, TypeError, AttributeError):
            raise ValueError("`bzlyard rbe up` did not write it") from None


class AccessFolder:
    """The folder that lets Bazel or a worker into a cluster."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = folder / "ca.crt"
        self.certificate = folder / "client.crt"
        self.key = folder / "client.key"
        self.state = folder / "cluster.json"


class ClusterPaths:
    """A cluster's folder, which only its owner may enter. All but `logs` goes when it stops."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.alive_lock = folder / "alive.lock"
        self.control_lock = folder / "control.lock"
        self.run = run = folder / "run"
        self.state = run / "cluster.json"
        self.access = AccessFolder(run / "access")
        self.bazelrc = run / "bazelrc"
        self.server_config = run / "buildgrid.yml"
        self.server_certificate = run / "server.crt"
        self.server_key = run / "server.key"
        self.passwords = run / "pgpass"

    def database_environment(self, state: ClusterState) -> dict[str, str]:
        """What libpq needs. The password stands in no command line and no variable."""
        return {
            "PGHOST": state.database,
            "PGUSER": "bzlyard",
            "PGDATABASE": "postgres",
            "PGPASSFILE": str(self.passwords),
        }

    def clear(self) -> None:
        """Deletes the database, the keys and all else that belongs to one start."""
        with contextlib.suppress(OSError, ValueError):
            if database := ClusterState.load(self.state).database:
                remove_tree(Path(database))
        remove_tree(self.run)


def write_secret(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)


def remove_tree(folder: Path) -> None:
    """Removes a folder, also where an action has left read-only folders in it."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():
        for parent, names, _ in os.walk(folder):
            for path in (parent, *(os.path.join(parent, name) for name in names)):
                if not os.path.islink(path):
                    with contextlib.suppress(OSError):
                        os.chmod(path, stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
