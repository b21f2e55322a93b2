"""Which dimensions of an operation's arrays can be divided together.

Dimensions that share a factor, as they share a letter in an einsum, are divided alike, and each
partition then runs the operation on its tiles. A dimension with no factor must be whole.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from hlokit.ir import Computation, Instruction, PadDim, WindowDim, collectives, opcodes
from hlokit.ir.nodes import takes_parameters
from hlokit.passes.support.dimensions import regroup
from hlokit.spmd.sharding import Sharding

Dims = tuple[int | None, ...]

MONOIDS = frozenset("add and maximum minimum multiply or xor".split())


@dataclass(frozen=True)
class Factors:
    operands: Sequence[Dims]
    result: Dims  # The same for each array of a tuple.
    # The factors that are reduced over: dividing one leaves each partition a partial result.
    reduced: tuple[int, ...] = ()
    # The factors that allow no padding, with the size that the count of tiles must divide.
    exact: dict[int, int] = field(default_factory=dict)

    @property
    def every(self) -> Dims:
        used = (f for dims in (*self.operands, self.result) for f in dims if f is not None)
        return tuple(range(max(used, default=-1) + 1))

    def carry(self, sharding: Sharding, source: Dims, target: Dims) -> Sharding:
        """What the sharding of an array with the factors `source` means for one with `target`."""
        usable = {
            factor: d
            for d, factor in enumerate(source)
            if factor is not None and self.exact.get(factor, 0) % sharding.tiles[d] == 0
        }
        return sharding.select([None if f is None else usable.get(f) for f in target])


def _kept(instruction: Instruction, whole: Iterable[int] = (), rank: int | None = None) -> Factors:
    """Operands and results line up, but for scalars and the dimensions in `whole`."""
    rank = next(instruction.shape.leaves()).rank if rank is None else rank
    shared = set(range(rank)) - set(whole)

    def dims(count: int) -> Dims:
        return tuple(d if d in shared else None for d in range(count))

    operands = [dims(operand.shape.rank) for operand in instruction.operands]
    return Factors(operands, dims(next(instruction.shape.leaves()).rank))


def _batched(instruction: Instruction, inner: int) -> Factors:
    return _kept(instruction, rank=instruction.operands[0].shape.rank - inner)


def _exactly(factors: Factors, instruction: Instruction) -> Factors:
    """For an operation that padding could keep from ending."""
    sizes = dict(enumerate(instruction.operands[0].shape.dims))
    return Factors(factors.operands, factors.result, exact=sizes)


def _resized(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [d for d, size in enumerate(before) if size != after[d]]


def _dynamic(instruction: Instruction) -> Factors | None:
    whole, *rest = instruction.operands
    part = instruction if instruction.opcode == "dynamic-slice" else rest.pop(0)
    if any(start.shape.dims for start in rest):
        return None
    return _kept(instruction, _resized(whole.shape.dims, part.shape.dims))


def _windowed(instruction: Instruction) -> Factors:
    return _kept(instruction, (d for d, w in enumerate(instruction.window) if w != WindowDim(1)))


def _broadcast(instruction: Instruction) -> Factors:
    sizes, result = instruction.operands[0].shape.dims, instruction.shape.dims
    pairs = zip(sizes, instruction.dimensions, strict=True)
    operand = tuple(d if size == result[d] else None for size, d in pairs)
    return Factors([operand], tuple(range(len(result))))


def _reshape(instruction: Instruction) -> Factors | None:
    old, new = instruction.operands[0].shape.dims, instruction.shape.dims
    if not instruction.shape.size or "dimensions" in instruction.attrs:
        return None
    runs = regroup(old, new)
    olds = {before[0]: factor for factor, (before, _) in enumerate(runs)}
    news = {after[0]: factor for factor, (_, after) in enumerate(runs)}
    exact = {
        factor: math.gcd(old[before[0]], new[after[0]])
        for factor, (before, after) in enumerate(runs)
        if len(before) + len(after) > 2
    }
    return Factors([_lookup(olds, len(old))], _lookup(news, len(new)), exact=exact)


def _lookup(factors: dict[int, int], rank: int) -> Dims:
    return tuple(map(factors.get, range(rank)))


def _outputs(reducer: Computation) -> list[Instruction]:
    return reducer.root.operands if reducer.root.opcode == "tuple" else [reducer.root]


def monoids(reducer: Computation) -> list[str] | None:
    """The opcode of each result, if each combines just its own two parameters with one."""
    outputs = _outputs(reducer)
    for number, output in enumerate(outputs):
        if output.opcode not in MONOIDS or not takes_parameters(
            output, number, number + len(outputs)
        ):
            return None
    return [output.opcode for output in outputs]


def _selects(reducer: Computation) -> bool:
    """Whether it only picks between its arguments, as argmax does."""
    pending, seen = list(_outputs(reducer)), set()
    while pending:
        node = pending.pop()
        if node.opcode not in ("maximum", "minimum", "parameter", "select"):
            return False
        if node not in seen:
            seen.add(node)
            pending += node.operands[-2:]
    return True


def _reduce(instruction: Instruction) -> Factors:
    reducer, count = instruction.callee, len(instruction.operands) // 2
    rank, reduced = instruction.operands[0].shape.rank, instruction.dimensions
    kept = tuple(d for d in range(rank) if d not in reduced)
    # With any other reducer, each partition's use of the initial value would show.
    if not monoids(reducer) and not _selects(reducer):
        reduced = ()
    dims = tuple(d if d in kept + reduced else None for d in range(rank))
    return Factors([dims] * count + [()] * count, kept, reduced)


def _dot(instruction: Instruction) -> Factors:
    d, (lhs, rhs) = instruction.dot_dims, (operand.shape.rank for operand in instruction.operands)
    right = {dimension: lhs + dimension for dimension in range(rhs)}
    right.update(zip(d.rhs_batch_dims, d.lhs_batch_dims, strict=True))
    right.update(zip(d.rhs_contracting_dims, d.lhs_contracting_dims, strict=True))
    result = (*d.lhs_batch_dims, *d.lhs_free(lhs), *(right[i] for i in d.rhs_free(rhs)))
    return Factors([tuple(range(lhs)), _lookup(right, rhs)], result, d.lhs_contracting_dims)


def _convolution(instruction: Instruction) -> Factors | None:
    d, rank = instruction.conv_dims, instruction.shape.rank
    if instruction.attrs.get("batch_group_count", 1) != 1:
        return None
    lhs, rhs, result = {d.input_batch: 0}, {}, {d.output_batch: 0}
    if instruction.attrs.get("feature_group_count", 1) == 1:
        rhs[d.kernel_output] = result[d.output_feature] = 1
        lhs[d.input_feature] = rhs[d.kernel_input] = 2
    operands = [_lookup(lhs, rank), _lookup(rhs, rank)]
    return Factors(operands, _lookup(result, rank), (2,) if rhs else ())


def _gather(instruction: Instruction) -> Factors:
    """A factor has the number of its dimension in the result."""
    g, rank = instruction.gather_dims, instruction.shape.rank
    operand, indices = (each.shape for each in instruction.operands)
    batch = (d for d in range(rank) if d not in g.offset_dims)
    of_indices = {d: next(batch) for d in range(indices.rank) if d != g.index_vector_dim}
    pairs = zip(g.operand_batching_dims, g.start_indices_batching_dims, strict=True)
    of_operand = {d: of_indices[paired] for d, paired in pairs}
    dropped = g.collapsed_slice_dims + g.operand_batching_dims
    sliced = [d for d in range(operand.rank) if d not in dropped]
    for d, offset in zip(sliced, g.offset_dims, strict=True):
        if g.slice_sizes[d] == operand.dims[d] and d not in g.start_index_map:
            of_operand[d] = offset
    result = {factor: factor for factor in (*of_operand.values(), *of_indices.values())}
    operands = [_lookup(of_operand, operand.rank), _lookup(of_indices, indices.rank)]
    return Factors(operands, _lookup(result, rank))


def _scatter(instruction: Instruction) -> Factors:
    """A factor has the number of its dimension in the result."""
    s, count = instruction.scatter_dims, len(instruction.operands) // 2
    operand, indices, updates = (instruction.operands[n].shape for n in (0, count, -1))
    of_indices = dict(zip(s.scatter_indices_batching_dims, s.input_batching_dims, strict=True))
    batch = (d for d in range(updates.rank) if d not in s.update_window_dims)
    places = {d: next(batch) for d in range(indices.rank) if d != s.index_vector_dim}
    of_updates = {places[d]: factor for d, factor in of_indices.items()}
    dropped = s.inserted_window_dims + s.input_batching_dims
    windows = [d for d in range(operand.rank) if d not in dropped]
    for d, window in zip(windows, s.update_window_dims, strict=True):
        if updates.dims[window] == operand.dims[d] and d not in s.scatter_dims_to_operand_dims:
            of_updates[window] = d
    result = _lookup({factor: factor for factor in of_updates.values()}, operand.rank)
    rest = [_lookup(of_indices, indices.rank)] + [_lookup(of_updates, updates.rank)] * count
    return Factors([result] * count + rest, result)


def _across_replicas(instruction: Instruction) -> Factors | None:
    simple = len(instruction.operands) == 1 and "channel_id" not in instruction.attrs
    return _kept(instruction, instruction.dimensions) if simple else None


def is_top_k(instruction: Instruction) -> bool:
    if instruction.attrs.get("custom_call_target") != "TopK":
        return instruction.opcode == "topk"
    shapes = [operand.shape for operand in instruction.operands] + [*instruction.shape.elements]
    return len(shapes) == 3 and all(s.dims and s.dims[:-1] == shapes[0].dims[:-1] for s in shapes)


_RULES: dict[str, Callable[[Instruction], Factors | None]] = {
    **dict.fromkeys(opcodes.ELEMENTWISE - {"copy"}, _kept),
    **dict.fromkeys(collectives.KINDS, _across_replicas),
    **dict.fromkeys(("concatenate", "reverse", "sort"), lambda i: _kept(i, i.dimensions)),
    **dict.fromkeys(("cholesky", "triangular-solve"), lambda i: _batched(i, 2)),
    **dict.fromkeys(("dynamic-slice", "dynamic-update-slice"), _dynamic),
    **dict.fromkeys(("reduce-window", "select-and-scatter"), _windowed),
    "bitcast-convert": lambda i: _kept(i, rank=min(i.shape.rank, i.operands[0].shape.rank)),
    "broadcast": _broadcast,
    "convolution": _convolution,
    "dot": _dot,
    "fft": lambda i: _batched(i, len(i.attrs["fft_length"])),
    "gather": _gather,
    "iota": _kept,
    "map": lambda i: _exactly(_kept(i), i),
    "pad": lambda i: _kept(i, (d for d, edges in enumerate(i.padding) if edges != PadDim(0, 0))),
    "reduce": _reduce,
    "reshape": _reshape,
    "scatter": _scatter,
    "slice": lambda i: _kept(i, _resized(i.operands[0].shape.dims, i.shape.dims)),
    "transpose": lambda i: Factors([tuple(range(i.shape.rank))], i.dimensions),
}


def factors_of(instruction: Instruction) -> Factors | None:
    """None for an operation that needs all its arrays whole."""
    if is_top_k(instruction):
        return _batched(instruction, 1)
    rule = _RULES.get(instruction.opcode)
    return rule(instruction) if rule else None
