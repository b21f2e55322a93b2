"""`rbe worker`: one more worker for a cluster, on this machine or through a tunnel."""

import os
import re
import signal
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

from bzlyard.base.cache import cache_directory
from bzlyard.base.errors import EXIT_CANNOT_RUN, EXIT_CLEAN, UserError
from bzlyard.base.process import Process
from bzlyard.pools.policy import require_pools
from bzlyard.rbe.daemon.state import AccessFolder, ClusterState, remove_tree
from bzlyard.rbe.daemon.worker_command import has_buildbox, worker_command
from bzlyard.rbe.install import Notify, daemon_environment, install_buildgrid


def serve(access: AccessFolder, pool: str, port: int, builtin: bool, notify: Notify) -> int:
    """Runs the worker until a signal stops it, and returns the exit code."""
    state = _read(access)
    require_pools([pool], state.pools)
    buildbox = not builtin and has_buildbox()
    python = "" if buildbox else str(install_buildgrid(notify))
    state = replace(state, port=port or state.port, python=python, buildbox=buildbox)
    host = re.sub(r"[^\w.-]", "", socket.gethostname())
    # A container's process numbers and host name may be another's too.
    name = f"{pool}-{host}-{os.urandom(3).hex()}"
    (parent := cache_directory() / "rbe/workers").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        command = worker_command(state, access, pool, name, folder / "work")
        variables = daemon_environment(folder / "code")
        with Process(command, cwd=folder, env=variables, stdout=None, stderr=None) as worker:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: worker.send_signal(signal.SIGINT))
            return EXIT_CANNOT_RUN if worker.wait() else EXIT_CLEAN
    finally:
        remove_tree(folder)


def _read(access: AccessFolder) -> ClusterState:
    advice = "copy the access folder that `bzlyard rbe status` names"
    for path in (access.state, access.authority, access.certificate, access.key):
        if not path.is_file():
            raise UserError(f"there is no such file; {advice}", str(path))
    try:
        return ClusterState.load(access.state)
    except ValueError as error:
        raise UserError(f"cannot read it: {error}; {advice}", str(access.state)) from None
