"""Turns a module's instructions into steps: kernels, library calls, copies and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hlokit.backends.gpu import buffers, convolutions, products
from hlokit.backends.gpu.assembler import Assembler
from hlokit.backends.gpu.codegen import (
    factorizations,
    fourier,
    loops,
    ordering,
    random_bits,
    reductions,
    scans,
    scatters,
)
from hlokit.backends.gpu.codegen.code import TooLargeError
from hlokit.backends.gpu.codegen.elemental import EMITTERS, Stored
from hlokit.backends.gpu.codegen.loops import Site
from hlokit.backends.gpu.program import Buffer, Program, Repeat, Steps, Switch, While, walk
from hlokit.backends.gpu.trip_counts import trip_count
from hlokit.interpreter.support import ANNOTATIONS, annotation_packs
from hlokit.ir import Computation, Instruction, Module, Shape, dtypes, infer_shape, opcodes
from hlokit.ir.nodes import post_order
from hlokit.passes.fusion.kinds import fusion_kind

# A `Stored`, nested tuples, or an instruction so cheap that each kernel that needs it computes it.
Tree = Any
Rule = Callable[["_Lowering", Instruction, list[Tree]], Tree]

RULES: dict[str, Rule] = {}  # By opcode, or by a custom call's target.
_MAX_CHEAP_DEPTH = 8
_MAX_JOINED = 256


def rule_name(instruction: Instruction) -> str:
    if instruction.opcode == "custom-call":
        return f"custom-call {instruction.attrs.get('custom_call_target')}"
    return instruction.opcode


def _lowers(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _leaves(tree: Tree) -> list[Tree]:
    return [leaf for item in tree for leaf in _leaves(item)] if isinstance(tree, tuple) else [tree]


def _tree(shape: Shape, leaves: Iterable[Tree]) -> Tree:
    def build(shape: Shape, remaining: Iterator[Tree]) -> Tree:
        if shape.is_tuple:
            return tuple(build(element, remaining) for element in shape.elements)
        leaf = next(remaining)
        return Stored(leaf) if isinstance(leaf, int) else leaf

    return build(shape, iter(leaves))


def _is_cheap(op: Instruction, depth: int = 0) -> bool:
    """Whether it reads no memory and does next to no work."""
    if op.opcode == "fusion" and not op.operands:
        return _is_cheap(op.callee.root, depth + 1)
    if op.opcode in ("broadcast", "reshape"):
        return depth < _MAX_CHEAP_DEPTH and _is_cheap(op.operands[0], depth + 1)
    return op.opcode == "iota" or (op.opcode == "constant" and op.shape == Shape(op.shape.dtype))


class _Lowering:
    def __init__(self, assembler: Assembler) -> None:
        self.assembler = assembler

    def computation(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        values = dict(zip(computation.parameters, arguments, strict=True))
        for op in post_order([computation.root], lambda i: i.operands):
            if op.shape.is_array and _is_cheap(op):
                values[op] = op
            elif op.opcode != "parameter":
                operands = [values[operand] for operand in op.operands]
                try:
                    values[op] = RULES[rule_name(op)](self, op, operands)
                except TooLargeError:
                    raise op.error("is too large for one kernel; split it up") from None
        return values[computation.root]

    def site(self, op: Instruction, operands: Sequence[Tree]) -> Site:
        inputs = op.callee.parameters if op.opcode == "fusion" else op.operands
        return Site(self.assembler, op, dict(zip(inputs, operands, strict=True)))

    def buffer(self, leaf: Tree) -> Buffer:
        if isinstance(leaf, Stored):
            return leaf.buffer
        if leaf.opcode == "constant":
            return self.assembler.constant(leaf.literal)
        return loops.compute(Site(self.assembler, leaf, {}), leaf)[0]

    def private_copy(self, leaf: Tree, shape: Shape) -> Buffer:
        source, target = self.buffer(leaf), self.assembler.scratch(shape)
        self.assembler.copy(source, target)
        return target

    def block(self, computation: Computation, argument: Tree, targets: Sequence[Buffer]) -> Steps:
        """Steps that leave the computation's results in `targets`, which it may also read."""
        with self.assembler.block() as block:
            self.move(self.computation(computation, [argument]), targets)
        return buffers.elide_copies(block)

    def move(self, tree: Tree, targets: Sequence[Buffer]) -> None:
        moves = [(v, t) for v, t in zip(_leaves(tree), targets, strict=True) if t >= 0]
        sources, overwritten = [self.buffer(value) for value, _ in moves], set(targets)
        for i, (source, (_, target)) in enumerate(zip(sources, moves, strict=True)):
            if source != target and source in overwritten:
                sources[i] = self.assembler.scratch(self.assembler.sizes[source])
                self.assembler.copy(source, sources[i])
        for source, (_, target) in zip(sources, moves, strict=True):
            self.assembler.copy(source, target)


_NOWHERE = -1  # As a target of `move`: the value is not wanted.


@_lowers(*EMITTERS)
def _one_kernel(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    kind = "reduce_window" if op.opcode == "reduce-window" else "loop"
    return _tree(op.shape, loops.compute(lowering.site(op, operands), op, kind))


@_lowers("constant")
def _constant(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return _tree(op.shape, map(lowering.assembler.constant, _leaves(op.literal)))


@_lowers("tuple")
def _tuple(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return tuple(operands)


@_lowers("get-tuple-element", "copy-done")
def _element(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return operands[0][op.attrs.get("index", 0)]


@_lowers(*opcodes.PASS_THROUGH)
def _identity(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return operands[0]


@_lowers("copy-start")
def _copy_start(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return operands[0], operands[0], Stored(lowering.assembler.constant(np.zeros((), np.uint32)))


@_lowers("reshape", "bitcast", "bitcast-convert")
def _view(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    before, after = op.operands[0].shape, op.shape
    moves = op.opcode == "bitcast" and not (before.has_default_layout and after.has_default_layout)
    if isinstance(operands[0], Stored) and not moves and before.byte_size == after.byte_size:
        return operands[0]
    return _one_kernel(lowering, op, operands)


@_lowers("after-all", "partition-id", "replica-id", "custom-call AllocateBuffer")
def _zeros(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return _tree(op.shape, map(lowering.assembler.zeros, op.shape.leaves()))


@_lowers(*(f"custom-call {target}" for target in ANNOTATIONS))
def _annotation(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return tuple(operands) if annotation_packs(op) else operands[0]


@_lowers("call")
def _call(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return lowering.computation(op.callee, operands)


@_lowers("fusion")
def _fusion(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    kind, root = fusion_kind(op), op.callee.root
    if kind == "conv":
        # A recorded plan is for one graph, which must not depend on where its inputs come from.
        operands = [Stored(lowering.buffer(operand)) for operand in operands]
    site, steps = lowering.site(op, operands), lowering.assembler.current.steps
    count = len(steps)
    try:
        if kind in ("conv", "gemm"):
            anchor = next(i for i in op.callee.instructions if i.opcode in ("convolution", "dot"))
            if anchor in site.computed(root):
                lower = products.lower if kind == "gemm" else convolutions.lower
                return Stored(lower(site, anchor, root))
        elif kind != "other":
            emit: dict[str, Callable[[Site, Instruction], list[Buffer]]] = {
                "loop": loops.compute,
                "reduce": reductions.reduce,
                "row": reductions.row_fusion,
            }
            return _tree(op.shape, emit[kind](site, root))
    except (TooLargeError, RecursionError):
        del steps[count:]
    return _call(lowering, op, operands)


@_lowers("dot", "convolution")
def _library(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    lower = products.lower if op.opcode == "dot" else convolutions.lower
    return Stored(lower(lowering.site(op, operands), op, op))


_GENERATORS: dict[str, Callable[[Site, Instruction], list[Buffer]]] = {
    "fft": fourier.fft,
    "reduce": reductions.reduce,
    "rng": random_bits.rng,
    "rng-bit-generator": random_bits.rng_bit_generator,
    "select-and-scatter": scatters.select_and_scatter,
}


@_lowers(*_GENERATORS)
def _generated(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    return _tree(op.shape, _GENERATORS[op.opcode](lowering.site(op, operands), op))


@_lowers(*factorizations.NAMES)
def _factorization(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    inputs = [lowering.buffer(leaf) for leaf in _leaves(tuple(operands))]
    return _tree(op.shape, factorizations.factorize(lowering.site(op, operands), op, inputs))


@_lowers("concatenate")
def _concatenate(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    """A kernel has room for only so many parameters, so many operands are joined in stages."""
    if len(operands) <= _MAX_JOINED:
        return _one_kernel(lowering, op, operands)

    def join(shapes: Sequence[Shape], values: list[Tree]) -> tuple[Shape, Tree]:
        shape = infer_shape(op.opcode, shapes, op.attrs)
        part = op.clone([Instruction("parameter", s) for s in shapes], shape)
        return shape, _concatenate(lowering, part, values)

    groups = [slice(i, i + _MAX_JOINED) for i in range(0, len(operands), _MAX_JOINED)]
    parts = [join([i.shape for i in op.operands[group]], operands[group]) for group in groups]
    return join([shape for shape, _ in parts], [value for _, value in parts])[1]


@_lowers("dynamic-update-slice")
def _update(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    target = lowering.private_copy(operands[0], op.shape)
    loops.update_slice(lowering.site(op, operands), op, target)
    return Stored(target)


@_lowers("scatter")
def _scatter(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    targets = list(map(lowering.private_copy, operands, op.shape.leaves()))
    scatters.scatter(lowering.site(op, operands), op, targets)
    return _tree(op.shape, targets)


@_lowers("sort")
def _sort(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    inputs = list(map(lowering.buffer, operands))
    return _tree(op.shape, ordering.sort(lowering.site(op, operands), op, inputs))


@_lowers("topk", "custom-call TopK")
def _top_k(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    shapes, k = [x.shape for x in op.operands], (0, *next(op.shape.leaves(), op.shape).dims)[-1]
    if not infer_shape("topk", shapes, {"k": k}).compatible(op.shape):
        raise op.error("must yield a tuple of values and s32 indices")
    if dtypes.is_complex(shapes[0].dtype):
        raise op.error("complex numbers have no order")
    site = lowering.site(op, operands)
    return _tree(op.shape, ordering.top_k(site, op, lowering.buffer(operands[0])))


@_lowers("scan")
def _scan(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    if not op.operands[0].shape.size:
        return tuple(operands)
    inputs = list(map(lowering.buffer, operands[: len(operands) // 2]))
    return _tree(op.shape, scans.scan(lowering.site(op, operands), op, inputs))


def _known_integer(value: Tree) -> int | None:
    is_known = isinstance(value, Instruction) and value.opcode == "constant"
    return int(value.literal) if is_known and dtypes.is_integer(value.shape.dtype) else None


def _passed_through(body: Computation) -> list[bool]:
    """For each array of a loop's state, whether the body yields it as it is."""
    if body.root.opcode != "tuple":
        return [False for _ in body.root.shape.leaves()]
    return [
        result.opcode == "get-tuple-element"
        and result.operands[0].opcode == "parameter"
        and result.attrs["index"] == index
        for index, result in enumerate(body.root.operands)
        for _ in result.shape.leaves()
    ]


@_lowers("while")
def _while(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    assembler, (start,), body = lowering.assembler, operands, op.attrs["body"]
    triples = list(zip(_leaves(start), op.shape.leaves(), _passed_through(body), strict=True))
    targets = [_NOWHERE if same else lowering.private_copy(v, shape) for v, shape, same in triples]
    state = _tree(
        op.shape, (v if t < 0 else t for v, t in zip(_leaves(start), targets, strict=True))
    )
    count = trip_count(op, list(map(_known_integer, start))) if op.shape.is_tuple else None
    steps = lowering.block(body, state, targets)
    if count is not None:
        assembler.add(Repeat((), (), count, steps))
    else:
        flag = assembler.scratch(1)
        assembler.add(
            While((flag,), (), lowering.block(op.attrs["condition"], state, [flag]), steps)
        )
    return state


@_lowers("conditional")
def _conditional(lowering: _Lowering, op: Instruction, operands: list[Tree]) -> Tree:
    selector = lowering.buffer(operands[0])
    targets = list(map(lowering.assembler.scratch, op.shape.leaves()))
    pairs = zip(op.branches, operands[1:], strict=True)
    branches = tuple(lowering.block(branch, argument, targets) for branch, argument in pairs)
    on_pred = op.operands[0].shape.dtype == "pred"
    lowering.assembler.add(Switch((selector,), (), on_pred, branches))
    return _tree(op.shape, targets)


def lower(
    module: Module, arch: str, *, tf32: bool = False, libraries: bool = True
) -> tuple[Program, dict[str, str]]:
    """The program, as yet with no binaries, and the source of each of its kernels."""
    assembler = Assembler(int(arch.removeprefix("sm_")), tf32=tf32, libraries=libraries)
    lowering, entry = _Lowering(assembler), module.entry

    def external(shape: Shape) -> list[Buffer]:
        return [assembler.external(s.byte_size) if s.is_array else _NOWHERE for s in shape.leaves()]

    inputs = [external(parameter.shape) for parameter in entry.parameters]
    input_count, outputs = len(assembler.sizes), external(entry.root.shape)
    visible = len(assembler.sizes)
    arguments = [
        _tree(parameter.shape, (assembler.scratch(0) if b < 0 else b for b in leaves))
        for parameter, leaves in zip(entry.parameters, inputs, strict=True)
    ]
    lowering.move(lowering.computation(entry, arguments), outputs)
    steps = buffers.elide_copies(assembler.current)

    used = {buffer for step in walk(steps) for buffer in step.reads}
    constants = {buffer: data for data, buffer in assembler.constants.items() if buffer in used}
    numbers = {buffer: i for i, buffer in enumerate([*range(visible), *constants])}
    slots, sizes = buffers.share_memory(steps, assembler.sizes, numbers)
    numbers |= {buffer: len(numbers) + slot for buffer, slot in slots.items()}
    launched = {getattr(step, "kernel", "") for step in walk(steps)}
    program = Program(
        arch=arch,
        parameters=tuple(parameter.shape.text(layout=False) for parameter in entry.parameters),
        result=entry.root.shape.text(layout=False),
        input_count=input_count,
        output_count=visible - input_count,
        constants=tuple(constants.values()),
        scratch=tuple(sizes),
        kernels={},
        steps=buffers.rename(steps, numbers.__getitem__),
    )
    return program, {name: text for name, text in assembler.sources.items() if name in launched}
