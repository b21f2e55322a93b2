"""Shape rules of the elementwise operations."""

from hlokit.ir import dtypes, opcodes
from hlokit.ir.errors import HloError
from hlokit.ir.rules.rule import Operation, Rule, check, check_same
from hlokit.ir.shapes import Shape

# The first letters of the element types that an opcode takes; any type, if it is not listed.
_DOMAINS = {
    opcode: letters
    for letters, names in {
        "psu": "and not or xor",
        "su": "count-leading-zeros mulhi popcnt shift-left shift-right-arithmetic "
        "shift-right-logical",
        "fb": "ceil complex erf floor is-finite reduce-precision round-nearest-afz "
        "round-nearest-even",
        "fbc": "acos acosh asin asinh atan2 atanh cbrt cosh cosine exponential "
        "exponential-minus-one imag log log-plus-one logistic real rsqrt sine sinh sqrt tan tanh",
        "sufbc": "abs negate power sign",
        "psufb": "remainder",
    }.items()
    for opcode in names.split()
}


def _uniform(op: Operation) -> Shape:
    shape = op.operands[0]
    for other in op.operands[1:]:
        check_same(other, shape, "the second operand")
    if op.opcode in _DOMAINS and shape.dtype[0] not in _DOMAINS[op.opcode]:
        raise HloError(f"is not defined on {shape.dtype}")
    return shape


def _real(op: Operation) -> Shape:
    shape = _uniform(op)
    return shape.with_dtype(dtypes.real_of(shape.dtype))


def _complex(op: Operation) -> Shape:
    shape = _uniform(op)
    check(shape.dtype in ("f32", "f64"), "takes f32 or f64")
    return shape.with_dtype("c64" if shape.dtype == "f32" else "c128")


def _compare(op: Operation) -> Shape:
    known = op["direction"] in ("EQ", "NE", "LT", "LE", "GT", "GE")
    check(known, "direction must be EQ, NE, LT, LE, GT or GE")
    return _uniform(op).with_dtype("pred")


def _select(op: Operation) -> Shape:
    predicate, on_true, on_false = op.operands
    check_same(on_false, on_true, "the third operand")
    check_same(predicate, Shape("pred", predicate.dims and on_true.dims), "the predicate")
    return on_true


def _clamp(op: Operation) -> Shape:
    low, operand, high = op.operands
    for bound in (low, high):
        check_same(bound, operand.with_dims(bound.dims and operand.dims), "a bound")
    return operand


def _reduce_precision(op: Operation) -> Shape:
    enough = op["exponent_bits"] >= 1 and op["mantissa_bits"] >= 0
    check(enough, "needs at least 1 exponent bit and 0 mantissa bits")
    return _uniform(op)


def _bitcast_convert(op: Operation) -> Shape:
    operand, dtype = op.operands[0], op.declared_array.dtype
    before, after = dtypes.bits(operand.dtype), dtypes.bits(dtype)
    if before == after:
        return operand.with_dtype(dtype)
    if before > after:
        return Shape(dtype, (*operand.dims, before // after))
    check(operand.dims[-1:] == (after // before,), f"needs a last dimension of {after // before}")
    return Shape(dtype, operand.dims[:-1])


RULES: dict[str, Rule] = {
    **dict.fromkeys(opcodes.UNARY | opcodes.BINARY, _uniform),
    **dict.fromkeys(("abs", "imag", "real"), _real),
    "bitcast-convert": _bitcast_convert,
    "clamp": _clamp,
    "compare": _compare,
    "complex": _complex,
    "convert": lambda op: op.operands[0].with_dtype(op.declared_array.dtype),
    "is-finite": lambda op: _uniform(op).with_dtype("pred"),
    "reduce-precision": _reduce_precision,
    "select": _select,
}
