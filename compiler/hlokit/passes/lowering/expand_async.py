"""Rewrites each pair of start and done so that the work is done at its start."""

from hlokit.ir import Builder, HloError, Instruction, Module, Shape
from hlokit.ir.rules.collectives import result_shape, yields_only_results
from hlokit.passes.flags import Flags


def run(module: Module, flags: Flags) -> bool:
    return make_synchronous(module)


def is_asynchronous(instruction: Instruction) -> bool:
    """Whether it is a stage of `async-start`, or of a short form such as `negate-start`."""
    kind, _, stage = instruction.opcode.rpartition("-")
    is_transfer = instruction.opcode in ("copy-done", "copy-start", "recv-done", "send-done")
    return stage in ("start", "update", "done") and not is_transfer and bool(kind)


def make_synchronous(module: Module) -> bool:
    """A start keeps its shape, so that it can still be carried through loops and tuples."""
    found = list(filter(is_asynchronous, module.instructions()))
    for old in found:
        assert old.parent is not None
        kind, _, stage = old.opcode.rpartition("-")
        rewrite = _start if stage == "start" else _later
        try:
            old.parent.replace(old, rewrite(Builder(old.parent), old, kind))
        except HloError as error:
            raise error if error.location else old.error(error.message) from None
    return bool(found)


def _start(builder: Builder, old: Instruction, kind: str) -> Instruction:
    if kind == "async" and ("calls" not in old.attrs or len(old.shape.elements) < 2):
        raise old.error("needs `calls`, and yields a tuple of its operands and its result")
    work = builder.computation.add(old.clone(shape=result_shape(old)))
    work.opcode = kind
    for key in ("async_execution_thread", "output_to_operand_aliasing", "sharding"):
        work.attrs.pop(key, None)
    if kind == "async":
        work.opcode, work.attrs = "call", {"to_apply": old.callee}
    if yields_only_results(kind, old.shape):
        return work
    operands, _, *contexts = old.shape.elements
    is_packed = len(old.operands) != 1 or not operands.compatible(old.operands[0].shape)
    kept = builder.tuple(*old.operands) if is_packed else old.operands[0]
    return builder.tuple(kept, work, *(_zeros(builder, old, shape) for shape in contexts))


def _later(builder: Builder, old: Instruction, kind: str) -> Instruction:
    if len(old.operands) != 1:
        raise old.error("takes 1 operand")
    if yields_only_results(kind, old.operands[0].shape) or old.opcode.endswith("-update"):
        return old.operands[0]
    return builder.get(old.operands[0], 1)


def _zeros(builder: Builder, old: Instruction, shape: Shape) -> Instruction:
    if shape.is_tuple:
        return builder.tuple(*(_zeros(builder, old, element) for element in shape.elements))
    if shape.dtype == "token":
        return builder.op("after-all")
    if not shape.is_array:
        raise old.error(f"its context cannot be {shape}")
    return builder.full(shape, 0)
