"""Fails the actions of a pool that has no worker: `python -m ...watchdog FOLDER`.

BuildGrid would keep them queued for ever, and its queue timeout cannot tell an empty pool from a
busy one. So this joins the empty pool for a moment, and answers each action with the reason.
"""

import contextlib
import sys
import time
from pathlib import Path
from typing import Any

import grpc
import psycopg

from bzlyard.rbe.daemon.session import Session, connect
from bzlyard.rbe.daemon.state import WATCHDOG, ClusterPaths, ClusterState, PoolQueue

_WAITING = """
SELECT DISTINCT property_label FROM jobs
WHERE stage = 2 AND queued_timestamp < timezone('GMT', now()) - interval '2 seconds'
"""
_HAS_WORKER = """
SELECT 1 FROM bots JOIN property_labels ON bot_name = name
WHERE property_label = %s AND bot_status = 1 AND NOT starts_with(bot_id, %s)
"""


def _has_worker(database: Any, queue: PoolQueue) -> bool:
    return database.execute(_HAS_WORKER, (queue.label, WATCHDOG)).fetchone() is not None


def _refuse(database: Any, channel: Any, pool: str, queue: PoolQueue) -> None:
    session = Session(channel, WATCHDOG + pool, queue.properties, poll_seconds=4)
    with contextlib.closing(session):
        for _ in range(2):
            session.update()
            while session.lease and not _has_worker(database, queue):
                session.finish(grpc.StatusCode.FAILED_PRECONDITION, f"pool {pool} has no worker")
                session.update()


def main(paths: ClusterPaths) -> None:
    state = ClusterState.load(paths.state)
    channel = connect(paths.access, state.port)
    with psycopg.connect(autocommit=True) as database:
        while True:
            waiting = {row[0] for row in database.execute(_WAITING)}
            for pool, queue in state.pools.items():
                if queue.label in waiting and not _has_worker(database, queue):
                    with contextlib.suppress(grpc.RpcError):
                        _refuse(database, channel, pool, queue)
            time.sleep(1)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(ClusterPaths(Path(sys.argv[1])))
