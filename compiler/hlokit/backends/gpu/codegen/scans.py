"""Chooses how a tiled scan's rows are dealt to threads, warps and blocks.

A row is the elements that one carry passes through. Along the minor axis, warps hold runs of a
row (`scan_tiles`). Along a major axis, blocks hold strips of neighbouring rows (`scan_strips`).
Very short rows get a thread each (`scan_lines`).
"""

import math
from collections.abc import Sequence
from typing import Any

from hlokit.backends.gpu.codegen import loops
from hlokit.backends.gpu.codegen.kernel import (
    BUSY_BLOCKS,
    Kernel,
    ceil_div,
    lane_count,
    power_of_two_at_least,
)
from hlokit.backends.gpu.codegen.loops import Site
from hlokit.backends.gpu.codegen.operators import Operator, held_types, struct_size
from hlokit.backends.gpu.program import Buffer
from hlokit.ir import Instruction

_MAX_WARPS = 8
_BYTES_A_THREAD = 128  # Of a tile, in registers.
_SHORT_ROW = 16
# From this many strips on, reading the input twice costs more than idle multiprocessors do.
_UNSPLIT_STRIPS = 96


class _Scan:
    def __init__(self, site: Site, op: Instruction, inputs: Sequence[Buffer]) -> None:
        self._site, self._op, self._inputs = site, op, inputs
        (axis,), dims = op.dimensions, op.operands[0].shape.dims
        self.length, self.inner = dims[axis], math.prod(dims[axis + 1 :])
        self.rows = math.prod(dims) // self.length
        self.value_bytes = struct_size(held_types(op.callee))
        self.results = [site.assembler.scratch(leaf) for leaf in op.shape.leaves()]
        self._inits = op.operands[len(inputs) :]
        self._types = [init.shape.dtype for init in self._inits]
        self._items_a_thread = max(_BYTES_A_THREAD // self.value_bytes, 1)

    def _start(self, *, writes_results: bool = True) -> tuple[Kernel, dict[str, Any]]:
        """A new kernel, and what every scan template is given."""
        e, types = self._site.start(), self._types
        kernel, operator = e.kernel, Operator.of(e.kernel, self._op.callee)
        row = e.code.unflatten(e.code.declared("row", self.rows), self._inits[0].shape.dims)
        results = zip(self.results, types * 2, strict=True) if writes_results else ()
        written = [kernel.write(*pair) for pair in results]
        return kernel, {
            "op": operator.name,
            "init": operator.pack([e.at(init, row) for init in self._inits]),
            "inputs": [kernel.read(*pair) for pair in zip(self._inputs, types, strict=True)],
            "outputs": written[: len(types)],
            "carries": written[len(types) :],
            "types": types,
            "reverse": bool(self._op.attrs.get("is_reverse")),
            "rows": self.rows,
            "length": self.length,
            "inner": self.inner,
        }

    def by_lines(self) -> None:
        kernel, context = self._start()
        kernel.launch("scan", ceil_div(self.rows, 64), 64, template="scan_lines", **context)

    def by_strips(self) -> None:
        threads, length = loops.THREADS, self.length
        width = min(power_of_two_at_least(self.inner), 32)
        groups, strips = threads // width, self.rows // self.inner * ceil_div(self.inner, width)
        tile = min(self._op.attrs["tile_size"], length)
        depth = min(ceil_div(tile, groups), self._items_a_thread)
        wanted_segments = 1 if strips >= _UNSPLIT_STRIPS else BUSY_BLOCKS // strips
        segment = ceil_div(length, wanted_segments * groups * depth) * groups * depth
        earlier_segments = ceil_div(length, segment) - 1
        sizes: dict[str, Any] = {"width": width, "depth": depth, "segment": segment}
        totals = None
        if earlier_segments:
            totals = self._site.assembler.scratch(earlier_segments * self.rows * self.value_bytes)
            kernel, context = self._start(writes_results=False)
            context |= sizes | {"segment_totals": kernel.write(totals, "u8")}
            blocks = strips * earlier_segments
            kernel.launch("scan", blocks, threads, template="scan_strips", **context)
        kernel, context = self._start()
        context |= sizes | {"segment_totals": totals is not None and kernel.read(totals, "u8")}
        blocks = strips * (earlier_segments + 1)
        kernel.launch("scan", blocks, threads, template="scan_strips", **context)

    def by_tiles(self) -> None:
        rows, length = self.rows, self.length
        # `tile_size` is rounded up to whole runs of a warp, and held to what registers take.
        largest = min(32 * _MAX_WARPS * self._items_a_thread, ceil_div(length, 32) * 32)
        tile, lanes = min(self._op.attrs["tile_size"], largest), lane_count(length, self._types)
        while lanes > 1 and (32 * lanes > tile or lanes > self._items_a_thread):
            lanes //= 2
        runs = ceil_div(tile, 32 * lanes)
        warps = min(ceil_div(runs, 2), _MAX_WARPS)
        chunks = ceil_div(runs, warps)
        tiles = ceil_div(length, 32 * lanes * warps * chunks)
        look_back = tiles > 1 and rows < BUSY_BLOCKS
        threads = 32 * warps if look_back or warps > 1 else loops.THREADS
        blocks = rows * tiles if look_back else ceil_div(rows * 32 * warps, threads)
        kernel, context = self._start()
        if look_back:
            states = self._site.assembler.zeros(8 + rows * tiles * 2 * self.value_bytes)
            context["states"] = kernel.write(states, "u64")
        context |= {"lanes": lanes, "chunks": chunks, "warps": warps, "look_back": look_back}
        kernel.launch("scan", blocks, threads, template="scan_tiles", **context)


def scan(site: Site, op: Instruction, inputs: Sequence[Buffer]) -> list[Buffer]:
    """The outputs, then the carries. The scanned dimension must not be empty."""
    plan = _Scan(site, op, inputs)
    if plan.length <= _SHORT_ROW:
        plan.by_lines()
    elif plan.inner == 1:
        plan.by_tiles()
    elif plan.value_bytes > _BYTES_A_THREAD:  # A block's would not fit in shared memory.
        plan.by_lines()
    else:
        plan.by_strips()
    return plan.results
