"""Checks collectives: the verifier without a count of devices, the runtime with one."""

from collections.abc import Callable, Sequence

from hlokit.ir import dtypes
from hlokit.ir.collectives import KINDS, GroupMode, Topology, groups_of, kind_of, mode_of, pairs_of
from hlokit.ir.device_lists import check_each_once
from hlokit.ir.errors import HloError
from hlokit.ir.nodes import Instruction
from hlokit.ir.rules.rule import check, check_dims, check_same
from hlokit.ir.shapes import Shape

_OPTIONS = {"replica": "--replicas", "partition": "--partitions"}


def check_collective(instruction: Instruction, topology: Topology | None = None) -> None:
    try:
        _check(instruction, topology)
    except HloError as error:
        raise instruction.error(error.message) from None


def yields_only_results(kind: str, started: Shape) -> bool:
    """Whether a start yields only its results, and not a tuple that begins with its operands."""
    return kind == "all-reduce" and not any(element.is_tuple for element in started.elements)


def result_shape(instruction: Instruction) -> Shape:
    """What a collective yields, or what the `-done` of a `-start` will."""
    kind = instruction.opcode.removesuffix("-start")
    if kind == instruction.opcode or yields_only_results(kind, instruction.shape):
        return instruction.shape
    check(len(instruction.shape.elements) >= 2, "yields a tuple of its operands and its results")
    return instruction.shape.elements[1]


def _check(instruction: Instruction, topology: Topology | None) -> None:
    kind, mode = kind_of(instruction), mode_of(instruction)
    operands = [operand.shape for operand in instruction.operands]
    check(operands, "needs at least one operand")
    if kind == "collective-permute":
        _check_pairs(instruction, mode, topology)
        if "slice_sizes" in instruction.attrs:
            check(topology is None, "the form with slice_sizes is not supported")
            return
        size = None
    else:
        size = _group_size(instruction, mode, topology)
    results = list(result_shape(instruction).leaves())
    check(not any(operand.is_tuple for operand in operands), "takes arrays, not tuples")
    check(len(results) == len(operands), f"must yield one array for each of its {len(operands)}")
    if kind in ("all-reduce", "reduce-scatter"):
        _check_reducer(instruction, operands)
    if kind == "all-to-all" and not instruction.dimensions:
        check(size in (None, len(operands)), f"needs `dimensions`, or else {size} operands")
        for operand in operands:
            check_same(operand, operands[0], "an operand")
    elif kind == "all-to-all":
        check(len(operands) == 1, "takes one operand if it has `dimensions`")
        length = operands[0].dims[_dimension(instruction, operands[0])]
        check(not size or length % size == 0, f"cannot split {length} between {size} devices")
    for operand, result in zip(operands, results, strict=True):
        if kind == "all-gather":
            _check_joined(instruction, operand, result, size)
        elif kind == "reduce-scatter":
            _check_joined(instruction, result, operand, size)
        else:
            check_same(result, operand, "a result")


def _dimension(instruction: Instruction, shape: Shape) -> int:
    check(len(instruction.dimensions) == 1, "needs exactly one dimension in `dimensions`")
    check_dims(instruction.dimensions, shape.rank, "dimensions")
    return instruction.dimensions[0]


def _check_joined(instruction: Instruction, part: Shape, whole: Shape, size: int | None) -> None:
    d = _dimension(instruction, part)
    check(part.rank == whole.rank, "the operand and the result differ in rank")
    size = size or max(whole.dims[d] // max(part.dims[d], 1), 1)
    joined = part.with_dims((*part.dims[:d], part.dims[d] * size, *part.dims[d + 1 :]))
    texts = [shape.text(layout=False) for shape in (part, joined, whole)]
    check(
        joined.compatible(whole),
        f"a group of {size}, with {texts[0]} each, has {texts[1]} in all, not {texts[2]}",
    )


def _check_reducer(instruction: Instruction, operands: Sequence[Shape]) -> None:
    check("to_apply" in instruction.attrs, "needs the attribute 'to_apply'")
    reducer = instruction.callee
    scalar = Shape(reducer.root.shape.dtype)
    shapes = [reducer.root.shape, *(parameter.shape for parameter in reducer.parameters)]
    fits = scalar.is_array and len(shapes) == 3 and all(map(scalar.compatible, shapes))
    check(fits, f"{reducer.name} must take two scalars and yield one, all of one type")
    for operand in operands:
        floats = dtypes.is_float(operand.dtype) and dtypes.is_float(scalar.dtype)
        fits = floats or operand.dtype == scalar.dtype
        check(fits, f"{reducer.name} combines {scalar.dtype}, not {operand.dtype}")


def _mismatch(named: str, unit: str, count: int, mode: GroupMode) -> str:
    option = _OPTIONS.get(unit, "--replicas and --partitions")
    there = f"there is 1 {unit}" if count == 1 else f"there are {count} {unit}s"
    return f"{named}, but {there} (the mode is {mode.value}); change {option}"


def _group_size(instruction: Instruction, mode: GroupMode, topology: Topology | None) -> int | None:
    """How many devices each group has, if that is known and the same for all."""
    groups = groups_of(instruction)
    unit, count = (topology or Topology()).ids(mode)
    check(
        groups or mode is not GroupMode.FLATTENED_ID,
        "use_global_device_ids=true needs replica_groups",
    )
    check(all(groups), "has an empty group in replica_groups")
    ids = [number for group in groups for number in group]
    check_each_once(ids, unit)
    uniform = len(set(map(len, groups))) <= 1
    check(uniform or kind_of(instruction) == "all-reduce", "its replica_groups differ in size")
    both = mode is GroupMode.CROSS_REPLICA_AND_PARTITION
    if topology is None:
        return len(groups[0]) if groups and uniform and not both else None
    named = f"its replica_groups name {len(ids)} {unit}{'s' * (len(ids) != 1)}"
    check(len(ids) in (0, count), _mismatch(named, unit, count, mode))
    size = (len(groups[0]) if groups else count) * (topology.partitions if both else 1)
    return size if uniform else None


def _check_pairs(instruction: Instruction, mode: GroupMode, topology: Topology | None) -> None:
    pairs = pairs_of(instruction)
    check(all(len(pair) == 2 for pair in pairs), "each of source_target_pairs must be a pair")
    if "slice_sizes" not in instruction.attrs:
        for role, ids in zip(("source", "target"), zip(*pairs, strict=True), strict=False):
            check(len(set(ids)) == len(ids), f"a {role} occurs twice in source_target_pairs")
    if topology is not None and pairs:
        (unit, count), last = topology.ids(mode), max(map(max, pairs))
        named = f"its source_target_pairs name {unit} {last}"
        check(last < count, _mismatch(named, unit, count, mode))


def _check_done(done: Instruction) -> None:
    if len(done.operands) != 1:
        raise done.error("takes 1 operand")
    (start,) = done.operands
    wanted = done.opcode.replace("-done", "-start")
    if kind_of(start) and start.opcode != wanted:
        raise done.error(f"its operand must be {wanted}, not {start.opcode}")
    bare = yields_only_results(done.opcode.removesuffix("-done"), start.shape)
    results = (start.shape,) if bare else start.shape.elements[1:2]
    if not results or not results[0].compatible(done.shape):
        raise done.error(f"must yield the results of its {wanted}")


# What the verifier checks beyond the shape, by opcode. Each raises `instruction.error(...)`.
CHECKS: dict[str, Callable[[Instruction], None]] = {
    **{kind + suffix: check_collective for kind in KINDS for suffix in ("", "-start")},
    **{f"{kind}-done": _check_done for kind in KINDS},
}
