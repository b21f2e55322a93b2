"""What the scheduler has recorded, read from BuildGrid's tables."""

from typing import TypeVar

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.process import run
from bzlyard.rbe.daemon.state import WATCHDOG, ClusterPaths, ClusterState

T = TypeVar("T")

MAX_ACTIONS = 100_000


class Worker(msgspec.Struct, frozen=True):
    """`pid` is None for a worker that joined by itself."""

    name: str
    pool: str
    busy: bool
    pid: int | None = None


class PoolStatus(msgspec.Struct, frozen=True):
    """A pool's workers, and how many actions are in each stage."""

    name: str
    workers: list[Worker]
    queued: int
    running: int
    finished: int


class Action(msgspec.Struct, frozen=True):
    """One action that a client asked the cluster to run."""

    label: str
    mnemonic: str
    pool: str
    state: str
    """`queued`, `running`, `done` (whatever its exit code), `timeout`, `cancelled` or `error`."""
    worker: str | None
    retries: int
    queue_seconds: float | None
    seconds: float | None


_WORKERS = f"""
SELECT DISTINCT bot_id AS name, property_label AS pool, capacity < max_capacity AS busy
FROM bots JOIN property_labels ON bot_name = bots.name
WHERE bot_status = 1 AND NOT starts_with(bot_id, '{WATCHDOG}') ORDER BY 1
"""
_COUNTS = """
SELECT property_label AS name, '[]'::json AS workers, count(*) FILTER (WHERE stage < 3) AS queued,
  count(*) FILTER (WHERE stage = 3) AS running, count(*) FILTER (WHERE stage = 4) AS finished
FROM jobs GROUP BY 1
"""
_ACTIONS = f"""
SELECT coalesce(target_id, '') AS label, coalesce(action_mnemonic, '') AS mnemonic,
  property_label AS pool,
  CASE WHEN jobs.cancelled THEN 'cancelled' WHEN stage < 3 THEN 'queued'
    WHEN stage = 3 THEN 'running' WHEN coalesce(status_code, 0) = 0 THEN 'done'
    WHEN status_code = 4 THEN 'timeout' ELSE 'error' END AS state,
  CASE WHEN NOT starts_with(worker_name, '{WATCHDOG}') THEN worker_name END AS worker,
  greatest(n_tries - 1, 0) AS retries,
  round(extract(epoch FROM worker_start_timestamp - queued_timestamp), 3) AS queue_seconds,
  round(extract(epoch FROM worker_completed_timestamp - worker_start_timestamp), 3) AS seconds
FROM jobs LEFT JOIN LATERAL (
  SELECT target_id, action_mnemonic FROM operations
  JOIN request_metadata ON request_metadata.id = request_metadata_id
  WHERE job_name = jobs.name LIMIT 1
) AS asked ON true
ORDER BY queued_timestamp DESC LIMIT {MAX_ACTIONS}
"""


def pool_statuses(paths: ClusterPaths, state: ClusterState) -> list[PoolStatus]:
    workers = _query(paths, state, _WORKERS, list[Worker])
    counts = {row.name: row for row in _query(paths, state, _COUNTS, list[PoolStatus])}
    return [
        msgspec.structs.replace(
            counts.get(queue.label, PoolStatus(name, [], 0, 0, 0)),
            name=name,
            workers=[
                Worker(worker.name, name, worker.busy, state.workers.get(worker.name))
                for worker in workers
                if worker.pool == queue.label
            ],
        )
        for name, queue in state.pools.items()
    ]


def actions(paths: ClusterPaths, state: ClusterState) -> list[Action]:
    """The latest actions, oldest first. One that the action cache answered is not among them."""
    names = {queue.label: name for name, queue in state.pools.items()}
    rows = _query(paths, state, _ACTIONS, list[Action])
    return [msgspec.structs.replace(row, pool=names.get(row.pool, row.pool)) for row in rows[::-1]]


def _query(paths: ClusterPaths, state: ClusterState, select: str, kind: type[T]) -> T:
    command = [f"{state.postgres}/bin/psql", "--no-psqlrc", "--no-password", "-At", "-c"]
    command.append(f"SELECT coalesce(json_agg(found), '[]') FROM ({select}) AS found")
    variables = {**paths.database_environment(state), "PGCLIENTENCODING": "UTF8"}
    done = run(command, env=variables, timeout=60)
    if done.code:
        why = done.stderr.decode(errors="replace").strip()
        raise UserError(f"cannot read the scheduler's records: {why}")
    return msgspec.json.decode(done.stdout, type=kind)
