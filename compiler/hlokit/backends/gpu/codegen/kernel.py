"""One kernel in the making: its parameters, its helper definitions and its body."""

import functools
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2

from hlokit.backends.gpu.assembler import Assembler
from hlokit.backends.gpu.codegen.code import Code, TooLargeError
from hlokit.backends.gpu.codegen.indices import Index
from hlokit.backends.gpu.program import Buffer, Launch
from hlokit.ir import Instruction, dtypes

# Blocks enough to occupy a large GPU. It decides only how work is split, never a result's shape.
BUSY_BLOCKS = 512
_MAX_BLOCKS = 2**31 - 1
_MAX_PARAMETERS = 4000  # CUDA allows 32,764 bytes.
# Below this, an index plus a tile or a block cannot overflow 32 bits.
_NARROW_INDEX_LIMIT = 2**30
_HEADER_USERS = {
    "complex.cuh": r"\bc(64|128)\b",
    "warps.cuh": r"\b(shuffle|reduce_lanes|reduce_threads|bitonic_sort)\b",
    "random.cuh": r"\b(threefry|philox)\(",
    "linalg.cuh": r"\blinalg::",
    "spectra.cuh": r"\bspectra::",
    "lookback.cuh": r"\blook_back<",
}


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two_at_most(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def power_of_two_at_least(n: int) -> int:
    return 1 << (max(n, 1) - 1).bit_length()


def item_size(dtype: str) -> int:
    return ceil_div(dtypes.bits(dtype), 8)


def lane_count(length: int, types: Iterable[str]) -> int:
    """How many neighbours one thread takes: up to 16 bytes of them, if that divides `length`."""
    return min(16 // max(map(item_size, types)), 8, length & -length)


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("hlokit.backends.gpu.codegen"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


class Kernel:
    """Its source holds no name from the module, so equal fusions have equal sources."""

    def __init__(self, assembler: Assembler, instruction: Instruction) -> None:
        self.assembler = assembler
        self.instruction = instruction
        self.code = Code()
        self.definitions: list[str] = []
        self.loads: list[tuple[Buffer, str, Index]] = []  # Each with its type and offset.
        self._functions = [self.code]
        self._reads: dict[tuple[Buffer, str], str] = {}
        self._writes: dict[tuple[Buffer, str], str] = {}

    def function(self) -> Code:
        """The body of a helper function."""
        self._functions.append(Code())
        return self._functions[-1]

    def read(self, buffer: Buffer, dtype: str) -> str:
        return self._reads.setdefault((buffer, dtype), f"in{len(self._reads)}")

    def write(self, buffer: Buffer, dtype: str) -> str:
        """A pointer that may be read too. `__restrict__` would let its loads cross a barrier."""
        return self._writes.setdefault((buffer, dtype), f"out{len(self._writes)}")

    def launch(
        self,
        kind: str,
        blocks: int,
        threads: int,
        *,
        template: str = "kernel",
        scalar_names: Sequence[str] = (),
        scalars: Iterable[tuple[int, ...]] = ((),),
        **context: Any,
    ) -> None:
        """Adds the kernel to the program, with one launch for each member of `scalars`."""
        if blocks > _MAX_BLOCKS:
            raise self.instruction.error(f"needs {blocks} blocks; a launch has {_MAX_BLOCKS}")
        if len(self._reads) + len(self._writes) > _MAX_PARAMETERS:
            raise TooLargeError
        sizes = [self.assembler.sizes[b] // item_size(t) for b, t in (*self._reads, *self._writes)]
        largest = max(*sizes, *(code.largest_index for code in self._functions))
        parameters = [
            *(f"const {t}* __restrict__ {name}" for (_, t), name in self._reads.items()),
            *(f"{t}* {name}" for (_, t), name in self._writes.items()),
            *(f"s64 {name}" for name in scalar_names),
        ]
        text = (_templates().get_template(f"{template}.cu.j2")).render(
            context,
            wide_index=largest > _NARROW_INDEX_LIMIT,
            definitions=self.definitions,
            parameters=parameters,
            threads=threads,
            body=str(self.code),
        )
        headers = ["scalars.cuh", *(h for h, use in _HEADER_USERS.items() if re.search(use, text))]
        source = "".join(f'#include "{header}"\n' for header in headers) + text
        symbol = f"{kind}_{hashlib.sha256(source.encode()).hexdigest()[:20]}"
        self.assembler.sources[symbol] = source.replace("KERNEL_NAME", symbol)
        reads, writes = (tuple(b for b, _ in table) for table in (self._reads, self._writes))
        name = self.instruction.name
        for values in scalars:
            self.assembler.add(Launch(reads, writes, name, kind, symbol, blocks, threads, values))
