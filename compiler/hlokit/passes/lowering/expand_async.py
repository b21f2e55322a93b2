"""Rewrites each pair of start and done so that the work is done at its start."""

from collections.abc import Sequence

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
        if old.opcode.endswith("-done"):
            _join_late_bindings(old)
    for old in found:
        if old.parent is None:
            continue
        kind, _, stage = old.opcode.rpartition("-")
        rewrite = _start if stage == "start" else _later
        try:
            old.parent.replace(old, rewrite(Builder(old.parent), old, kind))
        except HloError as error:
            raise error if error.location else old.error(error.message) from None
    return bool(found)


def _join_late_bindings(done: Instruction) -> None:
    """Updates may bring operands, or the result's shape, that the start lacked. Then the work waits
    for the done, and the stages must follow each other directly."""
    stages = [done]
    while not stages[0].opcode.endswith("-start"):
        if not stages[0].operands or not is_asynchronous(before := stages[0].operands[0]):
            return
        if before.user_count > 1 or before.is_root or before.opcode.endswith("-done"):
            return
        stages.insert(0, before)
    start, *updates, _ = stages
    late = [operand for update in updates for operand in update.operands[1:]]
    if late or start.shape.elements[1:2] == (Shape.tuple_of([]),):
        assert done.parent is not None
        builder = Builder(done.parent)
        done.parent.replace(done, _work(builder, start, [*start.operands, *late], done.shape))
        for stage in reversed(stages[:-1]):
            if stage.parent is not None:
                builder.computation.remove(stage)


def _work(
    builder: Builder, start: Instruction, operands: Sequence[Instruction], shape: Shape
) -> Instruction:
    work = builder.computation.add(start.clone(operands, shape))
    work.opcode = start.opcode.removesuffix("-start")
    for key in ("async_execution_thread", "output_to_operand_aliasing", "sharding"):
        work.attrs.pop(key, None)
    if work.opcode == "async":
        if "calls" not in start.attrs:
            raise start.error("needs `calls`")
        work.opcode, work.attrs = "call", {"to_apply": start.callee}
    return work


def _start(builder: Builder, old: Instruction, kind: str) -> Instruction:
    work = _work(builder, old, old.operands, result_shape(old))
    if yields_only_results(kind, old.shape):
        return work
    operands, _, *contexts = old.shape.elements
    is_packed = len(old.operands) != 1 or not operands.compatible(old.operands[0].shape)
    kept = builder.tuple(*old.operands) if is_packed else old.operands[0]
    return builder.tuple(kept, work, *(_zeros(builder, old, shape) for shape in contexts))


def _later(builder: Builder, old: Instruction, kind: str) -> Instruction:
    if len(old.operands) != 1:
        raise old.error("takes more than 1 operand only in a direct line from start to done")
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
