"""Common subexpression elimination."""

from collections.abc import Hashable

from hlokit.ir import Computation, Instruction, Module, opcodes
from hlokit.passes.flags import Flags
from hlokit.passes.support.equality import operation_key
from hlokit.passes.support.rewriting import Effects, replace, rewrite_each, unfused_computations

# Not maximum and minimum: which of two zeros they return may depend on the order.
_COMMUTATIVE = frozenset(["add", "and", "multiply", "or", "xor"])
# These exist to keep values apart.
_BARRIERS = opcodes.BARRIERS | {"after-all"}


def run(module: Module, flags: Flags) -> bool:
    effects = Effects()
    return rewrite_each(unfused_computations(module), lambda c: _merge(c, effects))


def _merge(computation: Computation, effects: Effects) -> bool:
    size = len(computation)
    seen: dict[Hashable, Instruction] = {}
    for instruction in computation:
        if instruction.opcode in _BARRIERS or instruction in effects:
            continue
        collect = frozenset if instruction.opcode in _COMMUTATIVE else tuple
        key = operation_key(instruction), collect(instruction.operands)
        if (first := seen.setdefault(key, instruction)) is not instruction:
            replace(instruction, first)
    return len(computation) < size
