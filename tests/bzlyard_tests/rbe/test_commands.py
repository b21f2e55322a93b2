"""All that needs no cluster. tests/cluster has the rest."""

import socket

import pytest

from bzlyard.base.workspace import open_workspace
from bzlyard.pools.policy import read_policy
from bzlyard.rbe.daemon.state import remove_tree
from bzlyard.rbe.settings import read_settings
from tests.support.cli import run_cli
from tests.support.trees import write_tree

POLICY = """\
version: 1
pools:
  default: {properties: {Pool: cpu}, workers: 400}
  gpu: {properties: {Pool: gpu}, gpus: 1}
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    build = 'cc_test(name = "t", tags = ["requires-gpu"], exec_properties = {"test.Pool": "gpu"})'
    return write_tree(tmp_path / "w", {"WORKSPACE": "", "BUILD": build, "rbe/pools.yaml": POLICY})


def plan(root, *args):
    return run_cli("-C", root, "ci", "--dry-run", "--gpus=0", "--format=json", *args)


def test_with_no_cluster(root, cache_dir):
    assert run_cli("-C", root, "rbe", "status").code == 3
    down = run_cli("-C", root, "rbe", "down", "--format=json")
    assert (down.code, down.json()["stopped"]) == (0, False)
    assert "run `bzlyard rbe up`" in plan(root, "--remote=local").stderr
    assert not (cache_dir / "rbe").exists()


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (["up", "--workers=tpu=1"], "no such pool 'tpu'"),
        (["up", "--workers=gpu=-1"], "expected POOL=N"),
        (["up", "--workers=gpu=999"], "one machine takes 128"),
        (["up", "--port=70000"], "expected a port"),
        (["worker", "nowhere", "--pool=gpu"], "copy the access folder"),
    ],
)
def test_refusals_come_before_any_download(root, cache_dir, args, error):
    result = run_cli("-C", root, "rbe", *args)
    assert (result.code, error in result.stderr) == (2, True)
    assert not (cache_dir / "rbe/programs").exists()


def test_a_port_in_use_is_refused(root, cache_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run_cli("-C", root, "rbe", "up", "--port", taken.getsockname()[1])
    assert (result.code, "cannot listen on 127.0.0.1" in result.stderr) == (2, True)
    assert not (cache_dir / "rbe/programs").exists()


def test_a_failed_install_leaves_nothing_half_done(root, cache_dir, monkeypatch):
    monkeypatch.setenv("BZLYARD_CONDA_CHANNEL", (root / "no-channel").as_uri())
    result = run_cli("-C", root, "rbe", "up")
    assert (result.code, "cannot install python" in result.stderr) == (2, True)
    assert [path.name for path in (cache_dir / "rbe/programs").iterdir()] == ["install.lock"]


def test_a_fleet_is_cut_to_what_one_machine_bears(root):
    write_tree(root, {"bzlyard.yaml": "version: 1\nrbe: {ignore_properties: [mine]}\n"})
    workspace = open_workspace(root)
    settings = read_settings(workspace, read_policy(workspace), {"gpu": 0})
    assert 2 <= settings.pools["default"].workers <= 16
    assert settings.pools["gpu"].workers == 0
    assert '"mine"' in settings.property_set


def test_remote_makes_gpu_tests_runnable_and_keeps_secrets_out(root):
    assert plan(root).json()["counts"] == {"not_run": 1}
    options = ["--remote_header", "x-api-key=sesame-1234", "--tls_certificate=ca.crt"]
    result = plan(root, "--remote", "grpcs://rbe.invalid:443", *options)
    assert result.json()["counts"] == {"planned": 1}
    assert result.json()["plan"]["flags"] == [
        "--remote_executor=grpcs://rbe.invalid:443",
        "--jobs=500",
        "--remote_default_exec_properties=Pool=cpu",
        "--remote_header=x-api-key=***",
        "--tls_certificate=ca.crt",
    ]


def test_an_rc_file_keeps_its_own_jobs_and_properties(root):
    write_tree(root, {".bazelrc": "build -j 7 --remote_default_exec_properties=a=b\n"})
    flags = plan(root, "--remote=unix:rbe.sock").json()["plan"]["flags"]
    assert flags == ["--remote_executor=unix:rbe.sock"]


def test_a_gpu_test_that_would_land_on_a_cpu_worker_is_a_finding(root):
    build = 'cc_test(name = "t", tags = ["requires-gpu"])'
    write_tree(root, {"rbe/pools.yaml": None, "BUILD": build})
    assert plan(root).json()["findings"] == []
    (finding,) = plan(root, "--remote=rbe.invalid").json()["findings"]
    assert finding["code"] == "missing-gpu"


@pytest.mark.parametrize("address", ["", "a b", "https://me:sesame-1234@rbe.invalid", "--x"])
def test_a_bad_address_is_refused(root, address):
    result = plan(root, f"--remote={address}")
    assert (result.code, "is no address" in result.stderr) == (2, True)
    assert "sesame" not in result.stderr


def test_removing_an_actions_folder_follows_no_link(tmp_path):
    write_tree(tmp_path, {"work/a/b/file": "", "kept/file": ""})
    (tmp_path / "work/a/link").symlink_to(tmp_path / "kept")
    for folder in ("kept", "work/a/b", "work/a"):
        (tmp_path / folder).chmod(0o500)
    remove_tree(tmp_path / "work")
    assert not (tmp_path / "work").exists()
    assert (tmp_path / "kept/file").exists()
    assert (tmp_path / "kept").stat().st_mode & 0o777 == 0o500
