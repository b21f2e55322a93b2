"""The command that checks a GPU, on made-up tests that need none."""

import os
import sys
import time

import pytest

from tests.hlokit_tests.gpu import device_check, isolation

_TROUBLE = """
import os, sys, time, types, pytest
lost = []
def synchronize():
    if lost:
        raise RuntimeError("cudaErrorIllegalAddress")
runtime = types.SimpleNamespace(deviceSynchronize=synchronize)
sys.modules["cupy"] = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))

def test_wrong(): assert 1 == 2
def test_poisons(): lost.append(1); synchronize()
def test_after_poison(): synchronize()
def test_crashes(): os._exit(7)
def test_hangs(): time.sleep(600)
def test_skips(): pytest.skip("no reason to")
"""


@pytest.fixture
def tests_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(device_check, "_TESTS", str(tmp_path / "test_it.py"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "test_it.py"


def test_each_fault_is_charged_to_its_own_test(tests_file):
    tests_file.write_text(_TROUBLE)
    outcomes = isolation.run(
        [str(tests_file)], os.environ, deadline=time.monotonic() + 200, test_seconds=2
    )
    expected = [
        ("test_wrong", "failed", "assert 1 == 2"),
        ("test_poisons", "failed", "context was lost"),
        ("test_after_poison", "passed", ""),
        ("test_crashes", "failed", "status 7"),
        ("test_hangs", "failed", "in test_hangs"),
        ("test_skips", "skipped", "no reason to"),
    ]
    for outcome, (name, status, detail) in zip(outcomes, expected, strict=True):
        assert outcome[:2] == (name, status) and detail in outcome.detail


def test_goes_on_past_a_failure_and_reports_the_sanitizer_s_verdict(tests_file, monkeypatch):
    tests_file.write_text("def test_basic(): assert 'wet' == 'dry'\ndef test_sample(): pass")
    sanitizer = tests_file.with_name("compute-sanitizer")
    sanitizer.write_text('#!/bin/sh\nshift 3; "$@"; echo Invalid write; exit 9')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(sanitizer.parent), prepend=os.pathsep)
    assert device_check.main(["memcheck", "basics", "--jobs=1"]) == 1
    report = tests_file.with_name("gpu-results.md").read_text()
    assert report.index("| basics | 1 failed |") < report.index("| memcheck | 1 passed, 1 failed |")
    assert "'wet' == 'dry'" in report and "Invalid write" in report


def test_stops_at_once_with_no_gpu(tests_file, capsys):
    tests_file.write_text("import pytest\ndef test_basic(): pytest.skip('needs an NVIDIA GPU')")
    assert device_check.main([]) == 2
    assert capsys.readouterr().err == "needs an NVIDIA GPU\n"


def test_a_stage_with_no_time_left_has_not_passed(tests_file):
    assert device_check.main(["tests", "--seconds=0"]) == 1
    assert "| tests | 1 not run |" in tests_file.with_name("gpu-results.md").read_text()
