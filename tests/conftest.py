"""Fixtures for every test. docs/development.md describes them."""

import contextlib
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.support.bazel import WorkspacePool

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

_GIT_ENVIRONMENT = {
    "GIT_AUTHOR_EMAIL": "test@example.com",
    "GIT_AUTHOR_NAME": "Test",
    "GIT_COMMITTER_EMAIL": "test@example.com",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


def pytest_configure():
    # Done before collection, so that `skipif(not shutil.which(...))` sees the venv's programs.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    # A git hook or a CI service would otherwise point tests at the real repository and job.
    for name in list(os.environ):
        if name == "CI" or (name.startswith(("GIT_", "GITHUB_")) and name != "GIT_EXEC_PATH"):
            del os.environ[name]
    os.environ.update(_GIT_ENVIRONMENT)
    # A shell's background job ignores SIGINT, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    """Keeps fixtures that outlive one test away from the user's cache and history too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BZLYARD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("BZLYARD_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.delenv("BZLYARD_HISTORY", raising=False)
        yield


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """An empty cache, and an empty history of runs, for each test."""
    monkeypatch.setenv("BZLYARD_DATA_DIR", str(tmp_path_factory.mktemp("data")))
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(directory))
    return directory


@pytest.fixture(scope="session")
def _workspace_pool(tmp_path_factory):
    with contextlib.closing(WorkspacePool(tmp_path_factory.mktemp("bazel"))) as pool:
        yield pool


def _lend_workspaces(pool):
    with contextlib.ExitStack() as loans, pytest.MonkeyPatch.context() as patch:

        def create(files, *, bzlmod=True, major=7):
            workspace = loans.enter_context(pool.borrow(files, bzlmod, major))
            patch.setenv("BZLYARD_BAZEL", str(workspace.executable))
            return workspace

        yield create


@pytest.fixture
def bazel_workspace(_workspace_pool):
    """`bazel_workspace(files, bzlmod=True, major=7)` makes a workspace and sets BZLYARD_BAZEL."""
    yield from _lend_workspaces(_workspace_pool)


@pytest.fixture(scope="module")
def module_bazel_workspace(_workspace_pool):
    """`bazel_workspace` for fixtures that last for a whole test file."""
    yield from _lend_workspaces(_workspace_pool)
