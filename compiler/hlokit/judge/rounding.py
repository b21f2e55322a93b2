"""Runs a module in double precision, with the rounding errors that its own types would allow.

`widened` makes the module compute in f64 and c128. `with_errors` then makes each inexact
instruction add a random error of the size that its op and its declared type permit, and round or
not round to that type. How far such runs spread is the tolerance of each element of the results.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from hlokit.interpreter import combiners, numerics
from hlokit.interpreter.kernels import Value
from hlokit.ir import Array, Builder, Instruction, Module, Shape, dtypes, opcodes
from hlokit.passes import run_passes

Function = Callable[..., Value]

DECLARED = "declared_shape"  # The attribute in which a widened instruction keeps its old shape.

# These read or make the bits of a type, and so run in it.
_TYPED = frozenset("bitcast bitcast-convert reduce-precision rng rng-bit-generator".split())
# IEEE 754 rounds these correctly: an exact result has no error.
_CORRECTLY_ROUNDED = frozenset("add convert iota multiply sqrt subtract".split())
_EXACT = frozenset(
    """ceil complex floor imag maximum minimum negate real remainder round-nearest-afz
    round-nearest-even""".split()
)
_PRODUCTS = frozenset(["convolution", "dot"])
_COMBINING = frozenset("reduce reduce-window scan scatter select-and-scatter".split())
# Every element of these can carry an error of the size of the largest.
_NORMWISE = frozenset(
    """batch-norm-grad batch-norm-inference batch-norm-training cholesky custom-call fft
    triangular-solve""".split()
)
_FUNCTION_ULPS = 2.0
# What stands for a value of which an overflow has left nothing, run after run.
_LOST_VALUES = (1.0, math.nan, math.inf, -math.inf, 0.0, -1.0, 0.5)


@dataclass
class Dice:
    """The randomness of one run, and whether any instruction had a use for it."""

    rng: np.random.Generator
    may_skip_overflow: bool = False  # A compiler that keeps excess precision does not overflow.
    inexact: bool = False
    turn: int = 0  # The run's number. On the first, nothing is rounded that need not be.

    def lose(self, x: Array, where: Array) -> Array:
        """In the first runs all lost values are alike, since a mixture always adds up to NaN."""
        if not where.any():
            return x
        self.inexact = True
        alike = self.turn < len(_LOST_VALUES)
        lost = _LOST_VALUES[self.turn] if alike else self.rng.choice(_LOST_VALUES, x.shape)
        return np.where(where, lost, x)

    def skips_overflow(self) -> bool:
        """Chosen for a whole instruction, since one overflow among many terms spoils a sum."""
        return self.may_skip_overflow and (self.turn % 2 == 0 or self.rng.random() < 0.5)


def is_inexact(dtype: str) -> bool:
    return dtypes.is_float(dtype) or dtypes.is_complex(dtype)


@functools.cache
def limits(dtype: str) -> Any:
    finfo: Any = ml_dtypes.finfo
    return finfo(dtypes.to_numpy(dtypes.real_of(dtype)))


def wide_shape(shape: Shape) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of(map(wide_shape, shape.elements))
    if shape.is_array and is_inexact(shape.dtype):
        return shape.with_dtype("f64" if dtypes.is_float(shape.dtype) else "c128")
    return shape


def cast(value: Value, shape: Shape) -> Value:
    if shape.is_tuple:
        return tuple(map(cast, value, shape.elements))
    return np.asarray(value).astype(shape.numpy_dtype, copy=False) if shape.is_array else value


def _converted(builder: Builder, value: Instruction, shape: Shape) -> Instruction:
    if shape.is_tuple:
        parts = [
            _converted(builder, builder.get(value, i), s) for i, s in enumerate(shape.elements)
        ]
        return builder.tuple(*parts)
    return value if value.shape.dtype == shape.dtype else builder.op("convert", value, shape=shape)


def widened(module: Module) -> Module:
    """A copy that holds every floating-point value in double precision."""
    wide = module.clone()
    run_passes(wide, ["expand-async", "expand", "inline"])
    declared = {instruction: instruction.shape for instruction in wide.instructions()}
    for instruction, shape in declared.items():
        instruction.attrs[DECLARED] = shape
        if instruction.opcode not in _TYPED:
            instruction.shape = wide_shape(shape)
        if instruction.opcode == "constant":
            instruction.literal = cast(instruction.literal, instruction.shape)
    for instruction, shape in list(declared.items()):
        if instruction.opcode in _TYPED:
            assert instruction.parent is not None
            builder, users = Builder(instruction.parent), instruction.users
            instruction.set_operands(
                [_converted(builder, o, declared[o]) for o in instruction.operands]
            )
            result = _converted(builder, instruction, wide_shape(shape))
            declared[result] = shape
            for user in users:
                user.set_operands([result if o is instruction else o for o in user.operands])
            if instruction.is_root:
                instruction.parent.root = result
    return wide


def declared_type(instruction: Instruction) -> str:
    """The element type that an instruction of a widened module had, or of its first result."""
    if DECLARED not in instruction.attrs and instruction.opcode == "convert":  # `widened` made it.
        instruction = instruction.operands[0]
    shape: Shape = instruction.attrs.get(DECLARED, instruction.shape)
    return next(shape.leaves()).dtype


def _noisy(x: Array, deviation: Any, dice: Dice) -> Array:
    """`x` with a normal error. Where `deviation` is NaN, nothing is left of the value."""
    if x.dtype.kind not in "fc" or not np.any(deviation):
        return x
    dice.inexact = True
    noise: Any = dice.rng.standard_normal(x.shape)
    if x.dtype.kind == "c":
        noise = noise + 1j * dice.rng.standard_normal(x.shape)
    noisy = np.where((deviation != 0) & np.isfinite(x), x + noise * deviation, x)
    return dice.lose(noisy, np.isnan(deviation))


def _maybe_rounded(x: Array, dtype: str, dice: Dice) -> Array:
    if x.dtype.kind not in "fc":
        return x
    rounded = x.astype(dtypes.to_numpy(dtype if x.dtype.kind == "c" else dtypes.real_of(dtype)))
    rounded = rounded.astype(x.dtype)
    if np.array_equal(rounded, x, equal_nan=True):
        return x
    dice.inexact = True
    in_range = np.isfinite(rounded) & (rounded != 0)
    keeps = dice.rng.random(x.shape) < (0.5 if dice.turn else 1)
    return np.where(np.where(in_range, keeps, dice.skips_overflow()), x, rounded)


def _is_whole(x: Array) -> bool:
    return bool(np.all((np.rint(x) == x) | np.isnan(x)))


def finite_size(x: Array) -> Array:
    """Magnitudes in the type of `x`, and 0 for what is not finite."""
    return np.where(np.isfinite(x), np.abs(x), 0).astype(x.dtype)


def term_count(instruction: Instruction) -> float:
    """About how many values are combined into each element of the result."""
    first, *others = (operand.shape for operand in instruction.operands)
    if instruction.opcode == "convolution":
        return others[0].size / max(others[0].dims[instruction.conv_dims.kernel_output], 1)
    if instruction.opcode == "reduce-window":
        return math.prod(w.size for w in instruction.window)
    if instruction.opcode in ("scatter", "select-and-scatter"):
        return 1 + others[-1].size / max(first.size, 1)
    axes = instruction.attrs.get("lhs_contracting_dims", instruction.dimensions)
    return math.prod(first.dims[axis] for axis in axes)


def _combining_ufunc(instruction: Instruction) -> np.ufunc | None:
    """What the kernel combines with, where it does not run the instruction's computation."""
    if instruction.opcode in _PRODUCTS:
        return np.add
    root = (instruction.attrs.get("scatter") or instruction.callee).root
    if instruction.opcode == "scan" and root.opcode == "tuple" and root.operands:
        root = root.operands[0]
    if root.opcode == "subtract" and instruction.opcode == "scatter":
        return np.add
    return combiners.ufunc_of(root)


def _sum_error(
    instruction: Instruction, run: Function, values: Value, results: list[Array], dtype: str
) -> list[Any]:
    """The terms may be added in any order, so the error follows their sizes, not the sum's."""
    if instruction.opcode in _PRODUCTS:
        dtype = numerics.working_type(dtype)
    kept = 1 if instruction.opcode == "select-and-scatter" else 0
    floats = [x for x in values[kept:] if x.dtype.kind in "fc"]
    sized = [finite_size(x) if x.dtype.kind in "fc" else x for x in values[kept:]]
    if instruction.opcode in _PRODUCTS:
        sized = [np.abs(numerics.widen(x)).astype(x.dtype) for x in sized]
    whole, root, errors = all(map(_is_whole, floats)), math.sqrt(term_count(instruction)), []
    for result, total in zip(results, leaves(run(*values[:kept], *sized)), strict=True):
        total, eps = np.abs(total), float(limits(dtype).eps)
        error = eps * (total / 2 + np.abs(finite_size(result)) * root / 3)
        error = np.where(whole & (total * eps <= 1), 0, error)
        errors.append(np.where(total > float(limits(dtype).max), np.nan, error))
    return errors


def _product_error(
    instruction: Instruction, run: Function, values: Value, results: list[Array], dtype: str
) -> list[Any]:
    """A partial product may leave the type's range where the whole one does not."""

    def bound(ufunc: np.ufunc) -> list[Array]:
        sizes = [finite_size(x) if x.dtype.kind in "fc" else x for x in values]
        bounded = [ufunc(x + (x == 0), 1) if x.dtype.kind in "fc" else x for x in sizes]
        return [np.abs(x) for x in leaves(run(*bounded))]

    info, scale = limits(dtype), math.sqrt(term_count(instruction))
    return [
        np.where(
            (high > float(info.max)) | (low < float(info.smallest_normal)),
            np.nan,
            float(info.eps) * scale * np.abs(finite_size(result)),
        )
        for result, high, low in zip(results, bound(np.maximum), bound(np.minimum), strict=True)
    ]


def leaves(value: Value) -> list[Array]:
    return [np.asarray(x) for x in value] if isinstance(value, tuple) else [np.asarray(value)]


def _overflowed(result: Array, operands: Value) -> Array:
    ordinary = (np.isfinite(x) & (x != 0) for x in operands)
    return functools.reduce(np.logical_and, ordinary, np.isinf(result))


def _elementwise(instruction: Instruction, run: Function, dtype: str, dice: Dice) -> Function:
    opcode, eps = instruction.opcode, float(limits(dtype).eps)
    is_complex = any(dtypes.is_complex(o.shape.dtype) for o in instruction.operands)
    correct = opcode in _CORRECTLY_ROUNDED and not (is_complex and opcode in ("multiply", "sqrt"))
    # A narrow type's functions are computed in f32, but may be expanded into steps that round.
    ulps = 0.5 if correct or opcode == "divide" or dtypes.bits(dtype) < 32 else _FUNCTION_ULPS
    ulps *= 2 if is_complex else 1

    def function(*values: Array) -> Value:
        x = np.asarray(run(*values))
        error = ulps * eps * np.abs(finite_size(x))
        if correct:  # Where double precision cannot show that it is exact, single precision does.
            probe = dtypes.to_numpy({"f64": "f32", "c128": "c64"}.get(dtype, dtype))
            error = np.where(x.astype(probe) == x, 0, error)
            if dtypes.bits(dtype) < 32 or opcode == "convert":
                error = np.zeros(())  # Rounding, or not, is all that these can do.
        elif opcode in ("cosh", "exponential", "power", "sinh"):  # The exponent may be rounded.
            error = error * (1 + np.nan_to_num(np.abs(np.log(np.abs(x))), posinf=0) / 4)
        if dice.may_skip_overflow and dtypes.bits(dtypes.real_of(dtype)) == 64:
            error = np.where(_overflowed(x, values), np.nan, error)  # No type is wider.
        return _maybe_rounded(_noisy(x, error, dice), dtype, dice)

    return function


def _combining(instruction: Instruction, run: Function, dtype: str, dice: Dice) -> Function:
    ufunc = _combining_ufunc(instruction)
    if ufunc not in (np.add, np.multiply):
        return run
    estimate = _sum_error if ufunc is np.add else _product_error

    def function(*values: Array) -> Value:
        value = run(*values)
        results = leaves(value)
        errors = estimate(instruction, run, values, results, dtype)
        changed = [
            _maybe_rounded(_noisy(x, error, dice), dtype, dice)
            for x, error in zip(results, errors, strict=True)
        ]
        return tuple(changed) if isinstance(value, tuple) else changed[0]

    return function


def _normwise(run: Function, dtype: str, dice: Dice) -> Function:
    """A stable algorithm gives nearly the result for nearly the operands."""
    eps = float(limits(dtype).eps)
    root = math.sqrt(limits(numerics.working_type(dtype)).max)

    def nearby(x: Array, spread: bool) -> Array:
        if x.dtype.kind not in "fc":
            return x
        size = np.abs(finite_size(x))
        if spread and x.ndim:
            size = size + (x != 0) * size.max(tuple(range(x.ndim))[-2:], keepdims=True, initial=0)
        return _noisy(x, _FUNCTION_ULPS * eps * size, dice)

    def function(*values: Array) -> Value:
        value = run(*(nearby(x, spread=False) for x in values))
        results = [_maybe_rounded(nearby(x, spread=True), dtype, dice) for x in leaves(value)]
        if any((np.abs(finite_size(x)) >= root / 2).any() for x in values if x.dtype.kind in "fc"):
            # The algorithm may square an operand, which then overflows.
            results = [dice.lose(x, np.full(x.shape, x.dtype.kind in "fc")) for x in results]
        return tuple(results) if isinstance(value, tuple) else results[0]

    return function


def with_errors(instruction: Instruction, run: Function, dice: Dice) -> Function:
    """The kernel of an instruction of a widened module, with its rounding errors."""
    declared, opcode = instruction.attrs.get(DECLARED), instruction.opcode
    types = [s.dtype for s in declared.leaves() if s.is_array] if declared else []
    dtype = next(filter(is_inexact, types), None)
    if dtype is None:
        return run
    if opcode in _PRODUCTS or opcode in _COMBINING:
        return _combining(instruction, run, dtype, dice)
    if opcode in _NORMWISE:
        target = instruction.attrs.get("custom_call_target", "lapack_")
        return _normwise(run, dtype, dice) if target.startswith("lapack_") else run
    rounds = opcode in opcodes.UNARY | opcodes.BINARY or opcode in ("convert", "iota")
    if opcode in ("abs", "sign"):
        rounds = dtypes.is_complex(instruction.operands[0].shape.dtype)
    elif opcode in _EXACT:
        rounds = False
    return _elementwise(instruction, run, dtype, dice) if rounds else run
