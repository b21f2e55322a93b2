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
class Queue:
    """A pool as BuildGrid knows it. `workers` is how many this machine starts."""

    label: str
    properties: dict[str, str]
    gpus: int
    workers: int


@dataclass
class Record:
    """A cluster's settings, and what its supervisor has started."""

    port: int
    pools: dict[str, Queue]
    python: str = ""
    postgres: str = ""
    buildbox: bool = False
    supervisor: int = 0
    database: str = ""
    """The folder of PostgreSQL's data and socket."""
    create: list[str] = field(default_factory=list)
    serve: list[str] = field(default_factory=list)
    """PostgreSQL's two command lines."""
    account: list[int] = field(default_factory=list)
    """The user and group that it runs as; empty for this user."""
    workers: dict[str, int] = field(default_factory=dict)
    ready: bool = False
    version: int = VERSION

    @property
    def address(self) -> str:
        return f"grpcs://{HOST}:{self.port}"

    def save(self, path: Path) -> None:
        write_atomic(path, json.dumps(asdict(self)))

    @classmethod
    def load(cls, path: Path) -> "Record":
        """Raises OSError or ValueError."""
        try:
            data = json.loads(path.read_bytes())
            if data["version"] != VERSION:
                raise ValueError(f"this bzlyard reads version {VERSION}, not {data['version']}")
            return cls(**data | {"pools": {k: Queue(**v) for k, v in data["pools"].items()}})
        except (LookupError, TypeError, AttributeError):
            raise ValueError("`bzlyard rbe up` did not write it") from None


class Access:
    """The folder that lets Bazel or a worker into a cluster."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.authority = folder / "ca.crt"
        self.certificate = folder / "client.crt"
        self.key = folder / "client.key"
        self.record = folder / "cluster.json"


class Home:
    """A cluster's folder, which only its owner may enter. All but `logs` goes when it stops."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.alive = folder / "alive.lock"
        self.control = folder / "control.lock"
        self.run = run = folder / "run"
        self.record = run / "cluster.json"
        self.access = Access(run / "access")
        self.bazelrc = run / "bazelrc"
        self.server_config = run / "buildgrid.yml"
        self.server_certificate = run / "server.crt"
        self.server_key = run / "server.key"
        self.passwords = run / "pgpass"

    def database_environment(self, record: Record) -> dict[str, str]:
        """What libpq needs. The password stands in no command line and no variable."""
        return {
            "PGHOST": record.database,
            "PGUSER": "bzlyard",
            "PGDATABASE": "postgres",
            "PGPASSFILE": str(self.passwords),
        }

    def clear(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if database := Record.load(self.record).database:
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
