"""A thin worker on BuildGrid's client: `python -m ...worker ACCESS PORT POOL NAME FOLDER`."""

import contextlib
import signal
import sys
import time
from pathlib import Path
from typing import Any

import grpc

from bzlyard.rbe.daemon.action import Execution
from bzlyard.rbe.daemon.children import adopt_orphans
from bzlyard.rbe.daemon.session import Session, connect
from bzlyard.rbe.daemon.state import HOST, AccessFolder, ClusterState, PoolQueue

_HEARTBEAT_SECONDS = 2
_CONNECT_SECONDS = 20
# On a machine that has GPUs, a test must not pass on a CPU pool by using one.
_NO_DEVICES = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def _work(channel: Any, name: str, queue: PoolQueue, folder: Path) -> None:
    session = Session(channel, name, queue.properties)
    print(f"bzlyard: worker {name} has joined", file=sys.stderr)
    try:
        while True:
            if lease := session.lease:
                defaults = {} if queue.gpus else _NO_DEVICES
                _follow(session, Execution(channel, lease.payload, folder, name, defaults))
            session.update()
    finally:
        session.close()


def _follow(session: Session, execution: Execution) -> None:
    """Runs the lease to its end, unless the scheduler takes it away."""
    identity = session.lease.id
    execution.start()
    try:
        while session.lease and session.lease.id == identity:
            execution.join(_HEARTBEAT_SECONDS)
            if execution.is_alive():
                session.update()
            else:
                session.finish(execution.code, execution.message, execution.result)
    finally:
        execution.cancel()
        execution.join()


def _interrupt(*_: object) -> None:
    """The first signal stops the worker; another must not cut its clean-up short."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main(access: AccessFolder, port: int, pool: str, name: str, folder: Path) -> int:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)
    adopt_orphans()
    queue, channel = ClusterState.load(access.state).pools[pool], connect(access, port)
    with contextlib.suppress(KeyboardInterrupt):
        try:
            grpc.channel_ready_future(channel).result(_CONNECT_SECONDS)
        except grpc.FutureTimeoutError:
            print(
                f"bzlyard: error: no cluster with these keys answers at {HOST}:{port}; check the "
                "tunnel, and copy the access folder again after each `bzlyard rbe up`",
                file=sys.stderr,
            )
            return 2
        while True:
            try:
                _work(channel, name, queue, folder)
            except grpc.RpcError as error:
                print(f"bzlyard: joining again: {error.details()}", file=sys.stderr)
                time.sleep(_HEARTBEAT_SECONDS)
    return 0


if __name__ == "__main__":
    access, port, pool, name, folder = sys.argv[1:]
    sys.exit(main(AccessFolder(Path(access)), int(port), pool, name, Path(folder)))
