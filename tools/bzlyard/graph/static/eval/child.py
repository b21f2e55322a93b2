"""The child process that evaluates Starlark under limits on time and memory."""

import contextlib
import gc
import json
import resource
import signal
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from bzlyard.graph.static.eval.externals import evaluate_externals
from bzlyard.graph.static.eval.interpreter import Interpreter
from bzlyard.graph.static.eval.package import evaluate_package
from bzlyard.graph.static.protocol import (
    EXTERNALS,
    Fatal,
    Layout,
    LoadRequest,
    LoadResult,
    Profile,
    Progress,
    Reply,
    Request,
    Setup,
    frame,
)
from bzlyard.graph.static.repositories import Repositories
from bzlyard.graph.static.tree import Tree
from bzlyard.graph.stored import encode_package


def main() -> None:
    gc.set_threshold(100_000, 50, 100)
    _speed_up_host_calls()
    requests = _requests()
    setup = next(requests)
    assert isinstance(setup, Setup)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # The machine's own limit may be lower.
        resource.setrlimit(resource.RLIMIT_AS, (setup.settings.memory_mib * 2**20,) * 2)
    interpreter = Interpreter(
        Repositories(Tree(setup.root, setup.overlay, setup.settings.stamp)), setup.settings
    )
    for request in requests:
        if isinstance(request, Layout):
            interpreter.repositories.lay_out(request)
            interpreter.forget_modules()
        elif isinstance(request, Profile):
            interpreter.change_profile(request)
        elif isinstance(request, Fatal):
            interpreter.fatal[request.path] = request.error
        elif isinstance(request, LoadRequest):
            _send(_run(interpreter, request, setup.settings.seconds))


def _speed_up_host_calls() -> None:
    """starlark-pyo3 passes every value through the `json` module, which is a tenth of a load."""
    dumps = json.dumps

    def quick_dumps(value: Any, **options: Any) -> str:
        if value is None:  # What most host functions return.
            return "null"
        return dumps(value, **options) if options else msgspec.json.encode(value).decode()

    vars(json).update(loads=msgspec.json.decode, dumps=quick_dumps)


def _run(interpreter: Interpreter, job: LoadRequest, seconds: float) -> LoadResult:
    # The interpreter stops a loop by itself. This timer kills what it cannot stop: one long call
    # of a built-in. Both count processor time, so a busy machine refuses nothing.
    share = (0.25 if job.hurry else 1.2) / (2 if job.trace else 1)
    interpreter.clock.heartbeat = partial(signal.setitimer, signal.ITIMER_PROF, seconds * share)
    interpreter.start_job((lambda where: _send(Progress(where))) if job.trace else None)
    value, bulk = (
        (evaluate_externals(interpreter), b"")
        if job.name == EXTERNALS
        else encode_package(evaluate_package(interpreter, job.name))
    )
    signal.setitimer(signal.ITIMER_PROF, 0)
    if job.trace:
        interpreter.forget_modules()  # They ran a statement at a time, with the wrong lines.
    inputs = interpreter.repositories.tree.seen
    return LoadResult(
        inputs, msgspec.Raw(msgspec.msgpack.encode(value)), bulk, not interpreter.timed_out
    )


def _requests() -> Iterator[Request]:
    decoder = msgspec.msgpack.Decoder(Request)
    while size := int.from_bytes(sys.stdin.buffer.read(4)):
        yield decoder.decode(sys.stdin.buffer.read(size))


def _send(reply: Reply) -> None:
    sys.stdout.buffer.write(frame(reply))
    sys.stdout.buffer.flush()
