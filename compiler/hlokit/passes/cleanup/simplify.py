"""Local rewrites that change no bit of any result but a NaN's payload."""

from hlokit.ir import Computation, Instruction, Module
from hlokit.passes.cleanup import simplify_arithmetic, simplify_shapes
from hlokit.passes.flags import Flags
from hlokit.passes.support.rewriting import is_plain, replace, rewrite_each, unfused_computations

# A rule gives an instruction of the same value, or None. The first rule that applies is taken.
_TABLE = (*simplify_shapes.RULES, *simplify_arithmetic.RULES)
_RULES = {
    opcode: [rule for others, rule in _TABLE if opcode in others]
    for opcodes, _ in _TABLE
    for opcode in opcodes
}


def run(module: Module, flags: Flags) -> bool:
    return rewrite_each(unfused_computations(module), _simplify)


def _rewrite(instruction: Instruction) -> Instruction | None:
    if is_plain(instruction):
        for rule in _RULES.get(instruction.opcode, ()):
            if (new := rule(instruction)) is not None:
                return new
    return None


def _simplify(computation: Computation) -> bool:
    changed = False
    done: set[Instruction] = set()
    pending = computation.post_order()[::-1]
    while pending:
        instruction = pending.pop()
        if instruction in done or instruction.parent is None:
            continue
        # A rule may have added operands, which go first.
        if fresh := [operand for operand in instruction.operands if operand not in done]:
            pending += [instruction, *fresh]
        elif (new := _rewrite(instruction)) is not None:
            replace(instruction, new)
            pending.append(new)
            changed = True
        else:
            done.add(instruction)
    return changed
