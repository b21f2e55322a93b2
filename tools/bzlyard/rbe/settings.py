"""From the pool policy and the options of `rbe up` to BuildGrid's configuration."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.pools import services
from bzlyard.pools.model import Policy
from bzlyard.pools.policy import require_pools
from bzlyard.rbe.daemon.state import HOST, ClusterPaths, ClusterState, PoolQueue

MAX_WORKERS = 128
_MAX_JOBS = 500


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `rbe` section of `bzlyard.yaml`."""

    ignore_properties: tuple[str, ...] = ()


class ClusterSettings(NamedTuple):
    pools: dict[str, PoolQueue]
    property_set: str
    flags: list[str]
    """The Bazel flags that suit these pools: `--jobs` and the default properties."""
    port: int = 0
    builtin_workers: bool = False


def read_settings(
    workspace: Workspace, policy: Policy, counts: Mapping[str, int]
) -> ClusterSettings:
    """The settings for a policy. `counts` has the workers of `--workers`.

    Any other pool gets the policy's number, but no more than this machine has cores.
    """
    require_pools(counts, policy.pools)
    most = max(2, min(os.cpu_count() or 1, 16))
    pools = {
        name: PoolQueue(
            services.buildgrid_label(name),
            services.buildgrid_properties(policy, pool),
            pool.gpus,
            counts.get(name, min(pool.workers, most)),
        )
        for name, pool in policy.pools.items()
    }
    if (total := sum(queue.workers for queue in pools.values())) > MAX_WORKERS:
        raise UserError(
            f"that makes {total} workers, and one machine takes {MAX_WORKERS}; "
            "ask for fewer with --workers POOL=N"
        )
    ignored = workspace.config.convert(_Section, "rbe").ignore_properties
    flags = [f"--jobs={suggested_jobs(total)}", *services.default_property_flags(policy)]
    return ClusterSettings(pools, services.buildgrid_property_set(policy, ignored), flags)


def suggested_jobs(workers: int) -> int:
    """A `--jobs` above the number of workers, so that one pool's queue leaves no other idle."""
    return min(max(8 * workers, 32), _MAX_JOBS)


def server_config(paths: ClusterPaths, state: ClusterState, settings: ClusterSettings) -> str:
    import jinja2  # Slow to import, and only `rbe up` needs it.

    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    environment.filters["json"] = lambda value: json.dumps(str(value), ensure_ascii=False)
    template = Path(__file__).with_name("buildgrid.yml.j2").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        paths=paths, address=f"{HOST}:{state.port}", property_set=settings.property_set
    )
