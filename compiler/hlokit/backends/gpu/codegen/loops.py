"""Kernels in which each thread computes a few neighbouring elements of the result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hlokit.backends.gpu.assembler import Assembler
from hlokit.backends.gpu.codegen import contractions, movement, transposes
from hlokit.backends.gpu.codegen.code import Code
from hlokit.backends.gpu.codegen.elemental import Elemental, Sources, Value, flat_values
from hlokit.backends.gpu.codegen.indices import Index, Indices
from hlokit.backends.gpu.codegen.kernel import Kernel, ceil_div, lane_count
from hlokit.backends.gpu.program import Buffer
from hlokit.ir import Instruction, Shape
from hlokit.ir.nodes import post_order

THREADS = 256


@dataclass(frozen=True)
class Site:
    """The instruction that is being lowered, and where its inputs are."""

    assembler: Assembler
    instruction: Instruction
    sources: Sources

    def start(self) -> Elemental:
        """A new kernel."""
        return Elemental(Kernel(self.assembler, self.instruction), self.sources)

    def given(self, more: Sources) -> "Site":
        return Site(self.assembler, self.instruction, {**self.sources, **more})

    def computed(self, root: Instruction) -> list[Instruction]:
        """What a kernel for `root` computes or loads, operands first."""
        return post_order([root], lambda i: [] if i in self.sources else i.operands)

    def transposed_views(self, root: Instruction) -> list[tuple[int, ...]]:
        """The shapes in which a kernel for `root` may read a transpose; none if it cannot."""
        result = next(root.shape.leaves())
        permuted = [
            i.shape
            for i in self.computed(root)
            if i.opcode in ("bitcast", "transpose") or getattr(self.sources.get(i), "strides", None)
        ]
        shapes = [*permuted, result] if permuted else []
        return list(dict.fromkeys(shape.dims for shape in shapes if shape.size == result.size))

    def lanes(self, root: Instruction, length: int) -> int:
        nodes = self.computed(root)
        if any(i.opcode in contractions.OPCODES and i not in self.sources for i in nodes):
            return 1
        # The widest type is left to take several loads, so that narrow ones are wide too.
        moved = [i for i in nodes if i is root or i in self.sources]
        return max(lane_count(length, [leaf.dtype]) for i in moved for leaf in i.shape.leaves())


def thread_index(code: Code, count: int) -> Index:
    """The thread's number. Those from `count` on return."""
    code.line(f"const Index thread = (Index)blockIdx.x * {THREADS} + threadIdx.x;")
    code.line(f"if (thread >= {count}) return;")
    return code.declared("thread", count)


def launch_threads(e: Elemental, kind: str, count: int) -> None:
    e.kernel.launch(kind, ceil_div(count, THREADS), THREADS)


def store(
    e: Elemental,
    targets: Sequence[tuple[Buffer, str]],
    first: Index,
    lanes: int,
    element: Callable[[Index], Value],
    condition: str = "",
) -> None:
    """Computes the elements from `first` on, and writes them with one store for each target."""
    code = e.code
    vectors = [code.mutable(f"Vec<{dtype}, {lanes}>") for _, dtype in targets]
    with code.lanes(lanes) as lane:
        for vector, value in zip(vectors, flat_values(element(lane)), strict=True):
            code.line(f"{vector}.at[{code.text(lane)}] = {value};")
    for vector, target in zip(vectors, targets, strict=True):
        statement = f"store_vec({e.kernel.write(*target)} + ({code.text(first)}), {vector});"
        code.line(f"if ({condition}) {statement}" if condition else statement)


def fill(
    site: Site,
    shape: Shape,
    element: Callable[[Elemental, Indices], Value],
    *,
    lanes: int = 1,
    kind: str = "loop",
    views: Sequence[Sequence[int]] = (),
) -> list[Buffer]:
    """Computes an array, or a tuple of arrays with the same dimensions.

    `views` are shapes of the result's size in which `element` may be reading a transpose.
    """
    targets = [(site.assembler.scratch(leaf), leaf.dtype) for leaf in shape.leaves()]
    dims = next(shape.leaves()).dims

    def at(e: Elemental, position: Index) -> Value:
        return element(e, e.code.unflatten(position, dims))

    tilings = (transposes.plan(site.start(), view, at) for view in views)
    if tiling := next(filter(None, tilings), None):
        transposes.emit(site.start(), tiling, targets, at)
    elif count := math.prod(dims) // lanes:
        e = site.start()
        first = thread_index(e.code, count) * lanes
        store(e, targets, first, lanes, lambda lane: at(e, first + lane))
        launch_threads(e, kind, count)
    return [buffer for buffer, _ in targets]


def compute(site: Site, root: Instruction, kind: str = "loop") -> list[Buffer]:
    def element(e: Elemental, indices: Indices) -> Value:
        return e.at(root, indices)

    lanes = site.lanes(root, next(root.shape.leaves()).size or 1)
    views = site.transposed_views(root) if kind == "loop" else []
    return fill(site, root.shape, element, lanes=lanes, kind=kind, views=views)


def update_slice(site: Site, op: Instruction, target: Buffer) -> None:
    """Writes a dynamic-update-slice's update into a copy of its operand."""
    _, update, *starts = op.operands
    if update.shape.size:
        e = site.start()
        indices = e.code.unflatten(thread_index(e.code, update.shape.size), update.shape.dims)
        corner = movement.slice_starts(e, starts, op.shape.dims, update.shape.dims)
        at = e.code.flatten(map(Index.__add__, corner, indices), op.shape.dims)
        store(e, [(target, op.shape.dtype)], at, 1, lambda _: e.at(update, indices))
        launch_threads(e, "update", update.shape.size)
