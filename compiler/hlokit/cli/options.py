"""The arguments that several commands share."""

import argparse
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

from hlokit.ir import HloError, Module, read_module, verify
from hlokit.ir.text.parser import parse_stream


def add_module(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="HLO text; - is standard input")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--flag",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set a flag of the passes, after those in $HLOKIT_FLAGS",
    )


def verified_module(args: argparse.Namespace) -> Module:
    if args.file == "-":
        module = parse_stream(sys.stdin.buffer, "<stdin>")
    else:
        module = read_module(args.file)
    verify(module)
    return module


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) < 1e9:
        raise ValueError(text)
    return value


@contextlib.contextmanager
def time_limit(limit: float) -> Iterator[None]:
    """Raises HloError in the block after `limit` seconds, unless that is zero."""
    if not limit or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise _Expired

    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    except _Expired:
        raise HloError(f"stopped after {limit:g} s; raise --timeout, or set it to 0") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class _Expired(BaseException):
    """Not an HloError, which a pass might catch and carry on from."""
