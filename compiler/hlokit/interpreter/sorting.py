"""`sort` and `topk`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hlokit.interpreter import numerics
from hlokit.interpreter.combiners import Arrays
from hlokit.interpreter.kernels import CUSTOM_CALLS, Context, Kernel, Value, kernel
from hlokit.interpreter.reductions import packed
from hlokit.ir import Array, Computation, Instruction, Shape, dtypes, infer_shape, opcodes

Argsort = Callable[[Arrays], Array]


def _expressions(comparator: Computation) -> dict[Instruction, tuple[int, frozenset[int]]]:
    """For each instruction, a number shared by all that apply the same function to their side,
    and the sides that it reads: 0 for the left element, 1 for the right."""
    numbers: dict[Any, int] = {}
    found: dict[Instruction, tuple[int, frozenset[int]]] = {}
    for i in comparator:
        operands = [found[operand] for operand in i.operands]
        sides = frozenset[int]().union(*(operand[1] for operand in operands))
        key: Any = i
        if i.opcode == "parameter":
            key, sides = i.parameter_number // 2, frozenset([i.parameter_number % 2])
        elif i.opcode == "constant" and i.shape.is_array:
            key = (i.shape, i.literal.tobytes())
        elif i.opcode in opcodes.ELEMENTWISE or i.opcode == "bitcast-convert":
            attrs = tuple(item for item in i.attrs.items() if item[0] != "metadata")
            key = (i.opcode, i.shape, attrs, tuple(operand[0] for operand in operands))
        found[i] = (numbers.setdefault(key, len(numbers)), sides)
    return found


def _sort_keys(comparator: Computation) -> list[tuple[Instruction, bool, bool]] | None:
    """(key, descending, total order) for each level, if the comparator orders by keys."""
    expressions = _expressions(comparator)

    def tested(i: Instruction, *directions: str) -> tuple[int, bool] | None:
        """The key that `i` compares between the two sides, and whether in total order."""
        if i.opcode != "compare" or i.attrs["direction"] not in directions:
            return None
        (left, left_sides), (right, right_sides) = (expressions[o] for o in i.operands)
        mirrored = left == right and sorted(map(list, (left_sides, right_sides))) == [[0], [1]]
        return (left, i.attrs.get("type") == "TOTALORDER") if mirrored else None

    def tie_breaker(i: Instruction) -> tuple[Instruction, Instruction] | None:
        """`less` and `rest`, if `i` is `less or (equal and rest)`."""
        if i.opcode == "or":
            for less, both in (i.operands, i.operands[::-1]):
                if both.opcode == "and" and (key := tested(less, "LT", "GT")):
                    for equal, rest in (both.operands, both.operands[::-1]):
                        if tested(equal, "EQ") == key:
                            return less, rest
        return None

    tests, node = [], comparator.root
    while level := tie_breaker(node):
        tests.append(level[0])
        node = level[1]
    if not tested(node, "LT", "GT"):
        return None
    keys = []
    for test in [*tests, node]:
        key = test.operands[0]
        descending = (test.attrs["direction"] == "GT") != (1 in expressions[key][1])
        keys.append((key, descending, test.attrs.get("type") == "TOTALORDER"))
    return keys


def _ordinal(key: Array, descending: bool) -> Array:
    """Integers whose ascending order is the wanted total order of `key`."""
    key = numerics.total_order(key)
    return ~key if descending else key


def _with_positions(key: Array) -> Array | None:
    """64-bit integers that order by key and then position, which NumPy sorts with SIMD."""
    if key.itemsize > 4 or key.shape[-1] >= 2**31:
        return None
    merged = key.astype(np.int64, order="C")
    merged <<= 31
    merged |= np.arange(key.shape[-1])
    return merged


def _stable_argsort(key: Array) -> Array:
    if (merged := _with_positions(key)) is None:
        return np.argsort(key, axis=-1, kind="stable")
    merged.sort(axis=-1)
    merged &= 2**31 - 1
    return merged


def _by_keys(comparator: Computation, context: Context) -> Argsort | None:
    keys = _sort_keys(comparator)
    if keys is None or any(dtypes.is_complex(key.shape.dtype) for key, _, _ in keys):
        return None
    functions = []
    for key, _, _ in keys:
        copy = comparator.clone()
        copy.root = copy.instructions[comparator.post_order().index(key)]
        functions.append(context.vectorize(copy))

    def argsort(arrays: Arrays) -> Array:
        order = None
        for function, (key, descending, total) in zip(functions[::-1], keys[::-1], strict=True):
            values = function(*(x for x in arrays for _ in range(2)))
            if not total and dtypes.is_float(key.shape.dtype):
                values = numerics.widen(values) + 0  # The two zeros tie.
            ordinal = _ordinal(values, descending)
            if order is None:
                order = _stable_argsort(ordinal)
            else:
                step = _stable_argsort(np.take_along_axis(ordinal, order, -1))
                order = np.take_along_axis(order, step, -1)
        assert order is not None
        return order

    return argsort


def _by_network(comparator: Computation, context: Context) -> Argsort:
    """Batcher's merge exchange, made stable. Any comparator gives a permutation."""
    less = context.vectorize(comparator)

    def exchange(arrays: Arrays, order: Array, low: Array, high: Array) -> None:
        first, second = order[..., low], order[..., high]
        earlier, later = np.minimum(first, second), np.maximum(first, second)
        # Asking only whether the later element comes first leaves ties in their old order.
        swap = less(*(np.take_along_axis(x, i, -1) for x in arrays for i in (later, earlier)))
        order[..., low] = np.where(swap, later, earlier)
        order[..., high] = np.where(swap, earlier, later)

    def argsort(arrays: Arrays) -> Array:
        length = arrays[0].shape[-1]
        positions = np.arange(length)
        order = np.broadcast_to(positions, arrays[0].shape).copy()
        top = bit = 1 << (length - 1).bit_length() >> 1
        while bit:
            span, wanted, distance = top, 0, bit
            while distance:
                low = positions[: length - distance]
                low = low[low & bit == wanted]
                exchange(arrays, order, low, low + distance)
                span, wanted, distance = span >> 1, bit, span - bit
            bit >>= 1
        return order

    return argsort


@kernel("sort")
def _sort(instruction: Instruction, context: Context) -> Kernel:
    (axis,), comparator = instruction.dimensions, instruction.callee
    argsort = _by_keys(comparator, context) or _by_network(comparator, context)

    def run(*values: Array) -> Value:
        if not values[0].size:
            return packed(instruction, values)
        arrays = [x.swapaxes(axis, -1) for x in values]
        order = argsort(arrays)
        results = [np.take_along_axis(x, order, -1).swapaxes(axis, -1) for x in arrays]
        return packed(instruction, results)

    return run


def _top_k(x: Array, k: int, largest: bool) -> tuple[Array, Array]:
    """In total order; of equal elements, the first."""
    key = _ordinal(x, descending=largest)
    merged = _with_positions(key) if 0 < k < x.shape[-1] else None
    if merged is None:
        order = _stable_argsort(key)[..., :k]
    else:
        merged.partition(k - 1, axis=-1)
        order = np.sort(merged[..., :k], axis=-1) & 2**31 - 1
    return np.take_along_axis(x, order, -1), order.astype(np.int32)


@kernel("topk")
@kernel("TopK", table=CUSTOM_CALLS)
def _topk(instruction: Instruction, context: Context) -> Kernel:
    values = next(instruction.shape.leaves(), Shape("s32"))
    k, largest = (0, *values.dims)[-1], instruction.attrs.get("largest", True)
    operands = [operand.shape for operand in instruction.operands]
    if not infer_shape("topk", operands, {"k": k}).compatible(instruction.shape):
        raise instruction.error("must yield a tuple of values and s32 indices")
    return lambda x: _top_k(x, k, largest)
