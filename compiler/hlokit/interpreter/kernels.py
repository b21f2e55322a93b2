"""The table of kernels, and what a kernel may rely on.

A maker runs once for an instruction and does all that needs no data. The kernel that it
returns takes the operands' values: arrays in logical order, whatever the layout, or tuples.
A kernel may return a view, and must not write to an operand unless `is_exclusive` allows it.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from hlokit.ir import Computation, Instruction

Value = Any
Runner = Callable[[list[Value]], Value]


@dataclass(frozen=True, slots=True)
class Consuming:
    """A kernel that takes its operands as a list, which it may empty to let go of them."""

    run: Runner


Kernel = Callable[..., Value] | Consuming


class Context(Protocol):
    def compile(self, computation: Computation) -> Runner:
        """A function from a list of arguments, which it empties, to the result."""

    def vectorize(self, computation: Computation) -> Callable[..., Value]:
        """The scalar computation as a function of arrays that broadcast against each other."""


Maker = Callable[[Instruction, Context], Kernel]
# Gives what to run in place of an instruction's kernel, which may be that kernel itself.
Adapter = Callable[[Instruction, Callable[..., Value], Context], Callable[..., Value]]

KERNELS: dict[str, Maker] = {}  # By opcode.
CUSTOM_CALLS: dict[str, Maker] = {}  # By target.


def kernel(*names: str, table: dict[str, Maker] = KERNELS) -> Callable[[Maker], Maker]:
    def register(maker: Maker) -> Maker:
        table.update(dict.fromkeys(names, maker))
        return maker

    return register


def as_function(made: Kernel) -> Callable[..., Value]:
    """The kernel as a plain function of its operands."""
    if isinstance(made, Consuming):
        return lambda *values: made.run(list(values))
    return made


def _references(values: list[Value], index: int) -> int:
    return sys.getrefcount(values[index])


_ONLY_THE_LIST = _references([object()], 0)


def is_exclusive(values: list[Value], index: int) -> bool:
    """Whether nothing but this list can see the array's memory, so that it may be overwritten.

    A view holds a reference to its base, so reference counts tell. NumPy elides its own
    temporaries on the same evidence.
    """
    if _references(values, index) != _ONLY_THE_LIST:
        return False
    flags = values[index].flags
    if not flags.writeable or flags.owndata:
        return bool(flags.writeable)
    bases = [values[index].base]
    return (
        flags.c_contiguous
        and type(bases[0]) is type(values[index])
        and bases[0].flags.owndata
        and _references(bases, 0) == _ONLY_THE_LIST + 1
    )
