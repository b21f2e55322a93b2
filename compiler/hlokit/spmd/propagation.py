"""Gives every array a sharding, from those that are written."""

from collections import defaultdict, deque
from collections.abc import Iterator

from hlokit.ir import Instruction, opcodes
from hlokit.spmd.annotations import Annotations, is_constraint, to_local, to_whole
from hlokit.spmd.factors import Dims, Factors, factors_of
from hlokit.spmd.sharding import Sharding

_Array = tuple[Instruction, int]  # An instruction, and the number of one of its arrays.
_Link = tuple[Factors, list[tuple[_Array, Dims]]]

_NO_LIMITS = Factors((), ())


def passes_through(instruction: Instruction) -> bool:
    """Whether its value is that of its first operand."""
    if is_constraint(instruction):
        operands = instruction.operands
        return len(operands) == 1 and operands[0].shape.compatible(instruction.shape)
    return instruction.opcode in opcodes.PASS_THROUGH


def element_range(instruction: Instruction) -> slice:
    """Which of its operand's arrays a `get-tuple-element` yields."""
    before = instruction.operands[0].shape.elements[: instruction.attrs["index"]]
    start = sum(len(list(shape.leaves())) if shape.is_tuple else 1 for shape in before)
    return slice(start, start + len(list(instruction.shape.leaves())))


def propagate(annotations: Annotations, partitions: int) -> dict[Instruction, list[Sharding]]:
    """A sharding only ever gains divided dimensions, so this ends."""
    shardings: dict[Instruction, list[Sharding]] = {}
    fixed: set[_Array] = set()
    for instruction in annotations.instructions:
        leaves = list(instruction.shape.leaves())
        shardings[instruction] = [Sharding.replicated(leaf.rank, partitions) for leaf in leaves]
        manual = instruction in annotations.manual or to_local(instruction)
        written = annotations.written.get(instruction, ())
        if written and not manual:
            shardings[instruction] = annotations.shardings(
                instruction, [instruction.shape], partitions
            )
        for number in range(len(leaves)):
            if manual or (written and not written[number % len(written)].is_open):
                fixed.add((instruction, number))

    for instruction in filter(to_local, annotations.instructions):
        operands = [array for operand in instruction.operands for array in _arrays(operand)]
        shapes = [operand.shape for operand in instruction.operands]
        wanted = annotations.shardings(instruction, shapes, partitions)
        for (operand, number), sharding in zip(operands, wanted, strict=True):
            if (operand, number) not in fixed:
                shardings[operand][number] = shardings[operand][number].merged(sharding)

    links = [link for i in annotations.instructions for link in _links(i, shardings)]
    touching: dict[_Array, list[int]] = defaultdict(list)
    for index, (_, arrays) in enumerate(links):
        for array, _ in arrays:
            touching[array].append(index)
    pending, queued = deque(range(len(links))), set(range(len(links)))
    while pending:
        queued.remove(index := pending.popleft())
        for array in _spread(links[index], shardings, fixed):
            fresh = [other for other in dict.fromkeys(touching[array]) if other not in queued]
            pending.extend(fresh)
            queued.update(fresh)
    return shardings


def _spread(
    link: _Link, shardings: dict[Instruction, list[Sharding]], fixed: set[_Array]
) -> Iterator[_Array]:
    """Yields the arrays whose sharding it changes."""
    factors, arrays = link
    sources = dict.fromkeys((shardings[i][number], dims) for (i, number), dims in arrays)
    for source, source_dims in sources:
        if source.is_replicated:
            continue
        for (instruction, number), dims in arrays:
            if (instruction, number) not in fixed:
                old = shardings[instruction][number]
                new = old.merged(factors.carry(source, source_dims, dims))
                if new.tiles != old.tiles:
                    shardings[instruction][number] = new
                    yield instruction, number


def _arrays(instruction: Instruction) -> list[_Array]:
    return [(instruction, number) for number, _ in enumerate(instruction.shape.leaves())]


def _links(
    instruction: Instruction, shardings: dict[Instruction, list[Sharding]]
) -> Iterator[_Link]:
    if to_local(instruction) or to_whole(instruction):
        return
    if factors := factors_of(instruction):
        pairs = zip(instruction.operands, factors.operands, strict=True)
        arrays = [((operand, 0), dims) for operand, dims in pairs]
        yield factors, arrays + [(array, factors.result) for array in _arrays(instruction)]
    for values in _same_values(instruction):
        for same in zip(*values, strict=True):
            first, number = same[0]
            dims = tuple(range(len(shardings[first][number].tiles)))
            yield _NO_LIMITS, [(array, dims) for array in same]


def _same_values(instruction: Instruction) -> Iterator[list[list[_Array]]]:
    """The sets of values that are best sharded alike, since one becomes another."""
    opcode, operands, own = instruction.opcode, instruction.operands, _arrays(instruction)
    if passes_through(instruction):
        yield [_arrays(operands[0]), own]
    elif opcode == "tuple":
        yield [[array for operand in operands for array in _arrays(operand)], own]
    elif opcode == "get-tuple-element":
        span = element_range(instruction)
        yield [[(operands[0], number) for number in range(span.start, span.stop)], own]
    elif opcode == "while":
        body, condition = instruction.attrs["body"], instruction.attrs["condition"]
        state = [operands[0], *body.parameters, body.root, *condition.parameters, instruction]
        yield list(map(_arrays, state))
    elif opcode in ("call", "fusion"):
        for operand, parameter in zip(operands, instruction.callee.parameters, strict=True):
            yield [_arrays(operand), _arrays(parameter)]
        yield [_arrays(instruction.callee.root), own]
    elif opcode == "conditional":
        for operand, branch in zip(operands[1:], instruction.branches, strict=True):
            yield [_arrays(operand), _arrays(branch.parameters[0])]
        yield [*(_arrays(branch.root) for branch in instruction.branches), own]
