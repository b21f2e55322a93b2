"""How the dimensions of an array correspond to those of a reshape of it."""

from collections.abc import Sequence

from hlokit.ir import Instruction
from hlokit.ir.attributes import Ints


def non_unit(dims: Sequence[int]) -> list[int]:
    return [d for d, size in enumerate(dims) if size != 1]


def regroup(old: Ints, new: Ints) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of old and new dimensions that hold the same elements.

    Dimensions of size one are in no run. The array must not be empty.
    """
    runs = []
    olds, news = non_unit(old)[::-1], non_unit(new)[::-1]
    while olds:
        before, after = [olds.pop()], [news.pop()]
        left, right = old[before[0]], new[after[0]]
        while left != right:
            if left < right:
                before.append(olds.pop())
                left *= old[before[-1]]
            else:
                after.append(news.pop())
                right *= new[after[-1]]
        runs.append((before, after))
    return runs


def broadcast_mapping(broadcast: Instruction) -> Ints:
    """Where the operand's dimensions go, leaving out those of size one."""
    dimensions = broadcast.dimensions
    return tuple(dimensions[d] for d in non_unit(broadcast.operands[0].shape.dims))


def is_ascending(dimensions: Sequence[int]) -> bool:
    return list(dimensions) == sorted(dimensions)


def reshaped_broadcast(broadcast: Instruction, dims: Ints) -> Ints | None:
    """The `dimensions` that give the same elements in the shape `dims`, if there are any.

    The operand must then be reshaped to the sizes of those dimensions.
    """
    mapped = broadcast_mapping(broadcast)
    if not broadcast.shape.size or not is_ascending(mapped):
        return None
    dimensions = []
    for before, after in regroup(broadcast.shape.dims, dims):
        if all(d in mapped for d in before):
            dimensions += after
        elif any(d in mapped for d in before):
            return None
    return tuple(dimensions)


def reshaped_transpose(transpose: Instruction, dims: Ints) -> tuple[Ints, Ints] | None:
    """The operand's sizes and the permutation that give the same elements in the shape `dims`."""
    if not transpose.shape.size:
        return None
    places = {d: place for place, d in enumerate(non_unit(transpose.operands[0].shape.dims))}
    starts = []
    for before, after in regroup(transpose.shape.dims, dims):
        sources = [places[transpose.dimensions[d]] for d in before]
        if sources != list(range(sources[0], sources[0] + len(sources))):
            return None
        starts.append((sources[0], after))
    order = [d for _, after in sorted(starts) for d in after]
    order += [d for d, size in enumerate(dims) if size == 1]
    return tuple(dims[d] for d in order), tuple(map(order.index, range(len(dims))))
