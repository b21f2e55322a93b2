"""Elementwise kernels. They take arrays of any shapes that broadcast together."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hlokit.interpreter import numerics
from hlokit.interpreter.kernels import Consuming, Context, Kernel, Value, is_exclusive, kernel
from hlokit.ir import Array, Instruction, dtypes, opcodes

Function = Callable[..., Any]

# Below this many elements, a fresh array costs less than asking whether an old one is free.
_REUSE_SIZE = 1 << 15

COMPARISONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_ANY_TYPE: dict[str, Function] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "add": np.add,
    "and": np.bitwise_and,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "complex": numerics.complex_of,
    "cosh": np.cosh,
    "cosine": np.cos,
    "divide": np.divide,
    "erf": numerics.erf,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": np.log1p,
    "logistic": numerics.logistic,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": np.power,
    "real": np.real,
    "remainder": np.fmod,
    "round-nearest-afz": numerics.round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "shift-left": np.left_shift,  # NumPy's shifts saturate as XLA's do.
    "sign": numerics.sign,
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "subtract": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}
_PRED: dict[str, Function] = {
    "divide": lambda a, b: a | ~b,
    "remainder": lambda a, b: a & ~b,
    "subtract": np.bitwise_xor,
}
_FLOAT: dict[str, Function] = {
    "maximum": functools.partial(numerics.extremum, np.maximum),
    "minimum": functools.partial(numerics.extremum, np.minimum),
    "power": numerics.power_floats,
}
_COMPLEX: dict[str, Function] = {
    "atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
    "cbrt": lambda x: x ** (1 / 3),
    "log-plus-one": numerics.complex_log1p,
}


def _integer_function(opcode: str, bits: int) -> Function | None:
    def shift_arithmetic(a: Array, b: Array) -> Array:
        spare = max(8 - bits, 0)
        signed = numerics.as_signed(a) << spare >> spare if spare else numerics.as_signed(a)
        shifted: Array = signed >> numerics.as_signed(b)
        return shifted

    functions: dict[str, Function] = {
        "count-leading-zeros": lambda x: numerics.count_leading_zeros(x, bits),
        "divide": numerics.divide_integers,
        "mulhi": lambda a, b: numerics.multiply_high(a, b, bits),
        "popcnt": lambda x: np.bitwise_count(numerics.low_bits(x, bits)),
        "power": numerics.power_integers,
        "remainder": numerics.remainder_integers,
        "shift-right-arithmetic": shift_arithmetic,
        "shift-right-logical": lambda a, b: numerics.low_bits(a, bits) >> numerics.as_unsigned(b),
        "sign": np.sign,
    }
    return functions.get(opcode)


def _in_working_type(function: Function, operand_type: str, result_type: str) -> Function:
    working = dtypes.to_numpy(numerics.working_type(operand_type))
    result = dtypes.to_numpy(result_type)
    if numerics.working_type(operand_type) != operand_type:
        return lambda *values: function(*(v.astype(working) for v in values)).astype(result)
    if isinstance(function, np.ufunc):
        return function
    return lambda *values: function(*values).astype(result, copy=False)


@functools.cache
def function_of(opcode: str, operand_type: str, result_type: str) -> Function:
    """A unary or binary opcode, other than `compare`, as a function of arrays."""
    if opcode == "shift-right-logical" and operand_type[0] == "u":
        return _in_working_type(np.right_shift, operand_type, result_type)
    if dtypes.is_integer(operand_type):
        special = _integer_function(opcode, dtypes.bits(operand_type))
    else:
        special = {"p": _PRED, "c": _COMPLEX}.get(operand_type[0], _FLOAT).get(opcode)
    return _in_working_type(special or _ANY_TYPE[opcode], operand_type, result_type)


def _reusing(ufunc: np.ufunc) -> Consuming:
    """Writes the result over an operand that is no longer needed, if there is one."""

    def run(values: list[Value]) -> Value:
        if values[0].shape == values[-1].shape:
            for index in range(len(values)):
                if is_exclusive(values, index):
                    return ufunc(*values, out=values[index])
        return ufunc(*values)

    return Consuming(run)


@kernel(*(opcodes.UNARY | opcodes.BINARY) - {"compare"})
def _arithmetic(instruction: Instruction, context: Context) -> Kernel:
    shape, operand_type = instruction.shape, instruction.operands[0].shape.dtype
    function = function_of(instruction.opcode, operand_type, shape.dtype)
    if isinstance(function, np.ufunc) and operand_type == shape.dtype and shape.size >= _REUSE_SIZE:
        return _reusing(function)
    return function


@kernel("compare")
def _compare(instruction: Instruction, context: Context) -> Kernel:
    ufunc = COMPARISONS[instruction.attrs["direction"]]
    if instruction.attrs.get("type") == "TOTALORDER":
        return lambda a, b: ufunc(numerics.total_order(a), numerics.total_order(b))
    return _in_working_type(ufunc, instruction.operands[0].shape.dtype, "pred")


@kernel("select")
def _select(instruction: Instruction, context: Context) -> Kernel:
    return np.where


@kernel("clamp")
def _clamp(instruction: Instruction, context: Context) -> Kernel:
    dtype = instruction.shape.dtype
    maximum, minimum = function_of("maximum", dtype, dtype), function_of("minimum", dtype, dtype)
    return lambda low, x, high: minimum(maximum(low, x), high)


@kernel("convert")
def _convert(instruction: Instruction, context: Context) -> Kernel:
    dtype = instruction.shape.dtype
    return lambda x: numerics.convert(x, dtype)


@kernel("bitcast-convert")
def _bitcast_convert(instruction: Instruction, context: Context) -> Kernel:
    shape, dtype = instruction.shape, instruction.shape.numpy_dtype
    if shape.dims == instruction.operands[0].shape.dims:
        return lambda x: x.view(dtype)
    return lambda x: numerics.repack(x, shape.dtype).reshape(shape.dims)


@kernel("reduce-precision")
def _reduce_precision(instruction: Instruction, context: Context) -> Kernel:
    exponent, mantissa = instruction.attrs["exponent_bits"], instruction.attrs["mantissa_bits"]
    return lambda x: numerics.reduce_precision(x, exponent, mantissa)
