"""Names the first instruction at which an opponent diverges from the reference."""

import bisect
from collections.abc import Sequence

from hlokit.interpreter.kernels import Value
from hlokit.ir import Array, Builder, Computation, Instruction, Module, Shape, opcodes
from hlokit.ir.nodes import post_order
from hlokit.judge.compare import fault_on
from hlokit.judge.envelope import Envelope
from hlokit.judge.inputs import Inputs
from hlokit.judge.opponents import Opponent, reference
from hlokit.passes import run_passes
from hlokit.runtime.program import array_shapes, flatten, unflatten


def live_instructions(computation: Computation) -> list[Instruction]:
    """Those that the root needs, in the order of the text."""
    live = set(post_order([computation.root], lambda i: i.operands))
    return [instruction for instruction in computation if instruction in live]


def yielding(module: Module, values: Sequence[Instruction]) -> Module:
    """A module that returns these instructions of the entry, as a tuple if there are several."""
    entry = module.entry.clone()
    copies = dict(zip(module.entry.post_order(), entry.instructions, strict=True))
    results = [copies[value] for value in values]
    entry.root = results[0] if len(results) == 1 else Builder(entry).tuple(*results)
    cut = Module(module.name, entry).clone()
    cut.preamble = module.preamble
    run_passes(cut, ["dce"])
    return cut


def values_of(
    module: Module, instructions: Sequence[Instruction], arrays: Sequence[Array]
) -> dict[Instruction, Value]:
    """What the reference computes for these instructions of the entry."""
    results = iter(reference(yielding(module, instructions))(*arrays))
    return {instruction: unflatten(instruction.shape, results) for instruction in instructions}


def first_divergence(
    module: Module, opponent: Opponent, inputs: Inputs, timeout: float
) -> Instruction:
    """For a module that shows a fault on `inputs`: the instruction whose addition brings it.

    The program is cut after an instruction, and returns only the values that cross the cut, so
    that the opponent still fuses and rewrites what lies before it.
    """
    order = live_instructions(module.entry)
    places = {instruction: place for place, instruction in enumerate(order)}
    last_use = {operand: places[user] for user in order for operand in user.operands}

    def diverges(place: int) -> bool:
        crossing = [i for i in order[: place + 1] if last_use.get(i, 0) > place]
        computed = [i for i in crossing if i.opcode != "parameter" and array_shapes([i.shape])]
        cut = yielding(module, computed)
        return bool(computed) and fault_on(cut, opponent, inputs, timeout) is not None

    found = order[bisect.bisect_left(range(len(order) - 1), True, key=diverges)]
    return _within(module, found, opponent, inputs, timeout) or found


def _within(
    module: Module, caller: Instruction, opponent: Opponent, inputs: Inputs, timeout: float
) -> Instruction | None:
    """The divergence inside a call, a fusion, a branch or a loop's first trip."""
    if caller.opcode not in ("call", "conditional", "fusion", "while"):
        return None
    values = values_of(module, caller.operands, inputs.arrays)
    if caller.opcode == "conditional":
        calls = [(c, [o]) for c, o in zip(caller.branches, caller.operands[1:], strict=True)]
    else:
        calls = [(caller.attrs.get("body") or caller.callee, caller.operands)]
    for callee, operands in calls:
        arrays = [x for operand in operands for x in flatten(operand.shape, values[operand])]
        inner, arguments = Module(module.name, callee), Inputs(inputs.kind, arrays)
        if fault_on(inner, opponent, arguments, timeout):
            return first_divergence(inner, opponent, arguments, timeout)
    return None


def first_divergent_pair(a: Module, b: Module, inputs: Inputs) -> tuple[Instruction, Instruction]:
    """For two modules that differ on `inputs`: corresponding instructions whose operands agree.

    Instructions correspond if they stand in the same place below a pair that does, or else if
    they have the same name.
    """
    a, b = a.clone(), b.clone()
    for module in (a, b):
        run_passes(module, ["inline"])
    orders = live_instructions(a.entry), live_instructions(b.entry)
    pairs = _corresponding(*orders)
    values = values_of(a, orders[0], inputs.arrays) | values_of(b, orders[1], inputs.arrays)
    expected, actual = (
        [x for i in side for x in flatten(i.shape, values[i])] for side in zip(*pairs, strict=True)
    )
    envelope = Envelope(yielding(a, [first for first, _ in pairs]))
    owners = [pair for pair in pairs for _ in array_shapes([pair[0].shape])]
    differing = {owners[m.result] for m in envelope.assess(inputs.arrays, expected, actual)[0]}
    return next((pair for pair in pairs if pair in differing), pairs[-1])


def _corresponding(
    first: Sequence[Instruction], second: Sequence[Instruction]
) -> list[tuple[Instruction, Instruction]]:
    def flat(instruction: Instruction) -> list[Shape]:
        return [Shape(s.dtype, s.dims) for s in array_shapes([instruction.shape])]

    def kinds(instruction: Instruction) -> list[tuple[str, int]]:
        return [(operand.opcode, operand.parameter_number) for operand in instruction.operands]

    partners = {first[-1]: second[-1]}
    named = {instruction.name: instruction for instruction in second}
    for own in reversed(first):
        namesake = named.get(own.name)
        if own not in partners and namesake and namesake.opcode == own.opcode:
            partners[own] = namesake
        other = partners.get(own)
        if other is None or other.opcode != own.opcode or len(other.operands) != len(own.operands):
            continue
        operands = other.operands
        names = [operand.name for operand in own.operands]
        swapped = kinds(own) != kinds(other) or names == [o.name for o in operands[::-1]]
        if own.opcode in opcodes.COMMUTATIVE and swapped and kinds(own) == kinds(other)[::-1]:
            operands = operands[::-1]
        for operand, partner in zip(own.operands, operands, strict=True):
            if operand.opcode != "parameter" and partner.opcode != "parameter":
                partners.setdefault(operand, partner)
    return [(i, partners[i]) for i in first if i in partners and flat(i) == flat(partners[i])]
