"""Runs a module on a back end that knows nothing of collectives.

The work between collectives is cut out into segments for that back end. The host runs what is
left: the collectives, and the loops and branches around them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from hlokit.interpreter.kernels import KERNELS, Context, Kernel, Maker, Value
from hlokit.ir import Array, Builder, Computation, Instruction, Module, Shape
from hlokit.ir.nodes import post_order
from hlokit.runtime.program import flatten, unflatten
from hlokit.spmd.annotations import CONTROL_FLOW, depends_on_device

# Compiles a segment for the device with this number. The result takes and gives NumPy arrays.
SegmentCompiler = Callable[[Module, int], Callable[..., Sequence[Array]]]

_MARK = "segment"
_PLUMBING = frozenset(["get-tuple-element", "tuple"])


def cut(module: Module) -> list[Computation]:
    """Replaces each segment with a call, in place, and returns the segments."""
    meeting: set[Computation] = set()

    def on_host(i: Instruction) -> bool:
        around = i.opcode in CONTROL_FLOW and not meeting.isdisjoint(i.called)
        return around or depends_on_device(i)

    for computation in module.computations:
        if any(map(on_host, computation.instructions)):
            meeting.add(computation)

    def hosted(computation: Computation) -> list[Computation]:
        calls = [i for i in computation.instructions if i.opcode in CONTROL_FLOW and on_host(i)]
        for call in calls:
            # A condition or a branch may also be called from within a segment.
            call.map_called(lambda callee: callee if callee in meeting else callee.clone())
        return [callee for call in calls for callee in call.called]

    return [s for each in post_order([module.entry], hosted) for s in _cut(each, on_host)]


def _is_free(instruction: Instruction) -> bool:
    """Whether it is cheaper to make again in each segment than to pass between them."""
    if instruction.opcode == "broadcast":
        return instruction.operands[0].opcode == "constant"
    return instruction.opcode in ("constant", "iota")


def _cut(computation: Computation, on_host: Callable[[Instruction], bool]) -> list[Computation]:
    # The host has the even stages, and each odd one is a segment.
    stages: dict[Instruction, int] = {}
    members: dict[int, list[Instruction]] = defaultdict(list)
    for i in computation:
        i.control_predecessors = ()
        stage = max((stages[operand] for operand in i.operands), default=0)
        if on_host(i) or i.opcode == "parameter":
            stage += stage % 2
        elif i.opcode not in _PLUMBING and not _is_free(i):
            stage |= 1
        stages[i] = stage
        members[stage].append(i)
    return [_outline(computation, group) for stage, group in members.items() if stage % 2]


def _outline(computation: Computation, members: list[Instruction]) -> Computation:
    inner, outer = Builder(f"{computation.name}_segment"), Builder(computation)
    copies: dict[Instruction, Instruction] = {}
    arguments: list[Instruction] = []

    def imported(old: Instruction) -> Instruction:
        if old not in copies and _is_free(old):
            copies[old] = inner.computation.add(old.clone(map(imported, old.operands)))
        elif old not in copies:
            copies[old] = inner.parameter(old.shape)
            arguments.append(old)
        return copies[old]

    for old in members:
        copies[old] = inner.computation.add(old.clone(map(imported, old.operands)))
    inside = set(members)
    results = [i for i in members if i.is_root or not inside.issuperset(i.users)]
    segment = inner.build(inner.tuple(*(copies[result] for result in results)))
    call = outer.op("call", *arguments, to_apply=segment)
    call.attrs[_MARK] = True
    for number, result in enumerate(results):
        result.replace_all_uses_with(outer.get(call, number))
    for old in reversed(members):
        computation.remove(old)
    return segment


def kernels(compile_segment: SegmentCompiler, device: int) -> dict[str, Maker]:
    def call(instruction: Instruction, context: Context) -> Kernel:
        if _MARK not in instruction.attrs:
            return KERNELS["call"](instruction, context)
        segment = instruction.callee
        compiled = compile_segment(Module(segment.name, segment), device)
        operands = Shape.tuple_of(operand.shape for operand in instruction.operands)

        def run(*values: Value) -> Value:
            return unflatten(instruction.shape, iter(compiled(*flatten(operands, values))))

        return run

    return {"call": call}
