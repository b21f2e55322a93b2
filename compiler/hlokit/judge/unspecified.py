"""What HLO leaves open, and how to run an instruction with another of the allowed choices."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hlokit.interpreter import combiners, numerics
from hlokit.interpreter.kernels import KERNELS, Context, Value, as_function
from hlokit.interpreter.reductions import packed
from hlokit.interpreter.windows import windows
from hlokit.ir import Array, Instruction, dtypes, opcodes
from hlokit.judge.rounding import Dice, Function, declared_type, finite_size, leaves, limits

RANDOM = "random or uninitialised values"

_MAX_WINDOW_ELEMENTS = 1 << 24
_MAX_IN_ORDER = 1 << 11
_SUMS = frozenset(
    """batch-norm-grad batch-norm-inference batch-norm-training cholesky convolution dot fft
    triangular-solve""".split()
)
_COMPUTES = (
    opcodes.UNARY | opcodes.BINARY | _SUMS | {"clamp", "convert", "reduce", "reduce-window", "scan"}
) | {"custom-call", "scatter", "select-and-scatter"}


class Freedom(NamedTuple):
    reason: str
    applies: Callable[[Instruction], bool]
    # Gives the instruction's kernel with another choice made, from its usual kernel.
    vary: Callable[[Instruction, Function, Context, Dice], Function]
    only_relaxed: bool = False  # Only a compiler that departs from IEEE 754 has it, as XLA does.
    is_rounding: bool = False  # It belongs to floating-point arithmetic, and is not reported.


def bits_differ(a: Array, b: Array) -> Array:
    """Where two arrays hold different values. The two zeros differ, and all NaNs are alike."""
    a, b = numerics.widen(np.asarray(a)), numerics.widen(np.asarray(b))
    if a.dtype.kind == "c":
        return np.asarray(bits_differ(a.real, b.real) | bits_differ(a.imag, b.imag))
    if a.dtype.kind != "f":
        return np.asarray(a != b)
    return np.asarray(((a != b) | (np.signbit(a) != np.signbit(b))) & ((a == a) | (b == b)))


def _garbage(x: Array, dice: Dice) -> Array:
    """Arbitrary values, each unlike the one in its place."""
    if x.dtype == bool:
        return np.asarray(~x)
    other = np.asarray(dice.rng.integers(-100, 100, x.shape)).astype(x.dtype)
    if x.dtype.kind in "fc":  # Only a NaN shows through a product with zero.
        other = np.where(dice.rng.random(x.shape) < 0.5, np.nan, other).astype(x.dtype)
    return np.where(other == x, (numerics.widen(x) + 1).astype(x.dtype), other)


def _each_result(run: Function, change: Callable[[Array], Array]) -> Function:
    def function(*values: Value) -> Value:
        value = run(*values)
        results = [change(x) for x in leaves(value)]
        return tuple(results) if isinstance(value, tuple) else results[0]

    return function


def _target(instruction: Instruction) -> str:
    return str(instruction.attrs.get("custom_call_target", ""))


def _has_floats(instruction: Instruction) -> bool:
    shapes = [instruction.shape, *(operand.shape for operand in instruction.operands)]
    return any(leaf.dtype[0] in "fbc" for shape in shapes for leaf in shape.leaves())


def _computes_floats(instruction: Instruction) -> bool:
    return instruction.opcode in _COMPUTES and _has_floats(instruction)


def _tie_groups(less: Function, rows: Sequence[Array]) -> tuple[Array, Array]:
    """For sorted rows: each element's rank, ties sharing one; and which rows have no order."""

    def before(i: Array, j: Array) -> Array:
        return np.asarray(less(*(x[:, index] for x in rows for index in (i, j))))

    places = np.arange(rows[0].shape[1])
    ranks = np.cumsum(before(np.maximum(places - 1, 0), places), 1)
    broken = np.zeros(len(ranks), bool)
    count = len(places)
    for shift in {*range(min(count, 32)), *(1 << n for n in range(count.bit_length())), count - 1}:
        others = np.roll(places, shift)
        for i, j in ((places, others), (others, places)):
            broken |= (before(i, j) != (ranks[:, i] < ranks[:, j])).any(1)
    return ranks, broken


def _another_of_group(x: Array, groups: Array, dice: Dice) -> Array:
    """For each element, a member of its run in `groups` with another value, if there is one."""
    flat, places = x.reshape(-1), np.arange(x.size)
    starts = np.ones(x.shape, bool)
    starts[:, 1:] = groups[:, 1:] != groups[:, :-1]
    firsts, numbers = np.flatnonzero(starts), np.cumsum(starts) - 1
    unlike_first = bits_differ(flat, flat[firsts][numbers])
    unlike = np.maximum.reduceat(np.where(unlike_first, places, firsts[numbers]), firsts)
    certain = np.where(unlike_first, firsts[numbers], unlike[numbers])
    drawn = firsts[numbers] + dice.rng.integers(np.bincount(numbers)[numbers])
    chosen = np.where(bits_differ(flat, flat[drawn]), drawn, certain)
    return np.asarray(flat[chosen]).reshape(x.shape)


def _resorted(*, ties: bool) -> Callable[[Instruction, Function, Context, Dice], Function]:
    """Exchanges the ties; or else spoils each row on which the comparator is no order."""

    def vary(sort: Instruction, run: Function, context: Context, dice: Dice) -> Function:
        (axis,), less = sort.dimensions, context.vectorize(sort.callee)

        def function(*values: Array) -> Value:
            moved = [x.swapaxes(axis, -1) for x in leaves(run(*values))]
            if not moved[0].size or moved[0].shape[-1] == 1:
                return run(*values)
            rows = [x.reshape(-1, x.shape[-1]) for x in moved]
            ranks, broken = _tie_groups(less, rows)
            if ties:
                rows = [
                    np.where(broken[:, None], x, _another_of_group(x, ranks, dice)) for x in rows
                ]
            else:
                rows = [np.where(broken[:, None], _garbage(x, dice), x) for x in rows]
            return packed(sort, [x.reshape(moved[0].shape).swapaxes(axis, -1) for x in rows])

        return function

    return vary


def _regrouped(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    """Combines the elements in a random order: one by one, or in groups that each start anew."""
    count, dims = len(op.operands) // 2, next(op.shape.leaves()).dims
    combine = combiners.combiner(op.callee, context)
    length = math.prod(w.size for w in op.window)
    axes = sorted(op.dimensions)
    if op.opcode == "reduce":
        length = math.prod(op.operands[0].shape.dims[d] for d in axes)

    def rows_of(x: Array, init: Array) -> Array:
        if op.opcode == "reduce":
            return np.moveaxis(x, axes, range(len(axes))).reshape(length, *dims)
        return np.moveaxis(windows(x, init, op.window).reshape(*dims, length), -1, 0)

    def function(*values: Array) -> Value:
        inits = [np.broadcast_to(init, dims) for init in values[count:]]
        if length == 1 and dice.turn % 2:  # A lone element need not meet the identity at all.
            lone = zip(values[:count], values[count:], strict=True)
            return packed(op, [rows_of(x, init)[0, ...] for x, init in lone])
        too_large = op.opcode != "reduce" and length * math.prod(dims) > _MAX_WINDOW_ELEMENTS
        if combiners.ufunc_of(op.callee.root) or too_large or not values[0].size or 0 in dims:
            repeated: Sequence[Array] = inits
            for _ in range(dice.rng.integers(length.bit_length() + 1)):
                repeated = combine(repeated, repeated)
            return packed(op, combine(repeated, leaves(run(*values))))
        order = np.arange(length) if dice.turn % 6 == 0 else dice.rng.permutation(length)
        rows = [rows_of(x, init)[order] for x, init in zip(values, values[count:], strict=False)]
        in_order = dice.turn % 2 == 0
        cut = max(length - _MAX_IN_ORDER, 0) if in_order else int(dice.rng.integers(length + 1))
        first = combiners.fold(combine, inits, [x[:cut] for x in rows])
        if not in_order:
            second = combiners.fold(combine, inits, [x[cut:] for x in rows])
            return packed(op, combine(first, second))
        for place in range(cut, length):
            first = combine(first, [x[place, ...] for x in rows])
        return packed(op, first)

    return function


def _scanned_in_order(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    sequential = op.clone(())
    sequential.operands = op.operands
    del sequential.attrs["is_associative"]
    return as_function(KERNELS["scan"](sequential, context))


def _scattered_otherwise(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    dims, count = op.scatter_dims, len(op.operands) // 2
    index_axes = [d for d in range(op.operands[count].shape.rank) if d != dims.index_vector_dim]
    rank = op.operands[-1].shape.rank
    update_axes = [d for d in range(rank) if d not in dims.update_window_dims]

    def function(*values: Array) -> Value:
        indices, updates = values[count], values[count + 1 :]
        backwards = dice.rng.random() < 0.4
        for axis, update_axis in zip(index_axes, update_axes, strict=True):
            if axis not in dims.scatter_indices_batching_dims:
                size = indices.shape[axis]
                order = np.arange(size)[::-1] if backwards else dice.rng.permutation(size)
                indices = indices.take(order, axis)
                updates = tuple(x.take(order, update_axis) for x in updates)
        return run(*values[:count], indices, *updates)

    return function


def _not_unique(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    dims, place = op.scatter_dims, len(op.operands) // 2

    def function(*values: Array) -> Value:
        indices, batching = numerics.widen(values[place]), dims.scatter_indices_batching_dims
        indices = indices[..., None] if dims.index_vector_dim == indices.ndim else indices
        moved = np.moveaxis(
            indices, (*batching, dims.index_vector_dim), (*range(len(batching)), -1)
        )
        batches = [moved[i] for i in np.ndindex(moved.shape[: len(batching)]) if moved.size]
        vectors = [batch.reshape(-1, batch.shape[-1]) for batch in batches]
        repeats = any(len(np.unique(rows, axis=0)) < len(rows) for rows in vectors)
        return (_arbitrary(op, run, context, dice) if repeats else run)(*values)

    return function


def _padded_with_zeros(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    """A back end may multiply the padding, which makes NaN of a weight that is not finite."""

    def function(x: Array, weights: Array) -> Value:
        result = run(x, weights)
        if np.isfinite(weights).all():
            return result
        marks = np.where(np.isfinite(weights), 0, 1).astype(weights.dtype)
        met = run(np.ones_like(x), marks)
        d = op.conv_dims
        total = marks.sum((d.kernel_input, *d.kernel_spatial))
        total = np.expand_dims(total, (d.output_batch, *d.output_spatial))
        return np.where(met != total, np.nan, result)

    return function


def _arbitrary(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    return _each_result(run, lambda x: _garbage(x, dice))


def _is_arbitrary(op: Instruction) -> bool:
    if op.opcode == "rng-bit-generator":
        return op.attrs.get("algorithm") not in ("rng_philox", "rng_three_fry")
    return op.opcode == "rng" or _target(op) == "AllocateBuffer"


def is_factorization(op: Instruction) -> bool:
    return op.opcode in ("cholesky", "fft", "triangular-solve") or _target(op).startswith("lapack_")


def _failed(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    """Once a value is not finite, which others it spoils depends on the algorithm."""

    def function(*values: Array) -> Value:
        value = run(*values)
        arrays = [x for x in (*values, *leaves(value)) if x.dtype.kind in "fc"]
        top = float(limits(declared_type(op)).max) ** 0.5
        fails = not all((np.abs(x) < top).all() for x in arrays)
        if _target(op) and isinstance(value, tuple) and value[-1].dtype.kind == "i":
            fails |= value[-1].ndim == values[0].ndim - 2 and bool(value[-1].any())
        return _each_result(lambda: value, lambda x: _garbage(x, dice))() if fails else value

    return function


def _other_triangle(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    lower = op.attrs.get("lower", False) or "uplo = 76" in op.attrs.get("backend_config", "")

    def change(x: Array) -> Array:
        if x.dtype.kind not in "fc":
            return x
        factor = np.tri(x.shape[-1], dtype=bool)
        return np.where(factor if lower else factor.T, x, _garbage(x, dice))

    return _each_result(run, change)


def _negated_vectors(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    routine = _target(op)[len("lapack_s") : -len("_ffi")]
    vectors = {"gesdd": (2, 3), "gesvd": (2, 3), "heevd": (0,), "syevd": (0,)}.get(routine)

    def function(*values: Array) -> Value:
        results = run(*values)
        if vectors is None:  # Not even the order of a general matrix's eigenvalues is fixed.
            return (*(_garbage(x, dice) for x in results[:-1]), results[-1])
        return tuple(-x if i in vectors else x for i, x in enumerate(results))

    return function


def _parts(change: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """`change` for real arrays, extended to the parts of complex ones and to no other type."""

    def apply(x: Array) -> Array:
        if x.dtype.kind == "c":
            return numerics.complex_of(change(x.real), change(x.imag))
        return change(x) if x.dtype.kind == "f" else x

    return apply


def _negating(chosen: Callable[[Array], Array]) -> Callable[..., Function]:
    def vary(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
        def change(x: Array) -> Array:
            return np.where(chosen(x) & (dice.rng.random(x.shape) < 0.7), -x, x)

        return _each_result(run, _parts(change))

    return vary


def _least_normal(instruction: Instruction) -> float:
    """Narrower types are computed in f32, so only its subnormal numbers are flushed."""
    is_double = declared_type(instruction) in ("f64", "c128")
    return float(limits("f64" if is_double else "f32").smallest_normal)


def _sorted_as_zeros(sort: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    """A comparator that flushes subnormal numbers finds them tied with the zeros."""

    def function(*values: Array) -> Value:
        results = leaves(run(*values))
        tied = np.zeros(results[0].shape, bool)
        for x, operand in zip(results, sort.operands, strict=True):
            if x.dtype.kind == "f":
                small = np.abs(x) < _least_normal(operand)
                tied |= small & (small & (x != 0)).any(sort.dimensions, keepdims=True)
        return packed(sort, [np.where(tied, _garbage(x, dice), x) for x in results])

    return function


def _flushed(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    # A sum's terms are flushed too, which shows in a result that is not much larger than they.
    reach = 2.0**24 if op.opcode in _SUMS else 2 if op.opcode in ("add", "subtract") else 1

    def flush(x: Array, instruction: Instruction) -> Array:
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "fc" or dice.rng.random() < 0.3:
            return x
        tiny = _least_normal(instruction) * (reach if instruction is op else 1)
        return _parts(lambda part: np.where(np.abs(part) < tiny, part * 0, part))(x)

    def function(*values: Array) -> Value:
        return run(*map(flush, values, op.operands))

    return _each_result(function, lambda x: flush(x, op))


def _undoes_exponential(op: Instruction) -> bool:
    """XLA makes x of log(exp(x)), exp(x - y) of exp(x) / exp(y), and so on."""
    grown = [operand.opcode in ("exponential", "power") for operand in op.operands]
    if op.opcode in ("divide", "multiply"):
        return all(grown) and _has_floats(op)
    return op.opcode in ("log", "power") and grown[0] and _has_floats(op)


def _never_overflowed(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    def function(*values: Array) -> Value:
        result = np.asarray(run(*values))
        ends = np.logical_or.reduce([(x == 0) | np.isinf(x) for x in np.broadcast_arrays(*values)])
        return np.where(ends, _garbage(result, dice), result)

    return function


def _constant_terms(op: Instruction) -> list[Array]:
    """The two constants of (x + a) + b, which XLA makes x + (a + b); otherwise none."""

    def literals(of: Instruction) -> list[Array]:
        sources = (o.operands[0] if o.opcode == "broadcast" else o for o in of.operands)
        is_sum = of.opcode in ("add", "subtract") and _has_floats(of)
        return [np.asarray(o.literal) for o in sources if is_sum and o.opcode == "constant"]

    outer, inner = literals(op), [x for operand in op.operands for x in literals(operand)]
    return [*outer, *inner] if outer and inner else []


def _constants_added_first(
    op: Instruction, run: Function, context: Context, dice: Dice
) -> Function:
    sizes = (finite_size(x).real for x in _constant_terms(op))
    total = sum(x if x.shape == op.shape.dims else x.max(initial=0) for x in sizes)
    error = total * float(limits(declared_type(op)).eps) / 2
    return _each_result(run, lambda x: x + error * dice.rng.uniform(-1, 1, x.shape))


def _complex_limits(op: Instruction, run: Function, context: Context, dice: Dice) -> Function:
    """Formulas for complex functions square their operands, and each treats infinities its way."""
    dtype = declared_type(op.operands[0])
    top, tiny = float(limits(dtype).max) ** 0.5 / 4, float(limits(dtype).smallest_normal) ** 0.5

    def function(*values: Array) -> Value:
        result = np.asarray(run(*values))
        edge = values[0] == 0 if op.opcode == "power" else np.zeros(result.shape, bool)
        for x in (*values, result):
            beyond = ~(np.abs(x) < top) | ((x != 0) & (np.abs(x) < tiny))
            edge = edge | (beyond if x.shape == result.shape else beyond.any())
        return np.where(edge, _garbage(result, dice), result)

    return function


def _is_complex_function(op: Instruction) -> bool:
    exact = ("add", "compare", "convert", "imag", "negate", "real", "subtract")
    arithmetic = op.opcode in opcodes.UNARY | opcodes.BINARY | {"convolution", "dot", "reduce"}
    arithmetic &= op.opcode not in exact and op.shape.is_array
    return arithmetic and dtypes.is_complex(op.operands[0].shape.dtype)


FREEDOMS = (
    Freedom(
        "the order of ties in a sort that is not stable",
        lambda op: op.opcode == "sort" and not op.attrs.get("is_stable"),
        _resorted(ties=True),
    ),
    Freedom(
        "a comparator that is not a strict weak order on these values",
        lambda op: op.opcode == "sort",
        _resorted(ties=False),
    ),
    Freedom(
        "a reducer that is not associative and commutative, or does not start from its identity",
        lambda op: op.opcode in ("reduce", "reduce-window"),
        _regrouped,
    ),
    Freedom(
        "a scan that is marked as associative and is not",
        lambda op: bool(op.attrs.get("is_associative")) and "tile_size" not in op.attrs,
        _scanned_in_order,
    ),
    Freedom(
        "the order in which a scatter applies updates to one element",
        lambda op: op.opcode == "scatter",
        _scattered_otherwise,
    ),
    Freedom(
        "a scatter whose indices repeat, though it has unique_indices=true",
        lambda op: bool(op.attrs.get("unique_indices")),
        _not_unique,
    ),
    Freedom(
        "whether a convolution's padding meets a weight that is not finite",
        lambda op: op.opcode == "convolution" and op.shape.dtype[0] in "fbc",
        _padded_with_zeros,
    ),
    Freedom(
        "where a product of floats becomes the integer that it yields",
        lambda op: op.opcode in _SUMS and dtypes.is_integer(op.shape.dtype) and _has_floats(op),
        _arbitrary,
    ),
    Freedom(RANDOM, _is_arbitrary, _arbitrary),
    # This comes before the next two, whose arbitrary values it would take for a failure.
    Freedom("linear algebra that fails, or meets NaN or infinity", is_factorization, _failed),
    Freedom(
        "the unused triangle of a Cholesky factor",
        lambda op: op.opcode == "cholesky" or "potrf" in _target(op),
        _other_triangle,
    ),
    Freedom(
        "the signs of eigenvectors and singular vectors",
        lambda op: _target(op).endswith(("evd_ffi", "gesdd_ffi", "gesvd_ffi", "geev_ffi")),
        _negated_vectors,
    ),
    Freedom(
        "the sign of a sum that is zero",
        lambda op: op.opcode in _SUMS or is_factorization(op) or _is_complex_function(op),
        _negating(lambda x: x == 0),
        is_rounding=True,
    ),
    Freedom(
        "subnormal numbers, which may be flushed",
        _computes_floats,
        _flushed,
        only_relaxed=True,
        is_rounding=True,
    ),
    Freedom(
        "subnormal numbers in a sort",
        lambda op: op.opcode == "sort",
        _sorted_as_zeros,
        only_relaxed=True,
        is_rounding=True,
    ),
    Freedom(
        "whether an exponential leaves the type's range, where the next step brings it back",
        _undoes_exponential,
        _never_overflowed,
        only_relaxed=True,
    ),
    Freedom(
        "whether two constants are added to each other first",
        lambda op: bool(_constant_terms(op)),
        _constants_added_first,
        only_relaxed=True,
        is_rounding=True,
    ),
    Freedom("the sign of a zero", _computes_floats, _negating(lambda x: x == 0), only_relaxed=True),
    Freedom("the sign of a NaN", _computes_floats, _negating(np.isnan)),
    Freedom(
        "complex arithmetic at the ends of the type's range", _is_complex_function, _complex_limits
    ),
)
