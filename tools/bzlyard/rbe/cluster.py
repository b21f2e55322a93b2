"""Starts, finds and stops the cluster of a workspace."""

import contextlib
import fcntl
import os
import shlex
import signal
import socket
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bzlyard.base.cache import cache_directory, digest
from bzlyard.base.errors import UserError
from bzlyard.base.process import Process
from bzlyard.rbe.daemon.launch import has_buildbox
from bzlyard.rbe.daemon.layout import HOST, Home, Record, remove_tree
from bzlyard.rbe.database import prepare_database
from bzlyard.rbe.install import (
    Notify,
    daemon_environment,
    install_buildgrid,
    install_postgres,
    locked,
)
from bzlyard.rbe.settings import Settings, server_config

_STOP_SECONDS = 45
_PORT_TRIES = 3


def home_of(root: Path) -> Home:
    return Home(cache_directory() / "rbe/clusters" / digest(str(root))[:12])


def find(home: Home) -> Record | None:
    """The cluster, if it is up."""
    if _is_alive(home):
        with contextlib.suppress(OSError, ValueError):
            record = Record.load(home.record)
            return record if record.ready else None
    return None


def bazel_flags(home: Home, record: Record) -> list[str]:
    """What Bazel needs to use the cluster, whatever other service an rc file names."""
    return [
        f"--remote_executor={record.address}",
        f"--remote_cache={record.address}",
        "--remote_instance_name=",
        f"--tls_certificate={home.access.authority}",
        f"--tls_client_certificate={home.access.certificate}",
        f"--tls_client_key={home.access.key}",
        # An output that Bazel had left in the cluster would be lost at the next `rbe down`.
        "--remote_download_outputs=all",
    ]


def up(home: Home, settings: Settings, notify: Notify) -> Record:
    """Starts the cluster, unless it is up with these settings."""
    home.folder.mkdir(parents=True, exist_ok=True)
    home.folder.chmod(0o700)
    with locked(home.control):
        if running := find(home):
            if running.pools != settings.pools or settings.port not in (0, running.port):
                raise UserError("the cluster is up with other settings; run `bzlyard rbe down`")
            return running
        _stop(home)
        _free_port(settings.port)
        python, postgres = install_buildgrid(notify), install_postgres(notify)
        buildbox = not settings.builtin_workers and has_buildbox()
        notify("starting PostgreSQL, BuildGrid and the workers")
        for _ in range(_PORT_TRIES):
            port = _free_port(settings.port)
            record = Record(port, settings.pools, str(python), str(postgres), buildbox)
            try:
                answer = _start(home, record, settings)
            except BaseException:
                _stop(home)
                raise
            if answer == "ready" and (running := find(home)):
                return running
            _stop(home)
            # Another program may have taken the port since it was found free.
            if settings.port or "Failed to bind" not in answer:
                break
    raise UserError(f"the cluster did not start: {answer or f'see {home.logs}'}")


def down(home: Home) -> bool:
    """Stops the cluster and deletes its data; returns whether it was up."""
    if not home.folder.exists():
        return False
    with locked(home.control):
        return _stop(home)


def _start(home: Home, record: Record, settings: Settings) -> str:
    remove_tree(home.logs)
    home.logs.mkdir()
    home.run.mkdir()
    home.access.folder.mkdir(mode=0o700)
    replace(record, python="", postgres="").save(home.access.record)
    prepare_database(home, record)
    home.server_config.write_text(server_config(home, record, settings), encoding="utf-8")
    flags = [*bazel_flags(home, record), *settings.flags]
    home.bazelrc.write_text("".join(f"build {shlex.quote(flag)}\n" for flag in flags))
    return _supervise(home, record, daemon_environment(home.run / "code"))


def _supervise(home: Home, record: Record, variables: Mapping[str, str]) -> str:
    # Through a shell that ends at once, so that the supervisor is nobody's child.
    command = ["/bin/sh", "-c", '"$@" &', "sh", record.python]
    command += ["-m", "bzlyard.rbe.daemon.supervisor", str(home.folder)]
    with (
        open(home.logs / "supervisor.log", "ab") as log,
        Process(command, cwd=Path("/"), env=variables, stderr=log.fileno()) as child,
    ):
        return child.communicate().stdout.decode(errors="replace")


def _stop(home: Home) -> bool:
    was_alive, deadline, sent = _is_alive(home), time.monotonic() + _STOP_SECONDS, 0
    while _is_alive(home):
        # The supervisor's children are told by the kernel if it has to be killed.
        number = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
        with contextlib.suppress(OSError, ValueError):
            if number != sent and (pid := Record.load(home.record).supervisor):
                os.kill(pid, number)
                sent = number
        if time.monotonic() > deadline + 5:
            raise UserError(f"the cluster does not stop; end the process that holds {home.alive}")
        time.sleep(0.05)
    home.clear()
    return was_alive


def _is_alive(home: Home) -> bool:
    """The supervisor holds a lock, which unlike a process number cannot outlive it."""
    try:
        with open(home.alive) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, BlockingIOError) as error:
        return isinstance(error, BlockingIOError)
    return False


def _free_port(port: int) -> int:
    """`port` if it is free, and any free one for 0."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            message = f"cannot listen on {HOST}:{port}: {error.strerror}; leave out --port"
            raise UserError(message) from None
        return int(probe.getsockname()[1])
