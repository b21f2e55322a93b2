"""`reduce`, `map` and `scan`."""

import math
from collections.abc import Callable

import numpy as np

from hlokit.interpreter import combiners
from hlokit.interpreter.arg_extrema import as_arg_extremum
from hlokit.interpreter.combiners import Arrays
from hlokit.interpreter.kernels import Context, Kernel, Value, kernel
from hlokit.interpreter.numerics import widen
from hlokit.ir import Array, Computation, Instruction, opcodes

_RUN = 64


def packed(instruction: Instruction, results: Arrays) -> Value:
    """The results of a variadic operation, as its shape has them."""
    return tuple(map(np.asarray, results)) if instruction.shape.is_tuple else results[0]


def _partial_sums(x: Array, axes: tuple[int, ...]) -> Array:
    """Shortens the summed axes, so that no long run of terms is added one after another.

    NumPy adds pairwise only along the axis that is contiguous in memory. Elsewhere the error grows
    with the length: 8,000 times 0.1 would be 799.95 in f32.
    """
    trailing = axes == tuple(range(x.ndim - len(axes), x.ndim))
    if (trailing and x.flags.c_contiguous) or math.prod(x.shape[a] for a in axes) <= _RUN:
        return x
    for axis in axes:
        while (length := x.shape[axis]) > _RUN:
            rows, whole = np.moveaxis(x, axis, 0), length - length % _RUN
            sums = rows[:whole].reshape(_RUN, whole // _RUN, *rows.shape[1:]).sum(0, initial=-0.0)
            sums[0] += rows[whole:].sum(0, initial=-0.0)
            x = np.moveaxis(sums, 0, axis)
        x = x.sum(axis, keepdims=True, initial=-0.0)
    return x


@kernel("reduce")
def _reduce(instruction: Instruction, context: Context) -> Kernel:
    axes, dims = tuple(sorted(instruction.dimensions)), instruction.operands[0].shape.dims
    kept = [d for d in range(len(dims)) if d not in axes]
    length, result_dims = math.prod(dims[d] for d in axes), [dims[d] for d in kept]
    if ufunc := combiners.ufunc_of(instruction.callee.root):

        def run_ufunc(x: Array, init: Array) -> Value:
            wide = widen(x)
            if ufunc is np.add and wide.dtype.kind in "fc":
                wide = _partial_sums(wide, axes)
            result = ufunc.reduce(wide, axes, wide.dtype, initial=widen(init)[()])
            return result.astype(x.dtype, copy=False)

        return combiners.ordering_zeros(ufunc, run_ufunc)
    if search := as_arg_extremum(instruction, context):
        return search

    combine, count = combiners.combiner(instruction.callee, context), len(instruction.operands) // 2

    def run(*values: Array) -> Value:
        rows = [x.transpose(*axes, *kept).reshape(length, *result_dims) for x in values[:count]]
        inits = [np.broadcast_to(init, result_dims) for init in values[count:]]
        return packed(instruction, combiners.fold(combine, inits, rows))

    return run


@kernel("map")
def _map(instruction: Instruction, context: Context) -> Kernel:
    return context.vectorize(instruction.callee)


def _results(value: Value) -> Arrays:
    return value if isinstance(value, tuple) else (value,)


def _is_elementwise(body: Computation) -> bool:
    """Whether each element of the results depends only on that element of the parameters."""
    dims = body.parameters[0].shape.dims
    ends = [*(p.shape for p in body.parameters), *body.root.shape.leaves()]
    return all(shape.is_array and shape.dims == dims for shape in ends) and all(
        i.opcode in opcodes.ELEMENTWISE
        or i.opcode in ("constant", "parameter", "tuple")
        or (i.opcode == "broadcast" and i.operands[0].opcode == "constant" and not i.dimensions)
        for i in body.instructions
    )


def _sole_ufunc(body: Computation) -> np.ufunc | None:
    """The ufunc of a body that yields `(r, r)` for `r = ufunc(x, carry)`."""
    root = body.root
    if root.opcode == "tuple" and len(root.operands) == 2 and len(set(root.operands)) == 1:
        return combiners.ufunc_of(root.operands[0])
    return None


def _scan_rows(instruction: Instruction, context: Context) -> Callable[[Arrays, Arrays], Arrays]:
    """A function from the inputs, scanned along their first axis, and the inits to all results."""
    body, carry_count = instruction.callee, instruction.attrs["num_carries"]
    types = [parameter.shape.dtype for parameter in body.parameters]
    step_shapes = body.root.shape.elements or (body.root.shape,)
    split = len(step_shapes) - carry_count
    step = context.compile(body)

    def in_order(inputs: Arrays, carries: Arrays) -> Arrays:
        length = len(inputs[0])
        outputs = [np.empty((length, *s.dims), s.numpy_dtype) for s in step_shapes[:split]]
        for i in range(length):
            results = _results(step([*(x[i, ...] for x in inputs), *carries]))
            for output, result in zip(outputs, results, strict=False):
                output[i] = result
            carries = results[split:]
        return [*outputs, *carries]

    if not instruction.operands[0].shape.size or not _is_elementwise(body):
        return in_order
    if carry_count == 1 and len(types) == 2 and (ufunc := _sole_ufunc(body)):

        def by_ufunc(x: Array, init: Array) -> Value:
            running = combiners.accumulate(ufunc, widen(x), 0)
            return ufunc(running, widen(init), out=running).astype(init.dtype, copy=False)

        def with_carry(inputs: Arrays, inits: Arrays) -> Arrays:
            result = combiners.ordering_zeros(ufunc, by_ufunc)(inputs[0], inits[0])
            return result, result[-1, ...].copy()

        return with_carry
    function = context.vectorize(body)
    if not carry_count:
        return lambda inputs, _: _results(function(*inputs))
    if not instruction.attrs.get("is_associative") or types[:carry_count] != types[carry_count:]:
        return in_order

    def in_parallel(inputs: Arrays, inits: Arrays) -> Arrays:
        rows = [np.concatenate([init[None], x[:-1]]) for init, x in zip(inits, inputs, strict=True)]
        before = combiners.prefixes(lambda a, b: _results(function(*b, *a))[split:], rows)
        results = _results(function(*inputs, *before))
        return [*results[:split], *(carry[-1, ...] for carry in results[split:])]

    return in_parallel


def _tiled_scan(instruction: Instruction, context: Context) -> Kernel:
    (axis,), count = instruction.dimensions, instruction.attrs["num_carries"]
    direction = -1 if instruction.attrs.get("is_reverse") else 1
    combine = combiners.combiner(instruction.callee, context)

    def run(*values: Array) -> Value:
        rows = [x.swapaxes(0, axis)[::direction] for x in values]
        joined = [np.concatenate(pair) for pair in zip(rows[count:], rows[:count], strict=True)]
        running = combiners.prefixes(combine, joined)
        results = [x[1:] for x in running] + [x[-1:] for x in running]
        return tuple(x[::direction].swapaxes(0, axis) for x in results)

    return run


@kernel("scan")
def _scan(instruction: Instruction, context: Context) -> Kernel:
    if "tile_size" in instruction.attrs:
        return _tiled_scan(instruction, context)
    (axis,), carry_count = instruction.dimensions, instruction.attrs["num_carries"]
    direction = -1 if instruction.attrs.get("is_reverse") else 1
    scan_rows = _scan_rows(instruction, context)

    def run(*values: Array) -> Value:
        count = len(values) - carry_count
        inputs = [np.moveaxis(x, axis, 0)[::direction] for x in values[:count]]
        results = scan_rows(inputs, values[count:])
        split = len(results) - carry_count
        outputs = [np.moveaxis(x[::direction], 0, axis) for x in results[:split]]
        return (
            (*outputs, *results[split:]) if instruction.shape.is_tuple else [*outputs, *results][0]
        )

    return run
