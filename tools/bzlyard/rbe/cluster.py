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
from bzlyard.base.locks import file_lock
from bzlyard.base.process import Process
from bzlyard.rbe.daemon.state import HOST, ClusterPaths, ClusterState, remove_tree
from bzlyard.rbe.daemon.worker_command import has_buildbox
from bzlyard.rbe.database import prepare_database
from bzlyard.rbe.install import (
    Notify,
    daemon_environment,
    install_buildgrid,
    install_postgres,
)
from bzlyard.rbe.settings import ClusterSettings, server_config

_STOP_SECONDS = 45
_PORT_TRIES = 3


def cluster_paths(root: Path) -> ClusterPaths:
    return ClusterPaths(cache_directory() / "rbe/clusters" / digest(str(root))[:12])


def find(paths: ClusterPaths) -> ClusterState | None:
    """The cluster, if it is up."""
    if _is_alive(paths):
        with contextlib.suppress(OSError, ValueError):
            state = ClusterState.load(paths.state)
            return state if state.ready else None
    return None


def bazel_flags(paths: ClusterPaths, state: ClusterState) -> list[str]:
    """What Bazel needs to use the cluster, whatever other service an rc file names."""
    return [
        f"--remote_executor={state.address}",
        f"--remote_cache={state.address}",
        "--remote_instance_name=",
        f"--tls_certificate={paths.access.authority}",
        f"--tls_client_certificate={paths.access.certificate}",
        f"--tls_client_key={paths.access.key}",
        # An output that Bazel had left in the cluster would be lost at the next `rbe down`.
        "--remote_download_outputs=all",
    ]


def up(paths: ClusterPaths, settings: ClusterSettings, notify: Notify) -> ClusterState:
    """Starts the cluster, unless it is up with these settings."""
    paths.folder.mkdir(parents=True, exist_ok=True)
    paths.folder.chmod(0o700)
    with file_lock(paths.control_lock):
        if running := find(paths):
            if running.pools != settings.pools or settings.port not in (0, running.port):
                raise UserError("the cluster is up with other settings; run `bzlyard rbe down`")
            return running
        _stop(paths)
        _free_port(settings.port)
        python, postgres = install_buildgrid(notify), install_postgres(notify)
        buildbox = not settings.builtin_workers and has_buildbox()
        notify("starting PostgreSQL, BuildGrid and the workers")
        for _ in range(_PORT_TRIES):
            port = _free_port(settings.port)
            state = ClusterState(port, settings.pools, str(python), str(postgres), buildbox)
            try:
                answer = _start(paths, state, settings)
            except BaseException:
                _stop(paths)
                raise
            if answer == "ready" and (running := find(paths)):
                return running
            _stop(paths)
            # Another program may have taken the port since it was found free.
            if settings.port or "Failed to bind" not in answer:
                break
    raise UserError(f"the cluster did not start: {answer or f'see {paths.logs}'}")


def down(paths: ClusterPaths) -> bool:
    """Stops the cluster and deletes its data; returns whether it was up."""
    if not paths.folder.exists():
        return False
    with file_lock(paths.control_lock):
        return _stop(paths)


def _start(paths: ClusterPaths, state: ClusterState, settings: ClusterSettings) -> str:
    remove_tree(paths.logs)
    paths.logs.mkdir()
    paths.run.mkdir()
    paths.access.folder.mkdir(mode=0o700)
    replace(state, python="", postgres="").save(paths.access.state)
    prepare_database(paths, state)
    paths.server_config.write_text(server_config(paths, state, settings), encoding="utf-8")
    flags = [*bazel_flags(paths, state), *settings.flags]
    paths.bazelrc.write_text("".join(f"build {shlex.quote(flag)}\n" for flag in flags))
    return _supervise(paths, state, daemon_environment(paths.run / "code"))


def _supervise(paths: ClusterPaths, state: ClusterState, variables: Mapping[str, str]) -> str:
    # Through a shell that ends at once, so that the supervisor is nobody's child.
    command = ["/bin/sh", "-c", '"$@" &', "sh", state.python]
    command += ["-m", "bzlyard.rbe.daemon.supervisor", str(paths.folder)]
    with (
        open(paths.logs / "supervisor.log", "ab") as log,
        Process(command, cwd=Path("/"), env=variables, stderr=log.fileno()) as child,
    ):
        return child.communicate().stdout.decode(errors="replace")


def _stop(paths: ClusterPaths) -> bool:
    was_alive, deadline, sent = _is_alive(paths), time.monotonic() + _STOP_SECONDS, 0
    while _is_alive(paths):
        # The supervisor's children are told by the kernel if it has to be killed.
        number = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
        with contextlib.suppress(OSError, ValueError):
            if number != sent and (pid := ClusterState.load(paths.state).supervisor):
                os.kill(pid, number)
                sent = number
        if time.monotonic() > deadline + 5:
            raise UserError(
                f"the cluster does not stop; end the process that holds {paths.alive_lock}"
            )
        time.sleep(0.05)
    paths.clear()
    return was_alive


def _is_alive(paths: ClusterPaths) -> bool:
    """The supervisor holds a lock, which unlike a process number cannot outlive it.

    The probe is a shared lock, which `file_lock` lacks, so that two probes do not see each other.
    """
    try:
        with open(paths.alive_lock) as file:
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
