"""Limits on memory, checked before anything is allocated, and on time."""

import contextlib
import math
import os
import signal
import threading
from collections.abc import Iterator

from hlokit.ir import HloError, Instruction, Module, Shape
from hlokit.ir.errors import TimeLimitError
from hlokit.ir.nodes import instructions_within

_VARIABLE = "HLOKIT_MAX_BYTES"


def max_bytes() -> int:
    """The most that one array may take: by default, the machine's memory."""
    setting = os.environ.get(_VARIABLE, "").strip()
    if not setting:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if not setting.isdecimal() or len(setting) > 19:
        raise HloError(f"{_VARIABLE} must be a number of bytes, not {setting[:40]!r}")
    return int(setting)


def _padded(instruction: Instruction) -> list[Shape]:
    """A windowed op builds its padded input, which a large stride can hide from every shape."""
    if instruction.opcode not in ("convolution", "reduce-window", "select-and-scatter"):
        return []
    shape = instruction.operands[0].shape
    dims = list(shape.dims)
    is_convolution = instruction.opcode == "convolution"
    axes = instruction.conv_dims.input_spatial if is_convolution else range(shape.rank)
    for axis, window in zip(axes, instruction.window, strict=True):
        dims[axis] = max(window.padded_size(dims[axis]), 0)
    return [shape.with_dims(dims)]


def check_sizes(module: Module) -> None:
    limit, seen = max_bytes(), set[Shape]()
    for instruction in instructions_within([module.entry]):
        for shape in {*instruction.shape.leaves(), *_padded(instruction)} - seen:
            seen.add(shape)
            if shape.byte_size > limit:
                raise instruction.error(
                    f"{shape.text(layout=False)} needs {shape.byte_size:,} bytes, over the limit "
                    f"of {limit:,}; use smaller shapes, or set {_VARIABLE}"
                )
            # NumPy cannot describe an empty array either, if its other dimensions overflow.
            if math.prod(filter(None, shape.dims)) >> 56:
                raise instruction.error(f"{shape.text(layout=False)} has too large dimensions")


@contextlib.contextmanager
def time_limit(limit: float, *, cpu: bool = False) -> Iterator[None]:
    """Raises TimeLimitError in the block after `limit` seconds, or of CPU time, unless 0."""
    if not limit or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> None:
        raise _Expired

    timer, alarm = (
        (signal.ITIMER_PROF, signal.SIGPROF) if cpu else (signal.ITIMER_REAL, signal.SIGALRM)
    )
    previous = signal.signal(alarm, expire)
    signal.setitimer(timer, limit)
    try:
        yield
    except _Expired:
        raise TimeLimitError(
            f"stopped after {limit:g} s; raise --timeout, or set it to 0"
        ) from None
    finally:
        signal.setitimer(timer, 0)
        signal.signal(alarm, previous)


class _Expired(BaseException):
    """Not an HloError, which a pass might catch and carry on from."""
