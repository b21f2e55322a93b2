"""Loop kernels that read across memory: tiles of those reads pass through shared memory.

Neighbouring threads load along the input's minor dimension, and then compute and store along the
result's. Which loads need that is seen from their offsets, so it does not matter whether a
transpose, a layout or a library's operand order is the cause.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hlokit.backends.gpu.codegen.code import Code
from hlokit.backends.gpu.codegen.elemental import Elemental, Value, flat_values
from hlokit.backends.gpu.codegen.indices import Index, Indices, row_major_strides
from hlokit.backends.gpu.codegen.kernel import ceil_div, item_size, power_of_two_at_least
from hlokit.backends.gpu.program import Buffer

_THREADS = 256
_MIN_EDGE = 16  # Below this, the cache already holds what neighbouring threads share.
_SHARED_BYTES = 32 << 10

Element = Callable[[Elemental, Index], Value]  # From a position in the result, row-major.


class _Read(NamedTuple):
    """A load whose offset is linear in the result's indices."""

    buffer: Buffer
    dtype: str
    start: int
    strides: tuple[int, ...]

    def offset(self, code: Code, indices: Indices) -> Index:
        return code.offset(indices, self.strides) + self.start


class Tiling(NamedTuple):
    """`down` are the dimensions of `dims` that the reads run along, and `across` the minor ones."""

    dims: Sequence[int]
    down: range
    across: range
    reads: list[_Read]


def _linear_reads(e: Elemental, dims: Sequence[int], element: Element) -> Iterator[_Read]:
    """Emits one element into a kernel that is thrown away, to see what it loads."""
    indices = [e.code.declared(f"d{d}", size) for d, size in enumerate(dims)]
    atoms = [index.terms[0][0] for index in indices]
    element(e, e.code.flatten(indices, dims))
    for buffer, dtype, offset in dict.fromkeys(e.kernel.loads):
        factors, size = dict(offset.terms), e.kernel.assembler.sizes[buffer] // item_size(dtype)
        # A tile is loaded whole, also where a condition would have kept a load from running.
        if factors.keys() <= set(atoms) and 0 <= offset.low <= offset.high < size:
            yield _Read(buffer, dtype, offset.constant, tuple(factors.get(a, 0) for a in atoms))


def _contiguous(strides: Sequence[int], dims: Sequence[int], last: int, stop: int = 0) -> range:
    """The longest run of dimensions up to `last` that these strides walk as one."""
    first = last
    while first > stop and strides[first - 1] == strides[first] * dims[first]:
        first -= 1
    return range(first, last + 1)


def plan(e: Elemental, shape: Sequence[int], element: Element) -> Tiling | None:
    """How to tile a result that is seen as having this shape, if any read calls for it."""
    dims = [size for size in shape if size > 1]
    if len(dims) < 2 or math.prod(shape) < _MIN_EDGE**2:
        return None
    groups: dict[int, list[_Read]] = {}
    for read in _linear_reads(e, dims, element):
        steps = [abs(stride) for stride in read.strides]
        if steps[-1] > 1 and 1 in steps:
            groups.setdefault(steps.index(1), []).append(read)
    for minor, reads in sorted(groups.items(), key=lambda group: -len(group[1])):
        down = _contiguous(reads[0].strides, dims, minor)
        across = range(minor + 1, len(dims))
        if min(math.prod(dims[d] for d in run) for run in (down, across)) >= _MIN_EDGE:
            room = _SHARED_BYTES // 32**2
            while sum(item_size(read.dtype) for read in reads) > room:
                reads.pop()
            return Tiling(dims, down, across, reads)
    return None


def emit(
    e: Elemental, tiling: Tiling, targets: Sequence[tuple[Buffer, str]], element: Element
) -> None:
    """A block takes one tile, whose rows are contiguous in the result and columns in the reads."""
    code, (dims, down, across, reads) = e.code, tiling
    outer_dims = dims[: down.start]
    down_dims, across_dims = ([dims[d] for d in run] for run in (down, across))
    rows, columns = math.prod(down_dims), math.prod(across_dims)
    edge = 64 if sum(item_size(read.dtype) for read in reads) * 64**2 <= _SHARED_BYTES else 32
    height, width = (min(edge, power_of_two_at_least(size)) for size in (rows, columns))
    grid = *outer_dims, ceil_div(rows, height), ceil_div(columns, width)
    *outer, top, left = code.unflatten(code.bind("blockIdx.x", math.prod(grid)), grid)

    def within(index: Index, size: int) -> Index:
        """Threads past an edge redo its last element, which keeps every load unconditional."""
        if index.high < size:
            return index
        return code.bind(f"least<Index>({code.text(index)}, {size - 1})", size)

    def indices_at(row: Index, column: Index) -> Indices:
        return (
            *outer,
            *code.unflatten(within(top * height + row, rows), down_dims),
            *code.unflatten(within(left * width + column, columns), across_dims),
        )

    def dealt(minor: int, step: Index) -> tuple[Index, Index]:
        """A thread's place in the tile when `minor` neighbouring threads make a line."""
        line, place = code.divide(thread, minor)
        return step * (_THREADS // minor) + line, place

    def slot(read: _Read, row: Index, column: Index) -> str:
        return f"{tiles[read]}[{code.text(row * pitches[read] + column)}]"

    # Rows lie an odd number of words apart, so a column's elements are in different banks.
    pitches = {read: width + max(4 // item_size(read.dtype), 1) for read in reads}
    tiles = {read: code.name("tile") for read in reads}
    for read in reads:
        code.line(f"SHARED({read.dtype}, {tiles[read]}, {height * pitches[read]});")
    thread, steps = code.bind("threadIdx.x", _THREADS), height * width // _THREADS
    with code.loop(steps, pragma="unroll") as step:
        column, row = dealt(height, step)
        indices = indices_at(row, column)
        for read in reads:
            value = e.load(read.buffer, read.dtype, read.offset(code, indices))
            code.line(f"{slot(read, row, column)} = {value};")
    code.line("__syncthreads();")

    with code.loop(steps, pragma="unroll 4") as step:
        row, column = dealt(width, step)
        indices = indices_at(row, column)
        for read in reads:
            staged = code.let("auto", slot(read, row, column))
            code.remember((read.buffer, read.dtype, read.offset(code, indices)), staged)
        position = code.offset(indices, row_major_strides(dims))
        values = flat_values(element(e, position))
        edges = (top * height + row, rows), (left * width + column, columns)
        inside = " && ".join(f"{code.text(i)} < {size}" for i, size in edges if i.high >= size)
        for target, value in zip(targets, values, strict=True):
            store = f"{e.kernel.write(*target)}[{code.text(position)}] = {value};"
            code.line(f"if ({inside}) {store}" if inside else store)
    e.kernel.launch("transpose", math.prod(grid), _THREADS)
