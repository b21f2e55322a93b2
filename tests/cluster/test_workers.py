"""What the scheduler and its workers do with each kind of action, in a workspace of its own."""

import base64
import hmac
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from bzlyard.rbe.daemon.state import ClusterPaths, ClusterState
from tests.cluster.harness import (
    Client,
    command_of,
    descendants,
    finish,
    needs_cluster,
    sleepers,
    statuses,
    until,
)
from tests.support.trees import write_tree

pytestmark = needs_cluster

POLICY = """\
version: 1
platform: {properties: {container-image: "docker://example/image"}}
pools:
  default: {properties: {Pool: cpu}, workers: 2}
  h100+: {properties: {Pool: h100, driver: "550"}, gpus: 1}
  spare: {properties: {Pool: spare}}
rules:
  - {min_gpus: 1, pool: h100+}
  - {tags: [spare], pool: spare}
"""
BUILD = """\
load("//rbe:pools.bzl", "pool_properties")
load(":tree.bzl", "tree")

tree(name = "tree")

[
    sh_test(
        name = name,
        srcs = [name + ".sh"],
        data = [":tree"] if name == "reads_tree" else [],
        exec_properties = pool_properties(name, tags),
        tags = tags,
    )
    for name, tags in {
        "device": ["requires-gpu-nvidia"],
        "fails": [],
        "hangs": [],
        "leaves_a_daemon": [],
        "no_device": [],
        "reads_tree": [],
        "spare": ["spare"],
        "undeclared": [],
    }.items()
]

sh_test(name = "unknown", srcs = ["spare.sh"], exec_properties = {"test.Pool": "tpu"})
"""
TREE = '''\
def _tree(ctx):
    folder = ctx.actions.declare_directory("folder")
    ctx.actions.run_shell(outputs = [folder], arguments = [folder.path], command = """
        cd $1; mkdir -p a/same b/same; echo x | tee a/same/f > b/same/f; ln -s a/same/f link
        printf '#!/bin/sh\\\\necho ran' > tool; chmod +x tool; head -c 5000000 /dev/zero > big""")
    link = ctx.actions.declare_symlink("beside")
    ctx.actions.run_shell(outputs = [link], command = "ln -s folder " + link.path)
    return DefaultInfo(files = depset([folder, link]))

tree = rule(_tree)
'''
SCRIPTS = {
    "device": '[ -z "${CUDA_VISIBLE_DEVICES+set}" ]',
    "fails": "echo the reason; exit 1",
    "hangs": "echo so far; sleep 901",
    "leaves_a_daemon": "mkdir -p $TEST_TMPDIR/a/b; chmod 500 $TEST_TMPDIR/a; setsid sleep 902 &",
    "no_device": '[ "${CUDA_VISIBLE_DEVICES-unset}" = "" ]',
    "reads_tree": 'cd beside; [ "$(cat b/same/f link | xargs) $(./tool)" = "x x ran" -a -s big ]',
    "spare": "true",
    "undeclared": "cat $(dirname $(readlink -f $0))/tree.bzl",
}
CANCEL = """\
import sys, grpc
from pathlib import Path
from buildgrid._protos.google.longrunning import operations_pb2 as api, operations_pb2_grpc
keys = [Path(sys.argv[2], name).read_bytes() for name in ("ca.crt", "client.key", "client.crt")]
channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials(*keys))
stub = operations_pb2_grpc.OperationsStub(channel)
for operation in stub.ListOperations(api.ListOperationsRequest()).operations:
    stub.CancelOperation(api.CancelOperationRequest(name=operation.name))
"""


@pytest.fixture(scope="module")
def workspace(module_bazel_workspace):
    scripts = {f"{name}.sh": f"#!/bin/sh\n{text}\n" for name, text in SCRIPTS.items()}
    files = {"rbe/pools.yaml": POLICY, "BUILD": BUILD, "tree.bzl": TREE, **scripts}
    return module_bazel_workspace(files | {".bazelrc": "import %workspace%/rbe/remote/bazelrc\n"})


@pytest.fixture(scope="module")
def client(workspace):
    client = Client(workspace.root)
    client.run("pools", "generate")
    return client


@pytest.fixture(scope="module")
def cluster(client):
    with client.cluster("--workers=spare=0") as status:
        yield status


@pytest.fixture(scope="module")
def results(client, cluster):
    report = client.ci("//:all", "-//:spare", "-//:unknown", "--test_timeout=6", code=1)
    return {test["label"][3:]: test for test in report["tests"]}


def test_folders_links_and_large_files_travel_both_ways(results):
    assert results["reads_tree"]["status"] == "passed"


def test_a_failure_brings_its_log(results):
    assert (results["fails"]["status"], results["fails"]["pool"]) == ("failed", "default")
    assert "the reason" in results["fails"]["log"]


def test_an_undeclared_input_is_not_there(results):
    assert "tree.bzl: No such file" in results["undeclared"]["log"]


def test_a_timeout_ends_the_test_and_keeps_its_output(results, client, cluster):
    assert results["hangs"]["status"] == "timeout"
    assert "so far" in results["hangs"]["log"]
    assert not sleepers(cluster["pid"], 901)
    assert [a["label"] for a in client.actions() if a["state"] == "timeout"] == ["//:hangs"]


def test_an_action_leaves_no_process_and_no_file(results, cluster):
    assert results["leaves_a_daemon"]["status"] == "passed"
    assert not sleepers(cluster["pid"], 902)
    assert not list(Path(cluster["access"]).parent.glob("work/*"))


def test_only_a_gpu_pool_sees_the_gpus(results, client):
    assert results["device"]["status"] == results["no_device"]["status"] == "passed"
    assert {a["worker"] for a in client.actions() if a["label"] == "//:device"} == {"h100+-1"}


def test_the_generated_platform_routes_plain_bazel(workspace, client, cluster):
    before = len(client.actions())
    flags = [*cluster["bazel_flags"], "--config=pools", "--test_env=AGAIN=1"]
    workspace.run("test", *flags, "//:device", "//:no_device")
    placed = {(action["label"], action["pool"]) for action in client.actions()[before:]}
    assert placed == {("//:device", "h100+"), ("//:no_device", "default")}


def test_a_pool_with_no_worker_fails_by_name(workspace, client, cluster):
    before = client.actions()
    refused = client.run("ci", f"--remote={cluster['address']}", "//:spare", code=2)
    assert "pool spare has no worker, and //:spare needs one" in refused.stderr
    assert client.actions() == before
    # Without --remote nothing is asked beforehand, and the cluster itself must refuse.
    report = client.json("ci", "--no-checks", "//:spare", *cluster["bazel_flags"], code=2)
    assert statuses(report) == {"//:spare": "error"}
    assert "pool spare has no worker: //:spare" in [e["message"] for e in report["errors"]]


def test_properties_that_no_pool_has_are_refused(client, cluster):
    report = client.ci("//:unknown", code=2)
    assert "tpu" in report["tests"][0]["reason"]
    assert [finding["code"] for finding in report["findings"]] == ["no-such-pool"]


def test_another_service_gets_its_tls_and_header_options(workspace, cluster, tmp_path):
    """A second BuildGrid shares the cluster's tables and workers, but asks for a token."""
    run, token = Path(cluster["access"]).parent, sign(secret := "s" * 40)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    config = (run / "buildgrid.yml").read_text().replace(cluster["address"][8:], address)
    config = re.sub(" *tls-client-certs.*\n", "", config)
    config += f"\nauthorization: {{method: jwt, algorithm: hs256, secret: {tmp_path}/secret}}\n"
    write_tree(tmp_path, {"server.yml": config, "secret": secret})
    record = ClusterState.load(run / "cluster.json")
    start = [Path(record.python).with_name("bgd"), "server", "start", "server.yml"]
    variables = ClusterPaths(run.parent).database_environment(record)
    with subprocess.Popen([*start, "--pid-file=pid"], cwd=tmp_path, env=variables) as server:
        try:
            until((tmp_path / "pid").exists)
            stranger = Client(workspace.root)
            ci = ["ci", f"--remote={address}", cluster["bazel_flags"][3], "//:device"]
            ci += ["--test_env=ELSEWHERE=1", "--remote_retries=0"]
            assert "UNAUTHENTICATED" in stranger.run(*ci, code=2).stdout
            done = stranger.run(*ci, "--remote_header", f"authorization=Bearer {token}")
        finally:
            server.kill()
    assert "h100+  1 passed; queued " in done.stdout
    assert token not in done.stdout + done.stderr


def sign(secret):
    """A JSON web token."""
    encode = lambda data: base64.urlsafe_b64encode(data).rstrip(b"=")  # noqa: E731
    claims = {"exp": int(time.time()) + 3600}
    parts = ({"alg": "HS256", "typ": "JWT"}, claims)
    text = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (text + b"." + encode(hmac.digest(secret.encode(), text, "sha256"))).decode()


def test_a_worker_joins_from_a_copy_of_the_access_folder(client, cluster, tmp_path):
    shutil.copytree(cluster["access"], tmp_path / "access")
    worker = Client(tmp_path).start("rbe", "worker", "access", "--pool=spare")
    try:
        (name,) = until(lambda: [n for n, w in client.workers().items() if w["pool"] == "spare"])
        assert statuses(client.ci("//:spare")) == {"//:spare": "passed"}
        assert client.actions()[-1]["worker"] == name
    finally:
        worker.terminate()
        finish(worker)
    assert name not in client.workers()


def test_a_cancelled_action_is_killed_and_frees_its_worker(client, cluster):
    run = client.start("ci", "--remote=local", "//:hangs", "--remote_retries=0")
    (sleeper,) = until(lambda: sleepers(cluster["pid"], 901))
    python = os.readlink(f"/proc/{cluster['pid']}/exe")
    address = cluster["address"].removeprefix("grpcs://")
    subprocess.run([python, "-I", "-c", CANCEL, address, cluster["access"]], check=True)
    until(lambda: not command_of(sleeper))
    finish(run, 2)
    assert client.actions()[-1]["state"] == "cancelled"
    assert [worker["busy"] for worker in client.workers().values()] == [False] * 3


def test_the_port_is_on_loopback_and_wants_a_certificate(workspace, cluster):
    sockets = {
        os.readlink(link) for pid in descendants(cluster["pid"]) for link in _descriptors(pid)
    }
    tables = [path for name in ("tcp", "tcp6") if (path := Path("/proc/net", name)).exists()]
    rows = [line.split() for path in tables for line in path.read_text().splitlines()[1:]]
    (listening,) = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    assert listening.endswith(f"0100007F:{int(cluster['address'].rpartition(':')[2]):04X}")
    flags = [flag for flag in cluster["bazel_flags"] if not flag.startswith("--tls_client")]
    flags += ["--remote_retries=0", "--test_env=NO_KEY=1"]
    assert workspace.run("test", *flags, "//:no_device", check=False).returncode == 34


def _descriptors(pid):
    return [link for link in Path(f"/proc/{pid}/fd").glob("*") if link.is_symlink()]


def test_the_database_wants_its_password(cluster):
    run = Path(cluster["access"]).parent
    record = json.loads((run / "cluster.json").read_text())
    for private in (run.parent, Path(record["database"])):
        assert private.stat().st_mode & 0o077 == 0
    psql = [f"{record['postgres']}/bin/psql", "-w", "-h", record["database"], "-U", "bzlyard"]
    refused = subprocess.run([*psql, "-l"], env={}, capture_output=True, text=True)
    assert "no password supplied" in refused.stderr


def test_up_is_idempotent_but_refuses_other_settings(client, cluster):
    assert client.json("rbe", "up", "--workers=spare=0")["pid"] == cluster["pid"]
    assert "run `bzlyard rbe down`" in client.run("rbe", "up", code=2).stderr


def test_down_mid_test_leaves_nothing(client, cluster):
    """It ends the cluster that the tests above share."""
    run = client.start("ci", "--remote=local", "//:hangs")
    until(lambda: sleepers(cluster["pid"], 901))
    folder = Path(cluster["access"]).parent
    database = Path(json.loads((folder / "cluster.json").read_text())["database"])
    processes = descendants(cluster["pid"])
    assert client.json("rbe", "down") == {"running": False, "stopped": True}
    assert not any(map(command_of, processes))
    assert not folder.exists() and not database.exists()
    assert client.json("rbe", "status", code=3) == {"running": False}
    run.send_signal(signal.SIGINT)
    run.communicate(timeout=120)
    assert run.returncode in (2, 130)


def test_the_next_cluster_takes_up_what_the_last_one_built(results, client):
    with client.cluster("--workers=default=1", "--workers=h100+=0", "--workers=spare=0"):
        report = client.ci("//:reads_tree", "--nocache_test_results")
        assert statuses(report) == {"//:reads_tree": "passed"}
        assert {action["mnemonic"] for action in client.actions()} == {"TestRunner"}
