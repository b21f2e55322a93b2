"""Spreads work over copies of this process, which already hold the graph and the index."""

import contextlib
import gc
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import msgspec

from bzlyard.base import process

T = TypeVar("T")

_MAX_PROCESSES = 8
_ITEMS_PER_PROCESS = 16
_TICKETS = 256


def map_forked(work: Callable[[str], T], items: Sequence[str], kind: type[T]) -> dict[str, T]:
    """Put the heaviest items first. What a child fails to deliver is done here, errors included."""
    count = min(process.cores(), _MAX_PROCESSES, len(items) // _ITEMS_PER_PROCESS)
    # Each byte in this pipe stands for some items, and goes to the process that is free first.
    tickets, issuer = os.pipe()
    os.write(issuer, bytes(range(_TICKETS)))
    os.close(issuer)

    def share() -> dict[str, T]:
        return {item: work(item) for ticket in _take(tickets) for item in items[ticket::_TICKETS]}

    children: dict[int, int] = {}
    gc.freeze()  # A collection would write to every object, and so copy every page.
    try:
        with contextlib.suppress(OSError):
            for _ in range(count - 1):
                children |= _start(share)
        results = share()
        for reader in children.values():
            with (
                open(reader, "rb", closefd=False) as pipe,
                contextlib.suppress(msgspec.DecodeError),
            ):
                encoded = msgspec.msgpack.decode(pipe.read(), type=dict[str, msgspec.Raw])
                results |= {k: msgspec.msgpack.decode(v, type=kind) for k, v in encoded.items()}
    finally:
        gc.unfreeze()
        os.close(tickets)
        for pid, reader in children.items():
            os.close(reader)
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return {item: results[item] if item in results else work(item) for item in items}


def _take(tickets: int) -> Iterator[int]:
    while ticket := os.read(tickets, 1):
        yield ticket[0]


def _start(work: Callable[[], object]) -> dict[int, int]:
    """The child and the pipe from it, if there can be one."""
    reader, writer = os.pipe()
    if (pid := process.clone()) == 0:
        try:
            os.close(reader)
            with open(writer, "wb") as pipe:
                pipe.write(msgspec.msgpack.encode(work()))
        finally:
            os._exit(0)
    os.close(writer)
    if pid is None:
        os.close(reader)
        return {}
    return {pid: reader}
