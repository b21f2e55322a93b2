"""Starts a cluster, keeps its workers alive and stops it: `python -m ...supervisor FOLDER`.

It answers on stdout, once: `ready`, or why it could not start. By then a failed start is undone.
"""

import contextlib
import fcntl
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psycopg

from bzlyard.base.errors import UserError
from bzlyard.base.process import Process
from bzlyard.rbe.daemon import children, exec_service
from bzlyard.rbe.daemon.certificates import write_certificates
from bzlyard.rbe.daemon.state import ClusterPaths, ClusterState
from bzlyard.rbe.daemon.worker_command import worker_command

_STEP_SECONDS = 180
_STOP_SECONDS = 8
_TICK_SECONDS = 0.05
_RESTART_SECONDS = 2
_BUILDGRID = (sys.executable, "-c", "from buildgrid.server.app import cli; cli()")


class _Stop(Exception):
    """The cluster must stop: a signal came, or `rbe up` ended before it was ready."""


class _Supervisor:
    def __init__(self, paths: ClusterPaths, answer: int) -> None:
        self._paths, self._reply_fd = paths, answer
        self._state = ClusterState.load(paths.state)
        self._services: dict[str, Process] = {}
        self._workers: dict[str, Process] = {}
        self._started: dict[str, float] = {}
        self._stopping = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))

    def start(self) -> None:
        paths, state = self._paths, self._state
        state.supervisor = os.getpid()
        state.save(paths.state)
        os.environ.update(paths.database_environment(state))
        write_certificates(paths)
        self._run_to_end("initdb", state.create, state.account)
        self._services["postgres"] = self._spawn("postgres", state.serve, state.account)
        self._wait_for("postgres", lambda: _first_column("SELECT 'up'") == {"up"})
        self._run_to_end("migrate", [*_BUILDGRID, "migrate", "apply", "postgresql://"])
        listening = paths.run / "buildgrid.pid"
        serve = [
            *_BUILDGRID,
            "server",
            "start",
            str(paths.server_config),
            f"--pid-file={listening}",
        ]
        self._services["buildgrid"] = self._spawn("buildgrid", serve)
        self._wait_for("buildgrid", listening.exists)
        for pool, queue in state.pools.items():
            for number in range(1, queue.workers + 1):
                self._start_worker(f"{pool}-{number}")
        self._wait_for("the workers", self._have_joined)
        watch = [sys.executable, "-m", "bzlyard.rbe.daemon.watchdog", str(paths.folder)]
        self._services["watchdog"] = self._spawn("watchdog", watch)
        state.ready = True
        state.save(paths.state)

    def keep_workers_alive(self) -> None:
        while True:
            self._raise_if_stopped()
            for name, worker in list(self._workers.items()):
                if worker.wait(0) is not None:
                    self._kill_strays()
                    # Joining under its old name makes BuildGrid requeue its action at once.
                    if time.monotonic() > self._started[name] + _RESTART_SECONDS:
                        print(f"worker {name} ended with {worker.code}", file=sys.stderr)
                        self._start_worker(name)
            time.sleep(0.25)

    def stop(self) -> None:
        _stop_processes(list(self._workers.values()))
        for service in reversed(self._services.values()):
            _stop_processes([service])
        children.kill_children()
        self._paths.clear()

    def _start_worker(self, name: str) -> None:
        paths, state, pool = self._paths, self._state, name.rpartition("-")[0]
        command = worker_command(state, paths.access, pool, name, paths.run / "work" / name)
        self._workers[name] = worker = self._spawn(f"worker-{name}", command)
        self._started[name], state.workers[name] = time.monotonic(), worker.pid
        state.save(paths.state)

    def _have_joined(self) -> bool:
        for name, worker in self._workers.items():
            if worker.wait(0) is not None:
                hint = "; try --builtin-workers" if self._state.buildbox else ""
                raise self._failure(f"worker-{name}", f"ended before it joined{hint}")
        return _first_column("SELECT bot_id FROM bots").issuperset(self._workers)

    def _kill_strays(self) -> None:
        """Ends what a dead worker was running."""
        known = [*self._services.values(), *self._workers.values()]
        children.kill_children([child.pid for child in known if child.code is None])

    def _spawn(self, name: str, command: Sequence[str], account: Sequence[int] = ()) -> Process:
        argv = [sys.executable, "-S", exec_service.__file__, ":".join(map(str, account)), *command]
        with open(self._paths.logs / f"{name}.log", "ab") as log:
            return Process(argv, stdout=log.fileno(), stderr=log.fileno())

    def _run_to_end(self, name: str, command: Sequence[str], account: Sequence[int] = ()) -> None:
        child = self._spawn(name, command, account)
        self._wait_for(name, lambda: child.wait(0) is not None)
        if child.code:
            raise self._failure(name, f"failed with exit code {child.code}")

    def _wait_for(self, name: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STEP_SECONDS
        listener = select.poll()
        listener.register(self._reply_fd, select.POLLERR)
        while not done():
            self._raise_if_stopped()
            if time.monotonic() > deadline:
                raise UserError(f"waited {_STEP_SECONDS} s for {name}; see {self._paths.logs}")
            if listener.poll(_TICK_SECONDS * 1000):
                raise _Stop

    def _raise_if_stopped(self) -> None:
        if self._stopping:
            raise _Stop
        for name, service in self._services.items():
            if service.wait(0) is not None:
                raise self._failure(name, f"ended with exit code {service.code}")

    def _failure(self, name: str, what: str) -> UserError:
        log = self._paths.logs / f"{name}.log"
        lines = log.read_text(errors="replace").strip().splitlines()[-3:]
        return UserError("\n  ".join([f"{name} {what}; {log} ends:", *(x[:400] for x in lines)]))


def _first_column(query: str) -> set[str]:
    """The first column of the answer; nothing while the database is starting."""
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect() as connection:
        return {row[0] for row in connection.execute(query)}
    return set()


def _stop_processes(processes: Sequence[Process]) -> None:
    """Sends each SIGINT, and waits up to `_STOP_SECONDS` for them all."""
    for process in processes:
        if process.wait(0) is None:
            os.kill(process.pid, signal.SIGINT)  # Each stops its own children.
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        process.wait(max(0, deadline - time.monotonic()))


def _reply(answer: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(answer, text.encode(errors="replace"))
    os.close(answer)


def main(paths: ClusterPaths) -> None:
    # A descriptor that the caller's caller left open, such as a CI runner's pipe, must not be held.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    # Not `file_lock`: the cluster's Python has no filelock.
    alive = os.open(paths.alive_lock, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(alive, fcntl.LOCK_EX)
    os.setsid()
    os.umask(0o022)
    answer = os.dup(1)
    os.dup2(2, 1)
    children.adopt_orphans()
    supervisor, ready, reason = _Supervisor(paths, answer), False, "it was told to stop"
    try:
        supervisor.start()
        ready = True
        _reply(answer, "ready")
        supervisor.keep_workers_alive()
    except _Stop:
        pass
    except (UserError, OSError) as error:
        print(reason := str(error), file=sys.stderr)
    finally:
        supervisor.stop()
    if not ready:
        _reply(answer, reason)


if __name__ == "__main__":
    main(ClusterPaths(Path(sys.argv[1])))
