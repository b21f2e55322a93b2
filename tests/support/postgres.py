"""A real PostgreSQL, set up as `bzlyard rbe up` sets up its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest

from bzlyard.rbe.daemon import exec_service
from bzlyard.rbe.daemon.state import ClusterPaths, ClusterState
from bzlyard.rbe.database import prepare_database
from bzlyard.rbe.install import install_postgres


def _installation():
    if cache := os.environ.get("BZLYARD_TEST_CLUSTER_CACHE"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BZLYARD_CACHE_DIR", cache)
            return install_postgres(print)
    # Bazel's sandbox has no second account for the server to run as.
    if (program := shutil.which("postgres")) and "TEST_TMPDIR" not in os.environ:
        return Path(program).resolve().parents[1]
    pytest.skip("needs PostgreSQL: run `./dev test rbe`, which installs it")


@contextlib.contextmanager
def postgres_server(folder):
    """Yields the server's URL, without a database's name: it has `{}` in that place."""
    paths, state = ClusterPaths(folder), ClusterState(0, {}, postgres=str(_installation()))
    paths.run.mkdir(parents=True)
    try:
        prepare_database(paths, state)
        as_owner = [sys.executable, exec_service.__file__, ":".join(map(str, state.account))]
        subprocess.run([*as_owner, *state.create], check=True, capture_output=True)
        password = paths.passwords.read_text().strip().rpartition(":")[2]
        url = f"postgresql://bzlyard:{password}@/{{}}?host={state.database}"
        with subprocess.Popen([*as_owner, *state.serve], stderr=subprocess.DEVNULL) as server:
            try:
                while not _answers(url):
                    assert server.poll() is None, "PostgreSQL did not start"
                    time.sleep(0.1)
                yield url
            finally:
                server.send_signal(signal.SIGINT)
    finally:
        paths.clear()


def new_database(server):
    name = f"history_{os.urandom(4).hex()}"
    with psycopg.connect(server.format("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server.format(name)


def _answers(server):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(server.format("postgres")):
        return True
    return False
