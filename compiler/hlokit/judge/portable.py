"""Rewrites a module as jaxlib can take it: as a framework would export it, before any pass.

jaxlib compiles only unoptimised programs, by way of StableHLO, and assigns layouts afresh. So
fusions become calls, bitcasts are spelt out, and what only a scheduler reads is dropped.
"""

from collections.abc import Callable

from hlokit.interpreter.movement import inverse
from hlokit.interpreter.support import ANNOTATIONS, annotation_packs
from hlokit.ir import Builder, Instruction, Module, Shape, dtypes
from hlokit.passes import run_passes

_DROPPED = ("origin", "parameter_replication", "sharding", "statistics")


def portable(module: Module) -> Module:
    copy = Module(module.name, module.entry).clone()
    copy.preamble = module.preamble
    run_passes(copy, ["expand-async", "expand"])
    for op in list(copy.instructions()):
        assert op.parent is not None
        op.parent.attrs.clear()
        op.control_predecessors = ()
        for key in _DROPPED:
            op.attrs.pop(key, None)
        if "xla.sdy." in op.attrs.get("frontend_attributes", ""):  # Shardy's form of a sharding.
            del op.attrs["frontend_attributes"]
        if op.attrs.get("custom_call_target") in ANNOTATIONS:
            op.opcode, op.attrs = "tuple" if annotation_packs(op) else "copy", {}
        elif op.opcode == "topk":
            op.attrs.pop("is_stable", None)  # Older parsers refuse it, and are always stable.
        elif op.opcode == "fusion":
            op.opcode, op.attrs = "call", {"to_apply": op.callee}
        elif op.opcode in _REWRITES and (new := _REWRITES[op.opcode](Builder(op.parent), op)):
            op.parent.replace(op, new)
    for op in copy.instructions():
        if op.opcode not in ("bitcast", "custom-call") and not any(map(_sees_layout, op.users)):
            op.shape = _plain(op.shape)
    if not all(leaf.is_array for shape in copy.entry.signature for leaf in shape.leaves()):
        _hide_tokens(copy)
    return copy


def _sees_layout(user: Instruction) -> bool:
    return user.opcode == "bitcast"


def _plain(shape: Shape) -> Shape:
    return (
        Shape.tuple_of(map(_plain, shape.elements))
        if shape.is_tuple
        else shape.with_dims(shape.dims)
    )


def _bitcast(builder: Builder, op: Instruction) -> Instruction | None:
    (operand,), shape = op.operands, op.shape
    if dtypes.bits(shape.dtype) != dtypes.bits(operand.shape.dtype):
        return None
    order = shape.minor_to_major[::-1]
    in_memory = builder.transpose(operand, operand.shape.minor_to_major[::-1])
    value = builder.reshape(in_memory, [shape.dims[d] for d in order])
    if shape.dtype != operand.shape.dtype:
        value = builder.op("bitcast-convert", value, shape=value.shape.with_dtype(shape.dtype))
    return builder.op("transpose", value, dimensions=inverse(order), shape=shape)


_REWRITES: dict[str, Callable[[Builder, Instruction], Instruction | None]] = {
    "bitcast": _bitcast,
    "copy-done": lambda b, op: b.op("get-tuple-element", *op.operands, index=0, shape=op.shape),
    "copy-start": lambda b, op: b.tuple(*op.operands * 2, b.constant(0, "u32")),
}


def _hide_tokens(module: Module) -> None:
    """Gives the module an entry that takes and returns only arrays."""
    builder = Builder("without_tokens")

    def argument(shape: Shape) -> Instruction:
        if shape.is_tuple:
            return builder.tuple(*map(argument, shape.elements))
        return builder.parameter(shape) if shape.is_array else builder.op("after-all")

    def results(value: Instruction) -> list[Instruction]:
        if not value.shape.is_tuple:
            return [value] if value.shape.is_array else []
        return [x for i in range(len(value.shape.elements)) for x in results(builder.get(value, i))]

    arguments = [argument(parameter.shape) for parameter in module.entry.parameters]
    call = builder.op("call", *arguments, to_apply=module.entry)
    module.entry = builder.build(builder.tuple(*results(call)))
