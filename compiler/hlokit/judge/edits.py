"""The ways to make a module smaller. Each changes, in place, a copy that `reduce` then tests.

While a module is being reduced, a parameter of the entry holds its argument as its `literal`, so
that the values that show the fault follow every edit. An edit may leave the module invalid, or
raise HloError; that copy is thrown away.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlokit.ir import (
    Builder,
    Computation,
    Instruction,
    Module,
    Shape,
    SliceDim,
    infer_shape,
)
from hlokit.passes import run_passes

_DECORATIONS = "backend_config frontend_attributes metadata origin sharding statistics".split()
_DECLARING = frozenset("bitcast broadcast constant custom-call iota parameter reshape rng".split())


def tidy(module: Module) -> None:
    """Removes what is dead, unused parameters of the entry too, and numbers the rest anew."""
    for instruction in list(module.instructions()):
        packed = instruction.operands[0] if instruction.opcode == "get-tuple-element" else None
        if packed is not None and packed.opcode == "tuple":
            instruction.replace_all_uses_with(packed.operands[instruction.attrs["index"]])
    run_passes(module, ["dce"])
    entry = module.entry
    for parameter in entry.parameters:
        if not parameter.user_count and not parameter.is_root:
            entry.remove(parameter)
    for number, parameter in enumerate(entry.parameters):
        parameter.parameter_number = number
    for key in ("buffer_donor", "entry_computation_layout", "input_output_alias"):
        module.attrs.pop(key, None)


def return_only(module: Module, values: Sequence[Instruction]) -> None:
    entry = module.entry
    entry.root = values[0] if len(values) == 1 else Builder(entry).tuple(*values)


def make_parameter(instruction: Instruction, value: Any) -> None:
    assert instruction.parent is not None
    if instruction.opcode != "parameter" and not instruction.is_root:
        last = max((p.parameter_number for p in instruction.parent.parameters), default=-1)
        new = Instruction("parameter", instruction.shape, name=instruction.name, literal=value)
        new.parameter_number = last + 1
        instruction.parent.replace(instruction, new)


def bypass(instruction: Instruction, choice: int) -> None:
    """Replaces it with an operand of the same shape: the first such, or the last for -1."""
    alike = [o for o in instruction.operands if o.shape.compatible(instruction.shape)]
    if alike and instruction.parent is not None:
        instruction.parent.replace(instruction, alike[choice])


def merge_parameter(instruction: Instruction) -> None:
    """Gives a parameter's users an earlier parameter of the same shape."""
    if instruction.opcode == "parameter" and instruction.parent is not None:
        alike = (p for p in instruction.parent.parameters if p.shape.compatible(instruction.shape))
        instruction.replace_all_uses_with(next(alike))


def make_uniform(instruction: Instruction, value: int) -> None:
    """Replaces it with a constant that has one value throughout."""
    shape = instruction.shape
    if instruction.parent is None or not shape.is_array or instruction.opcode == "parameter":
        return
    builder = Builder(instruction.parent)
    is_small = instruction.opcode == "constant" and shape.size <= 16
    filled = np.full(shape.dims, value) if is_small else None
    new = builder.full(shape, value) if filled is None else builder.constant(filled, shape.dtype)
    instruction.parent.replace(instruction, new)


def _inlined(
    builder: Builder, callee: Computation, arguments: Sequence[Instruction]
) -> Instruction:
    copies = dict(zip(callee.parameters, arguments, strict=True))
    for old in callee:
        if old not in copies:
            copies[old] = builder.computation.add(old.clone(copies[o] for o in old.operands))
    return copies[callee.root]


def inline(instruction: Instruction, choice: int) -> None:
    """Replaces a call with its body, a loop with one trip, or a conditional with one branch."""
    if instruction.opcode in ("call", "fusion", "while"):
        callee, arguments = (
            instruction.attrs.get("body") or instruction.callee,
            instruction.operands,
        )
    elif instruction.opcode == "conditional":
        callee, arguments = instruction.branches[choice], [instruction.operands[1:][choice]]
    else:
        return
    if instruction.parent is not None:
        new = _inlined(Builder(instruction.parent), callee, arguments)
        instruction.parent.replace(instruction, new)


def unpack_parameter(instruction: Instruction) -> None:
    """Replaces a parameter of the entry that is a tuple with one for each element."""
    if instruction.opcode == "parameter" and instruction.shape.is_tuple and instruction.parent:
        builder = Builder(instruction.parent)
        parts = [builder.parameter(shape) for shape in instruction.shape.elements]
        for part, value in zip(parts, instruction.literal or (), strict=False):
            part.literal = value
        instruction.replace_all_uses_with(builder.tuple(*parts))


def strip_decorations(module: Module, *, all_kinds: bool) -> None:
    module.preamble = ""
    for instruction in module.instructions():
        for key in _DECORATIONS if all_kinds else ["metadata"]:
            instruction.attrs.pop(key, None)
        if all_kinds:
            instruction.control_predecessors = ()
    if all_kinds:
        module.attrs.clear()


def _map_dims(shape: Shape, change: Callable[[int], int]) -> Shape:
    if shape.is_tuple:
        return Shape.tuple_of(_map_dims(element, change) for element in shape.elements)
    return Shape(shape.dtype, tuple(map(change, shape.dims)), shape.minor_to_major)


def _cropped(value: Any, shape: Shape, from_end: bool) -> Any:
    if isinstance(value, tuple):
        return tuple(_cropped(x, s, from_end) for x, s in zip(value, shape.elements, strict=True))
    if value is None or not shape.is_array:
        return value
    pairs = zip(value.shape, shape.dims, strict=True)
    return value[*(slice(old - new, old) if from_end else slice(new) for old, new in pairs), ...]


def resize(module: Module, old: int, new: int, *, from_end: bool = False) -> None:
    """Gives every dimension of one size another, and infers the shapes that follow."""

    def change(size: int) -> int:
        return new if size == old else size

    for computation in module.computations:
        for op in computation:
            op.shape = _map_dims(op.shape, change)
            op.literal = _cropped(op.literal, op.shape, from_end)
            _fit_attributes(op, change)
            if op.opcode not in _DECLARING:
                inferred = infer_shape(
                    op.opcode, [o.shape for o in op.operands], op.attrs, op.shape
                )
                op.shape = op.shape if inferred.compatible(op.shape) else inferred


def _fit_attributes(op: Instruction, change: Callable[[int], int]) -> None:
    source = op.operands[0].shape if op.operands else op.shape
    if op.opcode == "slice":
        ranges = zip(op.slices, source.dims, op.shape.dims, strict=True)
        op.attrs["slice"] = tuple(_fit_range(*each) for each in ranges)
    for key in ("dynamic_slice_sizes", "slice_sizes"):
        if isinstance(op.attrs.get(key), tuple):
            op.attrs[key] = tuple(map(min, map(change, op.attrs[key]), source.dims))
    if "fft_length" in op.attrs:
        op.attrs["fft_length"] = tuple(map(change, op.attrs["fft_length"]))
    if op.window:
        op.attrs["window"] = tuple(
            w._replace(
                size=change(w.size),
                pad_low=change(w.pad_low + 1) - 1 if w.pad_low == w.size - 1 else w.pad_low,
                pad_high=change(w.pad_high + 1) - 1 if w.pad_high == w.size - 1 else w.pad_high,
            )
            for w in op.window
        )
    if op.opcode in ("bitcast", "reshape") and op.shape.size != source.size and op.shape.dims:
        dims = list(op.shape.dims)
        axis = dims.index(max(dims))
        dims[axis] = source.size // max(math.prod(dims[:axis] + dims[axis + 1 :]), 1)
        op.shape = op.shape.with_dims(dims)


def _fit_range(bounds: SliceDim, available: int, wanted: int) -> SliceDim:
    length = min(max((wanted - 1) * bounds.stride + 1, 0), available)
    start = min(bounds.start, available - length)
    return SliceDim(start, start + length, bounds.stride)
