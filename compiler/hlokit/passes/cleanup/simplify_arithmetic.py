"""The simplifier's rules for elementwise operations. `x * 0` and `x - x` stay: x may be NaN."""

import math

from hlokit.ir import Array, Instruction, Shape, dtypes, opcodes
from hlokit.passes.cleanup.simplify_shapes import Rules, producer
from hlokit.passes.support.rewriting import broadcast_scalar, derive, uniform_value

# The floating-point types that hold every value of each narrower one.
_EXACT_IN = {"f16": ("f32", "f64"), "bf16": ("f32", "f64"), "f32": ("f64",)}


def _is_neutral(opcode: str, dtype: str, value: Array) -> bool:
    """Whether `x OP value` is x, for every x."""
    neutral: dict[str, float]
    if dtypes.is_float(dtype):
        # -0 + 0 is 0, so only -0 is neutral in a sum.
        neutral = {"add": -0.0, "subtract": 0.0, "maximum": -math.inf, "minimum": math.inf}
        neutral |= {"multiply": 1.0, "divide": 1.0}
        return repr(neutral.get(opcode)) == repr(float(value))
    if dtypes.is_integer(dtype):
        lowest, highest = dtypes.integer_range(dtype)
        neutral = dict.fromkeys(("add", "or", "subtract", "xor"), 0)
        neutral |= {"multiply": 1, "divide": 1, "maximum": lowest, "minimum": highest}
        neutral["and"] = -1 if lowest else highest
    elif dtype == "pred":
        neutral = {"and": 1, "or": 0, "xor": 0}
    else:
        return False
    return neutral.get(opcode) == int(value)


def _neutral_operand(op: Instruction) -> Instruction | None:
    """x + 0, 1 * x, max(x, -inf), ... -> x"""
    orders = [op.operands, op.operands[::-1]] if op.opcode in opcodes.COMMUTATIVE else [op.operands]
    for kept, other in orders:
        value = uniform_value(other)
        if value is not None and _is_neutral(op.opcode, op.shape.dtype, value):
            return kept
    return None


def _involution(op: Instruction) -> Instruction | None:
    """-(-x), not(not(x)) -> x"""
    inner = producer(op, op.opcode)
    return inner.operands[0] if inner else None


def _decided_select(op: Instruction) -> Instruction | None:
    predicate, on_true, on_false = op.operands
    if on_true is on_false:
        return on_true
    value = uniform_value(predicate)
    return None if value is None else on_true if value else on_false


def _widened_and_back(op: Instruction) -> Instruction | None:
    """convert(convert(x)) -> x, if the type in between holds every value of x's"""
    if inner := producer(op, "convert"):
        source = inner.operands[0]
        exact = inner.shape.dtype in _EXACT_IN.get(source.shape.dtype, ())
        return source if exact and source.shape.dtype == op.shape.dtype else None
    return None


def _on_broadcast_scalars(op: Instruction) -> Instruction | None:
    """op(broadcast(a), broadcast(b)) -> broadcast(op(a, b)), for scalars a and b"""
    if not op.shape.dims or not all(map(broadcast_scalar, op.operands)):
        return None
    scalars = filter(None, map(broadcast_scalar, op.operands))
    scalar = derive(op, op.opcode, Shape(op.shape.dtype), scalars, op.attrs)
    return derive(op, "broadcast", op.shape, [scalar], {"dimensions": ()})


RULES: Rules = (
    ("add and divide maximum minimum multiply or subtract xor".split(), _neutral_operand),
    (("negate", "not"), _involution),
    (("select",), _decided_select),
    (("convert",), _widened_and_back),
    (opcodes.ELEMENTWISE - {"copy"}, _on_broadcast_scalars),
)
