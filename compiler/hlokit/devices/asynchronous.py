"""Rewrites each pair of start and done so that the work is done at its start."""

from hlokit.ir import Builder, Instruction, Module, Shape
from hlokit.ir.collectives import KINDS
from hlokit.ir.rules.collectives import is_bare, result_shape


def make_synchronous(module: Module) -> None:
    """A start keeps its shape, so that it can still be carried through loops and tuples."""
    for old in list(module.instructions()):
        kind, _, stage = old.opcode.rpartition("-")
        if (kind in KINDS or kind == "async") and stage in ("start", "update", "done"):
            assert old.parent is not None
            rewrite = _start if stage == "start" else _later
            old.parent.replace(old, rewrite(Builder(old.parent), old, kind))


def _start(builder: Builder, old: Instruction, kind: str) -> Instruction:
    if kind == "async" and ("calls" not in old.attrs or len(old.shape.elements) < 2):
        raise old.error("needs `calls`, and yields a tuple of its operands and its result")
    work = builder.computation.add(old.clone(shape=result_shape(old)))
    work.opcode = kind
    work.attrs.pop("sharding", None)
    if kind == "async":
        work.opcode, work.attrs = "call", {"to_apply": old.callee}
    if is_bare(kind, old.shape):
        return work
    operands, _, *contexts = old.shape.elements
    kept = builder.tuple(*old.operands) if operands.is_tuple else old.operands[0]
    return builder.tuple(kept, work, *(_zeros(builder, old, shape) for shape in contexts))


def _later(builder: Builder, old: Instruction, kind: str) -> Instruction:
    if len(old.operands) != 1:
        raise old.error("takes 1 operand")
    if is_bare(kind, old.operands[0].shape) or old.opcode.endswith("-update"):
        return old.operands[0]
    return builder.get(old.operands[0], 1)


def _zeros(builder: Builder, old: Instruction, shape: Shape) -> Instruction:
    if shape.is_tuple:
        return builder.tuple(*(_zeros(builder, old, element) for element in shape.elements))
    if not shape.is_array:
        raise old.error(f"its context cannot be {shape}")
    return builder.full(shape, 0)
