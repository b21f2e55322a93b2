"""Lowers a convolution and its epilogue to one cuDNN graph."""

from collections.abc import Sequence

import msgspec
import numpy as np

from hlokit.backends.gpu import epilogues
from hlokit.backends.gpu.codegen import loops
from hlokit.backends.gpu.codegen.elemental import Elemental, Stored
from hlokit.backends.gpu.codegen.indices import Index, Indices, row_major_strides
from hlokit.backends.gpu.codegen.loops import Site
from hlokit.backends.gpu.codegen.movement import if_present, placed, unpadded
from hlokit.backends.gpu.products import wants_full_precision
from hlokit.backends.gpu.program import Buffer, Conv, ConvPlan, LibraryCall, Pointwise, Tensor
from hlokit.ir import Instruction, PadDim, Shape

_PLAN_KEY, _PLAN_VERSION = "cudnn_plan", 1
_TYPES = ("f16", "bf16", "f32")
_POINTWISE = {
    **{name: name for name in "abs add erf log rsqrt sqrt tanh".split()},
    "divide": "div",
    "exponential": "exp",
    "logistic": "sigmoid",
    "multiply": "mul",
    "negate": "neg",
    "subtract": "sub",
}
_COMPARISONS = {"EQ": "eq", "NE": "neq", "LT": "lt", "LE": "le", "GT": "gt", "GE": "ge"}

_Input = tuple[Buffer, Tensor]
_Epilogue = tuple[list[_Input], tuple[Pointwise, ...]]


def recorded_plan(instruction: Instruction) -> ConvPlan | None:
    record = instruction.backend_config.get(_PLAN_KEY)
    if record is None:
        return None
    if not isinstance(record, dict) or record.pop("version", None) != _PLAN_VERSION:
        raise instruction.error(f"{_PLAN_KEY} is not of version {_PLAN_VERSION}; autotune again")
    try:
        return msgspec.convert(record, ConvPlan)
    except msgspec.ValidationError as error:
        raise instruction.error(f"{_PLAN_KEY} is malformed ({error}); autotune again") from None


def record_plan(instruction: Instruction, plan: ConvPlan | None) -> None:
    """None removes the record."""
    config = {key: value for key, value in instruction.backend_config.items() if key != _PLAN_KEY}
    if plan is not None:
        config[_PLAN_KEY] = {"version": _PLAN_VERSION, **msgspec.to_builtins(plan)}
    if config != instruction.backend_config:
        instruction.backend_config = config


def _physical(roles: Sequence[int], channels_last: bool) -> list[int]:
    """Dimensions from major to minor. `roles` has them in cuDNN's order."""
    return [roles[0], *roles[2:], roles[1]] if channels_last else list(roles)


def _tensor(dtype: str, dims: Sequence[int], channels_last: bool) -> Tensor:
    """A packed tensor. cuDNN wants two spatial dimensions or three."""
    full = (*dims[:2], *[1] * (4 - len(dims)), *dims[2:])
    order = _physical(range(len(full)), channels_last)
    strides = dict(zip(order, row_major_strides([full[d] for d in order]), strict=True))
    return Tensor(dtype, full, tuple(strides[d] for d in range(len(full))))


def _operand(
    site: Site,
    value: Instruction,
    roles: Sequence[int],
    channels_last: bool,
    padding: dict[int, PadDim],
    flipped: Sequence[int] = (),
) -> _Input:
    """The operand where it is if that will do, or else rearranged and padded by a kernel."""
    shape, order, source = value.shape, _physical(roles, channels_last), site.sources.get(value)
    edges = [padding.get(d, PadDim(0, 0)) for d in range(shape.rank)]
    pairs = list(zip(edges, shape.dims, strict=True))
    dims = [p.low + p.high + size + (size - 1) * p.interior for p, size in pairs]
    tensor = _tensor(shape.dtype, [dims[d] for d in roles], channels_last)
    ordered = epilogues.is_dense(row_major_strides(shape.dims), shape.dims, order)
    if isinstance(source, Stored) and ordered and not flipped and not any(map(any, edges)):
        return source.buffer, tensor

    def element(e: Elemental, indices: Indices) -> str:
        at = [
            Index(dims[d] - 1) - i if d in flipped else i
            for d, i in enumerate(placed(indices, order))
        ]
        found = [
            unpadded(e.code, i, size, p.low, p.interior + 1)
            for i, (p, size) in zip(at, pairs, strict=True)
        ]
        result = e.code.mutable(shape.dtype)
        with if_present(e.code, found, shape.dims) as inner:
            e.code.line(f"{result} = {e.at(value, inner)};")
        return result

    packed = Shape(shape.dtype, tuple(dims[d] for d in order))
    return loops.fill(site, packed, element, views=[packed.dims])[0], tensor


def _graph_epilogue(
    site: Site, conv: Instruction, root: Instruction, roles: Sequence[int], channels_last: bool
) -> _Epilogue | None:
    """The side inputs and the operations, if cuDNN has them all."""
    dims, order = conv.shape.dims, _physical(roles, channels_last)
    inputs: list[_Input] = []
    operations: list[tuple[str, list[int]]] = []
    # Until the inputs are counted, 0 is the convolution, and -1, -2... are the side inputs.
    numbers = {conv: 0}

    def number(value: Instruction) -> int | None:
        if value not in numbers:
            if (constant := epilogues.uniform(site, value)) is not None:
                buffer = site.assembler.constant(np.array(constant, np.float32))
                inputs.append((buffer, _tensor("f32", [1] * len(dims), channels_last)))
            elif (side := epilogues.side_input(site, value)) and side.dtype in _TYPES:
                strides = side.strides or (0,) * len(dims)
                if not epilogues.is_dense(strides, dims, [d for d in order if strides[d]]):
                    return None
                sizes = [dims[d] if strides[d] else 1 for d in roles]
                inputs.append((side.buffer, _tensor(side.dtype, sizes, channels_last)))
            else:
                return None
            numbers[value] = -len(inputs)
        return numbers[value]

    def add(name: str, *operands: int) -> int:
        # cuDNN broadcasts the second operand, and knows convolution + bias in that order.
        commutes = name in ("add", "mul")
        operations.append((name, sorted(operands, reverse=True) if commutes else list(operands)))
        return len(operations)

    def bounded(value: int, comparison: str, bound: int) -> int:
        # cuDNN's own max and min may lose a NaN. It fails the comparison, and so is kept.
        return add("binary_select", bound, value, add(comparison, value, bound))

    def is_number(value: Instruction) -> bool:
        constant = epilogues.uniform(site, value)
        return constant is not None and not np.isnan(constant)

    last = root
    while last.opcode == "convert":
        last = last.operands[0]
    for node in site.given({conv: conv}).computed(root):
        if node is conv or not any(numbers.get(operand, -1) >= 0 for operand in node.operands):
            continue
        if node.shape.dtype not in _TYPES and node.opcode != "compare":
            return None
        nonzero = [o for o in node.operands if epilogues.uniform(site, o) != 0]
        # Only at the end does a trial show what cuDNN's ReLU does to NaN.
        is_relu = node is last and node.opcode == "maximum" and len(nonzero) == 1
        found = [number(operand) for operand in (nonzero if is_relu else node.operands)]
        operands = [n for n in found if n is not None]
        if len(operands) < len(found):
            return None
        if is_relu or node.opcode in _POINTWISE:
            numbers[node] = add("relu" if is_relu else _POINTWISE[node.opcode], *operands)
        elif node.opcode == "convert" and node.operands[0].shape.dtype in _TYPES:
            numbers[node] = operands[0]
        elif node.opcode in ("maximum", "minimum") and any(map(is_number, node.operands)):
            comparison = "cmp_lt" if node.opcode == "maximum" else "cmp_gt"
            numbers[node] = bounded(max(operands), comparison, min(operands))
        elif node.opcode == "clamp" and all(map(is_number, node.operands[::2])):
            low, value, high = operands
            numbers[node] = bounded(bounded(value, "cmp_lt", low), "cmp_gt", high)
        elif node.opcode == "compare" and node.attrs.get("type") != "TOTALORDER":
            numbers[node] = add(f"cmp_{_COMPARISONS[node.attrs['direction']]}", *operands)
        elif node.opcode == "select":
            numbers[node] = add("binary_select", *operands[1:], operands[0])
        else:
            return None
    if root.shape.dtype not in _TYPES or numbers.get(root) != len(operations):
        return None
    return inputs, tuple(
        Pointwise(name, tuple(1 - n if n < 0 else 2 + len(inputs) + n for n in operands))
        for name, operands in operations
    )


def _in_precompiled_form(
    site: Site, epilogue: _Epilogue, output: Tensor, channels_last: bool
) -> _Epilogue:
    """Spells sums and a ReLU as relu(convolution + residual + bias), where that is all there is.

    cuDNN's precompiled engines take only that order, and always a bias. Any other graph is left
    to a few engines that are compiled at run time.
    """
    inputs, operations = epilogue
    relu = len(operations) > len(inputs)

    def chain(count: int) -> tuple[Pointwise, ...]:
        sums = [Pointwise("add", (2 + count + i, 2 + i)) for i in range(count)]
        return (*sums, *[Pointwise("relu", (2 + 2 * count,))] * relu)

    if not operations or operations != chain(len(inputs)):
        return epilogue
    dims = [size if d == 1 else 1 for d, size in enumerate(output.dims)]
    bias = _tensor(output.dtype, dims, channels_last)
    sides = sorted(inputs, key=lambda side: side[1] == bias)
    if not sides or sides[-1][1] != bias:
        zeros = np.full(dims, -0.0, Shape(output.dtype).numpy_dtype)
        sides.append((site.assembler.constant(zeros), bias))
    fits = [tensor for _, tensor in sides] in ([bias], [output, bias])
    return (sides, chain(len(sides))) if fits else epilogue


def lower(site: Site, conv: Instruction, root: Instruction) -> Buffer:
    assembler, d, window, (image, weights) = (
        site.assembler,
        conv.conv_dims,
        conv.window,
        conv.operands,
    )
    if not (
        assembler.libraries
        and 1 <= len(window) <= 3
        and image.shape.dtype == weights.shape.dtype
        and {image.shape.dtype, conv.shape.dtype} <= set(_TYPES)
        and conv.attrs.get("batch_group_count", 1) == 1
        and all(value.shape.size for value in (image, weights, conv))
    ):
        return loops.compute(site, root, "convolution")[0]

    roles = [d.output_batch, d.output_feature, *d.output_spatial]
    dims, natural = conv.shape.dims, row_major_strides(conv.shape.dims)
    channels_last = roles != sorted(roles)
    in_order = epilogues.is_dense(natural, dims, _physical(roles, channels_last))
    # Few engines take uneven padding, so cuDNN is given only the even part.
    even = [max(min(w.pad_low, w.pad_high), 0) for w in window]
    padding = {
        dimension: PadDim(w.pad_low - edge, w.pad_high - edge, w.base_dilation - 1)
        for dimension, w, edge in zip(d.input_spatial, window, even, strict=True)
    }
    flipped = [i for i, w in zip(d.kernel_spatial, window, strict=True) if w.reversed]
    image_roles = d.input_batch, d.input_feature, *d.input_spatial
    filter_roles = d.kernel_output, d.kernel_input, *d.kernel_spatial
    operands = [
        _operand(site, image, image_roles, channels_last, padding),
        _operand(site, weights, filter_roles, channels_last, {}, flipped),
    ]
    unit = len(window) == 1

    def call(
        value: Instruction, target: Buffer, sides: Sequence[_Input], epilogue: tuple[Pointwise, ...]
    ) -> tuple[tuple[Buffer, ...], tuple[Buffer], str, Conv]:
        buffers, tensors = zip(*operands, *sides, strict=True)
        graph = Conv(
            tensors,
            _tensor(value.shape.dtype, [dims[i] for i in roles], channels_last),
            padding=(0,) * unit + tuple(even),
            stride=(1,) * unit + tuple(w.stride for w in window),
            dilation=(1,) * unit + tuple(w.window_dilation for w in window),
            tensor_ops=image.shape.dtype != "f32"
            or (assembler.tf32 and not wants_full_precision(conv)),
            epilogue=epilogue,
        )
        return buffers, (target,), site.instruction.name, graph

    def unfused(plan: ConvPlan | None = None) -> Buffer:
        order, target = _physical(roles, channels_last), assembler.scratch(conv.shape)
        shape = conv.shape.with_dims(dims[i] for i in order)

        def general() -> Buffer:
            element = lambda e, indices: e.at(conv, placed(indices, order))  # noqa: E731
            return loops.fill(site, shape, element, kind="convolution")[0]

        instead = epilogues.steps_into(assembler, target, general)
        assembler.add(LibraryCall(*call(conv, target, (), ()), instead, plan))
        strides = dict(zip(order, row_major_strides(shape.dims), strict=True))
        stored = Stored(target, None if in_order else tuple(strides[i] for i in sorted(order)))
        return epilogues.finish(site, conv, stored, root)

    plan = recorded_plan(site.instruction)
    fused = (
        in_order and root is not conv and _graph_epilogue(site, conv, root, roles, channels_last)
    )
    if not fused:
        return unfused(plan)
    output = _tensor(root.shape.dtype, [dims[i] for i in roles], channels_last)
    fused = _in_precompiled_form(site, fused, output, channels_last)
    target = assembler.scratch(root.shape)
    instead = epilogues.steps_into(assembler, target, unfused)
    assembler.add(LibraryCall(*call(root, target, *fused), instead, plan))
    return target
