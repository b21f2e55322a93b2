"""Starts a cluster, keeps its workers alive and stops it: `python -m ...supervisor HOME`.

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
from bzlyard.rbe.daemon import children, tether
from bzlyard.rbe.daemon.certificates import write_certificates
from bzlyard.rbe.daemon.launch import worker_command
from bzlyard.rbe.daemon.layout import Home, Record

_STEP_SECONDS = 180
_STOP_SECONDS = 8
_TICK_SECONDS = 0.05
_RESTART_SECONDS = 2
_BUILDGRID = (sys.executable, "-c", "from buildgrid.server.app import cli; cli()")


class _Stop(Exception):
    """A signal asked for it, or whoever started the cluster no longer waits for it."""


class _Supervisor:
    def __init__(self, home: Home, answer: int) -> None:
        self._home, self._answer = home, answer
        self._record = Record.load(home.record)
        self._services: dict[str, Process] = {}
        self._workers: dict[str, Process] = {}
        self._started: dict[str, float] = {}
        self._stopping = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))

    def start(self) -> None:
        home, record = self._home, self._record
        record.supervisor = os.getpid()
        record.save(home.record)
        os.environ.update(home.database_environment(record))
        write_certificates(home)
        self._finish("initdb", record.create, record.account)
        self._services["postgres"] = self._spawn("postgres", record.serve, record.account)
        self._until("postgres", lambda: _column("SELECT 'up'") == {"up"})
        self._finish("migrate", [*_BUILDGRID, "migrate", "apply", "postgresql://"])
        listening = home.run / "buildgrid.pid"
        serve = [*_BUILDGRID, "server", "start", str(home.server_config), f"--pid-file={listening}"]
        self._services["buildgrid"] = self._spawn("buildgrid", serve)
        self._until("buildgrid", listening.exists)
        for pool, queue in record.pools.items():
            for number in range(1, queue.workers + 1):
                self._start_worker(f"{pool}-{number}")
        self._until("the workers", self._have_joined)
        watch = [sys.executable, "-m", "bzlyard.rbe.daemon.watchdog", str(home.folder)]
        self._services["watchdog"] = self._spawn("watchdog", watch)
        record.ready = True
        record.save(home.record)

    def keep(self) -> None:
        while True:
            self._check()
            for name, worker in list(self._workers.items()):
                if worker.wait(0) is not None:
                    self._kill_strays()
                    # Joining under its old name makes BuildGrid requeue its action at once.
                    if time.monotonic() > self._started[name] + _RESTART_SECONDS:
                        print(f"worker {name} ended with {worker.code}", file=sys.stderr)
                        self._start_worker(name)
            time.sleep(0.25)

    def stop(self) -> None:
        _end(list(self._workers.values()))
        for service in reversed(self._services.values()):
            _end([service])
        children.kill_children()
        self._home.clear()

    def _start_worker(self, name: str) -> None:
        home, record, pool = self._home, self._record, name.rpartition("-")[0]
        command = worker_command(record, home.access, pool, name, home.run / "work" / name)
        self._workers[name] = worker = self._spawn(f"worker-{name}", command)
        self._started[name], record.workers[name] = time.monotonic(), worker.pid
        record.save(home.record)

    def _have_joined(self) -> bool:
        for name, worker in self._workers.items():
            if worker.wait(0) is not None:
                hint = "; try --builtin-workers" if self._record.buildbox else ""
                raise self._failure(f"worker-{name}", f"ended before it joined{hint}")
        return _column("SELECT bot_id FROM bots").issuperset(self._workers)

    def _kill_strays(self) -> None:
        """Ends what a dead worker was running."""
        known = [*self._services.values(), *self._workers.values()]
        children.kill_children([child.pid for child in known if child.code is None])

    def _spawn(self, name: str, command: Sequence[str], account: Sequence[int] = ()) -> Process:
        argv = [sys.executable, "-S", tether.__file__, ":".join(map(str, account)), *command]
        with open(self._home.logs / f"{name}.log", "ab") as log:
            return Process(argv, stdout=log.fileno(), stderr=log.fileno())

    def _finish(self, name: str, command: Sequence[str], account: Sequence[int] = ()) -> None:
        child = self._spawn(name, command, account)
        self._until(name, lambda: child.wait(0) is not None)
        if child.code:
            raise self._failure(name, f"failed with exit code {child.code}")

    def _until(self, name: str, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _STEP_SECONDS
        listener = select.poll()
        listener.register(self._answer, select.POLLERR)
        while not done():
            self._check()
            if time.monotonic() > deadline:
                raise UserError(f"waited {_STEP_SECONDS} s for {name}; see {self._home.logs}")
            if listener.poll(_TICK_SECONDS * 1000):
                raise _Stop

    def _check(self) -> None:
        if self._stopping:
            raise _Stop
        for name, service in self._services.items():
            if service.wait(0) is not None:
                raise self._failure(name, f"ended with exit code {service.code}")

    def _failure(self, name: str, what: str) -> UserError:
        log = self._home.logs / f"{name}.log"
        lines = log.read_text(errors="replace").strip().splitlines()[-3:]
        return UserError("\n  ".join([f"{name} {what}; {log} ends:", *(x[:400] for x in lines)]))


def _column(query: str) -> set[str]:
    """The first column of the answer; nothing while the database is starting."""
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect() as connection:
        return {row[0] for row in connection.execute(query)}
    return set()


def _end(processes: Sequence[Process]) -> None:
    """Asks them to stop, and waits a while."""
    for process in processes:
        if process.wait(0) is None:
            os.kill(process.pid, signal.SIGINT)  # Each stops its own children.
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        process.wait(max(0, deadline - time.monotonic()))


def _say(answer: int, text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(answer, text.encode(errors="replace"))
    os.close(answer)


def main(home: Home) -> None:
    # A descriptor that the caller's caller left open, such as a CI runner's pipe, must not be held.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    alive = os.open(home.alive, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(alive, fcntl.LOCK_EX)
    os.setsid()
    os.umask(0o022)
    answer = os.dup(1)
    os.dup2(2, 1)
    children.adopt_orphans()
    supervisor, ready, reason = _Supervisor(home, answer), False, "it was told to stop"
    try:
        supervisor.start()
        ready = True
        _say(answer, "ready")
        supervisor.keep()
    except _Stop:
        pass
    except (UserError, OSError) as error:
        print(reason := str(error), file=sys.stderr)
    finally:
        supervisor.stop()
    if not ready:
        _say(answer, reason)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])))
