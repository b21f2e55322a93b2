"""Evaluators that start before it is known whether a command needs them."""

import signal

import pytest

from bzlyard.graph.static import spawning
from tests.bzlyard_tests.graph.loaders import load_clean, make


@pytest.fixture
def started(monkeypatch):
    children, process = [], spawning.Process
    monkeypatch.setattr(spawning, "cores", lambda: 2)
    monkeypatch.setattr(
        spawning, "Process", lambda *a, **k: children.append(process(*a, **k)) or children[-1]
    )
    return children


def test_a_load_takes_one_and_none_outlives_the_block(tmp_path, started):
    root = make(tmp_path / "root", {"BUILD": 'filegroup(name = "a")'})
    for count in (2, 3):  # Two start for an empty cache, and one later, which stays unused.
        with spawning.evaluators_ahead():
            assert list(load_clean(root).targets) == ["//:a"]
        assert [child.code for child in started] == [-signal.SIGKILL] * count


def test_one_that_has_died_meanwhile_is_replaced(tmp_path, started):
    root = make(tmp_path / "root", {"BUILD": 'filegroup(name = "a")'})
    with spawning.evaluators_ahead():
        for child in started:
            child.send_signal(signal.SIGKILL)
            child.wait()
        assert list(load_clean(root).targets) == ["//:a"]


def test_a_cache_that_cannot_be_reached_counts_as_empty(tmp_path, started, monkeypatch):
    root = make(tmp_path / "root", {"BUILD": 'filegroup(name = "a")'})
    # A name that is too long fails as another user's home does, and for root too.
    monkeypatch.setenv("BZLYARD_CACHE_DIR", str(tmp_path / ("x" * 300)))
    with spawning.evaluators_ahead():
        assert list(load_clean(root).targets) == ["//:a"]
    assert len(started) == 2
