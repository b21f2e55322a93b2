"""The simplifier's rules for operations that only move elements."""

from collections.abc import Callable, Collection

from hlokit.ir import Instruction, Shape
from hlokit.ir.attributes import Ints
from hlokit.passes.support.dimensions import (
    broadcast_mapping,
    is_ascending,
    non_unit,
    reshaped_broadcast,
)
from hlokit.passes.support.rewriting import broadcast_scalar, derive, derive_constant, is_plain

Rules = tuple[tuple[Collection[str], Callable[[Instruction], Instruction | None]], ...]


def producer(instruction: Instruction, opcode: str) -> Instruction | None:
    """The first operand, if it has this opcode and nothing is lost by looking through it."""
    operand = instruction.operands[0]
    return operand if operand.opcode == opcode and is_plain(operand) else None


def _broadcast(origin: Instruction, source: Instruction, dimensions: Ints) -> Instruction:
    dims = tuple(origin.shape.dims[d] for d in dimensions)
    if source.shape.dims != dims:
        source = derive(origin, "reshape", source.shape.with_dims(dims), [source])
    return derive(origin, "broadcast", origin.shape, [source], {"dimensions": dimensions})


def _same_shape(op: Instruction) -> Instruction | None:
    """reshape(x), slice(x), ... -> x, if the shape does not change"""
    operand = op.operands[0]
    return operand if op.shape.compatible(operand.shape) else None


def _idle_copy(op: Instruction) -> Instruction | None:
    """copy(x), bitcast(x) -> x, if the layout does not change either"""
    return op.operands[0] if op.shape == op.operands[0].shape else None


def _idle_pad(op: Instruction) -> Instruction | None:
    return None if any(any(edges) for edges in op.padding) else op.operands[0]


def _idle_reverse(op: Instruction) -> Instruction | None:
    return None if any(op.shape.dims[d] > 1 for d in op.dimensions) else op.operands[0]


def _uniform_constant(op: Instruction) -> Instruction | None:
    """constant({c, c, ...}) -> broadcast(c)"""
    if op.literal is None or not op.shape.dims or not op.shape.size:
        return None
    first = op.literal[(*[0] * op.shape.rank, ...)]
    if op.literal.tobytes() != first.tobytes() * op.shape.size:
        return None
    return _broadcast(op, derive_constant(op, Shape(op.shape.dtype), first), ())


def _move_of_uniform(op: Instruction) -> Instruction | None:
    """slice(broadcast(scalar)), ... -> broadcast(scalar)"""
    inner = producer(op, "broadcast")
    scalar = broadcast_scalar(inner) if inner else None
    return _broadcast(op, scalar, ()) if scalar else None


def _reshape_of_reshape(op: Instruction) -> Instruction | None:
    inner = producer(op, "reshape")
    return derive(op, "reshape", op.shape, inner.operands) if inner else None


def _reshape_of_broadcast(op: Instruction) -> Instruction | None:
    inner = producer(op, "broadcast")
    dimensions = reshaped_broadcast(inner, op.shape.dims) if inner else None
    return (
        _broadcast(op, inner.operands[0], dimensions) if inner and dimensions is not None else None
    )


def _only_reshapes(op: Instruction) -> Instruction | None:
    """A broadcast or transpose that repeats and reorders nothing -> reshape"""
    operand = op.operands[0]
    if op.shape.size != operand.shape.size or (operand.opcode == "constant" and op.shape.dims):
        return None
    if op.opcode == "broadcast":
        order = broadcast_mapping(op)
    else:
        order = tuple(op.dimensions[d] for d in non_unit(op.shape.dims))
    return derive(op, "reshape", op.shape, [operand]) if is_ascending(order) else None


def _broadcast_of_broadcast(op: Instruction) -> Instruction | None:
    if not (inner := producer(op, "broadcast")):
        return None
    dimensions = tuple(op.dimensions[d] for d in broadcast_mapping(inner))
    return _broadcast(op, inner.operands[0], dimensions)


def _broadcast_of_reshape(op: Instruction) -> Instruction | None:
    """Drops the dimensions of size one that JAX adds before it broadcasts."""
    inner = producer(op, "reshape")
    if not inner or 1 not in inner.shape.dims:
        return None
    return _broadcast(op, inner.operands[0], broadcast_mapping(op))


def _broadcast_of_iota(op: Instruction) -> Instruction | None:
    inner = producer(op, "iota")
    if not inner or inner.shape.dims[inner.attrs["iota_dimension"]] == 1:
        return None
    dimension = op.dimensions[inner.attrs["iota_dimension"]]
    return derive(op, "iota", op.shape, (), {"iota_dimension": dimension})


def _transpose_of_transpose(op: Instruction) -> Instruction | None:
    if not (inner := producer(op, "transpose")):
        return None
    dimensions = tuple(inner.dimensions[d] for d in op.dimensions)
    return derive(op, "transpose", op.shape, inner.operands, {"dimensions": dimensions})


def _transpose_of_broadcast(op: Instruction) -> Instruction | None:
    if not (inner := producer(op, "broadcast")):
        return None
    dimensions = tuple(map(op.dimensions.index, broadcast_mapping(inner)))
    return _broadcast(op, inner.operands[0], dimensions) if is_ascending(dimensions) else None


def _element_of_tuple(op: Instruction) -> Instruction | None:
    inner = producer(op, "tuple")
    index: int = op.attrs["index"]
    return inner.operands[index] if inner else None


RULES: Rules = (
    (("concatenate", "convert", "dynamic-slice", "reshape", "slice"), _same_shape),
    (("bitcast", "copy"), _idle_copy),
    (("pad",), _idle_pad),
    (("reverse",), _idle_reverse),
    (("constant",), _uniform_constant),
    (("dynamic-slice", "reshape", "reverse", "slice", "transpose"), _move_of_uniform),
    (("reshape",), _reshape_of_reshape),
    (("reshape",), _reshape_of_broadcast),
    (("broadcast",), _broadcast_of_broadcast),
    (("transpose",), _transpose_of_transpose),
    (("transpose",), _transpose_of_broadcast),
    (("broadcast", "transpose"), _only_reshapes),
    (("broadcast",), _broadcast_of_reshape),
    (("broadcast",), _broadcast_of_iota),
    (("get-tuple-element",), _element_of_tuple),
)
