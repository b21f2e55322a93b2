"""`ci --remote`: the flags that point Bazel at a service, and pools that have no worker."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from bzlyard.base.errors import UserError
from bzlyard.base.secrets import mask_flag
from bzlyard.base.workspace import Workspace
from bzlyard.bazel.flags import last_value
from bzlyard.bazel.rc import effective_flags
from bzlyard.bazel.results import Result, Status
from bzlyard.pools import services
from bzlyard.pools.policy import read_policy
from bzlyard.rbe import cluster, scheduler_tables
from bzlyard.rbe.daemon.state import ClusterState
from bzlyard.rbe.settings import suggested_jobs

LOCAL = "local"
_ADDRESS = re.compile(r"(grpcs?://)?([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?/?|unix:\S+")


def remote_flags(workspace: Workspace, address: str, others: Sequence[str]) -> list[str]:
    """The Bazel flags for the service at `address`.

    `--jobs` and the default properties are added unless `others` or an rc file set them.
    """
    policy, given = read_policy(workspace), effective_flags(workspace.root, others)
    if local := _local_cluster(workspace, address):
        flags = cluster.bazel_flags(cluster.cluster_paths(workspace.root), local)
    elif _ADDRESS.fullmatch(address) and not address.startswith("-"):
        flags = [f"--remote_executor={address}"]
    else:
        raise UserError(
            f"{mask_flag(address)!r} is no address; write grpcs://HOST:PORT, "
            f"grpc://HOST:PORT for no TLS, unix:PATH or {LOCAL}"
        )
    if last_value(given, "jobs") is None:
        pools = local.pools.values() if local else policy.pools.values()
        flags.append(f"--jobs={suggested_jobs(sum(pool.workers for pool in pools))}")
    if last_value(given, "remote_default_exec_properties") is None:
        flags += services.default_property_flags(policy)
    return flags


def require_workers(workspace: Workspace, address: str, tests: Iterable[Result]) -> None:
    """Refuses before anything is built if a pool of the local cluster is needed and empty."""
    if not (local := _local_cluster(workspace, address)):
        return
    statuses = scheduler_tables.pool_statuses(cluster.cluster_paths(workspace.root), local)
    with_workers = {pool.name for pool in statuses if pool.workers}
    waiting: dict[str, list[str]] = defaultdict(list)
    for test in tests:
        if test.status is Status.PLANNED and test.pool:
            waiting[test.pool].append(test.label)
    waiting.setdefault(services.base_pool(read_policy(workspace)).name, ["every compile"])
    reasons = [
        f"pool {pool} has no worker, and {labels[0]} needs one"
        + (f" (as do {len(labels) - 1:,} more)" if labels[1:] else "")
        for pool, labels in waiting.items()
        if pool not in with_workers
    ]
    if reasons:
        advice = "add one with `bzlyard rbe worker`, restart the cluster, or choose with --pool"
        raise UserError("; ".join([*reasons, advice]))


def _local_cluster(workspace: Workspace, address: str) -> ClusterState | None:
    """The workspace's cluster, if that is what `address` names."""
    running = cluster.find(cluster.cluster_paths(workspace.root))
    if address == LOCAL and not running:
        raise UserError("no cluster is up for this workspace; run `bzlyard rbe up`")
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port if parts.hostname in ("127.0.0.1", "localhost") else None
    except ValueError:
        return None
    return running if running and (address == LOCAL or port == running.port) else None
