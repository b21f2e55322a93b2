"""Merges equal computations. With `mark_fusion_duplications` it only marks equal fusions."""

import re
from collections.abc import Hashable, Mapping, Sequence

from hlokit.ir import Computation, Instruction, Module, opcodes
from hlokit.ir.nodes import post_order
from hlokit.ir.text.printer import unique_names
from hlokit.passes.flags import Flags
from hlokit.passes.lowering.expand_async import is_asynchronous
from hlokit.passes.support.equality import operation_key

_FIELD = re.compile(r'(\w+)\s*=\s*"(?:[^"\\]|\\.)*"\s*')


def run(module: Module, flags: Flags) -> bool:
    computations = module.computations
    callers = [i for c in computations for i in c.instructions if i.attrs and i.called]
    fusions = [caller for caller in callers if caller.opcode == "fusion"]
    fused = {fusion.callee for fusion in fusions}
    # XLA tells collectives apart by their reducers, and gives each asynchronous op its own callee.
    apart = [i for i in callers if i.opcode in opcodes.COLLECTIVES or is_asynchronous(i)]
    ignored = {callee for caller in apart for callee in caller.called}
    ignored |= {module.entry} | (set() if flags.mark_fusion_duplications else fused)

    same: dict[Computation, Computation] = {}
    first: dict[Hashable, Computation] = {}
    for computation in computations:
        key = computation if computation in ignored else _key(computation, same)
        same[computation] = first.setdefault(key, computation)

    if flags.mark_fusion_duplications:
        return _mark(fusions, same)
    for caller in callers:
        caller.map_called(same.__getitem__)
    module.unused = [c for c in module.unused if same[c] is c]
    return len(first) < len(computations)


def _key(computation: Computation, same: Mapping[Computation, Computation]) -> Hashable:
    # Walking from the root makes the order of the text irrelevant.
    starts = [*computation.parameters, computation.root, *computation.instructions]
    numbers = {i: n for n, i in enumerate(post_order(starts, lambda i: i.operands))}
    lines = tuple(
        (
            operation_key(i, same),
            tuple(map(numbers.get, i.operands)),
            tuple(map(numbers.get, i.control_predecessors)),
        )
        for i in numbers
    )
    return lines, numbers[computation.root], frozenset(computation.attrs.items())


def _name_uniquely(fusions: Sequence[Instruction]) -> None:
    """A mark must name one fusion, also after the printer has renamed what clashes."""
    parents = dict.fromkeys(fusion.parent for fusion in fusions if fusion.parent)
    names = unique_names([*fusions, *(i for parent in parents for i in parent.instructions)])
    reserved = {names[fusion] for fusion in fusions}
    for instruction, name in names.items():
        if instruction.opcode == "fusion" or instruction.name in reserved:
            instruction.name = name


def _mark(fusions: Sequence[Instruction], same: Mapping[Computation, Computation]) -> bool:
    classes: dict[Hashable, list[Instruction]] = {}
    for fusion in fusions:
        classes.setdefault(operation_key(fusion, same), []).append(fusion)
    repeated = [equal for equal in classes.values() if len(equal) > 1]
    if repeated:
        _name_uniquely(fusions)
    changed = False
    for equal in repeated:
        for fusion in equal:
            before = fusion.attrs.get("metadata", "{}")
            others = _FIELD.sub(lambda m: "" if m[1] == "deduplicated_name" else m[0], before[1:-1])
            fields = f'{others.strip()} deduplicated_name="{equal[0].name}"'
            fusion.attrs["metadata"] = "{" + fields.lstrip() + "}"
            changed |= fusion.attrs["metadata"] != before
    return changed
