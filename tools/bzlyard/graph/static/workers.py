"""Runs evaluation jobs in child processes, and finds out why one died.

A huge list aborts the interpreter and deep nesting overflows its stack, so no checkout's Starlark
runs in this process.
"""

import os
import select
import signal
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.findings import split_location
from bzlyard.base.process import cores
from bzlyard.graph.model import LoadError
from bzlyard.graph.static.protocol import (
    EXTERNALS,
    Fatal,
    LoadRequest,
    LoadResult,
    Progress,
    Reply,
    Request,
    Setup,
    frame,
)
from bzlyard.graph.static.spawning import PIPE_BYTES, most_evaluators, start_evaluator

_JOBS_PER_WORKER = 24
_JOBS_AHEAD = 4
_SILENCE_SECONDS = 180
_REPLIES = msgspec.msgpack.Decoder(Reply)


class _Worker:
    def __init__(self, greeting: Sequence[Request]) -> None:
        self.process = start_evaluator()
        self.jobs: deque[LoadRequest] = deque()
        self.location = ""
        self._received = bytearray()
        for request in greeting:
            self.send(request)

    def send(self, request: Request) -> None:
        if isinstance(request, LoadRequest):
            self.jobs.append(request)
        data = memoryview(frame(request))
        try:
            while data:
                data = data[os.write(self.process.stdin, data) :]
        except BrokenPipeError:
            pass  # Its output has ended too, which `receive` reports.

    def receive(self) -> list[LoadResult] | None:
        """The results that have arrived; None once the child has died."""
        chunk = os.read(self.process.stdout, PIPE_BYTES)
        if not chunk:
            return None
        self._received += chunk
        results = []
        while len(self._received) >= (end := 4 + int.from_bytes(self._received[:4])):
            reply = _REPLIES.decode(self._received[4:end])
            del self._received[:end]
            if isinstance(reply, Progress):
                self.location = reply.location
            else:
                self.location = ""
                results.append(reply)
        return results


class Workers:
    """Children start when there is work for them and stay until `close`.

    While they are silent and a core is free, this process steps through `background`.
    """

    def __init__(self, setup: Setup, background: Iterator[object]) -> None:
        self._background = background
        self._settings = setup.settings
        self._greeting: list[Request] = [setup]
        self._workers: dict[int, _Worker] = {}
        self._hurry = self._has_lost_child = False

    def broadcast(self, request: Request) -> None:
        self._greeting.append(request)
        for worker in self._workers.values():
            worker.send(request)

    @property
    def is_reusable(self) -> bool:
        """False while a job is under way, and after a death, which bears on the later jobs."""
        is_busy = any(worker.jobs for worker in self._workers.values())
        return not (is_busy or self._has_lost_child)

    def run(self, names: Sequence[str]) -> Iterator[tuple[str, LoadResult | LoadError]]:
        """Starts at once. Gives each job's result, or the error that killed its child, in any
        order; take them all before the next run."""
        waiting = deque(map(LoadRequest, names))
        self._hand_out(waiting)
        return self._collect(waiting)

    def _collect(self, waiting: deque[LoadRequest]) -> Iterator[tuple[str, LoadResult | LoadError]]:
        while waiting or any(worker.jobs for worker in self._workers.values()):
            self._hand_out(waiting)
            poller, busy = select.poll(), [d for d, worker in self._workers.items() if worker.jobs]
            for descriptor in busy:
                poller.register(descriptor, select.POLLIN)
            for _ in self._background if len(busy) < cores() else ():
                if poller.poll(0):
                    break
            ready = poller.poll(_SILENCE_SECONDS * 1000)
            if not ready:
                raise UserError(f"the Starlark evaluator was silent for {_SILENCE_SECONDS} s")
            for descriptor, _ in ready:
                worker = self._workers[descriptor]
                results = worker.receive()
                if results is None:
                    del self._workers[descriptor]
                    yield from self._handle_death(worker, waiting)
                for result in results or ():
                    job = worker.jobs.popleft()
                    died = LoadError("", "the evaluator died; the machine may be short of memory")
                    yield job.name, died if job.trace else result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.process.send_signal(signal.SIGKILL)
        while self._workers:
            self._workers.popitem()[1].process.close()

    def _start_children(self, jobs: int) -> None:
        """Starts as many children as that many jobs are worth."""
        wanted = min(most_evaluators(), 1 + jobs // _JOBS_PER_WORKER)
        while jobs and len(self._workers) < wanted:
            worker = _Worker(self._greeting)
            self._workers[worker.process.stdout] = worker

    def _hand_out(self, waiting: deque[LoadRequest]) -> None:
        self._start_children(len(waiting))
        for depth in range(_JOBS_AHEAD):
            for worker in self._workers.values():
                if waiting and len(worker.jobs) <= depth:
                    worker.send(msgspec.structs.replace(waiting.popleft(), hurry=self._hurry))

    def _handle_death(
        self, worker: _Worker, waiting: deque[LoadRequest]
    ) -> Iterator[tuple[str, LoadError]]:
        """Runs the fatal job again one statement at a time, to learn the line."""
        self._has_lost_child = True
        code = worker.process.wait(1)
        worker.process.close()
        if code is not None and code > 0:
            raise UserError("the Starlark evaluator failed; set BZLYARD_DEBUG=1 to see why")
        job = worker.jobs.popleft()
        waiting.extendleft(reversed(worker.jobs))
        if not job.trace:
            waiting.appendleft(LoadRequest(job.name, trace=True))
            return
        if code == -signal.SIGPROF:
            self._hurry = True
            cause = f"evaluation takes longer than the limit of {self._settings.seconds:g} s"
        elif code in (-signal.SIGSEGV, -signal.SIGBUS):
            cause = "an expression or a value is nested too deeply"
        else:
            cause = f"evaluation needs more than the limit of {self._settings.memory_mib} MiB"
        error = LoadError(worker.location, cause)
        path = split_location(worker.location)[0]
        if (fatal := Fatal(path, error)) not in self._greeting and (
            path.endswith(".bzl") or (path and job.name == EXTERNALS)
        ):
            self.broadcast(fatal)
            if job.name == EXTERNALS:  # What stands above that line still counts.
                waiting.appendleft(LoadRequest(job.name))
                return
        yield job.name, error
